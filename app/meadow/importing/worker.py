"""The child process of an import: a trainer that can also describe, fill, run and save a model."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from meadow.data.arrays import Array
from meadow.importing.files import read_npz, write_npz
from meadow.importing.layers import ModelLayer
from meadow.trainer.backend import load_backend
from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs, input_scale
from meadow.trainer.parent_watch import end_with_children
from meadow.trainer.service import Service, serve
from meadow.trainer.wire import Packet


class Target(Protocol):
    """The job's model, in either framework. Tensors come in PyTorch's layout, and outputs go with channels first."""

    def layers(self) -> list[ModelLayer]:
        """Return the innermost layers, in the order in which they run."""

    def fill(self, layer: str, role: str, tensor: Array) -> None: ...

    def trace(self, batch: Any) -> dict[str, Array]:
        """Run the model. Return each layer's first call as `outputs/NAME`, and so on for the fields of a Trace."""

    def save(self, path: str) -> None: ...


def main() -> None:
    serve(int(sys.argv[1]), json.loads(sys.argv[2]), ImportService, load_backend(*sys.argv[3:]))
    end_with_children()  # the parent has closed the socket


class ImportService(Service):
    def do_read_pytorch(self, path: str, out: str) -> Packet:
        from meadow.importing.torch_target import read_arrays

        write_npz(Path(out), read_arrays(path))
        return Packet({}, {})

    def do_describe(self, definition: dict[str, Any], seed: int, saved: str | None) -> Packet:
        """Build the model as a new run would, and keep it for the other requests."""
        self._seed(seed)
        self._built: Any = self._backend.initial_learner(definition, None, saved, None)
        self._target = _target(self._built, definition)
        layers = [asdict(layer) for layer in self._target.layers()]
        return Packet({"layers": layers, "scaled_by_model": self._built.scaled_inputs()}, {})

    def do_fill(self, definition: dict[str, Any], tensors: str, places: list[tuple[str, str]]) -> Packet:
        for (layer, role), tensor in zip(places, read_npz(Path(tensors)).values(), strict=True):
            self._target.fill(layer, role, tensor)
        return Packet({}, {})

    def do_trace(self, definition: dict[str, Any], inputs: str, is_raw: bool, out: str) -> Packet:
        """Run the model on `inputs`. Raw ones are first scaled by the definition's schema, as in a run."""
        arrays, own = list(read_npz(Path(inputs)).values()), self._built.inputs
        if is_raw:
            scaler = Inputs(definition["schema"], None)
            stored = dict(zip([form["name"] for form in scaler.forms], arrays, strict=True))
            scaled = scaler.of(stored.get(None, stored), input_scale(definition["schema"]))
            arrays = list(scaled) if isinstance(scaled, tuple) else [scaled]
        shaped = [each.reshape(-1, *form["shape"]) for each, form in zip(arrays, own.forms, strict=True)]
        write_npz(Path(out), self._target.trace(own.arranged(shaped)))
        return Packet({}, {})

    def do_write(self, definition: dict[str, Any], path: str) -> Packet:
        """Save the weights, and check that a run that starts from the file has them."""
        self._target.save(path)
        started: Any = self._backend.initial_learner(definition, path, None, None)
        if not all(map(np.array_equal, started.weights.all(), self._built.weights.all())):
            raise Refusal("the weights change when they are saved and loaded", "Make build_model build the same model.")
        return Packet({}, {})


def _target(learner: Any, definition: dict[str, Any]) -> Target:
    if definition.get("framework") == "pytorch":
        from meadow.importing.torch_target import TorchTarget

        return TorchTarget(learner)
    from meadow.importing.keras_target import KerasTarget

    return KerasTarget(learner)
