"""install-conda.py LOCK_FILE FOLDER: installs conda-forge's builds for x86 Linux, for the Python that runs this.

A line is NAME==VERSION, or NAME==VERSION=BUILD. Only the packages that the lock names are installed.
Python itself, NumPy and the like come from elsewhere.
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from rattler import BuildString, GenericVirtualPackage, PackageName, Platform, Version, install, solve

PYTHON = "{}.{}".format(*sys.version_info)
SYSTEM = {"__glibc": "2.28", "__linux": "4.9", "__unix": "0"}
NEEDED_ABI = b"CXXABI_1.3.15"  # GCC 14's, which Debian 13 and Ubuntu 24.04 have


async def install_locked(lines: list[str], prefix: Path) -> None:
    locked = {name: pin.replace("=", " ") for name, pin in (line.split("==") for line in lines)}
    specs = [f"{name} =={pin}" for name, pin in locked.items()]
    platform = Platform("linux-64")
    records = await solve(
        ["conda-forge"],
        [*specs, f"python_abi {PYTHON}.* *_cp{PYTHON.replace('.', '')}"],
        platforms=[platform, "noarch"],
        virtual_packages=[
            GenericVirtualPackage(PackageName(name), Version(version), BuildString("0"))
            for name, version in SYSTEM.items()
        ],
    )
    chosen = [record for record in records if record.name.normalized in locked]
    await install(chosen, prefix, platform=platform, show_progress=False)


def link_packages(prefix: Path, folder: Path) -> None:
    """Make the packages importable from the folder. They stay in the prefix, where they find their libraries."""
    for package in (prefix / f"lib/python{PYTHON}/site-packages").iterdir():
        (link := folder / package.name).unlink(missing_ok=True)
        link.symlink_to(package.relative_to(folder))


def preload_cxx_library(prefix: Path, folder: Path) -> None:
    """Have Python load conda-forge's C++ library first, if the system's is too old. NumPy would load the system's."""
    systems = [*Path("/usr/lib").glob("*/libstdc++.so.6"), *Path("/usr").glob("lib*/libstdc++.so.6")]
    if (ours := prefix / "lib/libstdc++.so.6").exists() and not any(NEEDED_ABI in it.read_bytes() for it in systems):
        (folder / "conda-libstdcxx.pth").write_text(f"import ctypes; ctypes.CDLL({str(ours)!r})\n")


def main(lock: Path, folder: Path) -> None:
    prefix = folder / f".{lock.stem}"
    asyncio.run(install_locked(lock.read_text().splitlines(), prefix))
    shutil.rmtree(prefix / "include", ignore_errors=True)
    preload_cxx_library(prefix, folder)
    link_packages(prefix, folder)


main(*(Path(argument).absolute() for argument in sys.argv[1:]))
os._exit(0)  # rattler's threads outlive the work, and can crash an interpreter that is shutting down
