"""Follows a growing CSV log with a device's current model: `python3 follow_log.py ~/meadow-models/FLEET LOG.csv`.

For each row it prints a class, a forecast, or an anomaly score and verdict. The log has a header in its first line, and
one machine's rows, in order and without pauses. It needs runtime.py, which names the runtime to install, and nothing
else of Meadow's.
"""

import csv
import json
import sys
import time
from collections import deque
from pathlib import Path

import numpy as np
from runtime import open_model


def whole_lines(path):
    """Yield numbered lines for ever. Wait for the end of a half-written line, and start again if the log is rotated."""
    while True:
        with path.open("rb") as log:
            number, line, inode = 0, b"", path.stat().st_ino
            while True:
                line += log.readline()
                if line.endswith(b"\n"):
                    number += 1
                    yield number, line.decode("utf-8-sig", "replace").strip("\r\n")
                    line = b""
                elif path.exists() and (path.stat().st_ino != inode or path.stat().st_size < log.tell()):
                    break
                else:
                    time.sleep(0.2)


class Model:
    def __init__(self, version):
        self.version, self.facts = version, json.loads((version / "meadow.json").read_bytes())
        (self.form,), self.columns = self.facts["inputs"], self.facts["schema"]["columns"]
        self.run = open_model(version, self.facts)
        self.window = deque(maxlen=self.form.get("window", 1))
        self.readings = {}  # by column, its last value and that value's line

    def add(self, row, number):
        """Add a row to the window, and return the columns that it lacks. Raise ValueError if the row is unusable."""
        features, missing = [], []
        for column in self.columns:
            name, cell = column["name"], row[column["name"].casefold()].strip()
            if column["categories"]:
                if cell not in column["categories"]:
                    raise ValueError(f"{name} is {cell!r}, which the model was not trained on")
                features += [cell == category for category in column["categories"]]
                continue
            if np.isfinite(as_number(cell)):
                self.readings[name] = as_number(cell), number
            else:
                missing.append(name)
            value, read_at = self.readings.get(name, (0, -np.inf))
            if number - read_at > column["carry"]:
                if column["fill"] is None or "window" in self.form:
                    raise ValueError(f"{name} is missing")
                value = column["fill"]
            features.append(np.clip(value, *self.form.get("clip", {}).get(name, (-np.inf, np.inf))))
        self.window.append(features)
        return missing

    def predict(self):
        outputs, described = self.run(self.window), self.facts["outputs"]
        if described[0]["kind"] == "score":  # a score that overflows is an anomaly too
            return f"score={outputs[0][0]:.6g} {'normal' if outputs[0][0] <= self.facts['threshold'] else 'ANOMALY'}"
        if described[0]["kind"] == "targets":  # one output, with a number for each target
            described, outputs = described[0]["targets"], outputs[0][:, None]
        return " ".join(f"{each['name']}={answer(each, values)}" for each, values in zip(described, outputs))


def as_number(cell):
    try:
        return float(cell)
    except ValueError:
        return np.nan


def answer(output, values):
    if output["kind"] != "class":
        return f"{values[0]:.6g}"
    if output["given_as"] == "class":
        return output["classes"][int(np.clip(values[0].round(), 0, len(output["classes"]) - 1))]
    is_second = values[0] > (0 if output["given_as"] == "logits" else 0.5)
    return output["classes"][values.argmax() if len(values) > 1 else int(is_second)]


model = None
for number, line in whole_lines(Path(sys.argv[2])):
    version = Path(sys.argv[1], "current").resolve()  # follow the link once, so that all files are of one version
    if number == 1 or version != model.version:
        model = Model(version)
    if number == 1:
        header, separator = line, max(",;\t", key=line.count)
        names = [name.strip().casefold() for name in next(csv.reader([line], delimiter=separator))]
    lacking = [column["name"] for column in model.columns if column["name"].casefold() not in names]
    if lacking:
        sys.exit(f"The first line of the log has no column {lacking[0]!r}.")
    if line == header or not line.strip():  # a logger may repeat its header when it restarts
        continue
    try:
        cells = next(csv.reader([line], delimiter=separator))
        if len(cells) != len(names):
            raise ValueError(f"it has {len(cells)} cell(s), not {len(names)}")
        if separator == ";":  # such files often have decimal commas
            cells = [cell if np.isnan(as_number(cell.replace(",", "."))) else cell.replace(",", ".") for cell in cells]
        missing = model.add(dict(zip(names, cells)), number)
    except (ValueError, csv.Error) as problem:
        model.window.clear()
        print(number, f"skipped: {problem}", flush=True)
        continue
    if len(model.window) == model.window.maxlen:
        print(number, model.predict(), *(f"(no {name})" for name in missing), flush=True)
