import pytest

from fleet.config.load import load_config
from fleet.config.run_request import check_job
from fleet.remote.submit import _require_known_to_0_2
from meadow.errors import InputError
from meadow.settings import Training


@pytest.mark.parametrize(
    "first, second, reason",
    [
        ("target: anomalies", "personalize: true", "cannot tell which model"),
        ("target: anomalies", "horizon: 5", "makes a forecast"),
        ("target: anomalies", "label: [a, b]", "several columns"),
        ("target: anomalies", "class_weight: balanced", "one class for each example"),
        ("target: anomalies", "partition: shards", "divides by class"),
        ("target: auto", "false_alarms: 0.1", "only for finding anomalies"),
        ("target: classes", "threshold: device", "only for finding anomalies"),
        ("target: labels", "horizon: 5", "predicts quantities"),
        ("horizon: 5", "class_weight: {1: 3}", "one class for each example"),
        ("label: [a, b]", "class_weight: balanced", "one class for each example"),
        ("strategy: median", "compression: sparse", "drop most of them"),
        ("strategy: trimmed_mean", "compression: sparse", "drop most of them"),
        ("evaluate_fraction: 0", "patience: 2", "nothing evaluates"),
    ],
)
def test_a_pair_that_cannot_work_is_refused_with_its_line_and_the_reason(tmp_path, first, second, reason):
    (file := tmp_path / "fleet.yaml").write_text(f"training:\n  {first}\n  {second}\n")
    with pytest.raises(InputError, match=f"fleet.yaml:3: training.{second.split(':')[0]} .*{reason}"):
        check_job(load_config(file), 2)


@pytest.mark.parametrize(
    "setting",
    [
        {"target": "anomalies"},
        {"label": ["a", "b"]},
        {"model": "conv1d"},
        {"horizon": 1},
        {"compression": "sparse"},
        {"personalize": True},
        {"privacy": {"epsilon": 3}},
        {"secure_aggregation": True},
        {"partition": {"scheme": "natural", "by": "file"}},
    ],
)
def test_a_server_of_0_2_is_sent_no_job_that_it_would_misread(setting):
    with pytest.raises(InputError, match=f"Meadow 0.2, which has no training.{next(iter(setting))}"):
        _require_known_to_0_2(Training(**setting))


def test_a_list_of_labels_can_be_set_and_a_column_in_brackets_stays_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(None, ["training.label=[temp, load]"]).fleet.training.labels == ["temp", "load"]
    assert load_config(None, ["training.label=[kg]"]).fleet.training.labels == ["[kg]"]


def test_a_server_of_0_2_is_sent_no_limits():
    with pytest.raises(InputError, match=r"would ignore devices\.pi\.limits"):
        _require_known_to_0_2(Training(), ["pi"])
