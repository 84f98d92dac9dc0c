"""Times deploys to a lab, beside Meadow 0.2: with nothing to do, and after a one-line change.

Each version deploys a fleet of its own to the same hosts. The first deploys are not compared: the later one finds
Docker installed, and the base images' layers on the hosts.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import PROGRAMS, scratch
from benchmarks.speed.figures import machine, median_and_range, table
from benchmarks.versions import Version, versions
from fleet.config.sections import Fleet
from fleet.hosts.pool import HostPool
from fleet.images.supply import prune_images

BAR = 5
FIRST, NOTHING = "The first deploy", "With nothing to do"
CODE, CONFIG = "After a one-line change to Meadow", "After a change to one device's `data`"
OLD_FLEET = "lab-old"


class Operator:
    """One version's `fleet` command. It has a copy of the package to edit, and a cache of its own."""

    def __init__(self, version: Version, folder: Path, name: str, port: int) -> None:
        self.title, self.name, self._folder = version.title, name, folder
        paths = version.environment["PYTHONPATH"]
        self._package = shutil.copytree(Path(paths.split(os.pathsep)[0], "meadow"), folder / name / "meadow")
        cache = str(folder / name / "cache")
        self._environment = os.environ | {"PYTHONPATH": f"{folder / name}{os.pathsep}{paths}", "XDG_CACHE_HOME": cache}
        self._options = [f"--set=name={name}", f"--set=server.address=server.local:{port}"]
        self.seconds: defaultdict[str, list[float]] = defaultdict(list)
        self.most_sent: dict[str, int] = {}

    def fleet(self, *arguments: str) -> dict[str, Any]:
        command = [PROGRAMS / "fleet", *arguments, "--json"]
        done = subprocess.run(command, cwd=self._folder, env=self._environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{self.title}: {done.stderr}")
        return dict(json.loads(done.stdout))

    def deploy(self, case: str, changes: int, *options: str) -> None:
        """Time a deploy, which must change that many hosts."""
        started = time.monotonic()
        result = self.fleet("deploy", *self._options, *options)
        self.seconds[case].append(time.monotonic() - started)
        hosts = [result["server"], *result["devices"].values()]
        if sum(host["status"] == "changed" for host in hosts) != changes:
            sys.exit(f"{self.title} should have changed {changes} host(s): {result}")
        self.most_sent[case] = max(host.get("bytes_sent", 0) for host in hosts)
        print(f"{self.title}. {case}: {self.seconds[case][-1]:.1f} s", file=sys.stderr, flush=True)

    def deploy_an_edit(self, number: int, containers: dict[str, str]) -> None:
        """Add a line to the package, deploy, and check that every host's Python then sees that line."""
        with (self._package / "settings.py").open("a") as file:
            file.write(f"CHANGED = {number}\n")
        self.deploy(CODE, len(containers))
        for host, container in containers.items():
            inner = ["docker", "exec", f"meadow.{self.name}.{host}", "/opt/meadow/bin/python", "-I", "-c"]
            check = f"from meadow.settings import CHANGED; assert CHANGED == {number}"
            subprocess.run(["docker", "exec", container, *inner, check], check=True)


def measure(old: Operator, new: Operator, containers: dict[str, str], repeats: int) -> None:
    device = next(name for name in containers if name != "server")
    for operator in (old, new):
        operator.deploy(FIRST, len(containers))
    for number in range(repeats):
        for operator in (old, new):
            operator.deploy(NOTHING, 0)
            operator.deploy_an_edit(number, containers)
    for number in range(repeats):
        for operator in (old, new):
            operator.deploy(CONFIG, 1, f"--set=devices.{device}.data={'/data' if number % 2 else '/data/data.npz'}")


def report(old: Operator, new: Operator) -> str:
    def cell(operator: Operator, case: str) -> str:
        sent = f"; at most {size / 1e3:,.0f} kB to a host" if (size := operator.most_sent[case]) else ""
        return f"{median_and_range(operator.seconds[case], 1)} s{sent}"

    rows = ([case, cell(old, case), cell(new, case)] for case in (NOTHING, CODE, CONFIG))
    return table(["Deploy", old.title, new.title], *rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `fleet lab up`.")
    parser.add_argument("--repeats", type=int, default=5)
    arguments, options = parser.parse_known_args()
    with versions() as (released, checkout), scratch() as folder:
        old, new = Operator(released, folder, OLD_FLEET, 9443), Operator(checkout, folder, "lab", 8443)
        containers = new.fleet("lab", "up", *options)["containers"]
        try:
            measure(old, new, containers, arguments.repeats)
            print(report(old, new), flush=True)
            accuracy = new.fleet("train")["metrics"]["accuracy"]
        finally:
            new.fleet("lab", "down")
            with HostPool(Fleet(name=OLD_FLEET)) as pool:
                prune_images(pool.this_machine, pool.fleet)
    ratio = median(old.seconds[CODE]) / median(new.seconds[CODE])
    print(f"\nAfter a one-line change, Meadow deploys {ratio:.1f} times as fast.", end=" ")
    print(f"The default job then trains to an accuracy of {accuracy:.3f}. {machine()}")
    if ratio < BAR:
        sys.exit(f"The bar is {BAR} times.")


if __name__ == "__main__":
    main()
