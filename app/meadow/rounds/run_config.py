"""What a run asks of each device."""

from typing import Any

from meadow.aggregation.pipeline import Aggregation
from meadow.runs.folder import RunFolder, is_from_0_2
from meadow.seeds import derive_seed
from meadow.settings import Training, value_in_round


class Job:
    def __init__(self, run: RunFolder) -> None:
        record, self.settings = run.read(), run.settings()
        self.run, self.is_0_2 = run, is_from_0_2(record)
        self.aggregation = Aggregation(self.settings.strategy, run.strategy)
        self._own = {name: self.settings.overridden(changes) for name, changes in record["overrides"].items()}
        self._is_check = record.get("check", False)

    def gpu_options(self, name: str) -> dict[str, Any]:
        return self._of(name).gpu_options

    def training(self, number: int, name: str, steps_before: int = 0) -> dict[str, Any]:
        settings = self._of(name)
        arguments = {
            "epochs": value_in_round(settings.epochs, number),
            "batch_size": value_in_round(settings.batch_size, number),
            "learning_rate": value_in_round(settings.learning_rate, number),
            "seed": derive_seed(settings.seed, "train", number, name),
            **self.aggregation.device_options,
            **({"steps_before": steps_before} if steps_before else {}),
        }
        if self._is_check:
            return arguments | {"epochs": 1, "steps": 1}
        return arguments | ({"time_budget": settings.time_budget} if settings.time_budget else {})

    def evaluation(self, number: int, name: str) -> dict[str, Any]:
        settings = self._of(name)
        steps = 1 if self._is_check else value_in_round(settings.evaluate_steps, number)
        return {"batch_size": value_in_round(settings.batch_size, number), "steps": steps}

    def evaluation_in_round(self, number: int, name: str) -> dict[str, Any]:
        is_last = number == self.settings.rounds and not self._is_check
        return self.evaluation(number, name) | ({"confusion": True} if is_last else {})

    def _of(self, name: str) -> Training:
        return self._own.get(name, self.settings)
