"""The layers at both ends of an import. Shapes are in PyTorch's layout, which is also Chainer's."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from meadow.data.arrays import Array

DENSE, CONVOLUTION, BATCH_NORM, POOLING, OTHER = "dense", "convolution", "batch normalisation", "pooling", "other"
WEIGHT, BIAS, MEAN, VARIANCE, COUNT = "weight", "bias", "running_mean", "running_var", "num_batches_tracked"
CHAINER, PYTORCH = "Chainer", "PyTorch"


@dataclass(frozen=True)
class SourceLayer:
    name: str
    kind: str
    tensors: dict[str, Array]  # by PyTorch's names for them
    origin: str  # CHAINER or PYTORCH

    @property
    def shape(self) -> tuple[int, ...]:
        return main_shape({role: each.shape for role, each in self.tensors.items()})


@dataclass(frozen=True)
class Window:
    """How a convolution or a pooling layer moves over its input. Each field has a value for each spatial axis."""

    sizes: list[int]  # of the input
    spans: list[int]  # of the kernel, with any dilation
    strides: list[int]
    padding: list[int] | None  # on each side, or None for Keras's `same`
    rounds_up: bool = False


@dataclass(frozen=True)
class ModelLayer:
    """A layer of the job's model, as the child process describes it."""

    name: str
    type: str  # the framework's class
    kind: str
    shapes: dict[str, list[int]] = field(default_factory=dict)  # of its tensors. Empty if it has none to fill
    aliases: list[str] = field(default_factory=list)  # other names, such as the attribute that holds it
    is_called: bool = True
    channels: int | None = None  # of its input, if it is a depthwise convolution
    copies_any: bool = False  # whether tensors of the same names and shapes fit it, whatever its kind
    is_constant: bool = False  # it has only buffers that build_model set, such as a mean to subtract
    epsilon: float | None = None
    window: Window | None = None
    # After a flatten, the source's index for each of its inputs, and the shape that was flattened.
    order: list[int] | None = None
    flattened: list[int] | None = None
    doubt: str | None = None  # what could not be worked out about its input

    @property
    def shape(self) -> tuple[int, ...]:
        return main_shape({role: tuple(each) for role, each in self.shapes.items()})


@dataclass(frozen=True)
class Pair:
    layer: ModelLayer
    source: SourceLayer
    matched_by: str  # map, name, shape or order
    reorders: bool


def main_shape(shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    return shapes.get(MEAN) or shapes.get(WEIGHT) or next(iter(shapes.values()))


def shown(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "one number"
