"""Compressed runs on a scripted link: resuming, catching up, and the residuals on both sides."""

import errno
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from meadow import files
from meadow.aggregation import device_files, recent_changes
from meadow.aggregation.finished_run import delete_spare_files
from meadow.aggregation.residual import HALF, from_halves
from meadow.protocol.replies import Failure
from meadow.runs.checkpoints import Checkpoints
from meadow.trainer.wire import Packet
from tests.meadow.rounds.compressing_board import SIZE, CompressingBoard, ManyWeights, device_stage
from tests.meadow.rounds.scripted import MANIFEST, PowerCut

KINDS = pytest.mark.parametrize("kind", ["sparse", "int8", "float16"])


@pytest.fixture(autouse=True)
def many_weights(new_run, monkeypatch):
    monkeypatch.setattr("meadow.rounds.run.ServerModel", ManyWeights)
    for module in (files, device_files):
        monkeypatch.setattr(module, "sync", lambda path: None)


def fleet(run, **faults):
    return {name: CompressingBoard(run.device_records / name, faults.get(name)) for name in "ab"}


def last(run):
    assert run.read()["status"] == "completed", run.read()["error"]
    return Checkpoints(run.checkpoints).newest()[0]


def whole_run(new_run, **settings):
    return last((run := new_run(**settings)).train(fleet(run))).weights.tobytes()


def in_rounds(numbers, spoil):
    def fault(request, reply):
        is_hit = "train" in request.header and request.header["compression"]["round"] + 1 in numbers
        return spoil(reply) if is_hit else reply

    return fault


@pytest.mark.slow
@KINDS
def test_a_power_cut_at_any_write_of_either_side_changes_no_bit(new_run, monkeypatch, kind):
    job = {"compression": kind, "strategy": "fedavgm"}
    expected = whole_run(new_run, **job)
    for cut in count():
        run, writes = new_run(**job), count()

        def sync(path, cut=cut, writes=writes):
            if path.name != ".draft-run.json" and next(writes) == cut:
                raise PowerCut

        with monkeypatch.context() as patches, suppress(PowerCut):
            for module in (files, device_files):
                patches.setattr(module, "sync", sync)
            run.train(fleet(run))
            break
        assert last(run.train(fleet(run))).weights.tobytes() == expected, cut
    assert cut > 30


@KINDS
def test_a_finished_run_is_extended_exactly_from_one_residual_a_device(new_run, kind):
    (run := new_run(compression=kind)).train(fleet(run))
    delete_spare_files(run)
    assert len([path for path in run.device_records.rglob("*") if path.is_file()]) == 2
    assert last(run.train(fleet(run), rounds=5)).weights.tobytes() == whole_run(new_run, compression=kind, rounds=5)


def test_a_run_that_patience_stopped_goes_on_exactly(new_run):
    (run := new_run(compression="sparse", rounds=6, patience=1)).train(fleet(run))
    assert run.read()["model_round"] < run.read()["rounds_completed"] < 6
    longer = last(run.train(fleet(run), patience=None))
    assert longer.weights.tobytes() == whole_run(new_run, compression="sparse", rounds=6)


def left_over(run, name):
    counted = recent_changes.RecentChanges.restore(last(run).stage_state["compression"], "", "").counted
    return from_halves(np.fromfile(run.device_records / name / "compression/run-run" / counted[name], HALF)[:-2])


SPOILT = {
    "late": lambda reply: Failure("late", "it did not answer in time"),
    "cut": lambda reply: Packet(reply.header, {"packed": reply.blobs["packed"][:-9]}),
    "boasting": lambda reply: Packet(reply.header | {"train": reply.header["train"] | {"examples": 9**9}}, reply.blobs),
}


@pytest.mark.parametrize("how", SPOILT)
@pytest.mark.parametrize("later", ["sparse", "int8"])
def test_the_weights_and_the_residuals_add_up_to_the_updates_that_counted(new_run, how, later):
    run = new_run(compression="sparse", rounds=4, min_devices=1)
    a, b = (boards := fleet(run, a=in_rounds({2, 3}, SPOILT[how]))).values()
    run.train(boards).train(boards, compression=later, rounds=6)
    assert ["examples" in line["devices"]["a"]["train"] for line in run.read_rounds()] == [1, 0, 0, 1, 1, 1]
    # In rounds 2 and 3, b stands alone. So what it really sent then counts in full, and in the others by half.
    alone = new_run(compression="sparse", rounds=1, min_devices=1)
    owed = [left_over(alone.train(fleet(alone), rounds=number), "b") for number in (1, 3)]
    moves = sum(b.moves[n] if n in (2, 3) else (a.moves[n] + b.moves[n]) / 2 for n in range(1, 7))[:-4]
    on_devices = (left_over(run, "a") + left_over(run, "b") + owed[1] - owed[0]) / 2
    on_server = from_halves(last(run).stage_state["compression"]["residual"])
    assert np.abs(last(run).weights[:-4] + on_server + on_devices - moves).max() < 0.04
    assert later == "int8" or min(on_server.std(), on_devices.std()) > 0.4


