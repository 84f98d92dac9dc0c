"""Trains a large model on a deployed fleet, resumes the run, and prints each kind of process's peak memory as JSON.

Arguments: MEGABYTES DEVICES SETTINGS_AS_JSON. It runs with Meadow 0.2 too, so it uses only released names.
"""

import hashlib
import json
import math
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from meadow.server.run_folder import UNFINISHED, RunFolder, new_run_id

from benchmarks.common import scratch
from benchmarks.rig import rig
from meadow.settings import Training

MODEL = """
import tensorflow as tf
from tensorflow.keras import layers


def build_model(schema):
    # tanh, so that every weight changes. The statistics lie between trainable weights.
    hidden = [layers.Dense({width}, "tanh"), layers.BatchNormalization(), layers.Dense({width}, "tanh")]
    return tf.keras.Sequential([tf.keras.Input(schema["input_shape"]), *hidden, layers.Dense(3, "softmax")])
"""
FOR_NODES = Path(__file__).with_name("for_nodes")
ROUNDS, RESUMED_TO = 2, 4
LIMIT = 3600


class Peaks:
    """The kernel's record of each process's largest resident set. It is read often only because processes end."""

    def __init__(self, server: int, nodes: list[int]) -> None:
        self._server, self._nodes = server, nodes
        self._processes: list[tuple[int, int]] = []  # each one's id, and that of the server or node above it
        self._listed_at = -math.inf
        self.megabytes: dict[str, float] = {}

    def read(self) -> None:
        if time.monotonic() - self._listed_at > 1:
            self._listed_at, self._processes = time.monotonic(), [(node, node) for node in self._nodes]
            for top in (self._server, *self._nodes):
                self._processes += [(each.pid, top) for each in psutil.Process(top).children(recursive=True)]
        for pid, top in self._processes:
            with suppress(FileNotFoundError, ProcessLookupError, IndexError):  # it has ended
                command, status = (Path(f"/proc/{pid}/{name}").read_text() for name in ("cmdline", "status"))
                kind, peak = self._kind(pid, top, command), int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
                self.megabytes[kind] = max(self.megabytes.get(kind, 0), peak)

    def any_writes_to(self, log: Path) -> bool:
        return any(_output_of(pid) == log.resolve() for pid, _ in self._processes)

    def _kind(self, pid: int, top: int, command: str) -> str:
        if top != self._server:
            return "node" if pid == top else "trainer"
        if "preloaded_loop" in command or "server.standby" in command:
            return "loop"
        return "superlink" if "superlink:main" in command else "server_trainer" if "trainer" in command else "other"


def _output_of(pid: int) -> Path | None:
    with suppress(OSError):  # it has ended
        return Path(f"/proc/{pid}/fd/1").readlink()
    return None


def write_data(path: Path, seed: int) -> Path:
    x = np.random.default_rng(seed).normal(size=(48 + seed, 16)).astype("f4")
    y = np.digitize(x[:, 0], [0, 0.7])
    np.savez(path, x_train=x[16:], y_train=y[16:], x_test=x[:16], y_test=y[:16])
    return path


def wait_for_the_end(run: RunFolder, peaks: Peaks) -> None:
    """Wait for the round loop's exit too, since it still touches the record after it has written the status."""
    ends = time.monotonic() + LIMIT
    while (run.read()["status"] in UNFINISHED or peaks.any_writes_to(run.server_log)) and time.monotonic() < ends:
        peaks.read()
        time.sleep(0.05)
    if (record := run.read())["status"] != "completed":
        sys.exit(f"{record['status']}: {record['error']}\n{run.server_log.read_text()[-2000:]}")


def main(megabytes: float, devices: int, settings: dict[str, Any]) -> None:
    job = {"model": "wide.py", "rounds": ROUNDS, "optimizer": "sgd", "learning_rate": 1e-4, "batch_size": 64}
    job |= {"min_devices": devices, "deadline": LIMIT, "keep_checkpoints": 2}
    with scratch() as folder, rig(folder) as fleet:
        environment = {"PYTHONPATH": f"{FOR_NODES}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"}
        shares = [write_data(folder / f"{number}.npz", number) for number in range(devices)]
        nodes = [fleet.add_device(f"pi-{each.stem}", each, environment=environment).pid for each in shares]
        peaks, run = Peaks(fleet.server.pid, nodes), RunFolder(folder / "server/runs" / new_run_id())
        run.code.mkdir(parents=True)
        (run.code / "wide.py").write_text(MODEL.format(width=math.ceil(math.sqrt(megabytes * 1e6 / 4))))
        run.create(run.path.name, Training.model_validate(job | settings))
        wait_for_the_end(run, peaks)
        run.requeue(settings=run.read()["settings"] | {"rounds": RESUMED_TO}, launched=time.time())
        wait_for_the_end(run, peaks)
        with np.load(run.checkpoints / f"round-{RESUMED_TO:06}.npz") as last:
            weights = last["weights"]
        losses = [line["train_metrics"].get("loss") for line in run.read_rounds()]
    digest = hashlib.sha256(weights.data).hexdigest()
    print(json.dumps({"peaks": peaks.megabytes, "megabytes": weights.nbytes / 1e6, "digest": digest, "losses": losses}))


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3]))
