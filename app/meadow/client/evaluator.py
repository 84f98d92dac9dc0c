"""A device that is too small for a framework: it scores the run's model with LiteRT or ONNX Runtime, and no more."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from meadow.client.device import Device
from meadow.client.handlers import HANDLERS, describe_data
from meadow.client.work import Work
from meadow.delivery.device_runtimes import frameworks_served_here, lacks_runtime
from meadow.errors import InputError, MeadowError
from meadow.export.runtimes import LiteModel, Model, OnnxModel
from meadow.frameworks import FRAMEWORKS, PYTORCH, TENSORFLOW
from meadow.pins import Identity
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.protocol.requests import Context, Request
from meadow.trainer.batches import ONE_OUTPUT, Arrangement, Encoder, Examples, is_one_of_several, is_yes_or_no
from meadow.trainer.inputs import Inputs
from meadow.trainer.predictions import chosen_classes, class_scores, value_scores
from meadow.trainer.several_targets import TargetsEncoder, target_schemas
from meadow.trainer.wire import Packet

AT_ONCE = 8  # examples, for the least memory


def _describe(work: Work, request: Request, reply: Packet) -> None:
    describe_data(work, request, reply)
    if "describe" in reply.header:
        reply.header["describe"]["evaluate_only"] = True


def _evaluate(work: Work, request: Request, reply: Packet) -> None:
    part, started, framework = request.evaluate, time.monotonic(), work.context.framework
    if part is None or (model := request.blobs.get(FRAMEWORKS[framework].device_format)) is None:
        raise InputError("its role has changed to evaluate during the run", "Stop the run, and resume it.")
    schema, examples = work.definition["schema"], Examples(work.files("evaluate"))
    limit = work.context.limit
    scores = score(model, examples, schema, limit, part.batch_size, part.steps, part.logits, framework, part.readings)
    reply.header["evaluate"] = scores | {
        "seconds": round(time.monotonic() - started, 3),
        "computed_on": FRAMEWORKS[framework].runtime,
        "trainer": {"pid": os.getpid(), "tensorflow": ""},
    }


def _measure(work: Work, request: Request, reply: Packet) -> None:
    raise MeadowError("it has role: evaluate, and so no trainer to score stored models", "", "evaluate_only")


class Evaluator(Device):
    """Scores on its test part, or on all of its data where it has no such part."""

    # `_evaluate` refuses the other parts.
    handlers = dict.fromkeys(HANDLERS, _evaluate) | {"describe": _describe, "measure": _measure}

    def _check_signature(self, request: Request, context: Context, identity: Identity) -> bool:
        if identity.pins.signed_jobs and request.measure is None:
            problem = "it only evaluates, with a graph that the server makes and that no operator has signed"
            raise MeadowError(problem, "Give it role: train, or leave it out with --only.", "unsigned_graph")
        return super()._check_signature(request, context, identity)

    def _answer(self, request: Request, context: Context, path: Path, identity: Identity) -> Packet:
        if request.measure is None and context.framework not in frameworks_served_here():
            raise lacks_runtime(context.framework)
        if context.data.load_data_in:
            hint = "Store its data in a format that Meadow reads itself, or give it role: train."
            raise InputError("it only evaluates, and cannot run load_data", hint)
        data = context.data.model_copy(update={"reading": context.data.reading | {"holdout": 1}})
        return super()._answer(request, context.model_copy(update={"data": data}), path, identity)

    def _trainer_for(self, context: Context) -> Trainer:
        return Trainer(CPU_ONLY)  # never started


def score(
    litert: bytes,
    examples: Examples,
    schema: dict[str, Any],
    limit: float,
    batch_size: int | str,
    steps: int | None,
    logits: bool,
    framework: str = TENSORFLOW,
    readings: Sequence[tuple[str, int | None]] = (),
) -> dict[str, Any]:
    """Return the number of `examples` and the `metrics`. For PyTorch, `litert` holds an ONNX model."""
    model: Model = OnnxModel(litert) if framework == PYTORCH else LiteModel(litert)
    encoder, ends = _encoder(schema, logits), time.monotonic() + limit
    for part, reading in zip(encoder.parts, readings, strict=False):  # where the schema alone would leave them open
        part.places, part.ignored = reading
    prefixes = [f"{target['name']}_" for target in schema.get("targets", ())] or [""]
    sums, weights = Counter[str](), Counter[str]()
    count = 0
    rows = examples.in_order_for(steps)[: steps and steps * (batch_size if isinstance(batch_size, int) else AT_ONCE)]
    for x, y in encoder.batches(examples, rows, AT_ONCE):
        if time.monotonic() > ends:
            raise MeadowError("it did not finish in time", "Set its training.evaluate_steps.", "trainer_late")
        outputs = model.predict_all(list(x) if isinstance(x, tuple) else [x])
        by_target = encoder.by_target(outputs if len(outputs) > 1 else outputs[0])
        for prefix, part, output, true in zip(prefixes, encoder.parts, by_target, encoder.by_target(y), strict=True):
            output, true = _labelled(output, true, part)
            for name, value in _scores(output, true, part).items() if len(true) else ():
                sums.update({prefix + name: value * len(true)})
                weights[prefix + name] += len(true)
        count += len(outputs[0])
    return {"examples": count, "metrics": {name: total / weights[name] for name, total in sums.items()}}


def _encoder(schema: dict[str, Any], logits: bool) -> Encoder:
    inputs = Inputs(schema, None)
    if schema.get("targets"):
        parts = [_encoder(form, form["outputs"] == "logits") for form in target_schemas(schema)]
        arrangement = ONE_OUTPUT if schema["single_output"] else Arrangement(list, range(len(parts)))
        return TargetsEncoder(schema, inputs, parts, arrangement)
    if schema.get("anomalies"):
        return Encoder(schema, inputs, "input", tuple(schema["input_shape"]))
    # One unit is fitted to its class's number. Of two classes alone, that number can be scored as a probability.
    if schema.get("outputs") == "class" and (is_one_of_several(schema) or len(schema["classes"]) > 2):
        return Encoder(schema, inputs, "column", (1,), places="class")
    if is_one_of_several(schema) and schema["outputs"] is None:
        return Encoder(schema, inputs, "values", tuple(schema["output_shape"]))
    labels, places = "index" if schema["classes"] else "values", "binary" if is_yes_or_no(schema) else "values"
    return Encoder(schema, inputs, labels, tuple(schema["output_shape"]), logits, places)


def _labelled(outputs: Any, y: Any, encoder: Encoder) -> tuple[Any, Any]:
    """For a choice at each pixel or step, return a row and a class index for each place that has a label."""
    if encoder.class_count or encoder.places not in ("index", "one_hot"):
        return outputs, y
    outputs = outputs.reshape(-1, outputs.shape[-1])
    true = y.reshape(outputs.shape).argmax(-1) if encoder.places == "one_hot" else y.reshape(-1)
    return outputs[true != encoder.ignored], true[true != encoder.ignored]


def _scores(outputs: Any, y: Any, encoder: Encoder) -> dict[str, float]:
    if encoder.outputs == "class":
        chosen = chosen_classes(outputs, "class", encoder.class_count).reshape(-1)
        return {"accuracy": float((chosen == encoder.class_indices(y)).mean())}
    classifies = encoder.labels == "index" or outputs.size > y.size  # a sequence has a class at each place
    if encoder.places == "binary" and not classifies:  # each output chooses between two classes
        outputs, classifies = outputs.reshape(-1, 1), True
    return class_scores(outputs, y, encoder.logits) if classifies else value_scores(outputs, y)
