"""What is refused before a run with secure aggregation starts."""

import pytest

from fleet.config.load import load_config
from fleet.config.resuming import resumed_config
from fleet.config.run_request import Request, check_job
from fleet.local.new_run import new_run
from meadow.errors import InputError
from meadow.runs.record import new_record


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").touch()


def secure(*settings):
    return [f"training.{each}" for each in ("secure_aggregation=true", *settings)]


@pytest.mark.parametrize(
    "settings, reason",
    [
        *(
            ([f"strategy={name}"], "each device's update")
            for name in ("median", "trimmed_mean", "qfedavg", "own.py:Own")
        ),
        (["compression=int8"], "do not add up"),
        (["compression=sparse"], "do not add up"),
        (["compare_local=true"], "own metrics"),
        (["target=anomalies", "threshold=device"], "shows its scores"),
        (["fraction=0.9"], "changing sets"),
        (["secure_aggregation={min_devices: 4}"], "4 or more devices, and the run has 3"),
        (["secure_aggregation={min_devices: 2}"], "min_devices"),
    ],
)
def test_a_setting_that_would_show_one_device_is_refused_with_the_reason(settings, reason):
    with pytest.raises(InputError, match=reason):
        check_job(load_config(None, secure(*settings)), 3)


def test_privacy_allows_a_fraction_and_a_ray_cluster_is_refused():
    check_job(load_config(None, secure("fraction=0.5", "privacy.epsilon=3")), 9)
    with pytest.raises(InputError, match="Ray cluster"):
        check_job(load_config(None, secure()), 3, on_cluster=True)


@pytest.mark.parametrize("before, after", [("true", "false"), ("false", "true"), ("{min_devices: 4}", "true")])
def test_a_resume_cannot_change_it(before, after):
    record = new_record("run", load_config(None, secure(f"secure_aggregation={before}")).fleet.training, {})
    with pytest.raises(InputError, match="secure_aggregation cannot change within a run"):
        resumed_config(record, {}, {}, None, [f"training.secure_aggregation={after}"])


def test_a_centralized_run_goes_without():
    with new_run(Request(assignments=secure(), centralized=True)) as run:
        assert run.settings().secure_aggregation is None
