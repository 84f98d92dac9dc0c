"""Describes a PyTorch run's losses and metrics for the NumPy backend."""

import math
from typing import Any

from torch import nn
from torch.nn import functional

from meadow.export.pytorch.light.layers import Layers
from meadow.trainer.metric_sums import BY_LABEL
from meadow.trainer.numpy.description import Spec, not_light
from meadow.trainer.pytorch.losses import TINY, NamedLoss
from meadow.trainer.pytorch.targets import Target

NAMED = {
    **{name: name for name in ("crossentropy", "mse", "mae", "huber", "mape", "msle", "poisson", "hinge")},
    "binarycrossentropy": "binary_crossentropy",
    "logcosh": "log_cosh",
    "squaredhinge": "squared_hinge",
    "cosinesimilarity": "cosine_similarity",
}
# By PyTorch's class: its function, and its description.
OWN: dict[type, tuple[Any, Spec]] = {
    nn.CrossEntropyLoss: (functional.cross_entropy, {"kind": "crossentropy", "logits": True}),
    nn.NLLLoss: (functional.nll_loss, {"kind": "crossentropy", "logits": True}),
    nn.BCEWithLogitsLoss: (
        functional.binary_cross_entropy_with_logits,
        {"kind": "binary_crossentropy", "logits": True},
    ),
    nn.BCELoss: (functional.binary_cross_entropy, {"kind": "binary_crossentropy", "logits": False, "clip": TINY}),
    nn.MSELoss: (functional.mse_loss, {"kind": "mse"}),
    nn.L1Loss: (functional.l1_loss, {"kind": "mae"}),
    nn.SmoothL1Loss: (functional.smooth_l1_loss, {"kind": "huber"}),
    nn.HuberLoss: (functional.huber_loss, {"kind": "huber"}),
}
USE_OWN = f"Use training.loss, or let build_loss return one of {', '.join(f'nn.{each.__name__}' for each in OWN)}."


def describe_objective(objective: Any, layers: Layers) -> Spec:
    """Return the description's `losses` and `metrics`. This may add to the `layers`."""
    criterion, outputs = objective.criterion, layers.outputs
    if any(each.form == "index" and (each.places or each.ignored >= 0) for each in criterion.targets):
        raise not_light("it predicts a class for each pixel or step, or its loss ignores a label")

    def reading(at: int) -> Spec:
        has_columns = len(outputs) < len(criterion.targets)
        return {"value": outputs[0], "column": at} if has_columns else {"value": outputs[at], "target": at}

    if criterion.whole:
        losses = [{"value": outputs[0], **_own(criterion.whole)}]
    else:
        losses = [{**reading(at), **_loss(each)} for at, each in enumerate(criterion.parts)]
        for spec, weight in zip(losses, criterion.weights, strict=True):
            spec["weight"] = spec.get("weight", 1) * float(weight)
    metrics = []
    for name, (at, origin) in objective.metrics.origins.items():
        target = criterion.targets[at]
        spec = {"name": name, **reading(at), **_metric(origin, target)}
        if spec["kind"] == "summed" and len(target.shape) > 1:  # the server pools by the number of rows
            spec["value"] = layers.as_rows(spec["value"], int(target.units))
        metrics.append(spec)
    return {"losses": losses, "penalties": [], "metrics": metrics}


def _loss(loss: Any) -> Spec:
    if not isinstance(loss, NamedLoss):
        return _own(loss)
    if loss.name not in NAMED or ("hinge" in loss.name and loss.target.form == "values"):
        raise not_light(
            f"NumPy does not have PyTorch's loss {loss.name}", "Choose another in training.loss or metrics."
        )
    return {"kind": NAMED[loss.name], "logits": bool(loss.target.logits), "clip": TINY, "delta": 1.0}


def _own(own: Any) -> Spec:
    loss = next((kind() for kind, (function, _) in OWN.items() if function is own.given), own.given)
    if type(loss) not in OWN:
        raise not_light("the loss of build_loss is code of your own, which a light device cannot run", USE_OWN)
    if any(getattr(loss, name, None) is not None for name in ("weight", "pos_weight")):
        raise not_light("the loss of build_loss has weights", "Use training.class_weight in their place.")
    spec = dict(OWN[type(loss)][1], smoothing=getattr(loss, "label_smoothing", 0), weight=1.0, sum=bool(own.is_sum))
    if spec["kind"] == "huber":
        spec["delta"] = loss.delta if isinstance(loss, nn.HuberLoss) else loss.beta
        spec["weight"] = 1.0 if isinstance(loss, nn.HuberLoss) else 1 / (loss.beta or 1)
        spec["kind"] = "huber" if spec["delta"] else "mae"
    if own.is_sum and spec["kind"] != "crossentropy":  # an example's loss is the mean of its values
        spec["weight"] *= math.prod(own.targets[0].shape)
    return spec


def _metric(origin: Any, target: Target) -> Spec:
    """`origin` is a loss, BY_LABEL, or the arguments of `summed_metric`."""
    if origin is not BY_LABEL and not isinstance(origin, tuple):
        return {"kind": "loss", "loss": _loss(origin)}
    name, *lookup = ["by_label"] if origin is BY_LABEL else origin
    form = "index" if target.form == "one_hot" else target.form
    scored = {"form": form, "logits": bool(target.logits), "classes": len(target.schema["classes"])}
    return {"kind": "summed", "metric": name, "lookup": lookup, **scored}
