"""Builds the encoder of a light model, whose batches hold the same numbers as the framework's."""

from typing import Any, Callable, Dict, Iterator, Optional, cast

import numpy as np

from meadow.trainer.batches import ONE_OUTPUT, Arrangement, Encoder, Examples
from meadow.trainer.front.base import Features, Front
from meadow.trainer.front.reader import FeatureReader
from meadow.trainer.inputs import Inputs
from meadow.trainer.numpy.description import Spec
from meadow.trainer.several_targets import TargetsEncoder, target_schemas

INPUT_VALUES = 1 << 18  # held at once: 1 MB. Scaling a batch of 32 large images would take 60 MB


def build_encoder(schema: Dict[str, Any], facts: Spec, front: Optional[Front]) -> Encoder:
    """`facts` are those of `encoder_facts`. Inputs and targets come in the order of the schema."""
    inputs = Inputs(schema, None)
    for form, shape in zip(inputs.forms, facts["inputs"]):
        form["shape"] = shape
    parts = []
    for form, each in zip(target_schemas(schema) if schema.get("targets") else [schema], facts["parts"]):
        part = FeatureEncoder(form, inputs, each["labels"], tuple(each["shape"]), each["logits"], each["places"])
        part.ignored, part.outputs = each["ignored"], each["outputs"]
        parts.append(part)
    encoder = parts[0]
    if schema.get("targets"):
        arrangement = Arrangement(list, range(len(parts))) if facts["outputs"] > 1 else ONE_OUTPUT
        encoder = _TargetsFeatureEncoder(schema, inputs, list(parts), arrangement)
    encoder.front = front
    return encoder


class FeatureEncoder(Encoder):
    """With a front, a batch holds its features, which are gathered a few examples at a time."""

    front: Optional[Front] = None

    def input_batches(self, examples: Examples, rows: Any, size: int, limit: Optional[int] = None) -> Iterator[Any]:
        if self.front and self.labels != "input":  # an autoencoder needs the whole batch, as its target
            piece = max(1, INPUT_VALUES // sum(int(np.prod(form["shape"])) for form in self._inputs.forms))
            examples = examples.through(cast(FeatureReader, _InPieces(self.front, examples.cached, piece)))
        return super().input_batches(examples, rows, size, limit)


class _TargetsFeatureEncoder(TargetsEncoder, FeatureEncoder):
    pass


class _InPieces:
    def __init__(self, front: Front, cached: Optional[FeatureReader], piece: int) -> None:
        self._front, self._cached, self._piece = front, cached, piece

    def features(self, rows: Any, inputs_of: Callable[[Any], Any]) -> Features:
        pieces = [
            self._cached.features(some, inputs_of) if self._cached else self._front.compute(inputs_of(some))
            for some in np.split(rows, range(self._piece, len(rows), self._piece))
        ]
        return Features(np.concatenate(each) for each in zip(*pieces))
