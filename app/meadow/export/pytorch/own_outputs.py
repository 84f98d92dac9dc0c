"""Lays out the outputs of a model whose targets vary, such as a detector. The schema says nothing of them."""

from typing import Any, Dict, List

import torch

from meadow.trainer.errors import Refusal

MOST_ROWS = 300  # for one example. torchvision's detectors give no more
AS_GIVEN = "As the model returns it."
ROWS = "A row for each thing found, as the model returns it. Only the first `count` rows are filled."
COUNT = f"How many things the model found. The other outputs hold the first {MOST_ROWS} at most."
FIX = "In eval mode, return a tensor, a tuple or dictionary of tensors, or a list with one of those for each example."


class OwnOutputs:
    """A model returns tensors with a batch axis, or a list with each example's rows, which are padded to one length."""

    def __init__(self, for_two: Any, for_three: Any) -> None:
        """The arguments are what the model returns for a batch of two examples, and of three."""
        self.is_by_example = isinstance(for_two, (list, tuple)) and (len(for_two), len(for_three)) == (2, 3)
        named = _named(for_two[0] if self.is_by_example else for_two)
        if not named or not all(torch.is_tensor(each) and each.dim() for each in named.values()):
            raise Refusal("onnx cannot express what the model returns, which is not a set of tensors", FIX)
        kind, meaning = ("rows", ROWS) if self.is_by_example else ("raw", AS_GIVEN)
        self.meanings = [{"name": name, "kind": kind, "meaning": meaning} for name in named]
        if self.is_by_example:
            self.meanings.append({"name": "count" + "_" * ("count" in named), "kind": "count", "meaning": COUNT})
            return
        for (name, two), three in zip(named.items(), _named(for_three).values()):
            if (len(two), len(three)) != (2, 3) or two.shape[1:] != three.shape[1:]:
                raise Refusal(f"the model's output {name!r} does not have one entry for each example", FIX)

    def ordered(self, returned: Any) -> List[Any]:
        if not self.is_by_example:
            return list(_named(returned).values())
        examples = [list(_named(each).values()) for each in returned]
        padded = [[*map(_padded, each), torch.ones(each[0].shape[0]).sum().reshape(1)] for each in examples]
        return [torch.stack(output) for output in zip(*padded)]


def _named(returned: Any) -> Dict[str, Any]:
    if isinstance(returned, dict):
        return {str(key): value for key, value in returned.items()}
    if isinstance(returned, (list, tuple)):
        return dict(zip(getattr(returned, "_fields", [f"output_{at}" for at in range(len(returned))]), returned))
    return {"output": returned}


def _padded(rows: Any) -> Any:
    return torch.cat([rows.float(), torch.zeros(MOST_ROWS, *map(int, rows.shape[1:]))])[:MOST_ROWS]
