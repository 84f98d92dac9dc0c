"""Describes a PyTorch run's optimizer and its scheduler for the NumPy backend."""

from typing import Any

from torch import optim
from torch.optim import lr_scheduler

from meadow.trainer.numpy.description import Spec, not_light
from meadow.trainer.pytorch.optimizers import Optimizers

# The arguments of each optimizer, besides `lr` and `weight_decay`.
ARGUMENTS: dict[type, tuple[str, ...]] = {
    optim.SGD: ("momentum", "dampening", "nesterov"),
    optim.Adam: ("betas", "eps", "amsgrad"),
    optim.AdamW: ("betas", "eps", "amsgrad"),
    optim.Adamax: ("betas", "eps"),
    optim.RMSprop: ("alpha", "eps", "momentum", "centered"),
    optim.Adagrad: ("lr_decay", "eps", "initial_accumulator_value"),
    optim.Adadelta: ("rho", "eps"),
}
USE_ONE = f"Use one of {', '.join(each.__name__ for each in ARGUMENTS)}, for all parameters alike."
USE_SCHEDULER = "Use StepLR, MultiStepLR, ExponentialLR or CosineAnnealingLR, or a training.learning_rate by round."


def describe_optimizer(optimizers: Optimizers) -> Spec:
    """Return the description's `optimizer`. Raise Refusal if NumPy's would take other steps."""
    optimizers.start_round(0, None)
    optimizer, *others = optimizers.current
    has_schedule = "steps" in optimizers.end_round()
    if others or type(optimizer) not in ARGUMENTS:
        problem = "it has several optimizers" if others else f"NumPy has no optimizer {type(optimizer).__name__}"
        raise not_light(problem, USE_ONE)
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise not_light("the optimizer has a hook, and they run none of your code", "Remove it.")
    trained, groups = set(map(id, optimizers.parameters)), optimizer.param_groups
    if not trained <= {id(each) for group in groups for each in group["params"]}:
        raise not_light("the optimizer leaves out some parameters", "Freeze those with requires_grad_(False).")
    first, *rest = (
        {key: value for key, value in group.items() if key not in ("params", "param_names")}
        for group in groups
        if trained.intersection(map(id, group["params"]))
    )
    if any(each != first for each in rest) or first.get("maximize"):
        raise not_light("the optimizer's parameter groups differ, or it maximizes", USE_ONE)
    highest = max(group.get("initial_lr", group["lr"]) for group in groups)  # a frozen group's counts too
    return {
        "name": "adamw" if first.get("decoupled_weight_decay") else type(optimizer).__name__.lower(),
        "learning_rate": float(first["lr"]),
        "share_of_rate": float(first.get("initial_lr", first["lr"]) / highest) if highest else 1,
        "schedule": _schedule(optimizers.schedulers(), float(first.get("initial_lr", 0))) if has_schedule else None,
        **{key: first[key] for key in ("weight_decay", *ARGUMENTS[type(optimizer)])},
        **optimizers.clipping,
    }


def _schedule(schedulers: list[Any], rate: float) -> Spec:
    scheduler, kind = schedulers[0], None if schedulers[1:] else type(schedulers[0])
    if kind in (lr_scheduler.StepLR, lr_scheduler.ExponentialLR):
        decay = {"decay_steps": getattr(scheduler, "step_size", 1), "decay_rate": scheduler.gamma, "staircase": True}
        return {"kind": "ExponentialDecay", "initial_learning_rate": rate, **decay}
    if kind is lr_scheduler.MultiStepLR:
        boundaries = [step - 1 for step in sorted(scheduler.milestones.elements())]
        values = [rate * scheduler.gamma**passed for passed in range(len(boundaries) + 1)]
        return {"kind": "PiecewiseConstantDecay", "boundaries": boundaries, "values": values}
    if kind is lr_scheduler.CosineAnnealingLR:
        cosine = {"T_max": scheduler.T_max, "eta_min": scheduler.eta_min}
        return {"kind": "CosineAnnealing", "initial_learning_rate": rate, **cosine}
    names = " with ".join(type(each).__name__ for each in schedulers)
    raise not_light(f"NumPy has no scheduler {names}", USE_SCHEDULER)
