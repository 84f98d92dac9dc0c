"""A module's front as the cache sees it, and the passes that use its features."""

import zlib
from contextlib import suppress
from typing import Any, Callable, Iterable, Iterator, List, Optional, Sequence, TypeVar

import numpy as np
import torch

from meadow.trainer.batches import Examples
from meadow.trainer.errors import is_out_of_memory
from meadow.trainer.front.base import Features, Front, NotCacheable, digest
from meadow.trainer.pytorch.front.arguments import Ref
from meadow.trainer.pytorch.front.graph import Graph, Unsupported
from meadow.trainer.pytorch.front.replay import Replay, as_known
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.network import Network, as_array, size_of

Result = TypeVar("Result")
UNUSED = NotCacheable(
    "their weights have changed since round 1, or the model takes another branch on this data than on made-up data",
    "Freeze them with requires_grad_(False), and keep any `if` on the data behind them.",
)


class CachedFront(Front):
    def __init__(self, network: Network, graph: Graph, cut: List[Ref]) -> None:
        """`cut` lists the tensors of `graph` that are cached."""
        self._network, self._graph, self._cut, self.device = network, graph, cut, network.device
        self._outputs = [graph.output(ref) for ref in cut]
        self.forms = []
        for output in self._outputs:
            shape = tuple(size for axis, size in enumerate(output.form(1).shape) if axis != output.batch_axis)
            self.forms.append((shape, as_array(torch.zeros((), dtype=output.dtype)).dtype.name))
        self.identity = digest(graph.digest(cut), network.layout.conversion_of_inputs(), _runtime(self.device))
        self._frozen = [each.tensor for each in graph.weights_of(cut) if not each.is_copy]
        self._checksum = self._checksum_of_frozen()
        self.has_failed = self._was_used = False

    def compute(self, inputs: Any) -> Sequence[Any]:
        if self._checksum_of_frozen() != self._checksum:  # the features would be stored under the old weights' key
            raise Unsupported("the model changed them")
        copies = map_tensors(np.array, inputs, np.ndarray)
        tensors = self._graph.run(self._cut, as_known(self._network.inputs_of(copies)), size_of(inputs))
        return [as_array(each.movedim(output.batch_axis, 0)) for each, output in zip(tensors, self._outputs)]

    def replay(self, features: Sequence[Any], read_inputs: Callable[[], Any]) -> Replay:
        """Return the batch that has these features. `read_inputs` gives it as the encoder would."""
        cached = {}
        for ref, output, values in zip(self._cut, self._outputs, features):
            tensor = torch.from_numpy(values).to(output.device, output.dtype).movedim(0, output.batch_axis)
            cached[ref] = tensor.permute(output.order).contiguous().permute(np.argsort(output.order).tolist())
        return Replay(self._graph, len(features[0]), cached, lambda: self._network.inputs_of(read_inputs()))

    def batches(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Yield the encoder's batches, with a Replay in place of any `Features`."""
        for x, y in batches:
            if not isinstance(x, Features):
                yield x, y
                continue
            replay = self.replay(x, x.inputs)
            yield replay, y
            if replay.failure:
                raise replay.failure
            self._was_used |= replay.has_used_cache

    def predict(self, features: Features) -> Any:
        """Return what `Network.predict` does. If that fails on the features, it gets the inputs."""
        replay = self.replay(features, features.inputs)
        with suppress(Exception):  # an error that is not the cache's comes again below
            outputs = self._network.predict(replay)
            if not replay.failure:
                return outputs
        return self._network.predict(features.inputs())

    def or_whole(
        self, run: Callable[[Examples], Result], examples: Examples, undo: Optional[Callable[[], None]] = None
    ) -> Result:
        """Return `run(examples)`. If that fails, run it again with the whole model, and use no features from then on.

        A pass that trains can be undone with `undo`.
        """
        if self.has_failed or not examples.cached:
            return run(examples.through(None))
        self._was_used = False
        try:
            result = run(examples)
        except Exception as error:  # an error that is not the cache's comes again below
            if is_out_of_memory(error):
                raise
            reason = str(error) if isinstance(error, Unsupported) else "the model failed on their cached outputs"
        else:
            if undo:
                self.problem = None if self._was_used else UNUSED
            return result
        if undo:
            undo()
        result = run(examples.through(None))
        self.has_failed, self.problem = True, NotCacheable(reason, "The results are the same without the cache.")
        return result

    def _checksum_of_frozen(self) -> List[int]:
        return [zlib.crc32(np.ascontiguousarray(as_array(each)).data) for each in self._frozen]


def _runtime(device: Any) -> List[Any]:
    """Return what decides the last digits of an operation's result."""
    precision = getattr(torch, "get_float32_matmul_precision", str)()
    if device.type != "cuda":
        return [str(torch.__version__), torch.version.git_version, precision]
    return [str(torch.__version__), precision, torch.cuda.get_device_name(device), torch.backends.cudnn.version()]
