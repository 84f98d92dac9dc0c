"""Answers requests from the process that started the trainer, one at a time, until the socket closes.

The service keeps the model and the examples warm between requests. All that needs a framework is left to a backend.
"""

import json
import platform
import socket
import time
from typing import Any, Dict, Optional, Sequence, Tuple, Type

from meadow.trainer.backend import Backend, BatchSize
from meadow.trainer.base_service import OPEN_FILES as OPEN_FILES
from meadow.trainer.base_service import BaseService
from meadow.trainer.batches import Examples
from meadow.trainer.errors import Refusal
from meadow.trainer.footprint import release_start_up_code
from meadow.trainer.measuring import measure
from meadow.trainer.npz import pack_arrays
from meadow.trainer.personalize import personalize
from meadow.trainer.score_histogram import histogram, independent_examples
from meadow.trainer.user_task import save_user_data
from meadow.trainer.validation import validation_split
from meadow.trainer.wire import Packet, read_packet, write_packet

ANOMALY_LABELS = {"normal": 0, "anomalous": 1, "unlabelled": -1}


def serve(
    descriptor: int,
    gpu_options: Dict[str, Any],
    kind: Optional[Type["Service"]] = None,
    backend: Optional[Backend] = None,
) -> None:
    """Answer requests on the socket `descriptor`, with a Service or with its subclass `kind`."""
    stream = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor).makefile("rwb")
    kind = kind or Service
    service = kind(gpu_options, backend) if backend else kind(gpu_options)  # a subclass need not take a backend
    release_start_up_code()
    try:
        while True:
            write_packet(stream, service.answer(read_packet(stream)))
    except (EOFError, ConnectionError):
        return


