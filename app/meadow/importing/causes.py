"""Works out the likely cause of the first difference between the model's outputs and the source's."""

from collections.abc import Sequence

import numpy as np

from meadow.data.arrays import Array
from meadow.data.schema import Schema
from meadow.importing.comparison import Compared, Trace, difference
from meadow.importing.conversion import tensors_for
from meadow.importing.differences import Difference, scaling
from meadow.importing.layers import BATCH_NORM, BIAS, MEAN, VARIANCE, WEIGHT, ModelLayer, Pair, shown
from meadow.importing.matching import BY_ORDER
from meadow.importing.sample import Sample
from meadow.text import list_names

ROUNDING = 5e-3  # half precision, or a GPU's TF32, stays about within this


def likely_cause(
    first: Compared,
    last_agreeing: Compared | None,
    layers: Sequence[ModelLayer],
    known: Sequence[Difference],
    trace: Trace,
    tolerance: float,
) -> str:
    """Return the cause, with its fix. `layers` are all of the model's, in the order in which they ran."""
    pair, names = first.pair, [layer.name for layer in layers if layer.is_called]
    start = names.index(last_agreeing.name) + 1 if last_agreeing else 0
    suspects = names[start : names.index(first.name) + 1 if pair else None]
    if pair and first.found.min() < 0 and difference(np.maximum(first.found, 0), first.expected) <= tolerance:
        return "The sample has this layer's output after a ReLU that works in place. Store a copy in the hook."
    if pair and pair.layer.kind == BATCH_NORM and (cause := _normalisation(pair, first, trace, tolerance)):
        return cause
    for each in known:
        if culprits := [name for name in each.layers if name in suspects]:
            return str(Difference(culprits, each.text))
    if first.found.squeeze().shape != first.expected.squeeze().shape:
        sizes = f"The model gives {shown(first.found.shape)}, and the source {shown(first.expected.shape)}"
        return f"{sizes}. Compare the strides and padding of {list_names(suspects) or 'the last layers'}."
    if first.difference < ROUNDING:
        return "It may be rounding. Make the sample in float32 on a CPU, from this very file, or raise --tolerance."
    between = [name for name in suspects if name != first.name]
    where = f"after {last_agreeing.name}" if last_agreeing else "to the input, such as scaling"
    advice = f"Compare what each model does {where}" + f" (here: {list_names(between)})" * bool(between)
    advice += ": activations, pooling, padding and sums. Make the sample in evaluation mode, from these weights."
    if pair and pair.layer.order:
        change = "last too, list the layer under keep_order" if pair.reorders else "first, take it out of keep_order"
        return f"This layer follows a flatten. If the source flattens with channels {change} in the map. {advice}"
    if pair and pair.matched_by in (BY_ORDER, "map"):
        return f"{pair.source.name} may belong to another layer of this shape: check the map. {advice}"
    return advice


def scaling_cause(first: Compared, sample: Sample, trace: Trace, schema: Schema) -> str | None:
    """Return the cause, if the first layer that was compared gets other values than the source did."""
    if not sample.raw and schema.scaled_by_model:
        return "The model scales its input itself. If the source's was scaled already, add `raw` to the sample."
    if len(sample.inputs) != 1 or first.name not in trace.inputs or first.name != next(iter(trace.outputs)):
        return None
    theirs, ours = sample.inputs[0], trace.inputs[first.name]
    ranges = [(each.min(initial=0), each.max(initial=0)) for each in (theirs, ours)]  # padding adds zeros
    if np.allclose(ranges[0], ranges[1], rtol=1e-3):
        return None
    return (
        f"The inputs are scaled differently. The source took values from {theirs.min():.3g} to {theirs.max():.3g}, "
        f"and {first.name} gets {ours.min():.3g} to {ours.max():.3g}. {scaling(schema)}"
    )


def _normalisation(pair: Pair, first: Compared, trace: Trace, tolerance: float) -> str | None:
    """Try the layer with the batch's own statistics, and with the epsilon that fits the source's output best."""
    given, name = trace.inputs[pair.layer.name].astype("float64"), pair.layer.name
    if given.shape != first.expected.shape:
        return None
    axes = (0, *range(2, given.ndim))
    tensors = {role: np.expand_dims(each, axes) for role, each in tensors_for(pair).items() if each.ndim}

    def gap(mean: Array, variance: Array, epsilon: float) -> float:
        scaled = (given - mean) / np.sqrt(variance + epsilon)
        return difference(scaled * tensors.get(WEIGHT, 1) + tensors.get(BIAS, 0), first.expected)

    usual = [digit * 10.0**power for power in range(-8, 0) for digit in (1, 2, 5)]
    best = min(usual, key=lambda epsilon: gap(tensors[MEAN], tensors[VARIANCE], epsilon))
    if gap(tensors[MEAN], tensors[VARIANCE], best) <= tolerance:
        return f"{name} has an epsilon of {pair.layer.epsilon:g}, and the source's output fits {best:g}. Use that."
    batch = given.mean(axes, keepdims=True), given.var(axes, keepdims=True)
    if any(gap(*batch, epsilon) <= ROUNDING for epsilon in (1e-5, 1e-3)):
        return "The sample was made in training mode. Call model.eval(), or in Chainer set `train` to False."
    return None
