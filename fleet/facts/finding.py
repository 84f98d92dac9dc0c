"""A problem that was found on a host, with its fix."""

from dataclasses import asdict, dataclass
from typing import Literal, Self

from meadow.errors import MeadowError


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning"]
    code: str
    message: str
    hint: str

    @classmethod
    def of(cls, error: MeadowError, code: str | None = None) -> Self:
        return cls("error", code or error.code, error.message, error.hint)

    @property
    def as_warning(self) -> str:
        return f"warning: {self.message}. {self.hint}"

    def to_json(self) -> dict[str, str]:
        return asdict(self)
