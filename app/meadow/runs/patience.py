"""Follows the test loss for `patience`: which round is the best, and how many have passed since."""

from typing import Any

Losses = dict[str, tuple[float, int]]  # by device, its loss and its number of examples


class Patience:
    """Compares two rounds on the devices that evaluated both, or a hard device's absence would look like a gain."""

    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._best_losses: Losses = {}
        self.best: int | None = None

    def add(self, line: dict[str, Any]) -> None:
        if not (losses := _losses(line)):
            return
        common = losses.keys() & self._best_losses.keys()
        gain = sum((self._best_losses[name][0] - losses[name][0]) * losses[name][1] for name in sorted(common))
        if gain > 0 or not common:
            self.best, self._best_losses = line["round"], losses

    def has_run_out(self, after_round: int) -> bool:
        return self.best is not None and after_round - self.best >= self._rounds


def _losses(line: dict[str, Any]) -> Losses:
    """Return the losses of the devices that train, or else the server's.

    Secure aggregation gives only the pooled loss, which can be compared with that of the very same devices.
    """
    entries = {name: device.get("evaluate", {}) for name, device in line["devices"].items()}
    losses = {
        name: (entry["metrics"]["loss"], entry["examples"])
        for name, entry in entries.items()
        if "loss" in entry.get("metrics", {})
    }
    if any(entry.get("left_out") == "skipped" for entry in entries.values()):
        return {}
    if not losses and "loss" in line.get("metrics", {}):
        return {" ".join(name for name, entry in entries.items() if "examples" in entry): (line["metrics"]["loss"], 1)}
    return losses or ({"": (line["server_metrics"]["loss"], 1)} if "loss" in line["server_metrics"] else {})
