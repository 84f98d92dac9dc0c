"""Compares the model's outputs with the source's, layer by layer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from meadow.data.arrays import Array
from meadow.importing.layers import BATCH_NORM, Pair
from meadow.importing.matching import Matching
from meadow.importing.sample import Sample

TOLERANCE = 1e-4  # of a layer's largest output


class Trace(NamedTuple):
    """What the model computed, with channels first. A layer's output is from before any activation of its own."""

    outputs: dict[str, Array]  # in the order in which the layers ran
    inputs: dict[str, Array]  # of the first layer, and of each batch normalisation
    final: Array | None  # None if the model has several outputs


class Compared(NamedTuple):
    pair: Pair | None  # None for the model's output
    found: Array
    expected: Array
    difference: float  # as a share of the largest expected value. Infinite if the shapes differ
    remark: str = ""

    @property
    def name(self) -> str:
        return self.pair.layer.name if self.pair else "the output"

    def figure(self) -> float | None:
        return self.difference if np.isfinite(self.difference) else None


def compare(matching: Matching, sample: Sample, trace: Trace, tolerance: float) -> Iterator[Compared]:
    """Yield each comparison in the order of the layers. They end at the first new layer, which changes all after it."""
    pairs, new = {pair.layer.name: pair for pair in matching.pairs}, {layer.name for layer in matching.new}
    for name, found in trace.outputs.items():
        if name in new:
            return
        if (pair := pairs.get(name)) and (expected := sample.layers.get(pair.source.name)) is not None:
            if pair.reorders and pair.layer.kind == BATCH_NORM and expected.shape == found.shape:
                expected = expected[..., pair.layer.order]
            yield Compared(pair, found, expected, difference(found, expected))
    if sample.output is not None and trace.final is not None:
        forms = [Compared(None, a, b, difference(a, b), said) for a, b, said in _forms(trace.final, sample.output)]
        closest = min(forms, key=lambda each: each.difference)._replace(remark="")
        yield next((each for each in forms if each.difference <= tolerance), closest)


def difference(found: Array, expected: Array) -> float:
    if found.squeeze().shape != expected.squeeze().shape or not np.isfinite(found).all():
        return float("inf")
    gap = np.abs(found.squeeze().astype("float64") - expected.squeeze()).max()
    return float(gap / (np.abs(expected).max() or 1))


def _forms(found: Array, expected: Array) -> Iterator[tuple[Array, Array, str]]:
    """Yield the ways in which two final outputs may agree. One model often ends in logits, and the other not."""
    expected = np.atleast_1d(expected).astype("float64")
    for theirs in [expected, *([np.moveaxis(expected, 1, -1)] if expected.ndim > 2 else [])]:
        yield found, theirs, ""
        has_classes = theirs.ndim > 1 and theirs.shape[-1] > 1 and found.shape == theirs.shape
        endings = {"sigmoid": _sigmoid} | ({"softmax": _softmax, "log-softmax": _log_softmax} if has_classes else {})
        for name, ending in endings.items():
            yield found, ending(theirs), f"only the model ends in a {name}"
            yield ending(found), theirs, f"only the source ends in a {name}"


def _log_softmax(logits: Array) -> Any:
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


def _softmax(logits: Array) -> Any:
    return np.exp(_log_softmax(logits))


def _sigmoid(logits: Array) -> Any:
    return np.exp(-np.logaddexp(0, -logits))
