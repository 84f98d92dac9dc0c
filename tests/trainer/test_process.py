"""The trainer as a process of its own, asked through its socket."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from meadow.trainer import service
from meadow.trainer.wire import Packet, read_packet, write_packet

TRAINER = Path(service.__file__).with_name("__main__.py")
NUMPY_TRAINER = Path(__file__).with_name("numpy_backend.py")
CPU_ONLY = '{"gpu": "off", "memory_mb": null, "xla": false}'
SCHEMA = {"input_shape": [2], "classes": [], "output_shape": []}
X = np.array([[1, 0], [0, 1], [1, 1], [1, -1]], "float32")


@contextmanager
def started(program, folder):
    """Yield a function that sends a request. The trainer's output goes to `folder`/log."""
    ours, theirs = socket.socketpair()
    ours.settimeout(300)
    with theirs, (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, str(program), str(theirs.fileno()), CPU_ONLY],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=dict(os.environ, PYTHONUNBUFFERED="1", MEADOW_TRAINER_DEBUG=""),
            pass_fds=[theirs.fileno()],
        )

    def ask(op, weights=None, **arguments):
        write_packet(stream, Packet(dict(arguments, op=op), {"weights": weights} if weights else {}))
        return read_packet(stream)

    with process, ours, ours.makefile("rwb") as stream:
        try:
            yield ask
        finally:
            process.kill()


@pytest.fixture
def ask_numpy(tmp_path):
    with started(NUMPY_TRAINER, tmp_path) as ask:
        yield ask


def initialised(ask, folder):
    """Return a definition that is ready to train, and the initial weights."""
    definition = {"code": None, "schema": SCHEMA, "frozen": str(folder / "frozen.npz")}
    built = ask("initialise", definition=definition, seed=3, start=None)
    (folder / "frozen.npz").write_bytes(built.blobs["frozen"])
    return dict(definition, manifest=built.header["manifest"]), built.blobs["weights"]


def stored(folder, x, y):
    arrays = {"x": x, "y": y, "rows": np.arange(len(x))}
    for name, array in arrays.items():
        np.save(str(folder / name), array)
    return {name: str(folder / f"{name}.npy") for name in arrays}


def test_a_backend_without_tensorflow_trains_evaluates_and_saves(ask_numpy, tmp_path):
    definition, weights = initialised(ask_numpy, tmp_path)
    *slopes, bias = np.random.RandomState(3).rand(3)
    assert np.frombuffer(weights, "<f4") == pytest.approx(slopes)
    job = {"definition": definition, "data": stored(tmp_path, X, X @ [2, -3] + bias), "batch_size": 4}
    before = ask_numpy("evaluate", weights, steps=None, **job).header
    trained = ask_numpy("train", weights, epochs=30, learning_rate=1, seed=0, **job)
    assert trained.header["metrics"]["loss"] < 1e-9 < before["metrics"]["loss"]
    assert ask_numpy("evaluate", weights, steps=None, **job).header["metrics"] == before["metrics"]
    assert trained.header["trainer"] == {"pid": before["trainer"]["pid"], "numpy": np.__version__}
    assert ask_numpy("save", trained.blobs["weights"], definition=definition, path=str(tmp_path / "model")).header == {}
    assert np.load(str(tmp_path / "model.npy")) == pytest.approx([2, -3], abs=1e-5)
    # One model for the initial weights and one that stays warm. The service itself prints nothing.
    assert (tmp_path / "log").read_text() == "built a model\n" * 2


def test_the_backend_says_which_errors_may_quote_private_data(ask_numpy, tmp_path):
    definition, weights = initialised(ask_numpy, tmp_path)
    data = stored(tmp_path, np.array([[4711, np.inf]]), np.zeros(1))

    def message(**files):
        reply = ask_numpy("evaluate", weights, definition=definition, data=files, batch_size=4, steps=None)
        return reply.header["error"]["message"]

    assert message(**data) == "FloatingPointError: cannot use [[4711.0, inf]]"
    assert message(private=True, **data) == "FloatingPointError"


def test_load_data_needs_no_tensorflow(ask_numpy, tmp_path):
    (tmp_path / "task.py").write_text("def load_data(path):\n    return (([n, 1], 2 * n) for n in range(3))")
    (tmp_path / "needy.py").write_text("import tensorflow")
    arguments = {"code": str(tmp_path), "path": "", "out": str(tmp_path), "seed": 0}
    assert ask_numpy("load_data", model="task.py", **arguments).header == {}
    assert [np.load(str(tmp_path / f"{name}.npy")).tolist() for name in "xy"] == [[[0, 1], [1, 1], [2, 1]], [0, 2, 4]]
    assert "ModuleNotFoundError" in ask_numpy("load_data", model="needy.py", **arguments).header["error"]["message"]


USES_RELEASED_NAMES = """
import gc
import meadow.trainer.weights
from meadow.trainer.task import build_user_model, place_of, save_user_data
from meadow.trainer.tensorflow import weights

def load_data(path):
    return [meadow.trainer.weights is weights, callable(save_user_data), gc.isenabled()], [0, 0, 0]
"""


def test_a_users_code_in_the_real_trainer_can_import_released_names(tmp_path):
    (tmp_path / "task.py").write_text(USES_RELEASED_NAMES)
    with started(TRAINER, tmp_path) as ask:
        assert ask("load_data", code=str(tmp_path), model="task.py", path="", out=str(tmp_path), seed=0).header == {}
    assert np.load(str(tmp_path / "x.npy")).tolist() == [True] * 3
