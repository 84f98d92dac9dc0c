import pytest

from fleet.report.build import build_report
from meadow.errors import InputError
from tests.report.made_up import device, left_out, line, write_run


@pytest.fixture
def found(tmp_path):
    def find(lines, **options):
        report = build_report([write_run(tmp_path / "run", lines, **options)])
        return {each.topic: f"{each.headline}. {each.detail}" for each in report.findings["run"]}

    return find


@pytest.mark.parametrize(
    ("losses", "said"),
    [
        ([2, 1], "Too early"),
        ([4, 3, 2, 1], "Still improving"),
        ([1, 2, 3, 4], "Getting worse"),
        ([1, 1, 1, 1], "levelled off"),
        ([1, 3, 3, 1], "unsteady"),
    ],
)
def test_the_trend_follows_the_loss(found, losses, said):
    assert said in found([line(metrics={"loss": loss}) for loss in losses])["trend"]


@pytest.mark.parametrize(
    ("slow", "why"),
    [
        (device(5, examples=500), "500 examples to the others' 100"),
        (device(5), "5.0 times as long"),
        (device(phases={"training": 1, "sending": 4}, bytes_sent=4000), "sending, at 1 kB/s"),
        ({"train": left_out("late")}, "missed the deadline in 3 of 3"),
    ],
)
def test_the_straggler_is_named_with_the_cause(found, slow, why):
    said = found([line({"a": device(), "b": slow, "c": device()}, 6)] * 3)["straggler"]
    assert said.startswith("b holds up") and why in said


@pytest.mark.parametrize(("metric", "worst"), [("psnr", "a"), ("mae", "b"), ("mine", "c")])
def test_worst_goes_by_the_metrics_direction_or_else_the_loss(found, metric, worst):
    scores = {"a": (1, 1), "b": (3, 1), "c": (2, 9)}
    devices = {name: device(metrics={metric: score, "loss": loss}) for name, (score, loss) in scores.items()}
    assert found([line(devices)])["worst_served"].startswith(f"{worst} is served worst")


def test_a_lower_error_means_that_federating_helped(found):
    devices = {"a": {"alone": {"mae": 2}, "federated": {"mae": 1}}, "b": left_out("late")}
    said = found([line()], files={"alone": {"devices": devices}})["federating"]
    assert "helped 1 of 1" in said and "b could not be compared" in said


def test_a_weak_supply_is_not_taken_for_heat(found):
    said = found([line({"a": device(throttled=["undervoltage", "throttled"]), "b": device(temperature_c=83)})])
    assert said["power"].startswith("a is short") and said["heat"].startswith("b overheats")


def test_sitting_out_is_no_fault_and_the_unmeasured_is_not_mentioned(found):
    said = found([line({code: {"train": left_out(code)} for code in ("not_sampled", "no_examples", "evaluate_only")})])
    assert said["dropouts"].startswith("No device dropped out")
    assert not {"heat", "cost", "straggler"} & set(said)


def test_a_run_that_failed_at_once_gives_its_error(found):
    said = found([], status="failed", error={"message": "no data", "hint": "Add some."})
    assert "no data. Add some." in said["failure"]


def test_damage_is_named_and_the_rest_is_reported(found):
    said = found([line(), line(seconds="x")], files={"devices": {"devices": 3}})
    assert "devices.json is damaged" in said["unreadable"] and "damaged at round 2" in said["unreadable"]
    assert "accuracy 0.500" in said["result"]


def test_out_cannot_overwrite_the_runs_own_files(tmp_path):
    run = write_run(tmp_path / "run", [line()])
    with pytest.raises(InputError, match="HTML file"):
        build_report([run], run.record)
