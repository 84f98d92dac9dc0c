"""Chooses the metrics that some models share, and refuses models that are for different jobs."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from meadow.comparison.metric_names import check_metric, measure_named, unknown_metric, without_target
from meadow.comparison.metric_terms import MetricTerms
from meadow.comparison.stored_model import StoredModel
from meadow.data.schema import Schema
from meadow.data.target_schema import TargetSchema
from meadow.errors import InputError
from meadow.frameworks import PYTORCH
from meadow.protocol.requests import MetricTerm
from meadow.text import list_names, printable
from meadow.trainer.batches import is_yes_or_no
from meadow.trainer.measures import measures_for

__all__ = ["Metrics", "check_metric"]

USUAL = {
    "classes": "accuracy",
    "places": "accuracy",
    "labelled_places": "accuracy",
    "values": "mae",
    "anomalies": "auc",
}
POWER_OF_UNITS = {"error": 1, "loss": 2}  # of the measures that add up targets of any kind
RECONSTRUCTION_ERRORS = ("loss", "mse", "mae")
VARYING_TARGETS = "targets of varying length, which only its own test_step can score"
SCALING = {"input_shape", "divide_by", "pixel_scale", "features", "columns"}


class Metrics(MetricTerms):
    def __init__(self, models: Sequence[StoredModel], named: str | None) -> None:
        """Raise InputError if the models predict different things, or if the `named` metric does not suit them."""
        self._models, self._forms = models, _forms(models[0].schema)
        for model in models:
            if model.schema.varying_targets:
                hint = "Compare the runs' own metrics with fleet report, and publish without --if-better."
                raise InputError(f"{model} has {VARYING_TARGETS}", hint)
        for one, other in combinations(models, 2):
            _require_same_job(one, other)
        self.targets = [self._target(name) for name in self._forms]
        self.tested = named or self._default()
        if not (terms := self._terms_of(self.tested)):
            suitable = [name for at in range(len(self.targets)) for name in self._measures(at)]
            raise unknown_metric(self.tested, suitable, [name for name in self._forms if name])
        self.terms = {self.tested: terms}
        for name in (*self._usual(), *(name for model in models for name in model.metric_names())):
            if (terms := self._terms_of(name)) and (name in self._usual() or terms not in self.terms.values()):
                self.terms[name] = terms
        super().__init__(self.targets, self.terms, self.tested)

    def is_within_devices(self, metric: str) -> bool:
        """Whether the metric is the mean of the devices' own figures.

        Under `threshold: device`, no score is ever set against another device's. A pooled AUC would do that, and can
        rise while every device's falls.
        """
        has_own = any(model.schema.anomalies and model.settings.threshold == "device" for model in self._models)
        return has_own and self.terms[metric][0][1] == "auc"

    def notes(self) -> list[str]:
        notes = []
        for model in self._models:
            for target, form in zip(self.targets, self._forms_of(model), strict=True):
                own = set(map(str, form.classes))
                if own and (lacking := [repr(each) for each in target["classes"] if each not in own]):
                    notes.append(f"The model {model} lacks the class {list_names(lacking)}, and gets those wrong.")
        if self.targets[0]["kind"] == "anomalies" and self.terms[self.tested][0][1] in RECONSTRUCTION_ERRORS:
            notes.append("A lower reconstruction error does not show that a model finds more anomalies.")
        return list(map(printable, notes))

    def _target(self, name: str | None) -> dict[str, Any]:
        """Return a target as the trainer takes it. Its classes are those of all the models together."""
        forms = [_forms(model.schema)[name] for model in self._models]
        kind = _kind(self._models[0], name)
        classes = list(dict.fromkeys(str(each) for form in forms for each in form.classes))
        if kind != "places":
            return {"name": name, "kind": kind, "classes": classes}
        target = {"name": name, "kind": kind, "classes": list(map(str, range(max(map(_classes_at_a_place, forms)))))}
        # No model is scored on a label that any of them leaves out, so all are scored on the same places.
        ignored = sorted({label for form in forms if (label := _ignored_label(form)) is not None})
        return target | {"kind": "labelled_places", "ignored": ignored} if ignored else target

    def _forms_of(self, model: StoredModel) -> list[TargetSchema]:
        return [_forms(model.schema)[name] for name in self._forms]

    def _default(self) -> str:
        usual = {USUAL[each["kind"]] for each in self.targets}
        return usual.pop() if len(self.targets) == 1 or usual == {"accuracy"} else "error"

    def _usual(self) -> list[str]:
        if len(self.targets) > 1:
            return [self._default(), "loss", *(f"{each['name']}_{USUAL[each['kind']]}" for each in self.targets)]
        return [self._default(), "loss", *["recall", "false_alarms"] * self._models[0].schema.anomalies]

    def _measures(self, at: int) -> list[str]:
        target, unsuited = self.targets[at], set[str]()
        if target["kind"] == "anomalies" and len({_scaling(model.schema) for model in self._models}) > 1:
            unsuited |= {*RECONSTRUCTION_ERRORS}  # each model's are in its own scaled units
        if math.prod(self._forms[target["name"]].output_shape) > 1:
            unsuited.add("r2_score")
        return [name for name in measures_for(target["kind"], target["classes"]) if name not in unsuited]

    def _terms_of(self, metric: str) -> list[MetricTerm]:
        """Return the terms of one target's metric, or of the mean over all targets that it suits."""
        for at, name in enumerate(self._forms):
            if name and (measure := measure_named(without_target(metric, name) or "", self._measures(at))):
                return [(at, measure, 1.0)]
        found = {at: each for at in range(len(self.targets)) if (each := measure_named(metric, self._measures(at)))}
        deviations = [(form.target_deviation if name else None) or 1.0 for name, form in self._forms.items()]
        return [(at, each, deviations[at] ** -POWER_OF_UNITS.get(each, 0) / len(found)) for at, each in found.items()]


