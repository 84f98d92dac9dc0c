"""The parent's side of a trainer process: starts it, sends it requests, and reports its death."""

import json
import os
import platform
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from meadow.data.prepare import UserLoader, too_slow
from meadow.errors import MeadowError
from meadow.frameworks import TENSORFLOW
from meadow.process.children import Child, describe_exit
from meadow.process.forking import ForkedChild, start_child
from meadow.trainer.backend import BACKENDS
from meadow.trainer.errors import TITLES
from meadow.trainer.wire import Packet, read_packet, write_packet

PROGRAM = Path(__file__).parents[1] / "trainer" / "__main__.py"
START_LIMIT = 900.0  # TensorFlow loads in minutes on a busy or emulated board, and a restart would begin that anew
FIRST_STEP_LIMIT = 3600.0  # a card that is newer than TensorFlow first compiles its kernels, for half an hour or so
PREPARE_LIMIT = 1800.0  # for building or saving a model
CPU_ONLY = {"gpu": "off", "memory_mb": None, "xla": False}


def trainer_python() -> str:
    return os.environ.get("MEADOW_TRAINER_PYTHON", sys.executable)


def with_default_gpu(options: dict[str, Any]) -> dict[str, Any]:
    """Take `gpu` from the container if the settings leave it open. A Jetson's GPU image requires the GPU."""
    return options | {"gpu": options["gpu"] or os.environ.get("MEADOW_GPU", "auto")}


def tensorflow_environment(private: bool = False) -> dict[str, str]:
    """Return TensorFlow's environment variables. A value that the user has set is kept."""
    defaults = {"TF_CPP_MIN_LOG_LEVEL": "2"}
    # TensorFlow itself uses oneDNN only with AVX-512, though it is much faster on other x86 processors too.
    # A vendor's old TensorFlow can crash with it.
    if platform.machine() == "x86_64" and "MEADOW_TRAINER_PYTHON" not in os.environ:
        # DP-SGD runs each example alone, and oneDNN's convolution of a batch of one can be 100 times slower.
        defaults["TF_ENABLE_ONEDNN_OPTS"] = "0" if private else "1"
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


def pytorch_environment() -> dict[str, str]:
    """Return a PyTorch trainer's environment variables. A value that the user has set is kept."""
    # Otherwise glibc gives each step's activations back to the kernel, and faults them in again in the next step.
    defaults = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


def numpy_environment() -> dict[str, str]:
    """Return a light trainer's environment variables. A value that the user has set is kept."""
    # A head's matrices are too small to gain from threads, and each thread has buffers of its own.
    defaults = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


def trainer_environment(framework: str, private: bool = False) -> dict[str, str]:
    if framework == TENSORFLOW:
        return tensorflow_environment(private) | {"KERAS_BACKEND": "tensorflow"}
    return numpy_environment() if framework == "numpy" else pytorch_environment()


def trainer_modules(framework: str) -> list[str]:
    """Return the modules that a trainer imports as it starts, which a fork server can import for it."""
    return ["meadow.trainer.service", BACKENDS[framework].partition(":")[0]]


class Trainer:
    """A trainer process, which is started on first use and again after it has died."""

    def __init__(
        self,
        gpu_options: dict[str, Any],
        log: Path | None = None,
        program: Sequence[str | Path] = (),
        framework: str = TENSORFLOW,
        private: bool = False,
    ) -> None:
        """`program` is a command to run in place of the usual trainer, with the same arguments."""
        self.framework = framework
        self._program, self._is_private = program, private
        self._gpu_options = gpu_options
        self._log = log
        self._running: tuple[Child | ForkedChild, socket.socket] | None = None
        self._ready: object = None

    def start(self) -> tuple[Child | ForkedChild, socket.socket]:
        """Start the process unless it is running, and return without waiting for the framework to load."""
        if self._running and self._running[0].status() is not None:
            self.close()
        if self._running is None:
            ours, theirs = socket.socketpair()
            program: Sequence[str | Path] = self._program or [trainer_python(), PROGRAM]
            command = [*program, str(theirs.fileno()), json.dumps(self._gpu_options)]
            command += [] if self.framework == TENSORFLOW else [self.framework]
            modules = [] if self._program else trainer_modules(self.framework)
            environment = trainer_environment(self.framework, self._is_private)
            with theirs:
                child = start_child(modules, command, self._log, environment, [theirs.fileno()])
            self._running = child, ours
        return self._running

    def wait_until_ready(self) -> None:
        if (running := self.start()) is not self._ready:
            slow = f"{TITLES[self.framework]} did not load in {START_LIMIT:g} s"
            self.ask(
                "nothing", START_LIMIT, late=MeadowError(slow, "Free some memory or processor time.", "trainer_late")
            )
            self._ready = running

    def loader(self, model_file: Path, seed: int, key: str, limit: float, private: bool = False) -> UserLoader:
        """Return a loader that runs the file's `load_data` here. If `private`, error text stays in the log."""

        def decode(path: Path, out: Path) -> None:
            code, model = str(model_file.parent), model_file.name
            self.wait_until_ready()
            files = {"code": code, "model": model, "path": str(path), "out": str(out)}
            self.ask("load_data", limit, None, too_slow(limit), seed=seed, private=private, **files)

        return UserLoader(key, decode)

    def ask(
        self, op: str, limit: float, weights: bytes | None = None, late: MeadowError | None = None, **arguments: Any
    ) -> Packet:
        """Send a request and return the reply.

        Raise MeadowError if the request fails or the trainer dies, and `late` once `limit` seconds pass.
        """
        child, connection = self.start()
        connection.settimeout(max(limit, 0.001))
        stream = connection.makefile("rwb")
        try:
            write_packet(stream, Packet({"op": op, **arguments}, {} if weights is None else {"weights": weights}))
            reply = read_packet(stream)
        except TimeoutError:
            self.close()
            hint = "Raise training.deadline, or lower training.epochs."
            raise late or MeadowError("the trainer did not finish in time", hint, "trainer_late") from None
        except (EOFError, ConnectionError):
            status = child.status(wait=2)
            self.close()
            raise _death(status) from None
        finally:
            with suppress(OSError):  # the stream may hold a request that can no longer be sent
                stream.close()
        if "error" in reply.header:
            raise MeadowError(**reply.header["error"])
        return reply

    def close(self) -> None:
        if self._running:
            child, connection = self._running
            child.kill()
            connection.close()
            self._running = None


def _death(status: int | None) -> MeadowError:
    if status == -signal.SIGKILL:
        hint = "Lower training.batch_size, or use a smaller model."
        return MeadowError("the trainer was killed, most likely for lack of memory", hint, "trainer_died")
    how = "stopped answering" if status is None else describe_exit(status)
    return MeadowError(f"the trainer {how}", "Its log says why.", "trainer_died")
