import re
from pathlib import Path

import pytest

from fleet.config.load import load_config
from meadow.errors import InputError
from meadow.settings import Training
from tests.support import ROOT

FULL = """\
name: orchard
server:
  ssh: ops@gpu-box
  address: gpu-box.local
  data: validation
devices:
  nano-1: &board {ssh: jetson@nano-1.local, data: /data/cam, tags: [north]}
  pi-1: {<<: *board, ssh: pi@pi-1.local, training: {batch_size: 16}}
  007: {ssh: pi@zero-1.local, data: /data/cam, role: evaluate}
training:
  epochs: {1: 1, 2: 2}  # café
  optimizer: adam
  learning_rate: 1e-3
  strategy: fedavg
  partition: {scheme: iid}
  deadline: 1h30m
  gpu: off
  xla: no
  seed: 010
"""


def load(text, *assignments):
    Path("fleet.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(None, assignments).fleet


def test_values_mean_what_people_mean_by_them():
    fleet = load(FULL)
    training = fleet.training
    assert (training.epochs, training.learning_rate, training.deadline) == ({1: 1, 2: 2}, 0.001, 5400)
    assert (training.gpu, training.xla, training.seed) == ("off", False, 10)
    assert list(fleet.devices) == ["nano-1", "pi-1", "007"]
    assert (fleet.devices["pi-1"].ssh, fleet.devices["pi-1"].tags) == ("pi@pi-1.local", ["north"])
    assert fleet.server.data == "validation"  # on the server, not here
    assert Training.model_validate(training.model_dump(mode="json")) == training


@pytest.mark.parametrize(
    "saved", [FULL.replace("\n", "\r\n").encode("utf-8-sig"), FULL.encode("utf-16"), f"---\n{FULL}\n\n", FULL.strip()]
)
def test_a_file_as_editors_save_it_reads_like_a_clean_one(saved):
    assert load(saved) == load(FULL)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "training:\n  # rounds: 3\n"])
def test_an_empty_file_gives_the_defaults(text):
    assert load(text).training == Training()


@pytest.mark.parametrize(
    "text, message, hint",
    [
        ("training:\n  round: 3", "fleet.yaml:2: there is no key training.round", "training.rounds?"),
        ("training:\n  lr: 3", "fleet.yaml:2: there is no key", "training.learning_rate?"),
        ("name: a\nrounds: 3", "fleet.yaml:2: there is no key rounds", "training.rounds?"),
        ("devices:\n  a:\n    shh: x", "fleet.yaml:3: there is no key devices.a.shh", "devices.a.ssh?"),
        ("devices:\n  a:\n    training: {epoch: 1}", "fleet.yaml:3:", "devices.a.training.epochs?"),
        ("devices:\n  a b: {}", "fleet.yaml:2: 'a b' cannot be", "letters"),
        ("training:\n  rounds: 3\n  rounds: 4", "fleet.yaml:3: training.rounds is given twice", "line 2"),
        ("training:\n  rounds: 0", "fleet.yaml:2: training.rounds cannot be 0", "greater than or equal to 1"),
        ("training:\n  rounds: true", "fleet.yaml:2: training.rounds cannot be True", "integer"),
        ("training:\n  rounds:", "fleet.yaml:2: training.rounds cannot be empty", "integer"),
        ("training:\n  epochs: {2: 1}", "fleet.yaml:2: training.epochs", "starts at round 1"),
        ("training:\n  epochs: {1: 1, 2: 0}", "fleet.yaml:2: training.epochs", "greater than or equal to 1"),
        ("training:\n  learning_rate: 0,01", "fleet.yaml:2: training.learning_rate cannot be '0,01'", "number"),
        ("training:\n  time_budget: 9m", "fleet.yaml:2: training.time_budget", "at most 480 s"),
        ("training:\n  compression: gzip", "fleet.yaml:2: training.compression", "'int8' or 'sparse'"),
        ("training:\n  deadline: soon", "fleet.yaml:2: training.deadline", "such as 90s"),
        ("training:\n  model: resnet", "fleet.yaml:2: training.model", "autoencoder, audio, a .py"),
        ("training:\n  strategy: fedavgg", "fleet.yaml:2: training.strategy", "should be fedavg, or"),
        ("training:\n  rounds:3", "fleet.yaml:1: training should hold keys", "space after each colon"),
        ("training:\n\trounds: 3", "fleet.yaml:2:", "not tabs"),
        ("name: a\ntraining: {rounds: 3\n\n\n", "fleet.yaml:2:", "brackets"),
        ("training:\n  rounds: '3'", "fleet.yaml:2: training.rounds cannot be '3'", "Remove the quotes"),
        ("# a:\xa0b\ntraining:\n  rounds:\xa03", "fleet.yaml:3: this has a non-breaking space", "again"),
        ("- a", "fleet.yaml:1:", "training:"),
        (b"name: a\n# caf\xe9\n", "fleet.yaml:2:", "UTF-8"),
        ("format: 2", "fleet.yaml:1: format cannot be 2", "newer"),
        ("name: !!python/object:os.system x", "fleet.yaml:1:", ""),
    ],
)
def test_a_mistake_has_its_line_and_its_fix(text, message, hint):
    with pytest.raises(InputError) as error:
        load(text)
    assert error.value.message.startswith(message)
    assert hint in error.value.hint


def test_set_overrides_the_file():
    changes = ["training.rounds=3", "training.epochs.5=4", "training.optimizer.beta_1=0.5", "training.metrics=[mae]"]
    training = load(FULL, *changes).training
    assert (training.rounds, training.epochs, training.metrics) == (3, {1: 1, 2: 2, 5: 4}, ["mae"])
    assert training.optimizer.model_dump() == {"name": "adam", "beta_1": 0.5}


def test_set_reaches_a_device_whose_name_has_dots():
    text = "devices:\n  pi: {ssh: a, data: /a}\n  pi.local: {ssh: b, data: /b}\n  10.0.0.7: {ssh: c, data: /c}"
    changes = ["devices.pi.local.data=/cam: #1", "devices.10.0.0.7.role=evaluate", "devices.pi.ssh=d"]
    devices = load(text, *changes).devices
    assert {name: (each.ssh, each.data, each.role) for name, each in devices.items()} == {
        "pi": ("d", "/a", "train"),
        "pi.local": ("b", "/cam: #1", "train"),
        "10.0.0.7": ("c", "/c", "evaluate"),
    }


@pytest.mark.parametrize(
    "assignment", ["training.rounds", "training.rounds=x", "rounds=3", "training.epochs={1", "a.b=1"]
)
def test_a_bad_set_is_named(assignment):
    with pytest.raises(InputError, match=re.escape(f"--set {assignment}: ")):
        load(FULL, assignment)


def test_paths_are_relative_to_the_file_or_with_set_to_the_current_folder(tmp_path):
    (tmp_path / "job").mkdir()
    (file := Path("job/f.yaml")).write_text("server: {data: ../v.npz}\ntraining: {model: task.py, data: d.npz}")
    fleet = load_config(file, ["training.data=2024: #1.npz"]).fleet
    paths = fleet.training.model, fleet.training.data, fleet.server.data
    assert paths == tuple(str(tmp_path / name) for name in ("job/task.py", "2024: #1.npz", "v.npz"))


def test_the_settings_page_lists_every_setting():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert set(Training.model_fields) - set(listed) == set()
