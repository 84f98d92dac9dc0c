"""Builds the module of a task, and puts it on its device."""

from typing import List

import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.pytorch.gpu import building_on_the_cpu
from meadow.trainer.pytorch.network import Network
from meadow.trainer.pytorch.pretrained import reading_safely, require_within, without_fetching
from meadow.trainer.pytorch.task import Task


def build_network(task: Task, inputs: Inputs, device: str, fetches: bool) -> Network:
    """Return the network with every tensor made. Unless it `fetches`, its pretrained weights are missing."""
    with building_on_the_cpu(), reading_safely() if fetches else without_fetching(task.folder) as skipped:
        network = Network(task.build_module(), task.layout, device)
    with task.refusing("does not fit the data"):
        require_within(network.module, skipped or [])
        if _lazy_tensors(network):
            network.predict(inputs.filled())
        for name in _lazy_tensors(network):
            hint = "Remove that layer, or give it its size in place of a Lazy one."
            raise Refusal(f"{name} has no shape yet, since a forward pass does not reach its lazy layer", hint)
    return network


def _lazy_tensors(network: Network) -> List[str]:
    named = [*network.module.named_parameters(), *network.module.named_buffers()]
    return [name for name, each in named if torch.nn.parameter.is_lazy(each)]
