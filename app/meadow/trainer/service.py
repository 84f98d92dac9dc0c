"""Answers the owner's requests, one at a time, until the socket closes."""

import io
import json
import os
import platform
import random
import socket
import time
import traceback
from pathlib import Path
from typing import Any, Dict, List, Optional, Type

import numpy as np
import tensorflow as tf

from meadow.trainer.batches import Examples
from meadow.trainer.errors import Refusal, explain
from meadow.trainer.footprint import release_start_up_code
from meadow.trainer.inputs import input_shape
from meadow.trainer.tensorflow.blueprint import describe_saved, load_saved
from meadow.trainer.tensorflow.gpu import configure_gpus, describe_gpus
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.models import build_model
from meadow.trainer.tensorflow.pretrained import without_fetching
from meadow.trainer.tensorflow.probing import (
    expects_eight_bits,
    fingerprint,
    has_diverged,
    require_same,
    scaled_by_model,
)
from meadow.trainer.tensorflow.resizing import grow, has_grown
from meadow.trainer.tensorflow.save_check import save_faithfully
from meadow.trainer.tensorflow.start_weights import load_start, read_arrays
from meadow.trainer.tensorflow.task import save_user_data
from meadow.trainer.tensorflow.weights import Weights
from meadow.trainer.wire import Packet, read_packet, write_packet

OPEN_FILES = 128


def serve(descriptor: int, gpu_options: Dict[str, Any], kind: Optional[Type["Service"]] = None) -> None:
    stream = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor).makefile("rwb")
    service = (kind or Service)(gpu_options)
    release_start_up_code()
    try:
        while True:
            write_packet(stream, service.answer(read_packet(stream)))
    except (EOFError, ConnectionError):
        return


