"""Keeps a node's telemetry from resetting the kernel's record of its peak memory, which would hide the true peak."""

import sys


def keep_the_peak(event: str, arguments: tuple[object, ...]) -> None:
    if event == "open" and str(arguments[0]).endswith("/clear_refs"):
        raise PermissionError


sys.addaudithook(keep_the_peak)
