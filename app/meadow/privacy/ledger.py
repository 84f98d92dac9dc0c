"""A device's privacy ledger: what each run has spent of its training data's privacy."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from meadow import formats
from meadow.errors import MeadowError
from meadow.files import locked, sync, write_bytes, write_json
from meadow.privacy.accountant import Curve, Steps, curve_of, epsilon_of, to_epsilon
from meadow.privacy.count import as_steps
from meadow.privacy.past import UNKNOWN_PAST, WITHOUT_PRIVACY

DELTA = 1e-5  # of the total and the budget. It is fixed, since a larger delta would make the same spending look smaller
LOCK_WAIT = 30.0
RECOVER = (
    "Restore it from a copy, or state what it had spent with fleet ledger NAME --spent EPSILON. "
    "On one machine, start a new run with --from."
)


class Account(BaseModel):
    """What one run has spent."""

    model_config = ConfigDict(extra="forbid")

    count: int  # of training examples, with noise
    count_noise: float
    history: list[Steps] = []
    planned_for: float | None = None  # the run's epsilon at the last charge
    last_update: str | None = None  # the digest of the stored update, which that charge paid for

    @property
    def charges(self) -> list[Steps]:
        return [as_steps(self.count_noise), *self.history]

    def epsilon(self, delta: float) -> float:
        return epsilon_of(self.charges, delta)


class Accounts(BaseModel):
    model_config = ConfigDict(extra="forbid")

    carried_over: float = 0.0  # the epsilon that the operator stated for a lost ledger
    runs: dict[str, Account] = {}

    def total(self, more: Curve | float = 0.0) -> float:
        """Return the epsilon of all runs together, at DELTA, with `more` added to their curve."""
        curve = curve_of(each for account in self.runs.values() for each in account.charges)
        return self.carried_over + to_epsilon(curve + more, DELTA)


def lost(why: str) -> MeadowError:
    return MeadowError(f"its privacy ledger {why}, so it cannot tell what it has spent", RECOVER, "ledger_lost")


class Ledger:
    """One file, with a checksum, that is replaced whole. A marker outside its folder shows that it has existed."""

    def __init__(self, records: Path) -> None:
        self.records = records
        self.path = records / "privacy-ledger.json"
        self._marker = records.with_name(f".{records.name}-has-a-ledger")

    @property
    def has_existed(self) -> bool:
        return self.path.exists() or self._marker.exists()

    def create(self) -> None:
        """Start an empty ledger, unless there is or was one."""
        with self.locked():
            if not self.has_existed:
                self.write(Accounts())

    def read(self) -> Accounts:
        """Raise MeadowError if the ledger is missing or damaged."""
        try:
            document = json.loads(self.path.read_bytes())
            if document["format"] > formats.LEDGER:
                raise MeadowError("its privacy ledger is from a newer Meadow", "Upgrade Meadow.", "version")
            if document["format"] != formats.LEDGER or document["sha256"] != _checksum(document["accounts"]):
                raise lost("is damaged")
            return Accounts.model_validate(document["accounts"])
        except FileNotFoundError:
            raise lost("is missing") from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise lost("is damaged") from None

    def write(self, accounts: Accounts) -> None:
        """Put the accounts on disk. Hold the lock from before reading them."""
        content = accounts.model_dump(mode="json")
        write_json(self.path, {"format": formats.LEDGER, "sha256": _checksum(content), "accounts": content}, None)
        if not self._marker.exists():
            write_bytes(self._marker, b"")

    @contextmanager
    def locked(self) -> Iterator[None]:
        if not self.records.is_dir():
            self.records.mkdir(parents=True, exist_ok=True)
            sync(self.records.parent.parent)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.records, LOCK_WAIT))
            except BlockingIOError:
                hint = "Run one node for each folder of records."
                raise MeadowError("another process is using its privacy ledger", hint, "ledger_busy") from None
            yield

    def recover(self, spent: float) -> None:
        """Replace a lost ledger with one that starts at `spent`. The damaged file is kept beside it."""
        with self.locked():
            try:
                self.read()
            except MeadowError as error:
                if error.code != "ledger_lost":
                    raise
            else:
                raise MeadowError("its privacy ledger is intact", "Only a lost ledger can be replaced.", "input")
            if self.path.is_file():
                write_bytes(self.path.with_suffix(f".damaged-{time.time():.0f}"), self.path.read_bytes())
            self.write(Accounts(carried_over=spent))

    def summary(self) -> dict[str, Any]:
        """Return the total, and what it leaves out. Its `epsilon` is None unless the ledger can be read."""
        found: dict[str, Any] = {"state": "none", "epsilon": None, "delta": DELTA, "runs": None}
        try:
            accounts = self.read()
            found |= {"state": "ok", "epsilon": accounts.total(), "runs": len(accounts.runs)}
            if accounts.carried_over:  # two guarantees are added, and so are their deltas
                found["delta"] = 2 * DELTA
        except MeadowError:
            found["state"] = "lost" if self.has_existed else "none"
        marks = {"without_privacy": WITHOUT_PRIVACY, "unknown_past": UNKNOWN_PAST}
        return found | {key: (self.records / name).exists() for key, name in marks.items()}


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
