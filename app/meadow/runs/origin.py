"""How a run reads and splits its data. That depends on which Meadow began it, and on the run that it started from."""

import json
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel

from meadow import formats
from meadow.data.options import PRIVATE_SPLIT, Reading, SplitOrigin
from meadow.data.profile import Profile
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.runs.folder import RunFolder
from meadow.runs.profiles import profiles_of
from meadow.runs.record import RunRecord, is_from_0_2

Place = Literal["one machine", "devices"]


class Earlier(BaseModel):
    """What a run started with `--from` keeps of the earlier run."""

    format: int = formats.RUN
    data: Schema
    released_examples: dict[str, int] = {}  # by device, where Meadow 0.2 made the split
    profiles: dict[str, Profile] = {}  # by device, to tell drift by
    sides_kept_on: Place | None = None  # where the record of what it trained on is, if there is one


def place_of(record: RunRecord) -> Place | None:
    """Return where a run records which examples it trains on. A run of Meadow 0.2 does not."""
    return None if is_from_0_2(record) else "one machine" if "local" in record else "devices"


def earlier_of(run: RunFolder) -> Earlier | None:
    if not run.earlier.exists():
        return None
    earlier, record = Earlier(**formats.read_versioned(run.earlier, formats.RUN)), run.read()
    if earlier.sides_kept_on != place_of(record):
        earlier.data.split = _unknown_before(record, earlier.data.split)
    if (signature := record.get("signature")) and (split := earlier.data.split):
        signed = SplitOrigin(**json.loads(signature["job"])["split"], columns=split.columns)
        if not split.name.endswith(PRIVATE_SPLIT):  # the name must still show that the weights trained without privacy
            signed = signed.model_copy(update={"name": signed.name.removesuffix(PRIVATE_SPLIT)})
        if signed != split.model_copy(update={"unknown_before": None}):  # the devices would refuse the earlier split
            earlier.data.split, earlier.released_examples = _unknown_before(record, signed), {}
    return earlier


def reading_of(run: RunFolder) -> Reading:
    reading = Reading.of(settings := run.settings())
    if is_from_0_2(run.read()):
        return reading.changed(revision=1, split=None)
    if (earlier := earlier_of(run)) is None:
        brings_weights = (record := run.read())["started_from"] or settings.model.endswith((".keras", ".h5"))
        return reading.changed(split=_unknown_before(record, reading.split)) if brings_weights else reading
    reading = earlier.data.reading_again(reading)
    return reading.changed(image_shape=None) if settings.image_size else reading


def _unknown_before(record: RunRecord, origin: SplitOrigin | None) -> SplitOrigin | None:
    return origin and origin.model_copy(update={"unknown_before": record["id"]})


def released_examples(run: RunFolder) -> dict[str, int]:
    """Return how many examples each device had when Meadow 0.2 split them. Empty if 0.2 did not make the split."""
    if earlier := earlier_of(run):
        return earlier.released_examples
    with suppress(FileNotFoundError, InputError):
        if is_from_0_2(run.read()):
            devices = formats.read_versioned(run.devices, formats.RUN)["devices"]
            return {name: first_split(holding) for name, holding in devices.items()}
    return {}


def first_split(holding: dict[str, Any]) -> int:
    return int(holding.get("first_split", holding["train"] + holding["test"]))


def as_earlier(schema: Schema, run: RunFolder | None, own: SplitOrigin) -> Earlier:
    """Return what a new run keeps of the earlier `run`, which is None if only its schema is available.

    `own` is the new run's own split, which is used if the earlier one is unknown.
    """
    origin, counts, place = schema.split or own, {}, None
    with suppress(FileNotFoundError, InputError):
        if run and is_from_0_2(record := run.read()):
            reading = reading_of(run)
            origin = SplitOrigin(
                name=f"run-{record['id']}", seed=reading.seed, window=reading.window, released=reading.model_dump()
            )
        counts = released_examples(run) if run else {}
        place = place_of(run.read()) if run and schema.split else None
    origin = origin.with_columns(column.name for column in schema.columns)
    data = schema.model_copy(update={"split": origin})
    return Earlier(data=data, released_examples=counts, profiles=profiles_of(run), sides_kept_on=place)
