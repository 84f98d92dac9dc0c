"""The vector of a secure sum, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meadow.aggregation.secure.changes import change_between, changed
from meadow.aggregation.secure.figures import shapes_of
from meadow.aggregation.secure.fixed_point import FIGURES, MOST_DEVICES
from meadow.aggregation.secure.layout import Layout

MANIFEST = [
    {"kind": "trainable", "shape": [2]},
    {"kind": "frozen", "shape": [7]},
    {"kind": "statistic", "shape": [1]},
    {"kind": "trainable", "shape": [1]},
]
BEFORE = np.float32([0.1, -3, 1, 0])


def secure_mean(afters, weights, divisor=None):
    """Return the mean, and the bytes of one vector. Each is masked and cut to its size, as on the wire."""
    changes = [change_between(BEFORE, np.float32(after), MANIFEST) for after in afters]
    parts = [{"train": {"size": {"mean_weight": np.float64(weight)}}} for weight in weights]
    layout = Layout(
        parts={"train": shapes_of(parts[0]["train"])},
        trainable=3,
        statistics=1,
        divisor=divisor or sum(weights),
        is_large=any(change.is_large for change in changes),
    )
    masks = np.random.default_rng(0).integers(0, 2**64, (len(parts), layout.length), "u8")
    sent = [
        layout.pack(layout.encode(*each, mask.tobytes()) + mask)
        for *each, mask in zip(parts, changes, masks, strict=True)
    ]
    total = np.sum([layout.unpack(each) for each in sent], axis=0) - masks.sum(axis=0)
    return changed(BEFORE, layout.decode(total)[1], MANIFEST), len(sent[0])


def exact_mean(afters, weights):
    columns = np.float32(afters).T.tolist()
    return [float(sum(Fraction(x) * w for x, w in zip(each, weights, strict=True)) / sum(weights)) for each in columns]


@settings(max_examples=25)
@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=9))
def test_any_32_bit_floats_add_up(values):
    words = np.sum([FIGURES.encode(np.array([value]), bytes([n])) for n, value in enumerate(values)], axis=0)
    assert FIGURES.decode(words)[0] == pytest.approx(float(sum(map(Fraction, values))), rel=1e-15, abs=1e-18)


@pytest.mark.parametrize("value", [FIGURES.largest, -FIGURES.largest, -1e-9])
def test_the_most_devices_do_not_overflow(value):
    words = FIGURES.encode(np.full(MOST_DEVICES, value), b"").reshape(FIGURES.words, -1).sum(axis=1)
    assert FIGURES.decode(words)[0] == pytest.approx(MOST_DEVICES * value, rel=1e-9)


@pytest.mark.parametrize("value", [np.nan, np.inf, -2 * FIGURES.largest])
def test_a_number_that_does_not_fit_is_refused(value):
    with pytest.raises(OverflowError):
        FIGURES.encode(np.array([value]), b"")


def test_the_coarser_words_do_not_count_the_negative_terms():
    coarse = FIGURES.encode(np.full(1000, -1.5), b"secret").reshape(FIGURES.words, -1)[1:].view(np.int64)
    assert (np.ptp(coarse[1:], axis=1) > 60_000).all()


@pytest.mark.parametrize(
    "scales, weights",
    [
        ((1e-9, 1e-9, 1e-9, 1e-9), (10, 20, 30)),
        ((0.01, 0.01, 1e30, 0.01), (10, 20, 30)),
        ((0.01, 0.01, 1, 0.01), (1, 1, 10**9)),
        ((1e6, 0.01, 1, 1e-9), (10, 20, 30)),
        ((0.01, 0.01, 1, 1e-6), range(1, 301)),
    ],
    ids=["tiny changes", "a large variance", "unequal devices", "a large change", "many devices"],
)
def test_the_mean_is_finer_than_the_weights(scales, weights):
    afters = BEFORE + np.random.default_rng(1).uniform(0.5, 1, (len(weights), 4)) * scales
    change, expected = secure_mean(afters, weights)[0] - BEFORE, np.subtract(exact_mean(afters, weights), BEFORE)
    assert (
        np.abs(change - expected) <= [1e-10, 1e-10, 1e-14 * max(1, abs(expected[2])), 1e-12] + 1e-15 * np.abs(expected)
    ).all()


def test_changes_at_the_limit_take_six_bytes_and_do_not_wrap():
    afters, sizes = [[0.1 + 255.9, -3 - 256, 1, 4]] * 3, 2 * 8 * FIGURES.words
    assert secure_mean(afters, (1, 2, 3), divisor=3.2) == (pytest.approx(afters[0]), 3 * 6 + sizes)
    with pytest.raises(OverflowError):  # the devices weigh more than the server expected
        secure_mean(afters, (1, 2, 3), divisor=3)
