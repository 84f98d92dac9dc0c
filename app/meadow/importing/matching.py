"""Decides which of the source's layers fills each of the model's: by the map, by name, or by a shape that is unique."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from meadow.errors import InputError
from meadow.importing.conversion import fits
from meadow.importing.layer_map import LayerMap, map_text, named, unknown
from meadow.importing.layers import OTHER, ModelLayer, Pair, SourceLayer, shown

BY_ORDER = "order"  # a guess, which only the map or a sample makes good

Found = list[tuple[ModelLayer, SourceLayer]]


@dataclass
class Matching:
    pairs: list[Pair] = field(default_factory=list)  # in the model's order
    new: list[ModelLayer] = field(default_factory=list)
    skipped: list[SourceLayer] = field(default_factory=list)
    unfilled: list[ModelLayer] = field(default_factory=list)
    left_over: list[SourceLayer] = field(default_factory=list)
    kept: list[ModelLayer] = field(default_factory=list)  # constants that the source lacks

    @property
    def guesses(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.matched_by == BY_ORDER]

    def proposed_map(self) -> str:
        """Return a map with the user's decisions so far, and a proposal for each that is open."""
        notes = {pair.layer.name: f"a guess among those of {shown(pair.layer.shape)}" for pair in self.guesses}
        stated = [pair for pair in self.pairs if pair.matched_by in ("map", BY_ORDER)]
        lists = {
            "new": [layer.name for layer in (*self.new, *self.unfilled)],
            "skip": [source.name for source in (*self.skipped, *self.left_over)],
            "keep_order": [pair.layer.name for pair in self.pairs if pair.layer.order and not pair.reorders],
        }
        return map_text([(each.layer.name, each.source.name, notes.get(each.layer.name, "")) for each in stated], lists)


def match(layers: Sequence[ModelLayer], sources: Sequence[SourceLayer], chosen: LayerMap) -> Matching:
    """Pair the layers. Both lists are in the order in which their layers run, as far as that is known."""
    ours, theirs = {each.name: each for each in layers if each.shapes}, {each.name: each for each in sources}
    new, skip = named(chosen.new, list(ours), "new", "model"), named(chosen.skip, list(theirs), "skip", "source")
    keep_order = named(chosen.keep_order, list(ours), "keep_order", "model")
    found = {name: (_mapped(name, other, ours, theirs), "map") for name, other in chosen.layers.items()}
    used = set(chosen.layers.values())
    if both := [name for name in chosen.new if name in found] + [name for name in chosen.skip if name in used]:
        raise InputError(f"the map pairs {both[0]}, which is also new or skipped", "Keep one of the two.")
    new = [name for name in new if name not in found]
    # A new head takes the place of the source's layer of that name.
    replaced = _by_name([ours[name] for name in new], sources, _same_name)
    skip = [name for name in theirs if name in {*skip, *(each.name for _, each in replaced)} - used]
    open_layers = [layer for name, layer in ours.items() if name not in {*found, *new}]
    for group, candidates in _alike(open_layers, [each for each in sources if each.name not in {*used, *skip}]):
        found |= {layer.name: (source, how) for layer, source, how in _pair_up(group, candidates)}
    taken = {*skip, *(source.name for source, _ in found.values())}
    return Matching(
        [
            Pair(layer, *found[name], reorders=bool(layer.order) and name not in keep_order)
            for name, layer in ours.items()
            if name in found
        ],
        [ours[name] for name in new],
        [theirs[name] for name in skip],
        [layer for layer in open_layers if layer.name not in found and not layer.is_constant],
        [source for source in sources if source.name not in taken],
        [layer for layer in open_layers if layer.name not in found and layer.is_constant],
    )


def namesake(layer: ModelLayer, sources: Sequence[SourceLayer]) -> SourceLayer | None:
    return next((source for source in sources if _same_name(layer, source)), None)


def _mapped(name: str, other: str, ours: dict[str, ModelLayer], theirs: dict[str, SourceLayer]) -> SourceLayer:
    if name not in ours:
        raise unknown(name, list(ours), "the map's left side", "model")
    if other not in theirs:
        raise unknown(other, list(theirs), "the map's right side", "source")
    if not fits(layer := ours[name], source := theirs[other]):
        takes = "is of a kind that cannot be imported" if layer.kind == OTHER else f"takes {shown(layer.shape)}"
        problem = f"the map gives {other} ({source.kind}, {shown(source.shape)}) to {name}, a {layer.type} that {takes}"
        raise InputError(problem, "Correct the map or the model, or list that layer under new.")
    return source


def _alike(
    layers: list[ModelLayer], sources: list[SourceLayer]
) -> Iterator[tuple[list[ModelLayer], list[SourceLayer]]]:
    """Yield each group of layers that compete for the same sources, with those sources."""
    while layers:
        group, size = layers[:1], 0
        while size < (size := len(group)):
            candidates = [source for source in sources if any(fits(layer, source) for layer in group)]
            group = [layer for layer in layers if any(fits(layer, source) for source in candidates)] or group
        yield group, candidates
        layers = [layer for layer in layers if layer.name not in {each.name for each in group}]


def _pair_up(layers: list[ModelLayer], sources: list[SourceLayer]) -> list[tuple[ModelLayer, SourceLayer, str]]:
    """Pair layers of one shape.

    Names count only if they settle the whole group. Numbered names can agree by chance: Keras counts from `dense`,
    and Chainer's Sequential numbers only the layers that have weights.
    """
    by_name: Found = []
    for is_alike in (_same_name, _same_ending):
        by_name += [pair for pair in _by_name(*_without(by_name, layers, sources), is_alike) if fits(*pair)]
    if len(by_name) == min(len(layers), len(sources)):
        return [(layer, source, "name") for layer, source in by_name]
    if len(layers) == len(sources) == 1:
        return [(layers[0], sources[0], "shape")]
    guesses = [(layer, source) for layer, source in by_name if not re.search(r"(^|[._/])\d+$", source.name)]
    for layer in _without(guesses, layers, sources)[0]:
        guesses += [(layer, source) for source in _without(guesses, layers, sources)[1] if fits(layer, source)][:1]
    return [(layer, source, BY_ORDER) for layer, source in guesses]


def _without(
    found: Found, layers: list[ModelLayer], sources: list[SourceLayer]
) -> tuple[list[ModelLayer], list[SourceLayer]]:
    ours, theirs = {layer.name for layer, _ in found}, {source.name for _, source in found}
    return [each for each in layers if each.name not in ours], [each for each in sources if each.name not in theirs]


def _by_name(
    layers: Sequence[ModelLayer], sources: Sequence[SourceLayer], is_alike: Callable[[ModelLayer, SourceLayer], bool]
) -> Found:
    """Return the pairs in which neither name is like any other."""
    pairs = [(layer, source) for layer in layers for source in sources if is_alike(layer, source)]
    return [(a, b) for a, b in pairs if sum(layer is a or source is b for layer, source in pairs) == 1]


def _same_name(layer: ModelLayer, source: SourceLayer) -> bool:
    return _spelled(source.name) in map(_spelled, (layer.name, *layer.aliases))


def _same_ending(layer: ModelLayer, source: SourceLayer) -> bool:
    """Whether one name is the other behind a prefix, as in a model that holds the source as its `backbone`."""
    theirs = _spelled(source.name)
    names = map(_spelled, (layer.name, *layer.aliases))
    return any(ours.endswith(f"_{theirs}") or theirs.endswith(f"_{ours}") for ours in names)


def _spelled(name: str) -> str:
    return re.sub(r"[./]", "_", name).casefold()
