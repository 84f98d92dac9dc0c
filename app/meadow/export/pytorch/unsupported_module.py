"""Finds the module that ONNX cannot express, by converting each one alone."""

import re
from importlib.util import find_spec
from typing import Any, List, Optional

import torch

from meadow.export.base_source import BaseGraph
from meadow.export.pytorch.calls import Call, module_title, record_calls
from meadow.export.pytorch.source_model import SourceModel, as_tensors
from meadow.export.pytorch.tracing import methods, to_onnx
from meadow.export.runtimes import OnnxModel
from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.layout import map_tensors, tensors_in

# How torch's exporter and ONNX Runtime name an operation that they lack.
LACKING = re.compile(r"Exporting the operator '?(?:\w+::)?(\w+)|No Op registered for (\w+)|implementation for (\w+)")
FIX = "Write that step with other operations. Then start a run with --from this one."


def refusal(subject: SourceModel, examples: List[Any], reason: str) -> Refusal:
    """Return a Refusal that names the innermost module at fault. `reason` is why the whole model failed."""
    with torch.no_grad():
        calls = record_calls(subject.model, lambda: subject.call(as_tensors(examples)), copy_arguments=True)
    for call in calls:
        own = _failure_alone(call) if call.path and call.number == 1 and not call.is_packed else None
        if own:
            return Refusal(f"onnx cannot express {module_title(call.path, call.module)}: {own}", FIX)
    for call in (call for call in calls if call.is_packed):
        hint = "Use its output from pad_packed_sequence, or do not pack. Then start a run with --from this one."
        return Refusal(f"onnx cannot express {module_title(call.path, call.module)} on this packed sequence", hint)
    problem = f"onnx cannot express what {module_title('', subject.model)} does in its own forward: {reason}"
    return Refusal(problem, FIX)


def _failure_alone(call: Call) -> Optional[str]:
    originals = tensors_in([call.arguments, call.options])
    if not originals or any(each.is_complex() for each in (*originals, call.output)):
        return None

    def run(tensors: List[Any]) -> List[Any]:
        fed = {id(old): new[0].to(old.dtype) for old, new in zip(originals, tensors)}
        arguments, options = map_tensors(lambda each: fed[id(each)], (call.arguments, call.options))
        return [tensors_in(call.module(*arguments, **options))[0].float()]

    # Each tensor gets a batch axis of its own, since a module's input need not have one.
    examples = [each.detach().float().numpy()[None] for each in originals]
    inputs = [{"name": f"input_{place}", "shape": list(each.shape[1:])} for place, each in enumerate(examples)]
    try:
        run(as_tensors(examples))
    except Exception:  # it cannot be called apart from the model
        return None
    errors = []
    for method in methods(is_single=True):
        try:
            content = to_onnx(call.module, BaseGraph(run, inputs), examples, method)
            if find_spec("onnxruntime"):
                OnnxModel(content, inputs).outputs(examples)
            return None
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each exporter has its own kinds
            errors.append(reason_of(error))
    return errors[0]


def reason_of(error: Exception) -> str:
    lacking = sorted({"".join(groups) for groups in LACKING.findall(str(error))})
    first_line = re.split(r"\n|\. Please", str(error).strip())[0][:300] or type(error).__name__  # a graph may follow
    return f"it has no operation {' or '.join(lacking)}" if lacking else first_line
