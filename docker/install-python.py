"""install-python.py SPECS ARCHITECTURE PREFIX: installs conda-forge's Python, which runs on JetPack 4's old glibc.

The script prints what it installed, as a lock file.
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import BuildString, GenericVirtualPackage, PackageName, Platform, Version, install, solve


async def main(specs: str, architecture: str, prefix: str) -> None:
    platform = Platform({"amd64": "linux-64", "arm64": "linux-aarch64"}[architecture])
    system = {"__glibc": "2.17", "__linux": "4.9", "__unix": "0"}
    records = await solve(
        ["conda-forge"],
        Path(specs).read_text().split(),
        platforms=[platform, "noarch"],
        virtual_packages=[
            GenericVirtualPackage(PackageName(name), Version(version), BuildString("0"))
            for name, version in system.items()
        ],
    )
    await install(records, prefix, platform=platform, show_progress=False)
    print(*sorted(f"{record.name.normalized}=={record.version}" for record in records), sep="\n")


asyncio.run(main(*sys.argv[1:]))
# rattler's threads outlive the work, and can crash an interpreter that is shutting down. So skip the shutdown.
sys.stdout.flush()
os._exit(0)
