"""Formats how many samples each user or device has, and of which labels."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from fleet.cli.table import table_lines
from meadow.data.readers.folders import natural
from meadow.text import printable

BAR = 40
LISTED, LABELS_LISTED, TARGETS_LISTED = 30, 6, 4


def census_lines(summary: Mapping[str, Any], holdings: Mapping[str, Mapping[str, Any]]) -> list[str]:
    figures = ", ".join(
        f"{word} {summary[key]:.2f}"
        for word, key in (("mean", "mean"), ("standard deviation", "std"), ("skewness", "skewness"))
    )
    lines = [f"{summary['users']:,} user(s), {summary['samples']:,} samples", f"Samples for each: {figures}"]
    if len(bars := summary["histogram"]) > 1:
        spans = [f"{bar['from']:,}" + (f" to {bar['to']:,}" if bar["to"] > bar["from"] else "") for bar in bars]
        most, width = max(bar["users"] for bar in bars), max(len("Samples"), *map(len, spans))
        lines += ["", f"{'Samples':>{width}}  Users"]
        for span, bar in zip(spans, bars, strict=True):
            lines.append(f"{span:>{width}}  {bar['users']:>5,}  {'#' * -(-BAR * bar['users'] // most)}".rstrip())
    names = sorted(holdings, key=natural)[:LISTED]
    rows = [(printable(name), f"{holdings[name]['samples']:>7,}", _labels(holdings[name])) for name in names]
    lines += ["", *table_lines(("Name", "Samples", "Labels"), rows)]
    return lines + [f"and {len(holdings) - LISTED:,} more, which --json lists"] * (len(holdings) > LISTED)


def _labels(holding: Mapping[str, Any]) -> str:
    if not (several := holding.get("target_labels")):
        return _label_shares(holding["labels"], holding.get("target"))
    kinds = holding.get("targets", {})
    shown = [f"{printable(name)}: {_label_shares(labels, kinds.get(name))}" for name, labels in several.items()]
    more = len(shown) - TARGETS_LISTED
    return "; ".join(shown[:TARGETS_LISTED] + [f"{more} more"] * (more > 0))


def _label_shares(labels: Mapping[str, int] | None, kind: str | None) -> str:
    if kind == "labels":
        return "yes or no for each output"
    if kind == "varying":
        return "of varying length"
    if labels is None or kind == "values":
        return "quantities"
    counts = Counter(labels)
    shown = [
        f"{printable(label) if label.strip() else repr(label)} {n / counts.total():.0%}"
        for label, n in counts.most_common(LABELS_LISTED)
    ]
    return ", ".join(shown + [f"{len(counts) - LABELS_LISTED} more"] * (len(counts) > LABELS_LISTED))
