import zlib

import numpy as np
import pytest

from meadow.aggregation.codec import BLOCK, Codec, ErrorFeedback

MANIFEST = [
    {"kind": "trainable", "shape": [100, 100]},
    {"kind": "frozen", "shape": [7]},
    {"kind": "statistic", "shape": [2]},
    {"kind": "trainable", "shape": [3]},
]
SIZE, STATISTICS = 10_005, slice(10_000, 10_002)
KINDS = pytest.mark.parametrize("kind", ["int8", "float16"])


def normal(seed, spread=1.0):
    return np.random.default_rng(seed).normal(0, spread, SIZE).astype("float32")


@pytest.mark.parametrize("kind, size, error", [("int8", 0.25, 1 / 254), ("float16", 0.5, 2**-11)])
@pytest.mark.parametrize("spread", [1e-20, 1e-3, 1e20])
def test_the_size_and_the_error_are_bounded_at_any_scale(kind, size, error, spread):
    codec, weights, base = Codec(kind, MANIFEST), normal(0, spread), normal(1, spread)
    packed = codec.pack(weights, base)
    assert len(packed) < size * weights.nbytes
    assert abs(codec.unpack(packed, base) - weights).max() < 1.01 * error * abs(weights - base).max()


@KINDS
def test_one_large_change_coarsens_only_its_block_and_statistics_are_exact(kind):
    codec, weights, base = Codec(kind, MANIFEST), normal(0), normal(1)
    weights[0], weights[STATISTICS] = 1e6, [1e-9, 1e5]
    read = codec.unpack(codec.pack(weights, base), base)
    assert abs(read - weights)[BLOCK:].max() < 0.05
    assert read[STATISTICS].tolist() == weights[STATISTICS].tolist()


@KINDS
def test_no_change_is_no_change(kind):
    codec, weights = Codec(kind, MANIFEST), normal(0)
    assert codec.unpack(codec.pack(weights, weights), weights).tolist() == weights.tolist()


def test_changes_too_small_to_send_add_up():
    feedback, step = ErrorFeedback(Codec("int8", MANIFEST)), np.zeros(SIZE, "float32")
    step[:2], weights = [1, 0.001], np.zeros(SIZE, "float32")
    for number in range(100):
        _, weights = feedback.pack(weights + step, weights)
        assert number > 2 or weights[1] == 0
    assert weights[1] == pytest.approx(0.1, abs=1 / 254)


@KINDS
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_weight_shows_and_does_not_spoil_the_next_message(kind, bad):
    feedback, weights, base = ErrorFeedback(Codec(kind, MANIFEST)), normal(0), normal(1)
    assert not np.isfinite(feedback.pack(np.where(np.arange(SIZE) == 5, np.float32(bad), weights), base)[1]).all()
    assert abs(feedback.pack(weights, base)[1] - weights).max() < 0.05


@pytest.mark.parametrize(
    "packed", [b"", b"nonsense", zlib.compress(bytes(100)), zlib.compress(bytes(50_000_000))], ids=len
)
def test_what_is_not_of_this_model_is_refused(packed):
    with pytest.raises(ValueError, match="its compressed update"):
        Codec("int8", MANIFEST).unpack(packed, normal(0))
