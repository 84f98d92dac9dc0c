"""A command's result, host by host."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fleet.config.sections import SERVER
from meadow.errors import MeadowError

PARTLY = 3


@dataclass
class Outcome:
    status: str  # offline and failed make the exit status nonzero
    text: str
    details: dict[str, Any] = field(default_factory=dict)  # for --json
    lines: list[str] = field(default_factory=list)  # shown under the text
    error: MeadowError | None = None

    @classmethod
    def of(cls, result: "Self | MeadowError") -> Self:
        if isinstance(result, MeadowError):
            return cls("offline" if result.code == "offline" else "failed", result.message, error=result)
        return result

    def to_json(self) -> dict[str, Any]:
        return {"status": self.status, **self.details, **({"error": self.error.to_json()} if self.error else {})}


def outcomes(results: Mapping[str, Outcome | MeadowError]) -> dict[str, Outcome]:
    """Turn errors into outcomes. An offline server counts as failed, since the rest cannot be done without it."""
    known = {name: Outcome.of(result) for name, result in results.items()}
    if SERVER in known and known[SERVER].status == "offline":
        known[SERVER].status = "failed"
    return known


def exit_status(results: Mapping[str, Outcome]) -> int:
    failures = [
        result.error.exit_status if result.error else 1 for result in results.values() if result.status == "failed"
    ]
    return max(failures, default=PARTLY if any(result.status == "offline" for result in results.values()) else 0)
