"""What a run keeps for its report, beside the rounds: what each device holds, and which classes are confused."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from meadow import formats
from meadow.data.description import Description
from meadow.errors import InputError
from meadow.files import write_json
from meadow.server.replies import Result
from meadow.server.run_folder import RunFolder


def record_holdings(run: RunFolder, devices: Mapping[str, Description]) -> None:
    known: dict[str, Any] = {}
    with suppress(FileNotFoundError, InputError):  # a lost file is made again, as the devices join
        known = formats.read_versioned(run.devices, formats.RUN)["devices"]
    known |= {name: data.model_dump(include={"train", "test", "labels"}) for name, data in devices.items()}
    write_json(run.devices, {"format": formats.RUN, "devices": dict(sorted(known.items()))}, indent=None)


def record_confusion(run: RunFolder, number: int, results: Iterable[Result]) -> None:
    schema, counts = run.frozen_schema(), Counter[tuple[int, int]]()
    for result in results:
        for true, predicted, count in result.figures.confusion:
            if schema and max(true, predicted) < len(schema.classes):  # a model may have spare outputs
                counts[true, predicted] += count
    if counts:
        cells = [[*pair, count] for pair, count in sorted(counts.items())]
        write_json(run.confusion, {"format": formats.RUN, "round": number, "cells": cells}, indent=None)
