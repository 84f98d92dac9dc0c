"""A device that is too small for TensorFlow: it scores the run's model with LiteRT, and trains nothing."""

import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

from meadow.client.device import Device
from meadow.errors import InputError, MeadowError
from meadow.export.runtimes import LiteModel
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.trainer.batches import Encoder, Examples, is_yes_or_no
from meadow.trainer.inputs import Inputs
from meadow.trainer.predictions import class_scores, value_scores
from meadow.trainer.wire import Packet

AT_ONCE = 8  # examples, for the least memory


class Evaluator(Device):
    def answer(self, request: Packet, data: Path) -> Packet:
        """It uses its test part, or all of its data where it has none."""
        options = request.header["data"]
        if options["load_data_in"]:
            hint = "Store its data in a format that Meadow reads itself, or give it role: train."
            return Packet({"error": InputError("it only evaluates, and cannot run load_data", hint).to_json()}, {})
        options = options | {"reading": options["reading"] | {"holdout": 1}}
        reply = super().answer(Packet(request.header | {"data": options}, request.blobs), data)
        if "describe" in reply.header:
            reply.header["describe"]["evaluate_only"] = True
        return reply

    def _trainer_for(self, header: dict[str, Any]) -> Trainer:
        return Trainer(CPU_ONLY)  # never started

    def _work(self, request: Packet, trainer: Trainer, path: Path, reply: Packet) -> None:
        header, started = request.header, time.monotonic()
        if "litert" not in request.blobs:
            raise InputError("its role has changed to evaluate during the run", "Stop the run, and resume it.")
        schema = self._definition(header)["schema"]
        examples = Examples(self._dataset(header, path, trainer).files("test"))
        scores = score(request.blobs["litert"], examples, schema, header["limit"], **header["evaluate"])
        reply.header["evaluate"] = scores | {
            "seconds": round(time.monotonic() - started, 3),
            "computed_on": "LiteRT",
            "trainer": {"pid": os.getpid(), "tensorflow": "", "data_loads": 1, "traces": {}},
        }


def score(
    litert: bytes,
    examples: Examples,
    schema: dict[str, Any],
    limit: float,
    batch_size: int | str,
    steps: int | None,
    logits: bool,
) -> dict[str, Any]:
    model, inputs, ends = LiteModel(litert), Inputs(schema, None), time.monotonic() + limit
    labels, places = "index" if schema["classes"] else "values", "binary" if is_yes_or_no(schema) else "values"
    encoder = Encoder(schema, inputs, labels, tuple(schema["output_shape"]), logits, places)
    sums: Counter[str] = Counter()
    count = 0
    rows = examples.in_order_for(steps)[: steps and steps * (batch_size if isinstance(batch_size, int) else AT_ONCE)]
    for x, y in encoder.batches(examples, rows, AT_ONCE):
        if time.monotonic() > ends:
            raise MeadowError("it did not finish in time", "Set its training.evaluate_steps.", "trainer_late")
        outputs = model.predict(list(x) if isinstance(x, tuple) else [x])
        classifies = schema["classes"] or outputs.size > y.size  # a sequence has a class at each place
        if places == "binary" and not classifies:  # each output chooses between two classes
            outputs, classifies = outputs.reshape(-1, 1), True
        scores = class_scores(outputs, y, logits) if classifies else value_scores(outputs, y)
        sums.update({name: value * len(y) for name, value in scores.items()})
        count += len(y)
    return {"examples": count, "metrics": {name: total / count for name, total in sums.items()}}
