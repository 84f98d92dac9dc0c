"""What the name of a loss or metric says about it, in any framework."""

import re
from typing import Any, Dict, Sequence

from meadow.trainer.errors import Refusal

POWER_OF_UNITS = {
    **dict.fromkeys(["mse", "meansquarederror"], 2),
    **dict.fromkeys(["mae", "meanabsoluteerror", "huber", "logcosh"], 1),
}
# This is searched for in a loss's or metric's name, in lower case and without underscores.
FOR_CLASSES = (
    "crossentropy|^[bs]?c?ce$|hinge|^kl|dice|tversky|acc|auc|precision|recall|^f1|fbeta|tives$|iou|specificity"
)


def name_of(loss: Any) -> str:
    return str(getattr(loss, "__name__", type(loss).__name__) if callable(loss) else loss).lower()


def unit_weight(loss: Any, schema: Dict[str, Any]) -> float:
    """Return the weight that takes a quantity's units out of its loss, so that no target swamps another."""
    power = POWER_OF_UNITS.get(name_of(loss).replace("_", ""), 0)
    return float(schema.get("target_deviation") or 1) ** -power


def suits(given: Any, form: Dict[str, Any], units: int) -> bool:
    """Whether a loss or metric that was given for all targets can apply to this one, whose output has `units`."""
    name, has_labels = name_of(given).replace("_", ""), bool(form["classes"] or form.get("target_values"))
    if not re.search(FOR_CLASSES, name):
        return not form["classes"]
    if "categorical" in name:
        return has_labels and units > 1
    return has_labels and not ("binary" in name and form["classes"] and units > 1)


def unsuited(setting: str, name: str, forms: Sequence[Dict[str, Any]], where: str) -> Refusal:
    """Return the refusal of a setting that suits no target. `where` is the place for each target's own."""
    hint = f"Remove it, and Meadow chooses for each target. Or give each output its own in {where}."
    names = ", ".join(form["name"] for form in forms)
    return Refusal(f"training.{setting}: {name!r} suits none of the targets {names}", hint)
