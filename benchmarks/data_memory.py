"""The peak memory of decoding and describing each format, at one size and at ten times that."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

DECODE = """
import pathlib, re, sys
from meadow.data.description import describe
from meadow.data.options import Reading
from meadow.data.prepare import prepare
from meadow.settings import Training
data = pathlib.Path(sys.argv[1])
describe(prepare(data, data.with_name("cache"), Reading.of(Training()).changed(image_shape=(96, 96, 3))), "auto")
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
random = np.random.default_rng(0)


def images(folder: Path, count: int) -> None:
    for number in range(count):
        (folder / str(number % 5)).mkdir(exist_ok=True)
        Image.new("RGB", (320, 240), (number % 255, 0, 0)).save(folder / str(number % 5) / f"{number}.jpg")


def table(folder: Path, count: int) -> None:
    header = ",".join([*"abcdefghijklmnopqrst", "label"])
    np.savetxt(folder / "d.csv", random.normal(size=(count, 21)), "%.4f", ",", header=header)


def hdf5(folder: Path, count: int) -> None:
    with h5py.File(folder / "d.h5", "w") as file:
        file["x"], file["y"] = np.ones((count, 28, 28), "float32"), np.arange(count) % 10


def leaf(folder: Path, count: int) -> None:
    user = {"x": random.normal(size=(100, 60)).round(4).tolist(), "y": [0, 1] * 50}
    (folder / "d.json").write_text(json.dumps({"user_data": {str(number): user for number in range(count // 100)}}))


def main() -> None:
    for write, count in ((images, 1000), (table, 50_000), (hdf5, 20_000), (leaf, 20_000)):
        cells = []
        for size in (count, 10 * count):
            with tempfile.TemporaryDirectory() as name:
                (folder := Path(name, "data")).mkdir()
                write(folder, size)
                started = time.monotonic()
                peak = int(subprocess.check_output([sys.executable, "-c", DECODE, folder]))
                cells.append(f"{size:,}: {peak * 1024 / 1e6:.0f} MB, {time.monotonic() - started:.0f} s")
        print(f"| {write.__name__} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