class Service(BaseService):
    """Has a method `do_NAME` for each request that a node or the server makes of a trainer."""

    def do_nothing(self) -> Packet:
        return Packet({}, {})

    def do_gpu_set_up(self) -> Packet:
        return Packet({"gpus": self._backend.describe_gpus(), "python": platform.python_version()}, {})

    def do_load_data(self, code: str, model: str, path: str, out: str, seed: int, private: bool = False) -> Packet:
        """Save what the user's `load_data` returns in `out`. With `private`, `answer` withholds an error's text."""
        self._seed(seed)
        self._backend.import_code(code, model)
        save_user_data(code, model, path, out, self._backend.read_datasets)
        return Packet({}, {})

    def do_blueprint(self, path: str, has_loss_setting: bool) -> Packet:
        return Packet({}, {"blueprint": json.dumps(self._backend.describe_saved(path, has_loss_setting)).encode()})

    def do_input_shape(self, definition: Dict[str, Any]) -> Packet:
        return Packet({"shape": self._backend.input_shape(definition)}, {})

    def do_initialise(
        self,
        definition: Dict[str, Any],
        seed: int,
        start: Optional[str],
        saved: Optional[str] = None,
        earlier: Optional[Dict[str, Any]] = None,
        alters_gradients: bool = False,
        batch_sizes: Sequence[BatchSize] = (),
    ) -> Packet:
        """Make the initial weights, or read them from the file `start`, or else from the `saved` model.

        `earlier` is the schema that the weights in `start` were trained with.
        """
        self._seed(seed)
        learner = self._backend.initial_learner(definition, start, saved, earlier)
        for size in batch_sizes:
            learner.check_batch_size(size)
        if definition["code"] or saved:
            learner.try_out(alters_gradients)
        if definition.get("privacy"):
            from meadow.trainer.private.defaults import notes_on

            steps = learner.private_steps()
            learner.notes += notes_on(definition, steps.has_own_optimizer)
        frozen = pack_arrays(learner.weights.frozen())
        header: Dict[str, Any] = {
            "manifest": learner.weights.manifest,
            **self._backend.versions(),
            "scaled_by_model": learner.scaled_inputs(),
            "notes": learner.notes,
            "outputs": learner.encoder.outputs,
            "schema": learner.encoder.found,
        }
        if definition["schema"].get("sixteen_bit_images") and header["scaled_by_model"]:
            header["expects_eight_bits"] = learner.expects_eight_bits()
        return Packet(header, {"weights": learner.weights.flat(), "frozen": frozen})

    def do_fingerprint(self, definition: Dict[str, Any], weights: bytes, expected: Any = None) -> Packet:
        layers = self._warm(definition, weights).fingerprint(expected or {})
        return Packet({} if expected else {"layers": layers}, {})

    def do_train(self, definition: Dict[str, Any], weights: bytes, data: Dict[str, str], **settings: Any) -> Packet:
        started = time.monotonic()
        learner = self._warm(definition, weights)
        self._held = None
        privacy, test = settings.pop("privacy", None), settings.pop("test", None)
        if privacy is not None:  # no part is held apart, since one more example would move others into it
            from meadow.trainer.private.dp_sgd import train_privately

            result = train_privately(learner, self._examples(data), privacy, **settings)
        else:
            with self._cached(data) as examples:
                fitted = _held_apart(examples)[0] if definition["schema"].get("anomalies") else examples
                result = learner.train(fitted, **settings)
                if examples.cached and self._cache and test and "done" not in result and not settings.get("steps"):
                    self._cache.fill(self._examples(test), settings["batch_size"], (time.monotonic() - started) / 2)
        return Packet(dict(result, **self._report(learner, started)), {"weights": learner.weights.flat()})

    def do_evaluate(
        self, definition: Dict[str, Any], weights: bytes, data: Dict[str, str], confusion: bool = False, **settings: Any
    ) -> Packet:
        started = time.monotonic()
        learner = self._warm(definition, weights)
        with self._cached(data) as examples:
            result = learner.evaluate(examples, **settings)
            if confusion:
                result["confusion"] = learner.confusion(examples, **settings)
                result["baseline"] = learner.baseline(examples, **settings) or None
        return Packet(dict(result, **self._report(learner, started)), {})

    def do_measure(self, definition: Dict[str, Any], weights: bytes, data: Dict[str, str], **settings: Any) -> Packet:
        """Return the sums that models are compared by. The examples are opened anew, since their files are reused."""
        learner = self._warm(definition, weights)
        learner.output_kind()  # refuses a model whose outputs are no predictions
        return measure(learner, Examples(data), **settings)

    def do_scores(
        self,
        definition: Dict[str, Any],
        weights: bytes,
        data: Dict[str, str],
        batch_size: BatchSize,
        training: Optional[Dict[str, str]] = None,
    ) -> Packet:
        """Return histograms of anomaly scores: on the test `data` by label, and on the held-out `training`."""
        learner = self._warm(definition, weights)
        with self._cached(data) as test:
            scores, labels = learner.anomaly_scores(test, batch_size), test.y[test.rows].reshape(-1)
        found: Dict[str, Any] = {name: histogram(scores[labels == label]) for name, label in ANOMALY_LABELS.items()}
        if training:
            with self._cached(training) as examples:
                held = _held_apart(examples)[1]
                found["validation"] = histogram(learner.anomaly_scores(held, batch_size))
            found["independent"] = independent_examples(held)
        return Packet(found, {})

    def do_personalize(
        self, definition: Dict[str, Any], weights: bytes, data: Dict[str, str], **settings: Any
    ) -> Packet:
        """Return the choice between the shared and the tuned model, and the tuned weights."""
        learner = self._warm(definition, weights)
        self._held = None
        with self._cached(data) as examples:
            choice = personalize(self._backend, learner, examples, **settings)
        return Packet(choice, {"weights": learner.weights.flat()})

    def do_output_kind(self, definition: Dict[str, Any], weights: bytes) -> Packet:
        return Packet(self._warm(definition, weights).output_kind(), {})

    def do_metric_results(self, definition: Dict[str, Any], weights: bytes, states: Dict[str, Any]) -> Packet:
        return Packet(self._warm(definition, weights).metric_results(states), {})

    def do_save(self, definition: Dict[str, Any], weights: bytes, path: str) -> Packet:
        learner = self._warm(definition, weights)
        if learner.has_diverged():
            raise Refusal("the model's predictions are not numbers", "Lower training.learning_rate.", code="diverged")
        learner.save(path)
        return Packet({}, {})


def _held_apart(examples: Examples) -> Tuple[Examples, Examples]:
    """Return the examples that an autoencoder trains on, and the unseen ones that set its threshold."""
    return validation_split(examples, by_class=False)
