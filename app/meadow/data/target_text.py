"""Says in words what a target is, for the summary before round 1 and for `data inspect`."""

from collections.abc import Iterable, Sequence

from meadow.data.target_description import AnomalyLabels
from meadow.data.target_schema import Target, TargetSchema
from meadow.text import list_names, printable
from meadow.trainer.batches import is_yes_or_no

FEW_VALUES = 50


def target_text(target: TargetSchema) -> str:
    if target.classes:
        return f"{len(target.classes)} classes" if len(target.classes) > 1 else "one class"
    if target.output_shape == [1]:
        return "a quantity"
    shape = "x".join(map(str, target.output_shape))
    if is_yes_or_no(dict(target)):
        return f"a yes or no for each of {shape} outputs"
    if 0 < len(target.target_values) <= FEW_VALUES:
        return f"one of {list_names(list(map(str, target.target_values)))} for each of {shape} outputs"
    return f"{shape} quantities"


def several_text(targets: Sequence[Target]) -> str:
    return printable(list_names([f"{each.name} ({target_text(each)})" for each in targets]))


def forecast_text(names: Iterable[str | None], horizon: int) -> str:
    return printable(f"{list_names([name or 'the label' for name in names])}, {horizon:,} row(s) ahead")


def anomaly_text(train: Sequence[AnomalyLabels], test: Sequence[AnomalyLabels]) -> str:
    if not any(each.normal or each.anomalous for each in (*train, *test)):
        return "No example has a label, so all are taken for normal"
    normal, anomalous = sum(each.normal for each in test), sum(each.anomalous for each in test)
    return f"Labels only judge the model. The test data has {normal:,} normal and {anomalous:,} anomalous examples"
