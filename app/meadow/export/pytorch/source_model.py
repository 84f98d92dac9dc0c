"""The PyTorch model that is being exported, as plain functions of a list of arrays."""

from typing import Any, Dict, List, Optional

import numpy as np
import torch

from meadow.export.base_source import BaseGraph, BaseSource, describe_inputs, output_names, scale_of
from meadow.export.pytorch.calls import record_calls
from meadow.export.pytorch.own_outputs import OwnOutputs
from meadow.trainer.packed_targets import has_varying_targets
from meadow.trainer.pytorch.layout import tensors_in


class SourceModel(BaseSource):
    def __init__(self, learner: Any, threshold: Optional[float] = None) -> None:
        """Wrap the learner's model. With a `threshold`, it is an autoencoder, and gives a score and a verdict."""
        self.network, self.model = learner.network.eval(), learner.network.module
        if self.network.dtype != torch.float32:  # few runtimes compute in anything else
            self.network.float().dtype = torch.float32
        self.inputs, self.schema = learner.inputs, learner.definition["schema"]
        self.meanings: Optional[List[Dict[str, Any]]] = None  # of each output, where the schema does not say
        self._ordered = learner.encoder.ordered
        described = describe_inputs(self.inputs)

        def on_zeros(count: int) -> Any:
            with torch.no_grad():
                return self.call([torch.zeros(count, *each["shape"]) for each in described])

        if has_varying_targets(self.schema):
            own = OwnOutputs(on_zeros(2), on_zeros(3))
            self._ordered, self.meanings, self.needs_single_examples = own.ordered, own.meanings, own.is_by_example
        outputs = self._ordered(on_zeros(2))
        self._shapes = [list(each.shape[1:]) or [1] for each in outputs]
        names = [each["name"] for each in self.meanings or ()] or output_names(self.schema, len(outputs), threshold)
        scale = scale_of(self.schema, described[0]["shape"])
        self.graph = BaseGraph(self.tensor_outputs, described, scale, threshold=threshold, output_names=names)

    def call(self, tensors: List[Any]) -> Any:
        return self.network(self.inputs.arranged(list(tensors)))

    def tensor_outputs(self, tensors: List[Any]) -> List[Any]:
        """Return each output in float32, with a batch axis even if the model squeezes that of a single example."""
        outputs = self._ordered(self.call(tensors))
        return [output.float().reshape(-1, *shape) for output, shape in zip(outputs, self._shapes)]

    def own_outputs(self, tensors: List[Any]) -> List[Any]:
        try:
            with torch.no_grad():
                return [each.detach().numpy() for each in self.tensor_outputs(as_tensors(tensors))]
        except (IndexError, RuntimeError, ValueError):
            if len(tensors[0]) != 1:
                raise
        # A bare `squeeze()` also removes the batch axis of a single example.
        return [each[:1] for each in self.own_outputs([np.concatenate([each, each]) for each in tensors])]

    def vocabulary(self, place: int) -> Optional[int]:
        probe = [torch.full((2, *form["shape"]), float(at == place)) for at, form in enumerate(self.inputs.forms)]
        with torch.no_grad():
            calls = record_calls(self.model, lambda: self.call(probe))
        sizes = [
            call.module.num_embeddings
            for call in calls
            if isinstance(call.module, (torch.nn.Embedding, torch.nn.EmbeddingBag))
            and bool((tensors_in([call.arguments, call.options])[0] == 1).all())
        ]
        return min(sizes, default=None)


def as_tensors(arrays: List[Any]) -> List[Any]:
    """Return copies in float32, since a model may change its input in place."""
    return [torch.from_numpy(np.array(each, np.float32)) for each in arrays]
