"""Runs a batch without its front: an operation that the front has is skipped, and its result is a placeholder.

Any other operation gets real values. They come from the cache, or else are computed from the inputs. So code that takes
another branch than it did in the recording is slower, and still right.
"""

from contextlib import suppress
from typing import Any, Callable, Dict, List, Optional, Tuple

import torch

from meadow.trainer.pytorch.front.arguments import Mismatch, Ref, Weight, leaves, mapped, paired, require_match
from meadow.trainer.pytorch.front.graph import INPUTS, Graph, Unsupported
from meadow.trainer.pytorch.front.placeholders import (
    Form,
    Placeholder,
    Summary,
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
        is_changed = self.value is not None and (self._real_changes() or self.is_exposed or self.value.requires_grad)
        return not (is_changed or self.is_outdated())

    def is_outdated(self) -> bool:
        """Whether a change to another view would have changed this one."""
        return self._changes_to_others() != self._earlier_changes

    def _real_changes(self) -> int:
        return 0 if self.value is None else version_of(self.value) - self.first_version

    def _changes_to_others(self) -> int:
        if len(self._views) == 1:
            return 0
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

    def call(self, function: Any, name: str, arguments: Tuple[Any, Dict[str, Any]], summary: Summary) -> Any:
        given, short = summary.placeholders, name.rpartition(".")[2]
        if short == "requires_grad" and given[0].tracked.value is None:
            return given[0].tracked.requires_grad
        number = self._find(name, arguments, summary)
        if number is None:
            given[0].tracked.is_exposed |= short in UNCOUNTED
            return call_on_values(function, arguments)
        tensors = [*summary.tensors, *(each.tracked for each in given)]
        has_gradient = torch.is_grad_enabled() and short not in DETACHING and any(x.requires_grad for x in tensors)
        return self._skip(number, given, has_gradient)

    def value_of(self, tracked: Skipped) -> Any:
        try:
            if tracked.is_outdated():
                raise Unsupported("the model changes a view of a tensor in place, and then reads that tensor")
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

    def _find(self, name: str, arguments: Any, summary: Summary) -> Optional[int]:
        """Return the number of the front's call that this one repeats exactly, if there is one."""
        given, key = summary.placeholders, (self.size, *summary.key)
        if is_autocasting() or not all(each.tracked.is_as_recorded() for each in given):
            return None
        number = self._graph.matched.get(key) or self._compare(name, arguments, summary, key)
        written = self._graph.calls[number].written if number else None
        return number if written is None or given[written].tracked.value is None else None

    def _compare(self, name: str, arguments: Any, summary: Summary, key: Any) -> Optional[int]:
        for number in self._graph.by_inputs.get((name, refs_of(summary.placeholders)), ()):
            recorded = self._graph.calls[number].arguments
            with suppress(Mismatch):
                paired(self._require_match, recorded, arguments)
                # Only a frozen weight is known by its id. Any other tensor must be compared by its values each time.
                if sum(not each.is_copy for each in leaves(recorded, Weight)) == len(summary.tensors):
                    self._graph.matched[key] = number
                return number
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
        if call.result == 0:
            return placeholders[0]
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
