"""Proves a light model against its framework, before round 1: both score and train on the same made-up examples."""

import copy
import traceback
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from meadow.export.made_up_examples import made_up_examples
from meadow.trainer.backend import BaseLearner
from meadow.trainer.batches import Examples
from meadow.trainer.errors import Refusal, is_out_of_memory, summary
from meadow.trainer.front.base import are_close
from meadow.trainer.numpy.description import Spec, not_light
from meadow.trainer.numpy.front import open_front
from meadow.trainer.numpy.learner import Learner
from meadow.trainer.numpy.weights import split

EXAMPLES, BATCH = 17, 6  # so that the last batch is short
ATTEMPTS = 3  # an output may by chance lie on a metric's threshold, or on the corner of a ReLU
TOLERANCE = 1e-3  # of outputs and metrics
UPDATE_TOLERANCE = 0.02  # of an update's length. Adam enlarges the rounding errors of gradients that are almost zero
MU, STEPS_BEFORE, CLIP = 0.5, 3, 0.7
FIX = "Use plain layers, and a loss, metrics and an optimizer that the framework comes with."


def prove(learner: BaseLearner, description: Spec, front: bytes) -> None:
    """Raise Refusal unless the light model computes what the `learner` does, whose dropout must be switched off.

    This completes the `description` with what only running it can tell. The learner keeps its weights.
    """
    start = learner.weights.flat()
    if learner.definition.get("privacy"):
        description["has_own_optimizer"] = bool(learner.private_steps().has_own_optimizer)
    with TemporaryDirectory(prefix="meadow-light-") as scratch:
        try:
            light = _light_learner(learner, description, front, Path(scratch, "front"))
            for seed in range(ATTEMPTS):
                examples = made_up_examples(light.encoder, light.definition["schema"], EXAMPLES, seed, Path(scratch))
                problem = next(_differences(learner, light, _shaken(light, start, seed), examples), None)
                if problem is None:
                    return
        except Exception as error:  # a runtime has its own kinds
            if isinstance(error, Refusal | OSError) or is_out_of_memory(error):
                raise
            traceback.print_exc()
            raise not_light(f"a trial on made-up examples failed with {summary(error)}", FIX) from None
        finally:
            learner.weights.set_flat(start)
    raise not_light(f"on made-up examples, NumPy and the framework differ in {problem}", FIX)


def _light_learner(learner: BaseLearner, description: Spec, front: bytes, path: Path) -> Learner:
    if front:
        path.write_bytes(front)
        blank = [np.zeros((1, *shape), "float32") for shape in description["encoder"]["inputs"]]
        description["features"] = [list(each.shape[1:]) for each in open_front(description["front"], str(path))(blank)]
    without_dropout = copy.deepcopy(description)
    for layer in without_dropout["layers"]:
        layer.update({"rate": 0} if layer["kind"] == "dropout" else {})
    definition = dict(learner.definition, manifest=learner.weights.manifest)
    return Learner(definition, without_dropout, str(path) if front else None)


def _shaken(light: Learner, start: bytes, seed: int) -> bytes:
    """Return the weights with a little noise, since a bias or a kernel of zeros would hide a mistake."""
    random = np.random.RandomState(seed)
    light.weights.set_flat(start)
    for tensor in light.weights.trainable.values():
        tensor += random.normal(0, 0.1 * tensor.std() if tensor.std() else 0.01, tensor.shape)
    return light.weights.flat()


def _differences(theirs: BaseLearner, ours: Learner, weights: bytes, examples: Examples) -> Iterator[str]:
    """Yield the name of each thing that differs."""
    both = (theirs, ours)
    for each in both:
        each.weights.set_flat(weights)
    outputs = (each.predict(next(each.encoder.batches(examples, examples.rows, BATCH))[0]) for each in both)
    for expected, found in zip(
        *(each.encoder.ordered(own) for each, own in zip(both, outputs, strict=True)), strict=True
    ):
        if not are_close(found, expected, TOLERANCE):
            yield "the outputs"
    yield from _different_figures(*(each.evaluate(examples, BATCH, None) for each in both))
    if ours.definition.get("privacy"):
        expected, found = (_train_privately(each, examples) for each in both)
    else:
        expected, found = (each.train(examples, 1, BATCH, None, 0, mu=MU, steps_before=STEPS_BEFORE) for each in both)
        if not _are_near(found["metrics"]["loss"], expected["metrics"].get("loss"), UPDATE_TOLERANCE):
            yield "the loss in training"
    if found.get("steps") != expected.get("steps"):
        yield "the learning rate's schedule"
    yield from _different_updates(theirs, ours, weights)


def _train_privately(learner: BaseLearner, examples: Examples) -> dict[str, Any]:
    """Take DP-SGD's steps without their noise."""
    steps = learner.private_steps()
    steps.start_round(None, MU, STEPS_BEFORE)
    for x, y in learner.encoder.batches(examples, examples.rows, BATCH):
        steps.apply((np.asarray(steps.clipped_sum(x, y, CLIP)) / BATCH).astype("float32"))
    return steps.end_round()


def _different_figures(expected: dict[str, Any], found: dict[str, Any]) -> Iterator[str]:
    for part in ("metrics", "vectors", "means", "states"):
        for name in sorted(expected[part].keys() | found[part].keys()):
            if not _are_near(found[part].get(name), expected[part].get(name), TOLERANCE):
                yield "the loss" if name == "loss" else f"the metric {name!r}"


def _are_near(found: Any, expected: Any, tolerance: float) -> bool:
    if found is None or expected is None:
        return False
    if isinstance(expected, dict):
        return found.keys() == expected.keys() and all(_are_near(found[k], expected[k], tolerance) for k in found)
    if np.shape(found) != np.shape(expected):
        return False
    # One output on the other side of one of AUC's 200 thresholds changes one count.
    return bool(np.isclose(found, expected, tolerance, 1e-5, equal_nan=True).mean() > 0.97)


def _different_updates(theirs: BaseLearner, ours: Learner, start: bytes) -> Iterator[str]:
    before, expected, found = (
        np.frombuffer(each, "<f4").astype(float) for each in (start, theirs.weights.flat(), ours.weights.flat())
    )
    shapes = {at: each.shape for at, each in ours.weights.tensors.items()}
    if not np.isfinite(expected).all():
        raise not_light("it diverges on made-up examples, so it cannot be checked", "Lower training.learning_rate.")
    updates, errors, sizes = (split(each, shapes) for each in (expected - before, found - expected, before))
    for at in shapes.keys() - _cancelled(ours.description):
        allowed = UPDATE_TOLERANCE * np.linalg.norm(updates[at]) + 1e-6 * np.linalg.norm(sizes[at])
        if not np.linalg.norm(errors[at]) <= allowed:
            yield f"the update of {ours.weights.manifest[at]['name']}"


def _cancelled(description: Spec) -> set[int]:
    """Return the biases that a batch normalization subtracts again.

    The gradient of such a bias is only rounding error, which Adam turns into steps of full size.
    """
    layers, cancelled = description["layers"], set()
    for place, layer in enumerate(layers):
        before = (layer.get("of") or [description["inputs"] + place - 1])[0] - description["inputs"]
        if layer["kind"] == "batch_norm" and not layer.get("frozen") and before >= 0:
            named = [layers[before].get("bias"), layers[before].get("beta")]
            cancelled |= {each for each in named if isinstance(each, int)}
    return cancelled
