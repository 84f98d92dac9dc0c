"""One conclusion about a run, in plain words."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    topic: str  # stable, for programs that read our JSON
    tone: Literal["good", "plain", "warning", "bad"]
    headline: str
    detail: str = ""
    device: str | None = None
