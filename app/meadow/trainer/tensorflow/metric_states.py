"""Reads the states of a model's metrics: their sums and counts. Unlike final values, states add up across devices."""

from typing import Any, Callable, Dict, Iterable, List, Mapping, Optional, Set

import numpy as np
import tensorflow as tf

from meadow.trainer.metric_replies import MOST_VALUES, State, adds_up, flattened, has_counted, scalars_and_vectors


class MetricStates:
    def __init__(self, model: Any, added: Optional[Mapping[str, Any]] = None) -> None:
        """Find the model's metrics, which must have been built. `added` holds those that its steps do not log."""
        self._added = dict(added or {})
        self._hidden = {metric.name for metric in _losses_by_output(model)} if added else set()
        own = {name: metric for name, metric in _by_logged_name(model).items() if name not in self._hidden}
        self._metrics = dict(own, **self._added)
        self._variables = {name: _named_variables(metric) for name, metric in self._metrics.items()}
        self._untested = {name for name, metric in self._metrics.items() if _is_users_own(metric)}
        self._not_additive: Set[str] = set()

    def without_non_additive(
        self, result: Dict[str, Any], evaluate: Callable[[Any], object], groups: Iterable[Any]
    ) -> Dict[str, Any]:
        """Return a `result` of `read`, without the states of any metric of the user's own that does not add up.

        Each of the user's metrics is tested once, on `groups` of rows, after it has counted something, since zeros
        add up in any metric. `evaluate` runs one batch of rows from a fresh state.
        """
        sent = dict(result["means"], **result["states"])
        waiting = {name for name in self._untested & sent.keys() if has_counted(sent[name])}
        for rows in groups if waiting else ():
            (whole,) = self._states_after(evaluate, [rows], waiting)
            ready = {name for name in waiting if has_counted(whole[name])}
            if ready:
                first, both = self._states_after(evaluate, [rows[:1], np.concatenate([rows[:1], rows, rows])], ready)
                self._not_additive |= {name for name in ready if not adds_up(first[name], whole[name], both[name])}
            self._untested, waiting = self._untested - ready, waiting - ready
            if not waiting:
                break
        dropped = self._not_additive | waiting
        kept = {part: {k: v for k, v in result[part].items() if k not in dropped} for part in ("means", "states")}
        return dict(result, **kept)

    def _states_after(self, evaluate: Callable[[Any], object], batches: List[Any], names: Set[str]) -> List[Any]:
        states = []
        for rows in batches:
            evaluate(rows)
            states.append({name: self._state(name) for name in names})
        return states

    def read(self, logs: Mapping[str, Any], repeats: int = 1) -> Dict[str, Any]:
        """Return a step's last `logs` as `metrics` and `vectors`, with the `means` and `states` behind them.

        `repeats` says how often each example was counted.
        """
        logs = {name: value for name, value in logs.items() if name not in self._hidden}
        logs.update({name: metric.result() for name, metric in self._added.items()})
        values, means, states, room = dict(flattened(logs)), {}, {}, MOST_VALUES
        for name, metric in self._metrics.items():
            state = {key: [value / repeats for value in each] for key, each in self._state(name).items()}
            if _is_mean(metric) and state["count"] == [0]:
                values.pop(name, None)  # this step never updates the metric, whose 0 would look like a result
            elif _is_mean(metric):
                (total,), (count,) = state["total"], state["count"]
                # A step of the user's own may log a tracker under another name.
                others = [key for key in values.keys() - self._metrics.keys() if _equals(values[key], total / count)]
                means.update({key: [total, count] for key in [name, *others] if key in values})
            elif 0 < sum(map(len, state.values())) <= room:
                states[name], room = state, room - sum(map(len, state.values()))
        return dict(scalars_and_vectors(values), means=means, states=states)

    def results(self, states: Mapping[str, State]) -> Dict[str, Any]:
        """Return the `metrics` and `vectors` that these states give. A state that fits no metric is ignored."""
        values: Dict[str, Any] = {}
        for name, state in states.items():
            variables = self._variables.get(name, {})
            if {key: len(each) for key, each in state.items()} == {k: _size(each) for k, each in variables.items()}:
                for key, variable in variables.items():
                    variable.assign(tf.cast(np.reshape(state[key], tuple(variable.shape)), variable.dtype))
                values.update(flattened({name: self._metrics[name].result()}))
        return scalars_and_vectors(values)

    def _state(self, name: str) -> State:
        return {key: np.ravel(each.numpy()).astype(float).tolist() for key, each in self._variables[name].items()}


def _by_logged_name(model: Any) -> Dict[str, Any]:
    """Return each metric by its name in the logs. Keras 3 wraps the compiled metrics, and renames any duplicates."""
    named: Dict[str, Any] = {}
    for outer in model.metrics:
        weighted = [each for group in getattr(outer, "_flat_weighted_metrics", ()) if group for each in group.metrics]
        for metric in outer.metrics if type(outer).__name__ == "CompileMetrics" else [outer]:
            is_weighted = any(metric is each for each in weighted)
            others = ["weighted_" + metric.name] * is_weighted + [
                f"{metric.name}_{n}" for n in range(1, len(named) + 1)
            ]
            named[next(name for name in [metric.name, *others] if name not in named)] = metric
    return named


def _losses_by_output(model: Any) -> List[Any]:
    """Return Keras's own trackers of each output's loss. Keras 3's are means over batches, and not over examples."""
    if hasattr(tf.keras, "ops"):
        return list(getattr(model._compile_loss, "metrics", ()))
    return [metric for metric in tf.nest.flatten(model.compiled_loss._per_output_metrics) if metric is not None]


def _named_variables(metric: Any) -> Dict[str, Any]:
    """Return a metric's variables by name, since Keras 2 and Keras 3 order them differently.

    Where the names do not tell the variables apart, their positions are the keys.
    """
    variables = list(metric.variables)
    names = [variable.name.split("/")[-1].split(":")[0] for variable in variables]
    are_distinct = len(set(names)) == len(names) and not any(name.lower().startswith("variable") for name in names)
    return dict(zip(names if are_distinct else map(str, range(len(names))), variables))


def _is_mean(metric: Any) -> bool:
    is_plain = isinstance(metric, tf.keras.metrics.Mean) and type(metric).result is tf.keras.metrics.Mean.result
    return is_plain and len(metric.variables) == 2


def _is_users_own(metric: Any) -> bool:
    code = [type(metric), getattr(metric, "_fn", type(metric))]
    return not all("keras" in str(getattr(each, "__module__", "")).split(".") for each in code)


def _equals(values: Any, number: float) -> bool:
    return len(values) == 1 and bool(np.isclose(values[0], number, rtol=1e-6, atol=0))


def _size(variable: Any) -> int:
    return int(np.prod(tuple(variable.shape)))