@pytest.mark.parametrize(
    "kind, away, then", [("sparse", 8, 9), ("sparse", 25, "whole"), ("int8", 2, 3), ("int8", 4, "whole")]
)
def test_a_device_catches_up_while_that_is_smaller_even_after_both_restart(new_run, kind, away, then):
    run = new_run(compression=kind, rounds=2, min_devices=1, evaluate_fraction=0, grace=0.001)
    run.train(boards := fleet(run))
    boards["a"].online = False
    run.train(boards, rounds=2 + away)
    run.train(boards := fleet(run), rounds=4 + away)
    assert (list(boards["a"].sent.values()), list(boards["b"].sent.values())) == ([then, 1], [1, 1])
    stored = last(run).stage_state["compression"]
    assert sum(array.nbytes for name, array in stored.items() if name.startswith("packed")) < 4 * SIZE


def test_a_device_that_was_late_skips_the_changes_that_it_has(new_run):
    run = new_run(compression="sparse", rounds=4, min_devices=1, evaluate_fraction=0)
    run.train(boards := fleet(run, a=in_rounds({2, 3}, SPOILT["late"])))
    assert boards["a"].sent == {1: "whole", 2: 1, 3: 2, 4: 3}


def test_a_device_of_0_2_gets_one_change_or_whole_weights(new_run):
    def as_0_2(request, reply):
        del reply.header["catches_up"]
        return in_rounds({2}, SPOILT["late"])(request, reply)

    run = new_run(compression="int8", rounds=4, min_devices=1, evaluate_fraction=0)
    run.train(boards := fleet(run, a=as_0_2))
    assert boards["a"].sent == {1: "whole", 2: 1, 3: "whole", 4: 1}


@pytest.mark.parametrize("harm", ["deleted", "flipped", "cut"])
def test_a_device_with_lost_or_damaged_files_starts_afresh_and_says_so(new_run, caplog, harm):
    (run := new_run(compression="sparse")).train(fleet(run))
    for path in [path for path in (run.device_records / "a").rglob("*") if path.is_file()]:
        content = path.read_bytes()
        path.write_bytes(content[:-9] if harm == "cut" else content[:99] + b"\x7f" * 8 + content[107:])
    if harm == "deleted":
        shutil.rmtree(run.device_records / "a")
    assert np.abs(last(run.train(boards := fleet(run), rounds=5)).weights).max() < 20
    assert boards["a"].sent == {4: "whole", 5: 1}
    assert caplog.text.count("error feedback starts afresh") == 1
    assert run.notices().count("Warning: on a, the residual of the last compressed update is lost") == 1


def test_a_checkpoint_without_the_stage_s_state_resumes(new_run):
    (run := new_run(compression="int8")).train(fleet(run))
    replace(last(run), stage_state={}).save(Checkpoints(run.checkpoints).path(3))
    weights = last(run.train(boards := fleet(run), rounds=5)).weights
    assert boards["a"].sent == {4: "whole", 5: 1}
    assert np.abs(weights - np.frombuffer(whole_run(new_run, compression="int8", rounds=5), "f4")).max() < 0.1


@pytest.mark.parametrize(
    "strategy, kind, warned", [("fedyogi", "sparse", 1), ("fedadam", "int8", 0), ("fedavg", "sparse", 0)]
)
def test_a_strategy_that_sparse_slows_is_warned_of(new_run, strategy, kind, warned):
    (run := new_run(compression=kind, strategy=strategy, rounds=1)).train(fleet(run))
    assert run.notices().count("can lose several points of accuracy") == warned


def test_a_device_that_can_keep_no_residual_sends_float32_and_loses_nothing(new_run, monkeypatch):
    run, full = new_run(compression="sparse", rounds=5, min_devices=1), []

    def sync(path):
        if path.name in ("2-draft", "3-draft"):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(device_files, "sync", sync)
    board = CompressingBoard(run.device_records / "a", lambda _, reply: full.append("weights" in reply.blobs) or reply)
    board.stays_up = False
    on_server = from_halves(last(run.train({"a": board})).stage_state["compression"]["residual"])
    assert full == [False, True, True, False, False, False]
    assert (
        np.abs(last(run).weights[:-4] + on_server + left_over(run, "a") - sum(board.moves.values())[:-4]).max() < 0.04
    )
    assert run.notices().count("on a, the disk is full, and the residual of compression cannot be stored") == 1


def test_a_finished_run_leaves_one_residual_on_a_device(new_run):
    (run := new_run(compression="sparse")).train(fleet(run))
    assert [path.name[0] for path in run.device_records.glob("a/compression/run-run/*")] == ["3"]


def update(records, options, **sender):
    stage = device_stage({"kind": "int8", "digest": ""}, MANIFEST, records, **sender)
    stage.options |= options
    return stage.write_reply(
        Packet({}, {"weights": np.float32([1, 0.3, 0.02, 0.003]).tobytes()}), {"weights": bytes(16)}
    )


def test_a_private_update_never_builds_on_one_without_privacy(tmp_path):
    first = update(tmp_path, {"round": 0})
    second = {"round": 1, "after": device_files.update_name(1, first.blobs["packed"])}
    assert update(tmp_path, second, privacy=True).blobs == first.blobs != update(tmp_path, second).blobs


def test_a_device_keeps_two_residuals_of_each_of_three_runs_whatever_the_server_names(tmp_path):
    for run in ("1", "2", "../../3", "4", "5"):
        after = "../held"
        for number in range(4):
            reply = update(tmp_path / "records", {"round": number, "after": after}, run=run)
            after = device_files.update_name(number + 1, reply.blobs["packed"])
    kept = sorted(f"{path.parent.name} {path.name[0]}" for path in tmp_path.rglob("*") if path.is_file())
    assert kept == [f"run-{run} {number}" for run in "245" for number in "34"]
