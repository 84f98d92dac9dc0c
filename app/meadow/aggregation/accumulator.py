"""A round's updates, as they come in."""

from dataclasses import replace

from meadow.protocol.replies import Result
from meadow.strategies import Update
from meadow.strategies.mean import RunningMean


class Harvest:
    def __init__(self, size: int, mean_only: bool) -> None:
        """With `mean_only` it holds no update, so its memory does not grow with the fleet."""
        self._mean = RunningMean(size) if mean_only else None
        self._kept: dict[str, Update] = {}

    def take(self, name: str, result: Result) -> Result:
        """Returns the result without its weights."""
        assert result.weights is not None
        figures = result.figures
        update = Update(name, result.weights, figures.examples, figures.metrics, figures.done or 1.0)
        if self._mean:
            self._mean.add(update.weights, update.say)
        else:
            self._kept[name] = update
        return replace(result, weights=None)

    def updates(self) -> list[Update]:
        return (
            [Update("all", self._mean.value(), 1)] if self._mean else [self._kept[name] for name in sorted(self._kept)]
        )
