"""Chooses the metrics: those of `build_metrics`, else those that `training.metrics` names, else what suits the data."""

import copy
from typing import Any, Dict, List, Optional, Sequence

from meadow.trainer.batches import has_several_labels, is_one_of_several, is_yes_or_no
from meadow.trainer.errors import Refusal
from meadow.trainer.loss_names import unsuited
from meadow.trainer.metric_sums import BY_LABEL, OF_VALUES, is_known, plain_name, summed_metric
from meadow.trainer.pytorch.criterion import Criterion
from meadow.trainer.pytorch.losses import OF_CHANCES, OF_MARGINS, NamedLoss, loss_name
from meadow.trainer.pytorch.metric_objects import MetricObject, is_metric_object
from meadow.trainer.pytorch.metrics import Metrics
from meadow.trainer.pytorch.own_functions import Fitter
from meadow.trainer.pytorch.own_metrics import OwnMetric
from meadow.trainer.pytorch.reading import Reading
from meadow.trainer.pytorch.targets import Target


def choose_metrics(reading: Reading, criterion: Criterion, names: Optional[List[str]], task: Any) -> Metrics:
    targets = criterion.targets
    metrics = Metrics(reading.trial.network.module, targets, reading.by_target)
    metrics.mean_loss = criterion.mean
    own = _own_metrics(task, targets) if task.build_metrics else {}
    names = [] if task.build_metrics else names
    for name in names or ():
        if not (is_known(name) or loss_name(name)):
            hint = "Use names such as accuracy, AUC, precision, f1_score, mae or rmse, or define build_metrics."
            raise Refusal(f"training.metrics: there is no metric called {name!r}", hint)
    if is_one_of_several(targets[0].schema):
        _add_for_each_target(metrics, reading, criterion, names or [], set(own))
    else:
        _add_for_one_target(metrics, reading, targets[0], names)
    for name, (given, at) in own.items():
        outputs = reading.outputs if at is None else reading.by_target(reading.outputs)[at]
        metrics.add_own(_own_metric(name, given, outputs, reading.fitter(targets, at)), at)
    return metrics


def _own_metrics(task: Any, targets: Sequence[Target]) -> Dict[str, Any]:
    """Return each of the user's metrics, with its target's place if it is listed under that target's name."""
    built, places = task.build("build_metrics"), {each.schema.get("name"): at for at, each in enumerate(targets)}
    if not hasattr(built, "items"):
        hint = 'Return a dictionary, such as {"accuracy": lambda outputs, targets: outputs.argmax(1) == targets}.'
        raise Refusal(f"build_metrics returned {type(built).__name__}", hint)
    own: Dict[str, Any] = {}
    for name, given in built.items():
        if name in places and hasattr(given, "items"):
            own.update({f"{name}_{key}": (each, places[name]) for key, each in given.items()})
        else:
            own[str(name)] = given, None
    if "loss" in own:
        raise Refusal("build_metrics has a metric called 'loss', which Meadow reports itself", "Give it another name.")
    return own


def _own_metric(name: str, given: Any, outputs: Any, fitter: Fitter) -> OwnMetric:
    if is_metric_object(given):
        return MetricObject(name, copy.deepcopy(given), outputs, fitter)  # one object may serve several targets
    if isinstance(given, type) or not callable(given):
        hint = "Give a function of (outputs, targets), or an object with update, compute and reset."
        raise Refusal(f"the metric {name!r} of build_metrics is no function", hint)
    return OwnMetric(name, given, outputs, fitter)


def _add_for_one_target(metrics: Metrics, reading: Reading, target: Target, names: Optional[List[str]]) -> None:
    schema = target.schema
    for name in [target.usual_metric] if names is None else names:
        if not _add(metrics, reading, name, name, 0, target):
            kind = "quantities" if target.form == "values" else "these labels"
            hint = "Use mae, rmse or r2_score. If the targets are labels, set training.target to 'classes'."
            hint = hint if target.form == "values" else "Use accuracy, or define build_metrics."
            raise Refusal(f"training.metrics: {name!r} does not apply to {kind}", hint)
    if has_several_labels(schema) and len(target.shape) == 1 and target.form in ("binary", "values"):
        metrics.add_named("labels", 0, BY_LABEL)
        metrics.origins["labels"] = 0, BY_LABEL


def _add_for_each_target(
    metrics: Metrics, reading: Reading, criterion: Criterion, names: List[str], taken: Any
) -> None:
    unused = list(names)
    for at, target in enumerate(criterion.targets):
        prefix = target.schema["name"] + "_"
        if prefix + "loss" not in taken:
            metrics.add_loss(prefix + "loss", reading.of_target(criterion.parts[at], at))
            metrics.origins[prefix + "loss"] = at, criterion.parts[at]
        for name in [*names, target.usual_metric]:
            is_of_values = plain_name(name) in OF_VALUES or not (is_known(name) or _is_of_labels(name))
            if prefix + name not in taken and not (is_of_values and target.schema["classes"]):
                is_added = _add(metrics, reading, name, prefix + name, at, target)
                unused = [each for each in unused if not (is_added and each == name)]
    for name in unused:
        raise unsuited("metrics", name, [each.schema for each in criterion.targets], "build_metrics")


def _is_of_labels(name: str) -> bool:
    return loss_name(name) in (*OF_CHANCES, *OF_MARGINS)


def _add(metrics: Metrics, reading: Reading, name: str, shown: str, at: int, target: Target) -> bool:
    """Add the metric called `name` under the name `shown`. Return False if it does not apply to the target."""
    if not is_known(name):
        if target.form == "values" and _is_of_labels(name) and not target.logits:
            return False
        loss = NamedLoss(loss_name(name), target)
        metrics.add_loss(shown, reading.of_target(loss, at))
        metrics.origins[shown] = at, loss
        return True
    form, classes = "index" if target.form == "one_hot" else target.form, len(target.schema["classes"])
    if form == "values" and is_yes_or_no(target.schema):  # fitted to 0 or 1, as under mse
        form, classes = "class", 2
    metric = summed_metric(name, form, classes)
    if metric is not None:
        metrics.add_named(shown, at, metric)
        metrics.origins[shown] = at, (name, form, classes)
    return metric is not None
