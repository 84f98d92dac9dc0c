import shutil

import pytest

from meadow.errors import MeadowError
from meadow.rounds.round_task import train_request
from meadow.rounds.run_config import RunConfig
from meadow.runs.folder import RunFolder, read_runs
from meadow.server.desk import Desk
from meadow.settings import Training
from tests.support import contents


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "runs").mkdir()
    return Desk(tmp_path, tmp_path / "online.json")


def submit(desk, state, run_id, **fields):
    (run := RunFolder(state / "incoming" / run_id)).path.mkdir(parents=True)
    run.create(run_id, Training(), **fields)
    desk.submit(run_id)
    return RunFolder(state / "runs" / run_id)


def test_one_run_trains_at_a_time_and_checks_are_not_kept(desk, tmp_path):
    check = submit(desk, tmp_path, "check", check=True)
    with pytest.raises(MeadowError, match="check is training"):
        submit(desk, tmp_path, "early")
    check.update(status="completed")
    submit(desk, tmp_path, "real")
    assert [record["id"] for record in desk.runs()] == ["real"]
    assert not check.path.exists()


def test_a_check_stays_until_the_server_has_finished_with_its_folder(desk, tmp_path):
    check = submit(desk, tmp_path, "check", check=True)
    with check.locked():
        check.update(status="completed")
        submit(desk, tmp_path, "real").update(status="completed")
        assert check.read()["status"] == "completed"
    submit(desk, tmp_path, "next")
    assert not check.path.exists()


def test_a_scan_passes_over_a_run_that_is_deleted_under_it(desk, tmp_path, monkeypatch):
    check, read = submit(desk, tmp_path, "check", check=True), RunFolder.read

    def deleted_first(run):
        shutil.rmtree(check.path, ignore_errors=True)
        return read(run)

    monkeypatch.setattr(RunFolder, "read", deleted_first)
    assert read_runs(tmp_path / "runs") == {}


def test_a_run_that_cannot_be_read_is_named_and_left_untouched(desk, tmp_path):
    (newer := submit(desk, tmp_path, "newer")).append_round({"round": 1})
    newer.update(format=2)
    before = contents(newer.path)
    submit(desk, tmp_path, "next")
    assert (desk.status()["unreadable"], contents(newer.path)) == (["newer"], before)
    with pytest.raises(MeadowError, match="from a newer Meadow"):
        desk.record("newer")


def test_a_follower_carries_on_where_another_left_off(desk, tmp_path):
    run = submit(desk, tmp_path, "a")
    run.append_round({"round": 1})
    position = next(desk.follow("a", [0, 0]))["position"]
    run.append_round({"round": 2})
    run.update(status="completed")
    assert [news["rounds"] for news in desk.follow("a", position)] == [[{"round": 2}]]


def test_a_devices_own_settings_override_the_fleets(new_run):
    (run := new_run(batch_size=64, epochs=3)).update(overrides={"pi": {"batch_size": {"1": 8, "2": 16}}})
    asked = [train_request(RunConfig(run), 2, name) for name in ("pi", "nano")]
    assert [(each.batch_size, each.epochs) for each in asked] == [(16, 3), (64, 3)]
