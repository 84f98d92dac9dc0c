import tracemalloc
import zlib
from contextlib import suppress

import numpy as np
import pytest

from meadow.aggregation.codec import ErrorFeedback
from meadow.aggregation.pipeline import Stages
from meadow.aggregation.sparse_codec import HEAD, SparseCodec
from meadow.runs.checkpoints import Checkpoint
from meadow.trainer.wire import Packet
from tests.meadow.rounds.compressing_board import device_stage

SIZE = 70_000
RANDOM = np.random.default_rng(0)
CHANGES = {
    "normal": RANDOM.normal(size=SIZE),
    "heavy tails": RANDOM.standard_cauchy(size=SIZE),
    "all of one size": RANDOM.choice([-0.001, 0.001], SIZE),
    "a few rows": RANDOM.normal(size=SIZE) * (np.arange(SIZE) // 100 % 50 == 0),
    "subnormal": RANDOM.normal(size=SIZE) * 1e-42,
    "huge": RANDOM.normal(size=SIZE) * 1e37,
    "one outlier": np.append(RANDOM.normal(size=SIZE - 1), 1e30),
}


def codec_of(*sizes, statistics=0):
    tensors = [{"kind": "trainable", "shape": [size]} for size in sizes]
    return SparseCodec([{"kind": "statistic", "shape": [statistics]}, {"kind": "frozen", "shape": [7]}, *tensors])


def sent(codec, change):
    packed, read = ErrorFeedback(codec).pack(change := np.float32(change), np.zeros_like(change))
    assert codec.unpack(packed, np.zeros_like(change)).tobytes() == read.tobytes()
    return packed, read


def share_left(change, read):
    return np.sum((np.float64(change) - read) ** 2) / np.sum(np.float64(change) ** 2)


@pytest.mark.parametrize("name", CHANGES)
def test_any_change_keeps_to_the_budget_and_gets_nearer(name):
    packed, read = sent(codec_of(SIZE), CHANGES[name])
    assert len(packed) < 4 * SIZE / 47
    assert share_left(CHANGES[name], read) < {"all of one size": 0.9, "normal": 0.54, "a few rows": 1e-4}.get(
        name, 0.55
    )


def test_the_code_is_near_the_entropy():
    packed, read = sent(codec_of(60_000), CHANGES["normal"][:60_000])
    counts = np.unique(read, return_counts=True)[1]
    assert 8 * len(packed) < 1.04 * -(counts * np.log2(counts / len(read))).sum()


def test_a_tensor_of_small_values_is_sent_as_well_as_one_of_large_values():
    change = CHANGES["normal"] * np.repeat([1e6, 1e-6], SIZE // 2)
    _, read = sent(codec_of(SIZE // 2, SIZE // 2), change)
    assert [share_left(*half) < 0.55 for half in zip(np.split(change, 2), np.split(read, 2), strict=True)] == [True] * 2


@pytest.mark.parametrize("sizes", [(1,), (4,), (30, 3, 0), (1,) * 200, ()])
def test_a_tiny_model_loses_next_to_nothing(sizes):
    change = CHANGES["normal"][: sum(sizes) + 2]
    np.testing.assert_allclose(sent(codec_of(*sizes, statistics=2), change)[1], change, atol=1e-5)


def test_statistics_are_exact_and_cost_little_if_nothing_changes():
    codec, base = codec_of(SIZE - 9000, statistics=9000), np.float32(CHANGES["normal"])
    weights = np.float32(CHANGES["heavy tails"])
    assert codec.unpack(codec.pack(weights, base), base)[:9000].tobytes() == weights[:9000].tobytes()
    assert len(packed := codec.pack(base, base)) < 100
    assert codec.unpack(packed, base).tobytes() == base.tobytes()


@pytest.mark.parametrize("name", ["normal", "all of one size"])
def test_what_is_left_out_is_sent_later(name):
    feedback, step = ErrorFeedback(codec_of(20_000)), np.float32(CHANGES[name][:20_000])
    weights = np.zeros_like(step)
    for _ in range(60):
        weights = feedback.pack(weights + step, weights)[1]
    assert share_left(60 * step, weights) < 0.01


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_weight_shows_and_does_not_spoil_the_next_message(bad):
    feedback, base = ErrorFeedback(codec_of(9)), np.zeros(9, "f4")
    assert not np.isfinite(feedback.pack(np.float32([1] * 8 + [bad]), base)[1]).all()
    assert np.isfinite(feedback.pack(base + 1, base)[1]).all()


def test_a_message_written_by_hand_gives_these_bits():
    signs, low_bits, unary = "010", "011", "1" + "01" + "1" + "001" + "01"  # gaps 0, 3, 1; the third is 2 levels up
    code = int((signs + low_bits + unary).ljust(16, "0"), 2).to_bytes(2)
    packed = HEAD.pack(2, 3, 1, 1, 0, 0, 0.1, 0.3) + code + zlib.compress(b"")
    first, step = np.float32([0.1, 0.3])
    expected = np.float32([first, 0, 0, 0, -first, 0, 2 * step + first, 0]) + 1
    assert codec_of(8).unpack(packed, np.ones(8, "f4")).tobytes() == expected.tobytes()


def test_a_malformed_message_is_refused_or_gives_weights_of_the_right_shape():
    codec, base = codec_of(300, 40, statistics=3), np.zeros(343, "f4")
    good = sent(codec, CHANGES["normal"][:343])[0]
    bomb = good[: -len(zlib.compress(bytes(12)))] + zlib.compress(bytes(10_000_000))
    other = sent(codec_of(3000, 40, statistics=3), CHANGES["normal"][:3043])[0]
    for bad in (good + b"\0", bomb, other, *(good[:size] for size in range(0, len(good), 7)), good[:-1]):
        with pytest.raises(ValueError, match="its compressed update"):
            codec.unpack(bad, base)
    for place in (*range(HEAD.size), *range(HEAD.size, len(good), 9)):
        for value in (0, 24, 255):
            with suppress(ValueError):
                assert codec.unpack(good[:place] + bytes([value]) + good[place + 1 :], base).shape == base.shape


@pytest.mark.parametrize("kind, message", [("sparse", 0.03), ("int8", 0.25), ("float16", 0.5)])
def test_neither_side_makes_a_spare_copy_of_the_model(tmp_path, kind, message):
    size = 2_000_000
    manifest, (base, moved) = [{"kind": "trainable", "shape": [size]}], RANDOM.standard_normal((2, size), "f4")
    server = Stages({"compression": {"kind": kind}}, start := Checkpoint(0, base, manifest, {}))
    device, trained = device_stage({"kind": kind}, manifest, tmp_path), moved.tobytes()

    def within(copies, step):
        tracemalloc.start()
        try:
            result = step()
            assert tracemalloc.get_traced_memory()[1] < 4 * size * copies + 4e6
        finally:
            tracemalloc.stop()
        return result

    def download():
        options, blobs = server.request("a")
        return device.read_request(Packet(options["compression"], blobs))

    received = within(0, download)
    reply = within(message, lambda: device.write_reply(Packet({}, {"weights": trained}), received))
    within(1, lambda: server.receive("a", reply))
    after = within(1.5 + message, lambda: server.advance(Checkpoint(1, moved, start.manifest, {})))
    assert np.array_equal(np.frombuffer(within(1, download)["weights"], "<f4"), after.weights)
