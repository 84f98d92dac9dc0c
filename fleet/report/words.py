"""Formats numbers and names as a person would write them."""

import re
from collections.abc import Mapping, Sequence

NAMES_SHOWN = 3


def natural_order(name: str) -> tuple[str, str]:
    """Return a sort key that puts pi-2 before pi-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name), name


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")


def figures(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {figure(metrics[name])}" for name in sorted(metrics, key=lambda name: name == "loss"))


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def amount(value: float, unit: str) -> str:
    power = max(power for power in range(5) if not power or value >= 999.5 * 1000 ** (power - 1))
    return f"{value / 1000**power:.3g} {('', 'k', 'M', 'G', 'T')[power]}{unit}"


def some(names: Sequence[str]) -> str:
    """Join the first few names, and count the rest."""
    shown = [*names[:NAMES_SHOWN], f"{len(names) - NAMES_SHOWN:,} more"] if len(names) > NAMES_SHOWN else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def sentence(text: str) -> str:
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."
