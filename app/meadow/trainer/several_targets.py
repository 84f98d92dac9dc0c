"""Encodes several named targets, for a model with an output for each, or with one output that has a unit for each."""

from typing import Any, Dict, List

import numpy as np

from meadow.trainer.batches import ONE_OUTPUT, Arrangement, Encoder
from meadow.trainer.inputs import Inputs


def target_schemas(schema: Dict[str, Any]) -> List[Dict[str, Any]]:
    """Return a one-target schema for each of the schema's `targets`."""
    return [dict(schema, targets=[], **target) for target in schema["targets"]]


class TargetsEncoder(Encoder):
    def __init__(
        self, schema: Dict[str, Any], inputs: Inputs, parts: List[Encoder], arrangement: Arrangement = ONE_OUTPUT
    ) -> None:
        """`parts` has an encoder for each target."""
        super().__init__(schema, inputs, "values", (len(parts),), arrangement=arrangement)
        self.parts, self.outputs = parts, None
        self._names = [target["name"] for target in schema["targets"]]
        self._is_single = len(arrangement.keys) < 2
        targets = [dict(target, outputs=part.outputs, **part.found) for target, part in zip(schema["targets"], parts)]
        self.found = {"single_output": self._is_single, "targets": targets}

    def by_target(self, outputs: Any) -> List[Any]:
        ordered = self.ordered(outputs)
        return [ordered[0][:, at : at + 1] for at in range(len(self.parts))] if self._is_single else ordered

    def _targets(self, stored: Any) -> Any:
        return self._joined([part._targets(stored[name]) for name, part in zip(self._names, self.parts)])

    def _blank_targets(self) -> Any:
        return self._joined([part._blank_targets() for part in self.parts])

    def _joined(self, targets: List[Any]) -> Any:
        if self._is_single:
            targets = [np.stack([each.reshape(-1) for each in targets], 1).astype("float32")]
        return self._arrangement.pack(targets)
