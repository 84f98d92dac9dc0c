"""Finds figures that the user's code adds up over a batch, as a loop does that later divides by the data's size."""

from typing import Any, Dict, List

import numpy as np

from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.network import Network
from meadow.trainer.pytorch.objective import Objective
from meadow.trainer.pytorch.steps import Steps

COPIES = (2, 4)  # two, since a contrastive loss also grows with the batch, though not in proportion
TOLERANCE = 0.1  # for a model that draws noise


def notes_on_sums(steps: Steps, network: Network, objective: Objective, x: Any) -> List[str]:
    """Return a warning that names the test figures which grow in proportion to the batch. `x` is a made-up input."""
    if objective.has_loss and not (steps.task.test_step or steps.task.build_metrics):
        return []
    try:
        batches = [(x, y) for y in _targets_for(x, network, objective)]
        once, *more = (_figures(steps, batches, copies) for copies in (1, *COPIES))
    except Exception:  # the user's code may not take such batches
        return []
    names = [
        name
        for name, value in once.items()
        if value and np.allclose([each.get(name, 0) / value for each in more], COPIES, rtol=TOLERANCE)
    ]
    return [
        f"Warning: {name} is a sum over the batch, but is reported as if it were a mean. Divide it by len(targets)"
        for name in names
    ]


def _targets_for(x: Any, network: Network, objective: Objective) -> List[Any]:
    """Return targets of which some match the predictions, so that a count of right answers is not 0."""
    encoder, blank = objective.encoder, objective.encoder.blank_batch()[1]
    if encoder.labels == "index" and objective.has_loss:
        return [blank, encoder.by_target(network.predict(x))[0].argmax(-1).reshape(blank.shape)]
    return [blank, map_tensors(np.ones_like, blank, np.ndarray)]


def _figures(steps: Steps, batches: List[Any], copies: int) -> Dict[str, float]:
    """Return the test figures, without those that have a state, such as a count that is meant to add up."""
    result = steps.evaluate(map_tensors(lambda each: np.concatenate([each] * copies), batches, np.ndarray))
    stateful = tuple(result["states"])
    return {name: value for name, value in result["metrics"].items() if not name.startswith(stateful)}
