"""The Exporter's child process for TensorFlow: a trainer that can also convert and run models."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import tensorflow as tf

from meadow.data.arrays import Array
from meadow.export.build import make_export
from meadow.export.conversion import converting
from meadow.export.converters import Converter
from meadow.export.keras_light.build import make_light_model
from meadow.export.runtimes import KerasModel, LiteModel, Model, open_model
from meadow.export.source_model import SourceModel, has_batch_floor, in_float32
from meadow.export.synthetic_inputs import synthetic_inputs
from meadow.export.to_keras import without_score
from meadow.export.to_litert import to_litert
from meadow.trainer.errors import Refusal, summary
from meadow.trainer.inputs import Inputs
from meadow.trainer.npz import pack_arrays, read_arrays
from meadow.trainer.parent_watch import end_with_children
from meadow.trainer.service import Service, serve
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.pretrained import without_fetching
from meadow.trainer.tensorflow.saving import with_scaling, without_scaling
from meadow.trainer.tensorflow.weights import Weights
from meadow.trainer.wire import Packet


def main() -> None:
    serve(int(sys.argv[1]), json.loads(sys.argv[2]), ExportService)
    end_with_children()  # the parent has closed the socket


class ExportService(Service):
    def do_litert(self, definition: dict[str, Any], weights: bytes) -> Packet:
        subject = self._source_model(definition, weights)
        example = synthetic_inputs(subject, 1)
        with converting(subject, Converter("litert"), example):
            content = to_litert(subject.graph.unscaled())
            LiteModel(content).predict(subject.graph.scaled(example))
        return Packet({}, {"model": content})

    def do_light_model(self, definition: dict[str, Any], weights: bytes) -> Packet:
        self._learner = None  # the proof needs a learner that has not been traced, and leaves it without dropout
        try:
            return make_light_model(cast(Learner, self._warm(definition, weights)))
        finally:
            self._learner = None

    def do_export(
        self, definition: dict[str, Any], weights: bytes, folder: str, examples: str | None, **options: Any
    ) -> Packet:
        real = read_arrays(examples) if examples else None
        subject = self._source_model(definition, weights, options["about"].get("threshold"))
        return Packet(make_export(subject, folder=Path(folder), real=real, **options), {})

    def do_export_saved(
        self, definition: dict[str, Any], folder: str, examples: str | None, weights: bytes = b"", **options: Any
    ) -> Packet:
        """Export the model.keras that the definition names, with any personal `weights` in place of its own."""
        real = read_arrays(examples) if examples else None
        subject = _saved_source_model(definition, weights, options["about"].get("threshold"))
        return Packet(make_export(subject, folder=Path(folder), real=real, **options), {})

    def do_predict(
        self, definition: dict[str, Any], weights: bytes, inputs: str, threshold: float | None = None
    ) -> Packet:
        return _outputs(self._source_model(definition, weights, threshold).predict_all, inputs)

    def do_predict_stored(
        self, path: str, schema: dict[str, Any], inputs: str, threshold: float | None = None, weights: bytes = b""
    ) -> Packet:
        """Predict with the model at `path`, which is an export's folder or a .keras file.

        For a .keras file, `threshold` and `weights` replace its own.
        """
        return _outputs(_open(Path(path), json.dumps(schema), threshold, weights).predict_all, inputs)

    def _source_model(self, definition: dict[str, Any], weights: bytes, threshold: float | None = None) -> SourceModel:
        learner = cast(Learner, self._warm(definition, weights))  # of the default backend
        return SourceModel(in_float32(learner.model), learner.inputs, definition["schema"], threshold)


def _saved_source_model(definition: dict[str, Any], weights: bytes, threshold: float | None) -> SourceModel:
    """Load the definition's model.keras.

    With the user's code, build the model and load only the weights, since the file may have layers that Keras lacks.
    """
    schema = definition["schema"]
    if definition["code"]:
        with without_fetching():
            model = Learner(definition).model
        with_scaling(model, schema).load_weights(definition["saved"])
    else:
        model = without_scaling(_load(Path(definition["saved"])))
    if weights:
        Weights(model).set_flat(weights)
    return SourceModel(in_float32(model), Inputs(schema, model), schema, threshold)


@lru_cache(maxsize=1)
def _open(path: Path, schema_json: str, threshold: float | None, weights: bytes) -> Model | SourceModel:
    if path.is_dir():
        with _loading(path):
            return open_model(path)
    schema = json.loads(schema_json)
    if weights or schema.get("anomalies") or schema.get("targets"):
        threshold = schema.get("threshold") if threshold is None else threshold
        if schema.get("anomalies") and threshold is None:
            raise Refusal(f"{path} holds no threshold", "Use the model.keras of a completed run.")
        return _saved_source_model({"schema": schema, "code": None, "saved": str(path)}, weights, threshold)
    inputs = Inputs(schema, model := _load(path))
    keys = SourceModel(without_scaling(model), Inputs(schema, without_scaling(model)), schema).keys
    opened = KerasModel(model, inputs.forms, inputs.arranged(list(range(len(inputs.forms)))), keys)
    opened.at_once = 1 if has_batch_floor(model) else opened.at_once
    return opened


def _load(path: Path) -> Any:
    with _loading(path):
        return without_score(tf.keras.models.load_model(path, compile=False))


@contextmanager
def _loading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each runtime has its own kinds
        hint = "Export it again. If it has layers of your own, name its run, or an export in another format."
        raise Refusal(
            f"{path} does not load: {summary(error).partition('Full object config')[0][:300]}", hint
        ) from None


def _outputs(predict: Callable[[list[Array]], list[Array]], inputs: str) -> Packet:
    return Packet({}, {"npz": pack_arrays(predict(read_arrays(inputs)))})
