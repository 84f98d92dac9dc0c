"""Everything that a device sends, against what docs/security.md says."""

import json
import re
from pathlib import Path

import pytest

from meadow.data.description import Description
from meadow.protocol.replies import Figures
from tests.support import ROOT, contents

MARKER, NUMBER = "a visitor fell", "31337"
ROWS = [f"{20 + n % 7}.5,{'north' if n % 3 else 'south'},,{'ok' if n % 2 else 'worn'}" for n in range(100)]
CLEAN = "\n".join(["temp,site,note,label", *ROWS, ""])
BAD_ROWS = [
    f"{MARKER},north,,ok",
    f"{MARKER},{MARKER},,ok",
    f"{MARKER},north,,{MARKER}",
    f"21.5,north,{MARKER},ok",
    f"21.5,{MARKER}",
    f'21.5,north,,"{MARKER}',
    f"21.5,north,,{MARKER * 30}",
    f"{NUMBER}000,north,,ok",
    f"21.5,north,,{MARKER} in the",
]
LOADER = """
import keras

def load_data(path):
    {}

def build_model(schema):
    layers = [keras.layers.Embedding(2, 2), keras.layers.Flatten(), keras.layers.Dense(2)]
    return keras.Sequential([keras.Input((1,)), *layers])
"""


@pytest.fixture
def sent(train):
    """Train on one device's file, and return all that it said and all that the server keeps."""

    def run(name, content, ends, **settings):
        replies = []
        Path(name).write_text(content)
        faults = {"pi": lambda _, reply: replies.append(reply.header) or reply}
        run = train({"pi": Path(name).absolute()}, faults, ends, **{"model": "logistic", "rounds": 1} | settings)
        kept = b"".join(content for name, content in contents(run.path).items() if name.endswith(("json", "jsonl")))
        return replies, json.dumps(replies) + kept.decode()

    return run


def test_bad_rows_are_named_by_file_line_and_column_alone(sent):
    replies, everything = sent("log.csv", CLEAN + "\n".join(BAD_ROWS), "completed")
    assert "log.csv:102: temp is not a number" in everything
    assert MARKER not in everything and f"{NUMBER}000" not in everything and "3.1337e" not in everything
    page = (ROOT / "docs/security.md").read_text()
    documented = set(re.findall(r"`(\w+)`", page[page.index("## What leaves a device") :].split("\n## ")[0]))
    parts = [reply[part] for reply in replies for part in ("describe", "train", "evaluate") if part in reply]
    assert {key for part in parts for key in part} | {*Description.model_fields, *Figures.model_fields} <= documented


@pytest.mark.parametrize(
    "name, content",
    [
        ("log.csv", f"{MARKER},north,ok\n" * 30),
        ("log.csv", f"21.5,{MARKER},ok\n" * 30),
        ("log.csv", f"hot,{MARKER},ok\n21.5,north,ok\n"),
        ("log.csv", "text,label\n" + "".join(f"{MARKER} {n},{n % 2}\n" for n in range(30))),
        ("log.csv", "a,label\n" + "".join(f"{n},{MARKER} {n}\n" for n in range(30))),
        ("log.csv", f"a,label\n{NUMBER} kg,x\n"),
        ("log.csv", "a;label\n31,337;x\n"),
        ("log.jsonl", f'{{"a": "{MARKER}\n'),
        ("d.json", f'{{"user_data": {{"{MARKER}": {{"x": [[1]], "y": [1]}}, "b": {MARKER}'),
        ("d.json", f'{{"user_data": {{"{MARKER}": {{"x": [[1], [2, 3]], "y": [1, 2]}}}}}}'),
    ],
)
def test_a_refusal_quotes_no_cell(sent, name, content):
    replies, everything = sent(name, content, "failed")
    assert name in replies[-1]["error"]["message"]
    assert not re.search(f"{MARKER}|31,?337 ", everything)


@pytest.mark.parametrize(
    "body, told",
    [
        ("float(open(path).read())", "task.py:5: ValueError"),
        ("raise SystemExit(open(path).read())", "task.py:5: SystemExit"),
        ("open(open(path).read())", "task.py:5: FileNotFoundError"),
        (f"return [[{NUMBER}]] * 10 + [[0]] * 10, [0, 1] * 10".replace(NUMBER, "31000 + 337"), "InvalidArgumentError"),
    ],
)
def test_an_exception_s_text_stays_on_the_device(sent, capfd, body, told):
    Path("task.py").write_text(LOADER.format(body))
    replies, everything = sent("d.dat", MARKER, "failed", model="task.py")
    assert replies[-1]["error"]["message"].endswith(told)
    assert not re.search(rf"{MARKER}|= {NUMBER}\b", everything)
    assert re.search(f"{MARKER}|{NUMBER}", capfd.readouterr().err)  # the device's own log
