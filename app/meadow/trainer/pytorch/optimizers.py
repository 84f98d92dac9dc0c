"""Builds a round's optimizers: the settings', else the user's own, else Adam. Each round starts with new ones."""

import inspect
from typing import Any, Dict, List, Optional, Tuple

import torch

from meadow.trainer.errors import Refusal, summary
from meadow.trainer.pytorch.schedule import Schedule
from meadow.trainer.pytorch.task import Task

HINT = "Use an optimizer of torch.optim and its arguments, such as adam, rmsprop or {name: sgd, momentum: 0.9}."
OWN_HINT = "Return an optimizer of model.parameters(), or (optimizer, scheduler)."
KERAS_NAMES = {"learning_rate": "lr", "epsilon": "eps"}
CLIPPING = ("clipvalue", "clipnorm", "global_clipnorm")
SGD_RATE = 0.01  # as in Keras. PyTorch's default is 0.001, and before version 2.2 it had none


class Optimizers:
    def __init__(self, module: Any, definition: Dict[str, Any], task: Task) -> None:
        self._module, self._task, self._first_rate = module, task, definition["learning_rate"]
        self.is_own = bool(task.build_optimizer and definition["optimizer"] is None)
        self._options = dict(definition["optimizer"] or {"name": "adam"})
        if not definition["code"] and definition["optimizer"] is None and hasattr(module, "learning_rate"):
            self._options["learning_rate"] = module.learning_rate
        self.clipping = {key: self._options.pop(key) for key in CLIPPING if key in self._options}
        self._schedule = Schedule(self._build)
        self._steps_before = self._steps = 0
        self._has_schedule = self._follows_schedule = False
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        self.current: List[Any] = []
        self._groups: List[Dict[str, Any]] = []

    def start_round(self, steps_before: int, learning_rate: Optional[float]) -> None:
        """Build new optimizers. A `learning_rate` replaces their own rate and its schedule."""
        self.current, schedulers = self._build()
        self._steps_before, self._steps = steps_before, 0
        self._has_schedule = bool(schedulers) and self._first_rate is None
        rate = learning_rate or self._first_rate
        self._follows_schedule = self._has_schedule and not rate
        self._groups = [group for optimizer in self.current for group in optimizer.param_groups]
        if rate:
            own = [group.get("initial_lr", group["lr"]) for group in self._groups]
            for group, each in zip(self._groups, own):  # groups with lower rates keep their proportion
                group["lr"] = rate * (each / max(own)) if any(own) else rate
        elif self._follows_schedule:
            self._schedule.start_round(steps_before)
            self._schedule.apply(steps_before, self._groups)

    def count_step(self) -> None:
        self._steps += 1
        if self._follows_schedule:
            self._schedule.apply(self._steps_before + self._steps, self._groups)

    def end_round(self) -> Dict[str, int]:
        """Free the optimizers' state and the gradients. Return the round's `steps`, if a schedule needs them."""
        self.current = []
        self.drop_gradients()
        return {"steps": self._steps} if self._has_schedule else {}

    def drop_gradients(self) -> None:
        for each in self.parameters:
            each.grad = None

    def schedulers(self) -> List[Any]:
        return self._build()[1]

    def describe(self) -> str:
        """Return the optimizers' names and rates. Raise Refusal if they cannot be built."""
        self.start_round(0, None)
        names = [f"{type(each).__name__} at a rate of {each.param_groups[0]['lr'] or 0:g}" for each in self.current]
        schedule = ", with a scheduler that moves on with each batch" if self._follows_schedule else ""
        self.end_round()
        return " and ".join(names) + schedule

    def _build(self) -> Tuple[List[Any], List[Any]]:
        """Return new optimizers, and their schedulers."""
        optimizers, schedulers = self._own() if self.is_own else ([self._named()], [])
        if any(isinstance(each, torch.optim.LBFGS) for each in optimizers) and not self._task.steps_itself:
            hint = "Use another, or call optimizer.step(closure) in train_step(model, inputs, targets, optimizer)."
            raise Refusal("training.optimizer: LBFGS computes the loss several times in a step", hint)
        return optimizers, schedulers

    def _own(self) -> Tuple[List[Any], List[Any]]:
        assert self._task.build_optimizer
        place, built = self._task.place("build_optimizer"), _flat(self._task.build_optimizer(self._module))
        optimizers = [each for each in built if isinstance(each, torch.optim.Optimizer)]
        schedulers = [each for each in built if not isinstance(each, torch.optim.Optimizer)]
        if not optimizers or not all(hasattr(each, "step") for each in schedulers):
            kinds = ", ".join(type(each).__name__ for each in built)
            raise Refusal(f"{place}: build_optimizer returned {kinds}", OWN_HINT)
        if any(isinstance(each, torch.optim.lr_scheduler.ReduceLROnPlateau) for each in schedulers):
            hint = "Use a scheduler that counts steps, or give training.learning_rate a rate for each round."
            raise Refusal(f"{place}: ReduceLROnPlateau would give each device a rate of its own", hint)
        ours = set(map(id, self._module.parameters()))
        if any(id(each) not in ours for one in optimizers for group in one.param_groups for each in group["params"]):
            raise Refusal(f"{place}: the optimizer has parameters that are not the model's", OWN_HINT)
        if any(each is used for each in optimizers for used in self._task.top_level().values()):
            raise Refusal(f"{place}: build_optimizer must make a new optimizer each time", OWN_HINT)
        return optimizers, schedulers

    def _named(self) -> Any:
        options = {KERAS_NAMES.get(key, key): value for key, value in self._options.items()}
        name = options.pop("name")
        kinds: Dict[str, Any] = {key.lower(): each for key, each in vars(torch.optim).items() if inspect.isclass(each)}
        kind = kinds.get(name.lower())
        if kind is None or kind is torch.optim.Optimizer:
            raise Refusal(f"training.optimizer: PyTorch {torch.__version__} has no optimizer called {name!r}", HINT)
        if isinstance(options.get("lr"), dict):
            hint = "Return (optimizer, scheduler) from build_optimizer, or give training.learning_rate by round."
            raise Refusal("training.optimizer: PyTorch cannot use a Keras schedule", hint)
        if kind is torch.optim.SGD:
            options.setdefault("lr", SGD_RATE)
        if kind is torch.optim.RMSprop and "rho" in options:
            options["alpha"] = options.pop("rho")
        if "beta_1" in options or "beta_2" in options:
            options["betas"] = (options.pop("beta_1", 0.9), options.pop("beta_2", 0.999))
        try:
            return kind(self.parameters, **options)
        except (ValueError, TypeError) as error:
            raise Refusal(f"training.optimizer: {summary(error)}", HINT) from None


def _flat(built: Any) -> List[Any]:
    return [each for part in built for each in _flat(part)] if isinstance(built, (list, tuple)) else [built]
