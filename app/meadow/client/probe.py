"""Checks that `fleet` runs inside a device's container: `python -m meadow.client.probe OP JSON`."""

import base64
import importlib.metadata
import io
import socket
import ssl
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from meadow.client.inspect import inspect_data
from meadow.data.census import guesses, holding
from meadow.data.description import describe
from meadow.data.options import Reading
from meadow.data.preparation import Preparation
from meadow.data.prepare import prepare
from meadow.data.schema import merge
from meadow.errors import MeadowError
from meadow.frameworks import TENSORFLOW, FrameworkName, require_installed, version_in
from meadow.process.exec_rpc import answer
from meadow.process.trainer import FIRST_STEP_LIMIT, Trainer, with_default_gpu
from meadow.runs.definition import shared_definition
from meadow.settings import Training

STATE = Path("/state")  # on disk, unlike the temporary folder, which is in memory
REPORT_EVERY = 10.0


def dial(host: str, port: int, ca: str, limit: float = 5) -> None:
    """Try a TLS connection to the server. Raise MeadowError with the code dns, refused, timeout, unreachable or tls."""
    try:
        with socket.create_connection((host, port), limit) as connection:
            ssl.create_default_context(cafile=ca).wrap_socket(connection, server_hostname=host).close()
    except socket.gaierror:
        hint = "Set server.address to a name that the device knows, or to an IP address, and run fleet deploy."
        raise MeadowError(f"the name {host} is not known there", hint, "dns") from None
    except ConnectionRefusedError:
        hint = "Check that server.address is the server's and that it is up: fleet status."
        raise MeadowError(f"{host} refuses connections on port {port}", hint, "refused") from None
    except TimeoutError:
        hint = f"Let TCP port {port} through the firewalls between them, and check server.address."
        raise MeadowError(f"{host} does not answer on port {port}", hint, "timeout") from None
    except (ssl.SSLError, ConnectionResetError) as error:
        hint = "Run fleet deploy, and check that no other program or fleet has that port."
        raise MeadowError(f"TLS with {host} fails: {error}", hint, "tls") from None
    except OSError as error:
        hint = "Check the device's network, and server.address."
        raise MeadowError(f"there is no route to {host}: {error.strerror}", hint, "unreachable") from None


def convolve(gpu: dict[str, Any], framework: FrameworkName = TENSORFLOW) -> dict[str, Any]:
    """Train a small convolution, which can fail even on a GPU that the framework lists."""
    require_installed(framework, "the fleet")
    gpu, settings = with_default_gpu(gpu), Training(xla=gpu["xla"], framework=framework)
    with tempfile.TemporaryDirectory() as name, closing(Trainer(gpu, framework=framework)) as trainer:
        trainer.start()
        folder, frozen = Path(name), Path(name, "frozen")
        np.savez(folder / "data", x=np.full((10, 12, 12), 99, np.uint8), y=np.arange(10) % 2)
        dataset = prepare(folder / "data.npz", folder, Reading())
        schema = merge({"probe": describe(dataset, settings.target)}, settings)
        definition = shared_definition(settings, schema) | {"code": None, "frozen": str(frozen)}
        trainer.wait_until_ready()
        built = trainer.ask("initialise", FIRST_STEP_LIMIT, definition=definition, seed=0, start=None)
        frozen.write_bytes(built.blobs["frozen"])
        definition["manifest"] = built.header["manifest"]
        step: dict[str, Any] = {
            "data": dataset.files("train"),
            "epochs": 1,
            "batch_size": 8,
            "learning_rate": None,
            "seed": 0,
        }
        trained = trainer.ask("train", FIRST_STEP_LIMIT, built.blobs["weights"], definition=definition, **step)
    if not np.isfinite(np.frombuffer(trained.blobs["weights"], "<f4")).all():
        raise MeadowError("a small convolution gave NaN", "Check the GPU's driver, or set gpu: off.", "diverged")
    return {"computed_on": trained.header["computed_on"], **version_in(built.header)}


def load_litert() -> dict[str, Any]:
    importlib.import_module("ai_edge_litert.interpreter")  # fails on a processor that LiteRT was not built for
    return {"computed_on": "LiteRT", "litert": importlib.metadata.version("ai-edge-litert")}


def load_onnxruntime() -> dict[str, Any]:
    return {"computed_on": "ONNX Runtime", "onnxruntime": importlib.import_module("onnxruntime").__version__}


def census(path: str, settings: dict[str, Any], loader: list[str] | None) -> Iterator[dict[str, Any]]:
    """Read the device's data, and yield the progress and then a summary.

    `loader` holds the name of the file with `load_data`, and the zipped code in base 64.
    """
    training, file = Training(**settings), None
    with tempfile.TemporaryDirectory(prefix="census-", dir=STATE) as name:
        if loader:
            zipfile.ZipFile(io.BytesIO(base64.b64decode(loader[1]))).extractall(Path(name, "code"))
            file = Path(name, "code", loader[0])
        work = partial(inspect_data, Path(path), Path(name), training, file, on_a_device=True)
        reading = Preparation(None, work, training.prepare_limit)
        while not reading.wait(REPORT_EVERY):
            yield {"done": reading.done}
        dataset = reading.result.result()
        shown = guesses(replace(dataset, overview=dataset.overview.without_ranges()), training.target)
        yield holding(dataset, training.target) | shown | {"findings": dataset.findings.model_dump()}


if __name__ == "__main__":
    answer({op.__name__: op for op in (dial, convolve, load_litert, load_onnxruntime, census)}.__getitem__)
