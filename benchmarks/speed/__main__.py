"""Measures Meadow beside its peers, and writes the tables of docs/performance.md. It needs Linux and nginx."""

import argparse
import compileall
import importlib
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import FULL_FASHION_MNIST, scratch
from benchmarks.speed.figures import MissedBarError, machine
from meadow.frameworks import PYTORCH
from meadow.process.offline import stay_offline
from meadow.process.threads import thread_limits
from meadow.process.trainer import pytorch_environment, tensorflow_environment
from tests.loopback_only import isolated

MEASURES = (
    "reference",
    "reference_pytorch",
    "compression",
    "wire_bytes",
    "sparse",
    "slow_device",
    "many_nodes",
    "server_memory",
    "simulation",
)
ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/performance.md"
SHARING = 2  # the number of trainers that work at once, in every setup that is compared


def write_table(name: str, text: str) -> None:
    before, _, rest = PAGE.read_text("utf-8").partition(opening := f"<!-- {name} -->\n")
    if not rest:
        sys.exit(f"{PAGE} lacks the marker {opening}")
    after = rest.partition(closing := "\n<!-- end -->")[2]
    PAGE.write_text(f"{before}{opening}{text}{closing}{after}", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--repeats", type=int, default=1, help="of the reference job and the simulation")
    arguments = parser.parse_args()
    if not (shutil.which("nginx") and FULL_FASHION_MNIST.is_dir()):
        sys.exit("This needs nginx on the PATH, and Fashion-MNIST: apt-get install nginx dataset-fashion-mnist")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:  # a stock Ray probes the network for a cloud provider
        with scratch() as folder:
            command = isolated(folder / "attempts", sys.executable, "-m", "benchmarks.speed", *sys.argv[1:])
            sys.exit(subprocess.call(command))
    stay_offline()
    os.environ.update(thread_limits(SHARING), **tensorflow_environment())
    for package in ("flwr", "keras", "tensorflow", "torch", "sympy", "meadow"):  # torch's optimizers import sympy
        if found := importlib.util.find_spec(package):
            compileall.compile_dir(found.submodule_search_locations[0], quiet=2)
    missed = []
    for name in arguments.only:
        for_pytorch = thread_limits(SHARING, PYTORCH) | pytorch_environment()  # Meadow's peers get these too
        with patch.dict(os.environ, for_pytorch if name.endswith(PYTORCH) else {}):
            try:
                tables = importlib.import_module(f"benchmarks.speed.{name}").measure(arguments.repeats)
            except MissedBarError as miss:
                tables = miss.tables
                missed.append(f"{name}: {miss}")
        text = f"{tables}\n\n{machine()}"
        print(f"{name}\n\n{text}\n", flush=True)
        write_table(name, text)
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
