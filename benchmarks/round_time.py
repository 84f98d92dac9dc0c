"""Seconds a round of the reference job takes under Meadow and under stock Flower, both with TLS and authentication."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from benchmarks.common import PROGRAMS, fleet_local
from fleet.local.job import data_path
from meadow.keys import Certificates, device_key
from meadow.offline import stay_offline
from meadow.processes import Child, free_port

DEVICES, TRAIN, TEST, ROUNDS = 2, 2000, 500, 5
LIMIT = 900


def write_data(path: Path, devices: range) -> Path:
    with np.load(data_path("sample")) as sample:
        sizes = {name: TRAIN if "train" in name else TEST for name in sample}
        np.savez(path, **{name: sample[name][devices.start * n : devices.stop * n] for name, n in sizes.items()})
    return path


def meadow(folder: Path) -> tuple[list[float], float]:
    # One round more, so that each measured line holds one training and one evaluation.
    data = write_data(folder / "data.npz", range(DEVICES))
    _, lines = fleet_local(folder / "run", DEVICES, data=data, rounds=ROUNDS + 1, batch_size=128)
    return [line["seconds"] for line in lines[1:ROUNDS]], lines[ROUNDS - 1]["metrics"]["accuracy"]


def stock(folder: Path) -> tuple[list[float], float]:
    from meadow.flower.control import Control

    (tls := Certificates(folder)).issue([])
    port, times, ends = free_port(), folder / "times.json", time.monotonic() + LIMIT
    address = f"127.0.0.1:{port}"
    environment = {"FLWR_HOME": str(folder), "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    (folder / "config.toml").write_text(f'[superlink.bench]\naddress = "{address}"\nroot-certificates = "{tls.ca}"\n')

    def start(program: str, *arguments: str | Path) -> None:
        stack.callback(Child([PROGRAMS / program, *arguments], folder / "log", environment).kill)

    def wait() -> None:
        if time.monotonic() > ends:
            raise TimeoutError((folder / "log").read_text()[-3000:])
        time.sleep(0.5)

    with ExitStack() as stack, closing(Control(address, tls.ca)) as control:
        start(
            *("flower-superlink", "--host=127.0.0.1", f"--port={port}", "--enable-supernode-auth"),
            *("--ssl-ca-certfile", tls.ca, "--ssl-certfile", tls.server, "--ssl-keyfile", tls.server_key),
        )
        while not control.is_up():
            wait()
        for number in range(DEVICES):
            key, data = folder / f"key{number}", write_data(folder / f"{number}.npz", range(number, number + 1))
            control.register(f"device-{number}", device_key(key).public_key())
            start(
                *("flower-supernode", f"--superlink={address}", "--root-certificates", tls.ca, f"--port={free_port()}"),
                *("--auth-supernode-private-key", key, f'--node-config=data="{data}"'),
            )
        app, config = Path(__file__).with_name("stock_app"), f'rounds={ROUNDS} times="{times}"'
        submit = [PROGRAMS / "flwr", "run", app, "bench", "--run-config", config]
        subprocess.run(submit, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
        while not (times.exists() and times.stat().st_size):
            wait()
    result = json.loads(times.read_text())
    return result["seconds"][1:], result["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    repeats = parser.parse_args().repeats
    stay_offline()
    seconds: dict[str, list[float]] = {"meadow": [], "stock": []}
    for _ in range(repeats):
        for job in (meadow, stock):
            with tempfile.TemporaryDirectory() as folder:
                measured, accuracy = job(Path(folder))
            seconds[job.__name__] += measured
            print(f"{job.__name__}: rounds of {', '.join(f'{s:.2f}' for s in measured)} s; accuracy {accuracy:.3f}")
    means = {name: statistics.mean(values) for name, values in seconds.items()}
    for name, values in seconds.items():
        print(f"{name}: {means[name]:.2f} s a round ({min(values):.2f} to {max(values):.2f})")
    print(f"Meadow is {means['stock'] / means['meadow']:.1f} times faster")


if __name__ == "__main__":
    main()
