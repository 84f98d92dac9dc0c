"""The recorded calls of a module, which can be run again on a batch of any size."""

from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple

import torch

from meadow.trainer.front.base import digest
from meadow.trainer.pytorch.front.arguments import PerExample, Ref, Repeated, Weight, for_size, leaves, mapped
from meadow.trainer.pytorch.front.placeholders import Form, is_autocasting
from meadow.trainer.pytorch.network import as_array

INPUTS = 0  # the number of the call that stands for the batch's inputs


class Unsupported(Exception):
    """The module does something that only a pass without the cache gets right."""


class Output(NamedTuple):
    shape: Tuple[Any, ...]
    dtype: Any
    device: Any
    order: Tuple[int, ...]  # of the axes in memory, which decides where dropout's draws fall
    source: Optional[int]  # the place, among the call's Refs, of one whose memory it shares
    is_source: bool  # whether it is that very tensor

    def form(self, size: int) -> Form:
        return Form([each if type(each) is int else each.factor * size for each in self.shape], self.dtype, self.device)

    @property
    def batch_axis(self) -> Optional[int]:
        """The only axis that grows with the batch, if it has one place for each example."""
        growing = [axis for axis, each in enumerate(self.shape) if isinstance(each, PerExample)]
        return growing[0] if len(growing) == 1 and self.shape[growing[0]].factor == 1 else None


class Call(NamedTuple):
    function: Any
    name: str
    arguments: Any  # (args, kwargs)
    refs: Tuple[Ref, ...]  # among the arguments
    result: Any  # as the function nests it, with each tensor's place in `outputs`
    outputs: List[Output]
    written: Optional[int]  # the place, among the Refs, of one that it changes in place. That is an output too
    cost: float  # multiplications by weights, for each example

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]


class Graph:
    def __init__(self, calls: Dict[int, Call]) -> None:
        """`calls` are by their number, in the order in which they ran."""
        self.calls = calls
        self.matched: Dict[Any, int] = {}  # a call's number, by the key of arguments that were found to repeat it
        self.by_inputs: Dict[Tuple[str, Tuple[Ref, ...]], List[int]] = {}
        for number, call in calls.items():
            self.by_inputs.setdefault((call.name, call.refs), []).append(number)

    def output(self, ref: Ref) -> Output:
        return self.calls[ref.call].outputs[ref.output]

    def needed_for(self, wanted: Iterable[Ref], known: Iterable[Ref] = ()) -> List[int]:
        """Return the numbers of the calls that compute `wanted` from what is `known`, in their order."""
        known, numbers = set(known), []
        missing = {ref.call for ref in wanted if ref not in known}
        for number in reversed(list(self.calls)):
            if number in missing:
                numbers.append(number)
                missing.update(ref.call for ref in self.calls[number].refs if ref not in known)
        return numbers[::-1]

    def cost_of(self, wanted: Iterable[Ref]) -> float:
        return sum(self.calls[number].cost for number in self.needed_for(wanted))

    def weights_of(self, wanted: Iterable[Ref]) -> List[Weight]:
        every = (leaves(self.calls[number].arguments, Weight) for number in self.needed_for(wanted))
        return list({weight.name: weight for weights in every for weight in weights}.values())

    def run(self, wanted: Sequence[Ref], known: Dict[Ref, Any], size: int) -> List[Any]:
        """Return the `wanted` tensors. Those that are `known`, which include any inputs needed, are not changed."""
        values, numbers = dict(known), self.needed_for(wanted, known)
        last_use = {ref: number for number in numbers for ref in self.calls[number].refs if ref not in wanted}
        if numbers and is_autocasting():
            raise Unsupported("the model needs a step of theirs within torch.autocast")
        with torch.no_grad():
            for number in numbers:
                call = self.calls[number]
                for at, tensor in enumerate(_outputs(call, values, size)):
                    values.setdefault(Ref(number, at), tensor)
                for ref in call.refs:
                    if last_use.get(ref) == number:
                        values.pop(ref, None)
        return [values[ref] for ref in wanted]

    def digest(self, wanted: Sequence[Ref]) -> bytes:
        """Return a hash of all that computes `wanted`: each operation, its arguments, and its weights' values."""
        places = {number: place for place, number in enumerate(self.needed_for(wanted))}

        def described(leaf: Any) -> Any:
            if isinstance(leaf, Ref):
                return f"{places[leaf.call]}:{leaf.output}"
            if isinstance(leaf, Repeated):
                return [described(leaf.values), leaf.axis]
            tensor = leaf.tensor if isinstance(leaf, Weight) else leaf
            return digest(tensor.dtype, as_array(tensor)) if torch.is_tensor(tensor) else leaf

        calls = [
            (call.name, mapped(described, call.arguments), [(each.shape, each.dtype) for each in call.outputs])
            for call in map(self.calls.__getitem__, places)
        ]
        return digest(calls, [described(ref) for ref in wanted])


def _outputs(call: Call, values: Dict[Ref, Any], size: int) -> List[Any]:
    given = {ref: values[ref] for ref in call.refs}
    written = [] if call.written is None else [call.refs[call.written]]
    given.update({ref: given[ref].clone() for ref in written})
    args, kwargs = mapped(lambda leaf: given[leaf] if isinstance(leaf, Ref) else for_size(leaf, size), call.arguments)
    outputs = leaves(call.function(*args, **kwargs), torch.Tensor) + [given[ref] for ref in written]
    for tensor, output in zip(outputs, call.outputs):
        if not torch._C._get_tracing_state() and tuple(tensor.shape) != output.form(size).shape:
            raise Unsupported(f"the shape that {call.short_name} returns depends on the data")
    return outputs[: len(call.outputs)]
