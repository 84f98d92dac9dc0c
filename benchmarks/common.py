"""What the benchmarks share."""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from meadow.process.children import Child

PROGRAMS = Path(sys.executable).parent
FULL_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
WAIT_LIMIT = 1200

Run = tuple[dict[str, Any], list[dict[str, Any]]]  # a run's record, and the lines of its rounds


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def wait_for(condition: Callable[[], object], child: Child, limit: float = WAIT_LIMIT) -> None:
    ends = time.monotonic() + limit
    while not condition():
        if child.status() is not None:
            raise RuntimeError(child.log.read_text()[-3000:])
        if time.monotonic() > ends:
            raise TimeoutError(child.log.read_text()[-3000:])
        time.sleep(0.1)


def full_fashion_mnist() -> dict[str, np.ndarray]:
    arrays = {}
    for part, prefix in (("train", "train"), ("test", "t10k")):
        images, labels = (FULL_FASHION_MNIST / f"{prefix}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1"))
        arrays[f"x_{part}"] = np.frombuffer(gzip.decompress(images.read_bytes()), "u1", offset=16).reshape(-1, 28, 28)
        arrays[f"y_{part}"] = np.frombuffer(gzip.decompress(labels.read_bytes()), "u1", offset=8)
    return arrays


def write_shares(folder: Path, devices: int, train: int, test: int) -> list[Path]:
    """Write a different slice of Fashion-MNIST for each device. The data set is already in random order."""
    whole, paths = full_fashion_mnist(), [folder / f"{number}.npz" for number in range(devices)]
    for number, path in enumerate(paths):
        sizes = {name: train if "train" in name else test for name in whole}
        np.savez(path, **{name: whole[name][number * size :][:size] for name, size in sizes.items()})
    return paths


def fleet_local(out: Path, devices: int, **settings: object) -> Run:
    return train(["local"], out, devices, **settings)


def train(command: Sequence[str], out: Path, devices: int, **settings: object) -> Run:
    assignments = [f"--set=training.{key}={value}" for key, value in settings.items()]
    arguments = [PROGRAMS / "fleet", *command, "--json", f"--devices={devices}", f"--out={out}", *assignments]
    done = subprocess.run(arguments, cwd=out.parent, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout), [json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()]