class Service:
    def __init__(self, gpu_options: Dict[str, Any]) -> None:
        self._gpu_options = gpu_options
        self._gpus: Optional[List[str]] = None
        self._held: Optional[bytes] = None  # the weights that the learner has, if they are known
        self._learner: Optional[Learner] = None
        self._parts: Dict[str, Examples] = {}
        self._maps: Dict[str, Any] = {}
        self._run: Optional[str] = None
        self._data_loads = 0

    def answer(self, request: Packet) -> Packet:
        """Never raises: a failure comes back under `error`."""
        arguments = dict(request.header, **request.blobs)
        try:
            if self._gpus is None:
                self._gpus = configure_gpus(tf.config, **self._gpu_options)
            reply: Packet = getattr(self, "do_" + arguments.pop("op"))(**arguments)
            return reply
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            # Tracing sees no values, and its errors are the ones that differ from one TensorFlow to another.
            has_seen_data = arguments.get("private") or (
                arguments.get("data", {}).get("private") and _may_quote_data(error)
            )
            code = arguments.get("definition", arguments).get("code")
            return Packet({"error": explain(error, code, bool(has_seen_data))}, {})

    def do_nothing(self) -> Packet:
        return Packet({}, {})

    def do_gpu_set_up(self) -> Packet:
        return Packet({"gpus": describe_gpus(tf.config), "python": platform.python_version()}, {})

    def do_load_data(self, code: str, model: str, path: str, out: str, seed: int, private: bool = False) -> Packet:
        """`private` is read by `answer`."""
        _seed_everything(seed)
        save_user_data(code, model, path, out)
        return Packet({}, {})

    def do_blueprint(self, path: str, has_loss_setting: bool) -> Packet:
        return Packet({}, {"blueprint": json.dumps(describe_saved(path, has_loss_setting)).encode()})

    def do_input_shape(self, definition: Dict[str, Any]) -> Packet:
        with without_fetching():
            return Packet({"shape": input_shape(build_model(definition))}, {})

    def do_initialise(
        self,
        definition: Dict[str, Any],
        seed: int,
        start: Optional[str],
        saved: Optional[str] = None,
        earlier: Optional[Dict[str, Any]] = None,
        alters_gradients: bool = False,
    ) -> Packet:
        """Make the initial weights, or read them from the file `start`, or else from the `saved` model.

        `earlier` is the schema that the weights in `start` were trained with.
        """
        _seed_everything(seed)
        learner, schema = Learner(definition), definition["schema"]
        if start is not None and earlier and has_grown(earlier, schema):
            before = Learner(dict(definition, schema=earlier))
            load_start(before, start)
            grow(before, learner)
        elif start is not None:
            load_start(learner, start)
        elif saved and not saved.lower().endswith(".json"):
            learner.weights.set_all(Weights(load_saved(saved)).all())
        if definition["code"] or saved:
            learner.try_out(alters_gradients)
        frozen = io.BytesIO()
        np.savez(frozen, *learner.weights.frozen())
        header = {
            "manifest": learner.weights.manifest,
            "tensorflow": tf.__version__,
            "scaled_by_model": scaled_by_model(
                learner.model, learner.inputs, bool(definition["schema"].get("columns"))
            ),
            "notes": learner.notes,
            "outputs": learner.encoder.outputs,
        }
        if schema.get("sixteen_bit_images") and header["scaled_by_model"]:
            header["expects_eight_bits"] = expects_eight_bits(learner.model, learner.inputs)
        return Packet(header, {"weights": learner.weights.flat(), "frozen": frozen.getvalue()})

    def do_fingerprint(self, definition: Dict[str, Any], weights: bytes, expected: Any = None) -> Packet:
        learner = self._warm(definition, weights)
        layers = fingerprint(learner.model, learner.inputs)
        require_same(layers, expected or {})
        return Packet({} if expected else {"layers": layers}, {})

    def do_train(self, definition: Dict[str, Any], weights: bytes, data: Dict[str, str], **settings: Any) -> Packet:
        started = time.monotonic()
        learner = self._warm(definition, weights)
        self._held = None
        result = learner.train(self._examples(data), **settings)
        return Packet(dict(result, **self._report(learner, started)), {"weights": learner.weights.flat()})

    def do_evaluate(
        self, definition: Dict[str, Any], weights: bytes, data: Dict[str, str], confusion: bool = False, **settings: Any
    ) -> Packet:
        started = time.monotonic()
        learner = self._warm(definition, weights)
        result = learner.evaluate(self._examples(data), **settings)
        if confusion:
            result["confusion"] = learner.confusion(self._examples(data), **settings)
            result["baseline"] = learner.baseline(self._examples(data), **settings) or None
        return Packet(dict(result, **self._report(learner, started)), {})

    def do_output_kind(self, definition: Dict[str, Any], weights: bytes) -> Packet:
        return Packet({"logits": self._warm(definition, weights).encoder.logits}, {})

    def do_metric_results(self, definition: Dict[str, Any], weights: bytes, states: Dict[str, Any]) -> Packet:
        return Packet(self._warm(definition, weights).metrics.results(states), {})

    def do_save(self, definition: Dict[str, Any], weights: bytes, path: str) -> Packet:
        """A `path` that ends in .weights.h5 gets the weights alone."""
        learner = self._warm(definition, weights)
        if has_diverged(learner.model, learner.inputs):
            raise Refusal("the model's predictions are not numbers", "Lower training.learning_rate.", code="diverged")
        if path.endswith(".weights.h5"):
            learner.model.save_weights(path)
        else:
            save_faithfully(learner.model, learner.inputs, definition["schema"], path)
        return Packet({}, {})

    def _warm(self, definition: Dict[str, Any], weights: bytes) -> Learner:
        if self._learner is None or self._learner.definition != definition:
            self._learner = self._held = None  # free the old model first
            with without_fetching():
                learner = Learner(definition, self._gpus or ())
            learner.weights.check_matches(definition["manifest"])
            learner.weights.set_frozen(read_arrays(definition["frozen"]))
            self._learner = learner
        if weights != self._held:
            self._held = None
            self._learner.weights.set_flat(weights)
            self._held = weights
        return self._learner

    def _examples(self, files: Dict[str, str]) -> Examples:
        if files.get("run") != self._run or len(self._maps) > OPEN_FILES:  # another run may reuse the paths
            self._run, self._parts, self._maps = files.get("run"), {}, {}
        key = files["rows"]
        if key not in self._parts:
            self._parts[key] = Examples(files, self._maps)
            self._data_loads += 1
        return self._parts[key]

    def _report(self, learner: Learner, started: float) -> Dict[str, Any]:
        return {
            "seconds": round(time.monotonic() - started, 3),
            "computed_on": learner.computed_on,
            "trainer": {
                "pid": os.getpid(),
                "tensorflow": tf.__version__,
                "data_loads": self._data_loads,
                "traces": dict(learner.traces),
            },
        }


def _seed_everything(seed: int) -> None:
    random.seed(seed)  # Keras 3 seeds its initializers from Python's generator
    np.random.seed(seed)
    tf.random.set_seed(seed)


def _may_quote_data(error: BaseException) -> bool:
    """Errors of a driver or a missing kernel do not, and the operator needs their text."""
    kinds = tf.errors
    of_machine = (kinds.InternalError, kinds.UnimplementedError, kinds.NotFoundError, kinds.FailedPreconditionError)
    is_batching = any(Path(frame.filename).name == "batches.py" for frame in traceback.extract_tb(error.__traceback__))
    return is_batching or (isinstance(error, kinds.OpError) and not isinstance(error, of_machine))
