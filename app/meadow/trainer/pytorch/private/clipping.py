"""Clips each example's gradient, and adds the results up."""

from typing import Any, List

import torch

from meadow.trainer.pytorch.private.per_example import Gradients


def add_clipped(totals: List[Any], gradients: Gradients, clip: float) -> None:
    """Add to each parameter's flat float64 total. In float64 no norm overflows, and a GPU takes no shortcuts."""
    used = [(total, each.double()) for total, each in zip(totals, gradients) if each is not None]
    if not used:
        return
    norms = torch.stack([each.norm(dim=1) for _, each in used]).norm(dim=0)
    factors, is_finite = clip / norms.clamp(min=clip), torch.isfinite(norms)
    if not is_finite.all():
        factors, used = factors[is_finite], [(total, each[is_finite]) for total, each in used]
    for total, each in used if len(factors) else ():
        total.addmv_(each.t(), factors)
