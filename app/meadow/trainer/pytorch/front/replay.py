"""Runs a batch without its front: an operation that the front has is skipped, and its result is a placeholder.

Any other operation gets real values. They come from the cache, or else are computed from the inputs. So code that takes
another branch than it did in the recording is slower, and still right.
"""

from typing import Any, Callable, Dict, List, Optional, Tuple

import torch

from meadow.trainer.pytorch.front.arguments import Mismatch, Ref, leaves, mapped, paired, require_match
from meadow.trainer.pytorch.front.graph import INPUTS, Graph, Unsupported
from meadow.trainer.pytorch.front.placeholders import (
    Form,
    Placeholder,
    Tracked,
    TrackedBatch,
    call_on_values,
    is_autocasting,
    refs_of,
    version_of,
)

DETACHING = ("detach", "detach_", "data")
UNCOUNTED = ("data", "numpy", "__array__", "__set__")  # a tensor does not count the changes made through these


class Skipped(Tracked):
    """A tensor of the front. It has a `value` once an operation outside the front has taken it."""

    def __init__(self, batch: TrackedBatch, ref: Ref, form: Form, view_of: Optional["Skipped"] = None) -> None:
        super().__init__(batch, ref, form)
        self.requires_grad = self.is_exposed = False
        self.skipped_changes = self.first_version = 0
        self._views: List[Skipped] = view_of._views if view_of else []  # all that would share its memory
        self._views.append(self)
        self._earlier_changes = self._changes_to_others()

    def is_as_recorded(self) -> bool:
        return self.value is None or not (self._real_changes() or self.is_exposed or self.value.requires_grad)

    def require_current(self) -> None:
        if self._changes_to_others() != self._earlier_changes:
            raise Unsupported("the model changes a view of a tensor in place, and then reads that tensor")

    def _real_changes(self) -> int:
        return 0 if self.value is None else version_of(self.value) - self.first_version

    def _changes_to_others(self) -> int:
        return sum(each.skipped_changes + each._real_changes() for each in self._views if each is not self)


class Replay(TrackedBatch):
    def __init__(self, graph: Graph, size: int, cached: Dict[Ref, Any], read_inputs: Callable[[], Any]) -> None:
        """`read_inputs` returns the real inputs, as the user's code would get them."""
        self._graph, self.size, self._known, self._read_inputs = graph, size, dict(cached), read_inputs
        self._cached, self.has_used_cache = set(cached), False
        self.taken: List[Ref] = []  # by operations outside the front
        self.failure: Optional[Unsupported] = None  # kept, since the user's code may catch any exception

    @property
    def inputs(self) -> Any:
        return self._skip(INPUTS, [], False)

    def call(self, function: Any, name: str, arguments: Tuple[Any, Dict[str, Any]]) -> Any:
        given, short = leaves(arguments, Placeholder), name.rpartition(".")[2]
        if short == "requires_grad" and given[0].tracked.value is None:
            return given[0].tracked.requires_grad
        number = self._find(name, arguments, given)
        if number is None:
            given[0].tracked.is_exposed |= short in UNCOUNTED
            return call_on_values(function, arguments)
        tensors = [each.tracked if isinstance(each, Placeholder) else each for each in leaves(arguments, torch.Tensor)]
        has_gradient = torch.is_grad_enabled() and short not in DETACHING and any(x.requires_grad for x in tensors)
        return self._skip(number, given, has_gradient)

    def value_of(self, tracked: Skipped) -> Any:
        try:
            tracked.require_current()
            if tracked.requires_grad:
                raise Unsupported("a gradient may reach them, since they are not frozen")
            if tracked.value is None:
                with torch.inference_mode(False):  # so that the tensor counts its changes
                    tracked.value = self._computed(tracked.ref).clone()
                tracked.first_version = version_of(tracked.value)
                self.taken.append(tracked.ref)
        except Unsupported as failure:
            self.failure = failure
            raise
        return tracked.value

    def _find(self, name: str, arguments: Any, given: List[Placeholder]) -> Optional[int]:
        """Return the number of the front's call that this one repeats exactly, if there is one."""
        if is_autocasting() or not all(each.tracked.is_as_recorded() for each in given):
            return None
        for number in self._graph.by_inputs.get((name, refs_of(given)), ()):
            call = self._graph.calls[number]
            try:
                for each in given:
                    each.tracked.require_current()
                paired(self._require_match, call.arguments, arguments)
            except (Mismatch, Unsupported):
                continue
            return number if call.written is None or given[call.written].tracked.value is None else None
        return None

    def _require_match(self, recorded: Any, given: Any) -> None:
        require_match(recorded, given.tracked.ref if isinstance(given, Placeholder) else given, self.size)

    def _skip(self, number: int, given: List[Placeholder], has_gradient: bool) -> Any:
        call, placeholders = self._graph.calls[number], []
        for at, output in enumerate(call.outputs):
            ref, form = Ref(number, at), output.form(self.size)
            source = None if output.source is None else given[output.source]
            if source is not None and output.is_source:
                placeholder, source.tracked.ref, source.tracked.form = source, ref, form
            else:
                placeholder = Placeholder.of(Skipped(self, ref, form, None if source is None else source.tracked))
            placeholder.tracked.requires_grad |= has_gradient and output.dtype.is_floating_point
            placeholders.append(placeholder)
        if call.written is not None:
            given[call.written].tracked.skipped_changes += 1
        return mapped(lambda at: None if at is None else placeholders[at], call.result)

    def _computed(self, ref: Ref) -> Any:
        needed = self._graph.needed_for([ref], self._known)
        sources = {ref, *(each for number in needed for each in self._graph.calls[number].refs)}
        self.has_used_cache |= bool(sources & self._cached)
        if INPUTS in needed:
            self._known.update(as_known(self._read_inputs()))
        if needed:
            (self._known[ref],) = self._graph.run([ref], self._known, self.size)
        return self._known[ref]


def as_known(inputs: Any) -> Dict[Ref, Any]:
    return {Ref(INPUTS, at): each for at, each in enumerate(leaves(inputs, torch.Tensor))}
