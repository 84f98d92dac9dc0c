"""Says what keeps an import from going ahead."""

from collections import defaultdict

from meadow.importing.layers import OTHER, ModelLayer, SourceLayer, shown
from meadow.importing.matching import Matching, namesake
from meadow.text import list_names

HANDLED = "only dense, convolution, depthwise and batch normalisation layers can be imported"


def obstacles(matching: Matching, accepts_guesses: bool) -> list[str]:
    """Return a sentence for each decision that is the user's to make."""
    alike = defaultdict(list)
    for pair in [] if accepts_guesses else matching.guesses:
        alike[pair.layer.kind, pair.layer.shape].append(pair.layer.name)
    return [
        *(
            f"Names do not settle which {kind} layer of {shown(shape)} goes to {list_names(names)}."
            for (kind, shape), names in alike.items()
        ),
        *(_unfilled(layer, matching) for layer in matching.unfilled),
        *(_left_over(source) for source in matching.left_over),
    ]


def _unfilled(layer: ModelLayer, matching: Matching) -> str:
    start = f"Nothing fills the model's {layer.name}"
    if layer.kind == OTHER and layer.copies_any:
        return f"{start} ({layer.type}), which takes only PyTorch's tensors of the same names and shapes."
    if layer.kind == OTHER:
        split = " Write it as a depthwise and a 1x1 convolution." * layer.type.startswith("Separable")
        return f"{start} ({layer.type}): {HANDLED}.{split}"
    other = namesake(layer, matching.left_over)
    theirs = f" The source's {other.name} is {shown(other.shape)}." if other else ""
    return f"{start} ({layer.type}, {shown(layer.shape)}).{theirs}"


def _left_over(source: SourceLayer) -> str:
    if source.kind == OTHER:
        tensors = list_names([f"{role} {shown(each.shape)}" for role, each in source.tensors.items()])
        return f"The source's {source.name} ({tensors}) goes nowhere: {HANDLED}."
    return f"The source's {source.name} ({source.kind}, {shown(source.shape)}) goes nowhere."
