"""A model's optimizers: the compiled one, and any others that its own `train_step` uses, as a GAN's does."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import Any, Dict, Iterator, List, Optional, Tuple

import tensorflow as tf

from meadow.trainer.tensorflow.patching import replaced
from meadow.trainer.tensorflow.schedule import Schedule, unwrapped

COMPILED = "optimizer"


class Optimizers:
    def __init__(self, model: Any) -> None:
        self._model, self._by_name = model, _find(model)
        self._schedules = {name: Schedule(each) for name, each in self._by_name.items()}
        self._fresh: Dict[int, Tuple[Any, Any]] = {}  # each variable, with its value before any step
        self.calls: "Counter[str]" = Counter()  # how often the traced steps apply each optimizer

    def others_in_use(self) -> List[str]:
        return [name for name in self.calls if name != COMPILED]

    def start_round(self, steps_before: int, fixed_rate: Optional[float]) -> None:
        """Reset every optimizer, and move its schedule on. Trace the step first, which can make variables."""
        for name in [COMPILED, *self.others_in_use()]:
            variables = self._by_name[name].variables
            for variable in variables() if callable(variables) else variables:
                if id(variable) not in self._fresh:
                    self._fresh[id(variable)] = variable, variable.numpy()
        for variable, value in self._fresh.values():
            variable.assign(value)
        if not hasattr(tf.keras, "ops"):  # Keras 2 starts a moving average at the weights, Keras 3 at the first step
            averages = getattr(self._model.optimizer, "_model_variables_moving_average", ())
            for average, variable in zip(averages, self._model.trainable_weights):
                average.assign(variable)
        for name, calls in self.calls.items():
            steps = steps_before * calls // self.calls[self._counted()]
            self._schedules[name].start_round(steps, fixed_rate if name == COMPILED else None)

    def end_round(self) -> Dict[str, int]:
        """Finish as `fit` does. Return the round's `steps`, if a schedule needs them."""
        optimizer = unwrapped(self._model.optimizer)
        if getattr(optimizer, "use_ema", False):
            optimizer.finalize_variable_values(self._model.trainable_weights)
        return self._schedules[self._counted()].progress()

    @contextmanager
    def while_tracing(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, schedule in self._schedules.items():
                stack.enter_context(schedule.while_tracing())
                if name != COMPILED:  # Steps counts the compiled optimizer's calls
                    stack.enter_context(self._counting(name))
            yield

    def _counted(self) -> str:
        """Return the optimizer whose steps the server counts: the first that has a schedule."""
        names = [name for name in self._by_name if name in self.calls] or [COMPILED]
        return next((name for name in names if self._schedules[name].exists), names[0])

    def _counting(self, name: str) -> Any:
        optimizer = self._by_name[name]
        method = "apply" if hasattr(optimizer, "apply") else "apply_gradients"  # Keras 3 ends in `apply`
        original = getattr(optimizer, method)

        def counted(*arguments: Any, **options: Any) -> Any:
            self.calls[name] += 1
            return original(*arguments, **options)

        return replaced(vars(optimizer), {method: tf.autograph.experimental.do_not_convert(counted)})


def _find(model: Any) -> Dict[str, Any]:
    """Return each optimizer that the model or one of its layers holds, by the attribute's name."""
    found = {COMPILED: model.optimizer}
    for layer in model._flatten_layers():
        for attribute, value in vars(layer).items():
            if attribute.startswith("_self_"):  # TensorFlow's own index of the attributes
                continue
            for each in _items(value):
                is_new = all(unwrapped(each) is not unwrapped(known) for known in found.values())
                if hasattr(each, "apply_gradients") and is_new:
                    name = attribute if layer is model else f"{layer.name}.{attribute}"
                    found[f"{name} {len(found)}" if name in found else name] = each
    return found


def _items(value: Any) -> List[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, (list, tuple)) else [value]
