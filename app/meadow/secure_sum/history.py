"""A device's record of the sums that it helped to unmask.

The difference of two sums of one round is the update of whoever was in only one of them. So a device helps with one set
of devices in a round, however often the round is repeated.
"""

import json
from collections.abc import Collection
from pathlib import Path

from meadow.errors import MeadowError
from meadow.files import write_json
from meadow.secure_sum.session import Session, digest

OTHER_SUM = "other_sum"


def claim(records: Path, session: Session, survivors: Collection[str]) -> None:
    """Write the set to disk. Raise MeadowError if the round already has another."""
    path = records / "sums" / f"{digest(session.run).hex()[:32]}.json"
    keys = [f"{session.round} {part}" for part in session.purpose.split("+")]  # a part may be summed alone, too
    members = digest(sorted(survivors)).hex()[:32]
    try:
        sums = dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise MeadowError(f"its record of this run's sums, {path}, is damaged", "Start a new run.", "damaged") from None
    if any(sums.get(key, members) != members for key in keys):
        problem = "it has helped to unmask this round for another set of devices"
        raise MeadowError(problem, "The difference of two such sums could show one device's update.", OTHER_SUM)
    if not sums.keys() >= set(keys):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, sums | dict.fromkeys(keys, members), indent=None)
