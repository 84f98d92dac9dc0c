from contextlib import closing

import pytest

from meadow.errors import MeadowError
from meadow.process.trainer import CPU_ONLY, Trainer, tensorflow_environment

pytestmark = pytest.mark.processes

TASK = """
import os, time
def load_data(path):
    if path == "die":
        os.kill(os.getpid(), 9)
    time.sleep(600)
"""


def test_a_trainer_that_dies_or_hangs_is_reported_and_replaced(tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    with closing(Trainer(CPU_ONLY)) as trainer:
        for path, limit, code, words in [
            ("die", 120, "trainer_died", "memory"),
            ("hang", 1, "trainer_late", "in time"),
        ]:
            trainer.wait_until_ready()
            child, _ = trainer.start()
            with pytest.raises(MeadowError, match=words) as error:
                trainer.ask("load_data", limit, code=str(tmp_path), model="task.py", path=path, out="", seed=0)
            assert error.value.code == code
            assert child.status() is not None


@pytest.mark.parametrize(
    "machine, environment, onednn",
    [
        ("x86_64", {}, "1"),
        ("x86_64", {"TF_ENABLE_ONEDNN_OPTS": "0"}, "0"),
        ("x86_64", {"MEADOW_TRAINER_PYTHON": "/usr/bin/python3"}, None),
        ("aarch64", {}, None),
    ],
)
def test_onednn_is_switched_on_only_for_our_own_tensorflow_on_x86(monkeypatch, machine, environment, onednn):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("os.environ", environment)
    assert tensorflow_environment().get("TF_ENABLE_ONEDNN_OPTS") == onednn
