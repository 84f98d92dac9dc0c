"""`train`, `--resume` and `schedule` under signed jobs, against a real desk whose records the tests then change."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fleet.results.lone_model import run_or_lone_model
from fleet.results.predictor import opened
from meadow.data.options import PRIVATE_SPLIT, SplitOrigin
from meadow.data.schema import Schema
from meadow.errors import MeadowError
from meadow.files import write_json
from meadow.live.publications import read_live
from meadow.live.schedule import Night, read_schedule
from meadow.pins import Pins
from meadow.runs.checkpoints import Checkpoint, Checkpoints
from meadow.runs.folder import RunFolder
from meadow.runs.origin import reading_of
from meadow.schedule.job import queue_run
from meadow.signing.history import NOTICE
from meadow.signing.job import verified_job
from meadow.signing.sshsig import Signer
from tests.system.made_up_fleet import DEVICES, MadeUp
from tests.system.standing import StandingFleet

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="devices run Linux")


def new_key(name):
    key = Ed25519PrivateKey.generate()
    Path(name).write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    Path(f"{name}.pub").write_text(public := Signer.of(key).public)
    return public


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr("fleet.remote.signing.pinned_fleet", lambda pool: "orchard")
    monkeypatch.setattr("fleet.cli.starting.Starter._warn_of_pins", lambda _: None)
    fleet = MadeUp(StandingFleet(tmp_path, DEVICES), monkeypatch)
    fleet.pins = Pins(fleet="orchard", operators=[new_key("me")])
    fleet.configure(signed_jobs=True, operators=["me.pub"], schedule={"cron": "0 2 * * *"})
    return fleet


def stopped_run(fleet, *options):
    (run := fleet.state.run(fleet("train", "--detach", *options)["id"])).update(status="stopped")
    return run


def job_of(fleet, run):
    return verified_job(run.read()["signature"], fleet.pins)


def test_nothing_is_submitted_without_an_operators_key(fleet):
    Path("me").unlink()
    for command in (["train", "--detach"], ["train", "--check"], ["schedule"]):
        assert "no operator's key is at hand" in fleet(*command, status=2)["error"]["message"]
    assert not [*fleet.state.runs.iterdir(), *fleet.state.path.glob("incoming/*")]


def test_a_resume_signs_the_signed_settings_and_code_whatever_the_server_now_says(fleet):
    Path("task.py").write_text("def build_model(): ...")
    run = stopped_run(fleet, "--set=training.model=task.py", "--set=training.epochs=2", "--only=b")
    first = job_of(fleet, run)
    assert (first.run, first.only, len(first.code)) == (run.path.name, ["b"], 64)
    run.update(settings=run.read()["settings"] | {"epochs": 50}, overrides={"a": {"epochs": 50}})
    fleet("train", "--resume", "--detach", "--set=training.rounds=12")
    job = job_of(fleet, run)
    assert (job.training.epochs, job.training.rounds, job.overrides, job.code) == (2, 12, {}, first.code)
    assert job.signed_at > first.signed_at and run.read()["settings"] == job.settings


def test_a_resume_needs_the_runs_own_signature_by_a_present_operator(fleet):
    other, run = stopped_run(fleet), stopped_run(fleet)
    record = run.read()
    hidden_edit = record["fleet"] | {"config_file": {"training": {"epochs": 9}}}
    for change in ({"signature": None}, {"signature": other.read()["signature"]}, {"fleet": hidden_edit}):
        write_json(run.record, record | change)
        assert "--from" in fleet("train", "--resume", "--detach", status=1)["error"]["hint"]
    write_json(run.record, record)
    new_key("you")
    fleet.configure(signed_jobs=True, operators=["you.pub"])
    assert fleet("train", "--resume", "--detach", status=1)["error"]["code"] == "unknown_operator"
    assert run.read()["status"] == "stopped"


def test_from_keeps_a_split_only_if_that_was_signed(fleet):
    earlier = stopped_run(fleet, "--set=training.seed=7")
    Checkpoint(1, np.zeros(0, "f"), [], {}).save(Checkpoints(earlier.checkpoints).path(1))
    shapes = {"input_shape": [1], "output_shape": [1], "classes": []}
    for seed, unknown in ((7, False), (99, True)):
        split = SplitOrigin.of(earlier.settings()).model_copy(update={"seed": seed})
        schema = Schema(**shapes, eight_bit_images=False, divide_by=1, one_hot=False, split=split)
        write_json(earlier.schema, schema.model_dump())
        run = stopped_run(fleet, "--from", earlier.path)
        assert job_of(fleet, run).split["seed"] == reading_of(run).split.seed == 7
        assert bool(reading_of(run).split.unknown_before) == unknown
    earlier.update(signature=None)
    private = stopped_run(fleet, "--from", earlier.path, "--set=training.privacy.epsilon=3")
    assert reading_of(private).split.name + PRIVATE_SPLIT == job_of(fleet, private).split["name"]


def test_a_model_that_came_from_the_server_is_not_signed_as_code(fleet):
    Path("task.py").write_text("def build_model(): ...")
    stopped_run(fleet, "--set=training.model=task.py")
    fleet("pull", "--out=pulled")
    live = RunFolder(shutil.copytree("pulled", Path("elsewhere/runs/.live/copy")))
    live.update(local={"devices": 1})
    live.discard("fleet")
    RunFolder(shutil.copytree("pulled", Path("disguised"))).discard("fleet")
    for folder in ("pulled", "disguised", live.path):
        error = fleet("train", "--detach", f"--set=training.model={folder}/inputs/code/task.py", status=2)["error"]
        assert "came from the server" in error["message"]


def test_a_fetched_run_cannot_pass_for_an_export_or_a_lone_model(fleet):
    stopped_run(fleet).update(signature=None)
    fleet("pull", "--out=pulled")
    Path("pulled/meadow.json").write_text("{}")
    with pytest.raises(MeadowError, match="has no signature"), opened("pulled", None, None):
        pass
    zipfile.ZipFile("pulled/model.keras", "w").close()
    Path("pulled/run.json").write_text("damaged")
    with pytest.raises(MeadowError, match="signature cannot be checked"), run_or_lone_model("pulled", None):
        pass
    with run_or_lone_model("pulled/model.keras", None) as lone:
        assert lone.model.is_symlink()


def test_a_schedule_is_signed_once_and_announced_to_the_devices(fleet):
    fleet.unreachable.add("b")
    assert "b could not be told" in fleet("schedule")["warnings"][0]
    queue_run(fleet.state, read_schedule(fleet.state), Night(time=1, run="tonight"), read_live(fleet.state))
    job, notice = job_of(fleet, night := fleet.state.run("tonight")), fleet.state.path / "records" / NOTICE
    assert (job.schedule["cron"], json.loads(notice.read_text())["job"]) == ("0 2 * * *", job.digest)
    night.update(status="stopped")
    fleet("schedule", "--off")
    assert json.loads(notice.read_text())["job"] is None
    fleet("train", "--resume", "--detach")
    assert (job_of(fleet, night).run, job_of(fleet, night).schedule) == ("tonight", None)
