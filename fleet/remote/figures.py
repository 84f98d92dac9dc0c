"""Formats a device's telemetry for `fleet status`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from fleet.hosts.disk import size_text

WORDING: dict[str, Callable[[Any], str]] = {
    "examples_per_second": "{:,.0f} examples/s".format,
    "peak_memory_bytes": lambda size: f"{size_text(size)} of memory",
    "bytes_received": lambda size: f"{size_text(size)} in",
    "bytes_sent": lambda size: f"{size_text(size)} out",
    "energy_joules": "{:,.0f} J".format,
    "cpu_load": "CPU {:.0%}".format,
    "gpu_load": "GPU {:.0%}".format,
    "temperature_c": "{:.0f} °C".format,
    "power_watts": "{:.1f} W".format,
    "throttled": lambda flags: ", ".join(flags).replace("_", " "),
}


def figure_lines(sensors: Mapping[str, Any], last_round: Mapping[str, Any]) -> list[str]:
    earlier = {name: value for name, value in last_round.items() if name not in sensors}
    texts = {"now": _text(sensors), "last round": _text(earlier)}
    return [f"{when}: {text}" for when, text in texts.items() if text]


def _text(figures: Mapping[str, Any]) -> str:
    words = []
    for name, wording in WORDING.items():
        with suppress(KeyError, TypeError, ValueError):  # not measured, or not a number
            words.append(wording(figures[name]))
    return ", ".join(filter(None, words))
