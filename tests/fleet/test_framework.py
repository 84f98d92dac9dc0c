"""The key `framework`, from fleet.yaml to the device. Nothing here imports a framework."""

import re

import pytest

from fleet.config import run_request
from fleet.config.load import load_config
from fleet.config.resuming import resumed_config
from fleet.config.run_request import check_job, require_extra
from fleet.config.starter import write_starter
from fleet.remote.submit import _require_known_to_0_2
from meadow import frameworks
from meadow.client.device import Device
from meadow.errors import InputError
from meadow.process.threads import thread_limits
from meadow.process.trainer import CPU_ONLY
from meadow.protocol.records import HEAD, PROTOCOL, to_records
from meadow.protocol.requests import Context
from meadow.rounds.run_config import RunConfig
from meadow.runs.folder import RunFolder
from meadow.settings import Training
from meadow.trainer.wire import Packet

CONTEXT = {"run": "1", "inputs": {}, "gpu": CPU_ONLY, "data": {"load_data_in": None, "reading": {}}}


@pytest.fixture
def config(tmp_path):
    def load(text, *assignments):
        (file := tmp_path / "fleet.yaml").write_text(text)
        return load_config(file, assignments)

    return load


@pytest.fixture
def installed(monkeypatch):
    def only(*modules):
        for module in (frameworks, run_request):
            monkeypatch.setattr(module, "find_spec", lambda name: name if name in modules else None)

    for variable in ("MEADOW_TRAINER_PYTHON", "MEADOW_FRAMEWORK"):
        monkeypatch.delenv(variable, raising=False)
    return only


def new_run(folder, framework):
    (run := RunFolder(folder)).create("1", Training(framework=framework))
    return run


@pytest.mark.parametrize(
    "text",
    ["framework: pytorch", "framework: PyTorch\ntraining:", "framework: torch", "training: {framework: pytorch}"],
)
def test_the_fleet_and_each_device_have_one_framework(config, text):
    fleet = config(f"{text}\ndevices: {{pi: {{training: {{epochs: 2}}}}}}").fleet
    assert {fleet.framework, fleet.training.framework, fleet.training_of("pi").framework} == {"pytorch"}


@pytest.mark.parametrize(
    "text, problem",
    [
        ("framework: jax", "fleet.yaml:1: framework .*'tensorflow' or 'pytorch'"),
        ("framework: [pytorch]", "fleet.yaml:1: framework "),
        ("framework: pytorch\ntraining: {framework: tensorflow}", "one framework"),
        ("devices: {pi: {training: {framework: pytorch}}}", "leave framework to the fleet"),
        ("framework: pytorch\ntraining: {model: a.keras}", "fleet.yaml:2: training.model is a Keras model"),
        ("framework: pytorch\ntraining: {xla: true}", "fleet.yaml:2: training.xla is TensorFlow's"),
        ("framework: pytorch\ndevices: {pi: {training: {xla: true}}}", "fleet.yaml:2: .*xla is TensorFlow's"),
    ],
)
def test_what_cannot_work_is_refused(config, text, problem):
    with pytest.raises(InputError) as raised:
        check_job(config(text), 2)
    assert re.search(problem, f"{raised.value.message} {raised.value.hint}")


def test_a_tensorflow_run_and_its_requests_name_no_framework(tmp_path):
    run = new_run(tmp_path, "tensorflow")
    assert "framework" not in run.read()["settings"]
    assert "framework" not in Context(**CONTEXT).model_dump()
    assert (run.model.name, RunConfig(run).needs) == ("model.keras", set())


def test_meadow_0_2_refuses_a_pytorch_run(tmp_path):
    needs = sorted(RunConfig(new_run(tmp_path, "pytorch")).needs)
    assert to_records(Packet({"needs": needs}, {}))[HEAD]["protocol"] != PROTOCOL
    with pytest.raises(InputError, match="only TensorFlow"):
        _require_known_to_0_2(Training(framework="pytorch"))


def test_a_run_that_lost_its_record_still_finds_its_model(tmp_path):
    (run := new_run(tmp_path, "pytorch")).model.touch()
    run.record.unlink()
    assert run.model == tmp_path / "model.pt"


@pytest.mark.parametrize("own, other", [("pytorch", "tensorflow"), ("tensorflow", "pytorch")])
def test_a_resumed_run_keeps_its_framework(tmp_path, monkeypatch, own, other):
    monkeypatch.chdir(tmp_path)
    record = new_run(tmp_path, own).read()
    assert resumed_config(record, {}, {}, None, []).fleet.training.framework == own
    with pytest.raises(InputError, match="framework"):
        resumed_config(record, {}, {}, None, [f"framework={other}"])


@pytest.mark.parametrize(
    "modules, extra, framework, hint",
    [
        (["tensorflow"], "local", "pytorch", r"\[pytorch\].*`framework: tensorflow`"),
        (["torch"], "local", "tensorflow", r"\[local\].*`framework: pytorch`"),
        (["torch"], "simulate", "pytorch", r"\[ray\] extra"),
    ],
)
def test_a_missing_package_names_its_extra(installed, modules, extra, framework, hint):
    installed(*modules)
    with pytest.raises(InputError) as raised:
        require_extra(extra, framework)
    assert re.search(hint, raised.value.hint)


@pytest.mark.parametrize("environment", [{}, {"MEADOW_TRAINER_PYTHON": "/vendor/python"}])
def test_a_device_with_the_other_image_refuses_when_it_joins(tmp_path, monkeypatch, installed, environment):
    installed("tensorflow")
    for name, value in (environment | {"MEADOW_FRAMEWORK": "tensorflow"}).items():
        monkeypatch.setenv(name, value)
    request = Packet(CONTEXT | {"framework": "pytorch", "needs": ["describe", "pytorch"], "describe": {"wait": 1}}, {})
    error = Device(tmp_path).answer(request, tmp_path).header["error"]
    assert error["message"] == "the run needs PyTorch, and the image has TensorFlow"
    assert "fleet deploy" in error["hint"]


def test_trainers_share_the_cores_by_their_own_frameworks_variable(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert thread_limits(1000, "pytorch") == {"OMP_NUM_THREADS": "1"}


def test_init_writes_a_pytorch_job(tmp_path):
    file, task = write_starter(tmp_path / "fleet.yaml", None, None, None, None, "pytorch")
    assert load_config(file).fleet.framework == "pytorch"
    assert "from torch import nn" in task.read_text()
