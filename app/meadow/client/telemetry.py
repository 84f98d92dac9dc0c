"""Measures what a request costs a device. The sensors are read in a thread, since some take milliseconds."""

import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from meadow.client.sensors import Sensors, cpu_load

SAMPLE_EVERY = 1.0
STEPS = {"evaluate": "evaluating", "train": "training"}


class Recording:
    def __init__(self, sensors: Sensors) -> None:
        self._sensors = sensors
        self._samples: list[dict[str, Any]] = []
        self._done = threading.Event()

    def __enter__(self) -> Self:
        self._started, self._ticks = time.monotonic(), self._sensors.ticks()
        threading.Thread(target=self._sample, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def figures(self, request: dict[str, Any], reply: dict[str, Any], receiving: float | None) -> dict[str, Any]:
        elapsed, steps = time.monotonic() - self._started, {op: reply[op] for op in STEPS if op in reply}
        seconds = {STEPS[op]: step["seconds"] for op, step in steps.items()}
        seconds["preparing"] = max(0, elapsed - sum(seconds.values()))
        figures = {"seconds": seconds | ({} if receiving is None else {"receiving": receiving})}
        if "train" in steps and (trained := steps["train"])["seconds"]:
            seen = trained["examples"] * request["train"]["epochs"] * trained.get("done", 1)
            figures["examples_per_second"] = seen / trained["seconds"]
        memory = peak_memory({os.getpid(), *(step["trainer"]["pid"] for step in steps.values())})
        return figures | memory | cpu_load(self._ticks, self._sensors.ticks()) | summarise(self._samples, elapsed)

    def _sample(self) -> None:
        pause = SAMPLE_EVERY / 20  # late enough to sample the work, and early enough for a short round
        while not self._done.wait(pause):
            self._samples.append(self._sensors.read())
            pause = min(2 * pause + SAMPLE_EVERY / 4, SAMPLE_EVERY)


def summarise(samples: list[dict[str, Any]], seconds: float) -> dict[str, Any]:
    summaries: dict[str, Any] = {
        "temperature_c": max,
        "gpu_load": fmean,
        "power_watts": fmean,
        "throttled": lambda flags: sorted(set().union(*flags)),
    }
    figures = {}
    for name, summary in summaries.items():
        if values := [sample[name] for sample in samples if name in sample]:
            figures[name] = summary(values)
    if "power_watts" in figures:
        figures["energy_joules"] = figures.pop("power_watts") * seconds
    return figures


def peak_memory(processes: set[int]) -> dict[str, int]:
    """Return the sum of the processes' peak memory since the last call, and reset the kernel's high-water marks."""
    total = 0
    for process in (Path("/proc", str(pid)) for pid in processes):
        with suppress(OSError):
            total += sum(int(size) << 10 for size in re.findall(rb"VmHWM:\s*(\d+)", (process / "status").read_bytes()))
            (process / "clear_refs").write_text("5")
    return {"peak_memory_bytes": total} if total else {}
