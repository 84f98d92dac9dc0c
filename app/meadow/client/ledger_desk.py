"""Shows, starts or recovers a device's ledger. `fleet` runs this in the device's container."""

from pathlib import Path
from typing import Any

from meadow.pins import read_pins
from meadow.privacy.ledger import Ledger
from meadow.process.exec_rpc import answer


def show(records: str, pins: str | None = None) -> dict[str, Any]:
    budget = read_pins(Path(pins)).privacy_budget if pins and Path(pins).exists() else None
    return Ledger(Path(records)).summary() | {"budget": budget}


def create(records: str) -> dict[str, Any]:
    Ledger(Path(records)).create()
    return show(records)


def recover(records: str, spent: float) -> dict[str, Any]:
    Ledger(Path(records)).recover(spent)
    return show(records)


if __name__ == "__main__":
    answer({"show": show, "create": create, "recover": recover}.__getitem__)
