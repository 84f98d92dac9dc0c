import itertools
from contextlib import suppress

import pytest

from meadow import files
from meadow.errors import InputError
from meadow.runs.checkpoints import Damaged, load_checkpoint
from meadow.runs.follow import Follower
from meadow.runs.history import Progress
from tests.meadow.rounds.scripted import Board, PowerCut


def boards():
    return {"a": Board(step=1), "b": Board(step=0.3), "c": Board(step=0.01)}


def story(run):
    return run.weight(), [(line["round"], line["metrics"], line["devices"]) for line in run.read_rounds()]


def test_a_cut_at_any_write_resumes_to_the_undisturbed_run(new_run, monkeypatch):
    undisturbed, sync = story(new_run(fraction=0.6).train(boards())), files.sync
    for cut_at in itertools.count():
        run, writes = new_run(fraction=0.6), itertools.count()

        def cut(path, writes=writes, cut_at=cut_at):
            if next(writes) == cut_at:
                raise PowerCut

        monkeypatch.setattr(files, "sync", cut)
        with suppress(PowerCut):
            run.train(boards())
        monkeypatch.setattr(files, "sync", sync)
        if run.read()["status"] == "completed":
            break
        assert story(run.train(boards())) == undisturbed
    assert cut_at > 15


def test_more_rounds_extend_a_finished_run(new_run):
    extended = new_run(rounds=2, fraction=0.6).train(boards()).train(boards(), rounds=5)
    assert story(extended) == story(new_run(rounds=5, fraction=0.6).train(boards()))


def test_the_last_few_checkpoints_and_the_best_are_kept(new_run):
    run = new_run(rounds=8).train({"a": Board()})
    assert (run.kept(), run.read()["best_round"]) == ([2, 6, 7, 8], 2)
    assert run.train({"a": Board()}, rounds=9).kept() == [2, 7, 8, 9]


def test_a_damaged_checkpoint_and_half_a_line_fall_back_and_say_so(new_run):
    run = new_run().train(boards())
    newest = run.checkpoints / "round-000003.npz"
    newest.write_bytes(newest.read_bytes()[:-9])
    run.rounds.write_bytes(run.rounds.read_bytes()[:-9])
    assert story(run.train(boards(), rounds=4)) == story(new_run(rounds=4).train(boards()))
    assert "round 3 is damaged: going back to round 2" in run.notices()
    assert "The line of round 3 is cut short" in run.notices()


def test_a_checkpoint_with_any_byte_changed_is_refused_or_the_same(new_run):
    path = new_run(rounds=1).train({"a": Board()}).checkpoints / "round-000001.npz"
    whole, original = path.read_bytes(), load_checkpoint(path)
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        with suppress(Damaged):
            loaded = load_checkpoint(path)
            assert (loaded.weights.tolist(), loaded.line) == (original.weights.tolist(), original.line)


def test_a_run_of_a_newer_format_is_left_alone(new_run):
    (run := new_run()).update(format=2)
    with pytest.raises(InputError, match="has format 2"):
        run.read()


def test_a_lost_round_log_is_refused_and_costs_no_checkpoint(new_run):
    run = new_run(rounds=8).train(boards())
    kept = run.kept()
    run.rounds.write_bytes(run.rounds.read_bytes().replace(b'"round": 2', b"\0\0\0"))
    error = run.train(boards(), rounds=9).read()["error"]
    assert (error["code"], run.kept()) == ("damaged", kept)
    assert "up to round 1, and the run had reached round 8" in error["message"]


def test_half_a_notice_spoils_no_other(new_run):
    (run := new_run()).logs.joinpath("notices.jsonl").write_text('{"time": 1, "te')
    Progress(run).notice("whole")
    assert Follower(run, 0, 0).news()["notices"] == ["whole"]
