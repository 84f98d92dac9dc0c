"""What a device tells the server that a run has cost it."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Field

from meadow.privacy.accountant import Steps, epsilon_of
from meadow.privacy.count import as_steps
from meadow.privacy.ledger import Account
from meadow.privacy.plan import as_uniform

STORED_UPDATE = "private-update"  # the file, among a device's records

Rate = Annotated[float, Field(gt=0, le=1)]
Noise = Annotated[float, Field(ge=0.01, le=1e5)]


class Spending(BaseModel):
    examples: Annotated[int, Field(ge=1, lt=2**53)]  # with noise
    count_noise: Noise
    history: Annotated[list[tuple[Rate, Noise, Annotated[int, Field(ge=1, lt=2**40)]]], Field(max_length=10_000)]

    @classmethod
    def of(cls, account: Account) -> Self:
        return cls(examples=account.count, count_noise=account.count_noise, history=[*account.history])

    @property
    def steps(self) -> list[Steps]:
        return [Steps(*each) for each in self.history]

    @property
    def charges(self) -> list[Steps]:
        return [as_steps(self.count_noise), *self.steps]

    def entry(self, delta: float) -> dict[str, Any]:
        """Return the device's entry in run.json. The server works the epsilon out itself."""
        uniform = as_uniform(self.steps, delta)._asdict() if self.history else {}
        epsilon = epsilon_of(self.charges, delta)
        return {"epsilon": epsilon, **uniform, **self.model_dump(mode="json")}
