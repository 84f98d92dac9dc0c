"""Creating a run's folder, and resuming a run."""

import os
from pathlib import Path

import pytest

from fleet.config.run_request import Request
from fleet.local.new_run import new_run
from fleet.local.resume import resumed_run
from meadow.errors import InputError, MeadowError

OUT = Path("out")


def start(*assignments, **options):
    with new_run(Request(assignments=assignments, **{"out": OUT, **options})) as run:
        return run


def resume(*assignments, **options):
    with resumed_run(Request(assignments=assignments, resume=True, **{"out": OUT, **options})) as run:
        return run


def test_an_existing_run_or_any_other_content_is_never_overwritten():
    before = start().record.read_bytes()
    with pytest.raises(InputError, match="already holds a run"):
        start()
    assert (OUT / "run.json").read_bytes() == before
    with pytest.raises(InputError, match="is not empty"):
        start(out=Path())


def test_a_run_that_is_training_cannot_be_resumed():
    with start().locked(), pytest.raises(InputError, match="training now"):
        resume()


@pytest.mark.parametrize(
    "line, options, problem",
    [
        ("data: gone.npz", {}, "fleet.yaml:2: training.data names .*gone.npz"),
        ("model: gone.py", {}, "fleet.yaml:2: training.model names .*gone.py"),
        ("min_devices: 2", {"devices": 1}, "fleet.yaml:2: training.min_devices is 2, but the run has 1"),
        ("rounds: 1", {"start_from": "gone"}, "--from gone"),
        ("rounds: 1", {"start_from": "fleet.yaml"}, "holds no weights"),
    ],
)
def test_a_mistake_leaves_no_folder(line, options, problem):
    Path("fleet.yaml").write_text(f"training:\n  {line}")
    with pytest.raises(InputError, match=problem):
        start(**options)
    assert not OUT.exists()


def test_resuming_keeps_what_was_set_and_takes_later_edits():
    Path("fleet.yaml").write_text("training: {rounds: 10, epochs: 1, deadline: 1m}")
    start("training.rounds=3", "training.epochs=2")
    Path("fleet.yaml").write_text("training: {rounds: 10, epochs: 1, deadline: 2m}")
    settings = resume("training.batch_size=8").settings()
    assert (settings.rounds, settings.epochs, settings.deadline, settings.batch_size) == (3, 2, 120, 8)
    Path("fleet.yaml").unlink()
    assert resume().settings() == settings


def test_resuming_takes_the_latest_run_by_default():
    start(out=None)
    assert start(out=None).path == resume(out=None).path


@pytest.mark.parametrize("harm", [Path.unlink, lambda record: record.write_text('{"format": 1, "id"')])
def test_an_older_run_is_never_taken_for_a_latest_that_has_lost_its_record(harm):
    older, latest = start(out=None), start(out=None)
    os.utime(older.record, (0, 0))
    latest.append_round({"round": 1})
    harm(latest.record)
    with pytest.raises(MeadowError, match=f"{latest.path.name} cannot be opened"):
        resume(out=None)
    assert resume(out=older.path).path == older.path


@pytest.mark.parametrize(
    "assignments, options, problem",
    [
        (["training.model=mlp"], {}, "--set training.model=mlp: training.model cannot change"),
        (["training.seed=1"], {}, "training.seed cannot change"),
        (["training.rounds=2"], {}, "the run has completed 5"),
        ([], {"devices": 2}, "has 3 device"),
        ([], {"start_from": "x"}, "--from starts a new one"),
        ([], {"out": Path("elsewhere")}, "no run to resume"),
    ],
)
def test_a_resume_that_would_be_another_run_changes_nothing(assignments, options, problem):
    (run := start()).update(status="stopped", rounds_completed=5)
    before = run.read()
    with pytest.raises(InputError, match=problem):
        resume(*assignments, **options)
    assert run.read() == before
