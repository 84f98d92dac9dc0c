"""Makes the light model of a PyTorch run: its frozen front as ONNX, and a description of its head."""

import json
import traceback
from contextlib import suppress
from typing import Any
from unittest import mock

import torch

from meadow.export.base_source import BaseGraph
from meadow.export.light_proof import prove
from meadow.export.pytorch.light.layers import Layers
from meadow.export.pytorch.light.objective import describe_objective
from meadow.export.pytorch.light.optimizer import describe_optimizer
from meadow.export.pytorch.light.side_effects import require_no_gradient_hooks, require_no_limit_on_weights
from meadow.export.pytorch.light.split import ONE_PATH, Split, split_of
from meadow.export.pytorch.source_model import SourceModel, as_tensors
from meadow.export.pytorch.traceability import require_traceable
from meadow.export.pytorch.tracing import methods, to_onnx
from meadow.export.pytorch.unsupported_module import reason_of
from meadow.export.pytorch.workarounds import exportable
from meadow.export.runtimes import OnnxModel
from meadow.trainer.errors import Refusal
from meadow.trainer.front.base import are_close, arrays_of
from meadow.trainer.numpy.description import FORMAT, encoder_facts, not_light
from meadow.trainer.pytorch.front.arguments import Ref
from meadow.trainer.pytorch.front.graph import INPUTS
from meadow.trainer.pytorch.front.recording import is_compiled
from meadow.trainer.pytorch.front.replay import as_known
from meadow.trainer.pytorch.front.trial_steps import LARGE, TrialSteps
from meadow.trainer.wire import Packet

TOLERANCE = 1e-3  # of the largest feature
# The functions of task.py that only a device with PyTorch can run, with what a job can do without each.
OWN_CODE = {
    "train_step": "Let forward return the outputs, and give the loss in build_loss.",
    "test_step": "Remove it, and name the metrics in training.metrics.",
    "augment": "Remove it.",
    "build_metrics": "Name the metrics in training.metrics in its place.",
}
DROPOUT = "Devices with role: light draw dropout's numbers in NumPy, so theirs differ from PyTorch's for the same seed"


def make_light_model(learner: Any) -> Packet:
    """Return the `description` and the `front`. Raise Refusal unless they train as the learner does."""
    _require_plain(learner)
    examples = arrays_of(TrialSteps(learner).examples(LARGE))
    with exportable(learner.model):
        split = split_of(learner)
    _require_no_branch_on_data(learner, examples)
    require_no_limit_on_weights(learner)
    layers, cut = _head(split, learner.weights.manifest)
    description = {
        "format": FORMAT,
        "framework": "pytorch",
        "front": "onnx" if cut else None,
        "inputs": len(cut or examples),
        "layers": layers.specs,
        "outputs": layers.outputs,
        **describe_objective(learner.objective, layers),
        "optimizer": describe_optimizer(learner.optimizers),
        "joins_lone_example": learner.needs_two_in_training,
        "encoder": encoder_facts(learner.encoder),
        "output_kind": learner.output_kind(),
    }
    require_no_gradient_hooks(learner.model)  # by now, build_optimizer has added any of its own
    front = _as_onnx(learner, split, cut, examples) if cut else b""
    with mock.patch.multiple(torch._VF, create=True, dropout=_unchanged, dropout_=_unchanged):  # F.dropout calls these
        prove(learner, description, front)
    notes = [DROPOUT] * any(each["kind"] == "dropout" and each["rate"] for each in layers.specs)
    return Packet({"notes": notes}, {"description": json.dumps(description).encode(), "front": front})


def _require_plain(learner: Any) -> None:
    for name, fix in OWN_CODE.items():
        if getattr(learner.task, name):
            raise not_light(f"{learner.task.place(name)} defines {name}, and they run none of your code", fix)
    if learner.network.dtype != torch.float32:
        raise not_light(f"it computes in {learner.network.dtype}", "Keep its weights in float32.")
    if is_compiled(learner.model):
        raise not_light("Meadow cannot follow compiled code", "Build the module without torch.jit and torch.compile.")


def _require_no_branch_on_data(learner: Any, examples: list[Any]) -> None:
    try:
        require_traceable(SourceModel(learner), examples)
    except Refusal as refusal:
        raise not_light(str(refusal), ONE_PATH) from None


def _head(split: Split, manifest: list[dict[str, Any]]) -> tuple[Layers, list[Ref]]:
    """Return the head, and the front's outputs. A front that only reshapes and scales becomes part of the head."""
    taken = [*(ref for number in split.head for ref in split.graph.calls[number].refs), *split.outputs]
    cut = sorted({ref for ref in taken if ref.call not in split.head})
    if not split.graph.cost_of(cut):
        inputs = [Ref(INPUTS, at) for at in range(len(split.graph.calls[INPUTS].outputs))]
        with suppress(Refusal):
            return Layers(split, inputs, manifest), []
    return Layers(split, cut, manifest), cut


def _as_onnx(learner: Any, split: Split, cut: list[Ref], examples: list[Any]) -> bytes:
    """Return a file that takes one example at a time, and gives what PyTorch gives for a batch."""
    inputs = [{"name": f"input_{at}", "shape": list(each.shape[1:])} for at, each in enumerate(examples)]
    graph = BaseGraph(lambda tensors: split.graph.run(cut, as_known(tensors), 1), inputs)
    expected, reasons = split.graph.run(cut, as_known(as_tensors(examples)), len(examples[0])), []
    for method in methods(is_single=True):
        try:
            content = to_onnx(learner.network.eval(), graph, examples, method)
            found = OnnxModel(content, inputs).predict_all(examples)
            if all(are_close(one, other.numpy(), TOLERANCE) for one, other in zip(found, expected, strict=True)):
                return content
            reasons.append("their outputs differ from PyTorch's")
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each exporter, and ONNX Runtime, has its own kinds
            traceback.print_exc()
            reasons.append(reason_of(error))
    raise not_light(f"its frozen layers do not convert to ONNX: {reasons[0]}", "fleet export names the layer.")


def _unchanged(x: Any, *_: Any) -> Any:
    return x
