"""Gathers a pass's metrics, under the names and with the sums that the run's framework reports.

A metric's `kind` is `loss` for the mean of a loss, `keras` for one of keras_metrics.py, or `summed` for one of
metric_sums.py, which PyTorch's runs use.
"""

from typing import Any, Dict, List, Mapping

import numpy as np

from meadow.trainer.metric_replies import MOST_VALUES, State, flattened, scalars_and_vectors
from meadow.trainer.metric_sums import BY_LABEL, Scored, Summed, Sums, summed_metric
from meadow.trainer.numpy.description import Spec
from meadow.trainer.numpy.keras_metrics import MEANS, STATES, on_probabilities
from meadow.trainer.numpy.losses import example_losses
from meadow.trainer.numpy.objective import read


class Metrics:
    def __init__(self, description: Spec) -> None:
        self._specs = {spec["name"]: spec for spec in description["metrics"]}
        self._framework = description["framework"]
        self._means: Dict[str, List[float]] = {}  # a total and a count
        self._states: Dict[str, Sums] = {}

    def update(self, values: List[Any], targets: List[Any], loss: float) -> None:
        """Count a batch, whose mean loss is `loss`."""
        self._add_mean("loss", loss, len(targets[0]))
        for name, spec in self._specs.items():
            said, true = read(spec, values, targets)
            if spec["kind"] == "loss":
                self._add_mean(name, example_losses(spec["loss"], self._framework, said, true)[0], len(said))
            elif spec["kind"] == "keras":
                self._add_keras(spec, said, true)
            else:
                self._add_summed(spec, said, true)

    def read(self) -> Dict[str, Any]:
        """Return the `metrics` and `vectors`, with the `means` and `states` behind them."""
        values: Dict[str, Any] = {name: total / count for name, (total, count) in self._means.items()}
        states, room = {}, MOST_VALUES
        for name, state in self._states.items():
            values[name] = self._result(name, state)
            size = sum(np.size(each) for each in state.values())
            if size <= room:
                states[name], room = {key: np.ravel(each).tolist() for key, each in state.items()}, room - size
        return dict(scalars_and_vectors(dict(flattened(values))), means=self._means, states=states)

    def results(self, states: Mapping[str, State]) -> Dict[str, Any]:
        """Return the `metrics` and `vectors` that these states give."""
        arrays = {name: {key: np.array(each) for key, each in state.items()} for name, state in states.items()}
        values = {name: self._result(name, state) for name, state in arrays.items() if name in self._specs}
        return scalars_and_vectors(dict(flattened(values)))

    def _add_keras(self, spec: Spec, said: Any, true: Any) -> None:
        if spec.get("probabilities"):
            said, true = on_probabilities(spec["probabilities"], said, true)
        if spec["metric"] in MEANS:
            self._add_mean(spec["name"], MEANS[spec["metric"]](spec, said, true), len(said))
        else:
            self._add_state(spec["name"], STATES[spec["metric"]][0](spec, said, true))

    def _add_summed(self, spec: Spec, said: Any, true: Any) -> None:
        rows = said.reshape(-1, said.shape[-1] if said.ndim > 1 else 1).astype("float64")
        if spec["form"] != "index":
            true = true.reshape(rows.shape).astype("float64")
        else:
            true = true.reshape(rows.shape).argmax(1) if true.size == rows.size else true.reshape(-1).astype(int)
        batch, metric = Scored(rows, true, spec["form"], spec["logits"], spec["classes"]), _summed(spec)
        if isinstance(metric, Summed):
            self._add_state(spec["name"], metric.sums(batch))
        else:
            self._add_mean(spec["name"], metric(batch), len(rows))

    def _add_mean(self, name: str, values: Any, count: int) -> None:
        total, counted = self._means.get(name, (0.0, 0.0))
        self._means[name] = [total + float(np.mean(values)) * count, counted + count]

    def _add_state(self, name: str, sums: Sums) -> None:
        state = self._states.get(name, {})
        self._states[name] = {key: state.get(key, 0) + np.asarray(each, "float64") for key, each in sums.items()}

    def _result(self, name: str, state: Sums) -> Any:
        spec = self._specs[name]
        return STATES[spec["metric"]][1](spec, state) if spec["kind"] == "keras" else _summed(spec).result(state)


def _summed(spec: Spec) -> Any:
    return BY_LABEL if spec["metric"] == "by_label" else summed_metric(spec["metric"], *spec["lookup"])