def _forms(schema: Schema) -> dict[str | None, TargetSchema]:
    return {each.name: each for each in schema.targets} or {None: schema}


def _kind(model: StoredModel, name: str | None) -> str:
    if model.schema.anomalies:
        return "anomalies"
    if (form := _forms(model.schema)[name]).classes:
        return "classes"
    # Small whole numbers are a class at each place, or quantities. The run's own metrics show which.
    reported = [without_target(each, name) or "" if name else each for each in model.metric_names()]
    chooses = _is_cross_entropy(model) or any("acc" in each.lower() for each in reported)
    return "places" if form.place_choice or is_yes_or_no(dict(form)) or (form.target_values and chooses) else "values"


def _classes_at_a_place(form: TargetSchema) -> int:
    if form.place_choice:
        return form.place_choice.classes
    return 2 if is_yes_or_no(dict(form)) else max(form.target_values, default=1) + 1


def _ignored_label(form: TargetSchema) -> int | None:
    """Return the label that the loss leaves out, if the data may hold it. `target_values` are never negative."""
    choice = form.place_choice
    return choice.ignored if choice and (choice.ignored >= 0 or not form.target_values) else None


def _is_cross_entropy(model: StoredModel) -> bool:
    loss = model.settings.loss or ""
    if model.settings.framework == PYTORCH:  # as in CrossEntropyLoss and nll_loss
        return any(word in loss.casefold().replace("_", "") for word in ("crossentropy", "nll"))
    return "crossentropy" in loss


def _require_same_job(*pair: StoredModel) -> None:
    labels = [model.schema.label or model.reading.label for model in pair]
    # A run of Meadow 0.2, or one with load_data, may not know its label's name.
    ours, theirs = (_job(model, label if all(labels) else None) for model, label in zip(pair, labels, strict=True))
    if ours.casefold() != theirs.casefold() or _forms(pair[0].schema).keys() != _forms(pair[1].schema).keys():
        problem = f"{pair[0]} predicts {ours}, but {pair[1]} predicts {theirs}, so they cannot be compared"
        raise InputError(printable(problem), "Compare models of one job. To change the job, use plain fleet publish.")


def _job(model: StoredModel, label: str | None) -> str:
    schema, words = model.schema, {"classes": "classes", "places": "labels", "values": "a quantity"}
    if schema.anomalies:
        return "anomalies"
    names = sorted(_forms(schema), key=str)
    named = [words[_kind(model, name)] + f" in {name or label!r}" * bool(name or label) for name in names]
    return " and ".join(named) + (f", {schema.horizon} rows ahead" if schema.horizon else "")


def _scaling(schema: Schema) -> str:
    return schema.model_dump_json(include=SCALING, exclude={"columns": {"__all__": {"carry"}}})
