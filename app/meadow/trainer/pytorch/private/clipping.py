"""Clips each example's gradient, and adds the results up. In float64 no norm overflows, and a GPU cuts no corners."""

from typing import Any, List, Sequence

import torch

# For each parameter: a matrix with a row for each example, OuterProducts, or None if the loss does not use it.
Gradients = List[Any]


class OuterProducts:
    """A dense layer's gradients. Each is the outer product of two rows, and is never multiplied out."""

    def __init__(self, left: Any, right: Any) -> None:
        self.left, self.right = left, right

    def double(self) -> "OuterProducts":
        return OuterProducts(self.left.double(), self.right.double())

    def norm(self, dim: int) -> Any:
        return self.left.norm(dim=dim) * self.right.norm(dim=dim)

    def __getitem__(self, rows: Any) -> "OuterProducts":
        return OuterProducts(self.left[rows], self.right[rows])


def add_clipped(totals: Sequence[Any], gradients: Gradients, clip: float) -> None:
    """Add the gradients that are finite to each parameter's flat float64 total."""
    used = [(total, each.double()) for total, each in zip(totals, gradients) if each is not None]
    if not used:
        return
    norms = torch.stack([each.norm(dim=1) for _, each in used]).norm(dim=0)
    factors, is_finite = clip / norms.clamp(min=clip), torch.isfinite(norms)
    if not is_finite.all():
        factors, used = factors[is_finite], [(total, each[is_finite]) for total, each in used]
    for total, each in used if len(factors) else ():
        if isinstance(each, OuterProducts):
            total.view(each.left.shape[1], -1).addmm_(each.left.t() * factors, each.right)
        else:
            total.addmv_(each.t(), factors)


def row_of(gradients: Any, at: int) -> Any:
    """Return one example's gradient for one parameter."""
    if isinstance(gradients, OuterProducts):
        return gradients.left[at, :, None] * gradients.right[at]
    return gradients[at]
