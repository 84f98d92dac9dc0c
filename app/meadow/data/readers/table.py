"""CSV and JSON Lines files, as an array with a column for each input. Numbers stay raw, and a category is an index."""

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from meadow.data.decoding import Decoding, Files
from meadow.data.overview import ColumnUse, Role
from meadow.data.private.column_types import HeldOutTypes
from meadow.data.private.record import PrivateRecord
from meadow.data.private.row_sides import RowSides
from meadow.data.private.table_rows import PrivateTable
from meadow.data.readers.anomaly_labels import NAME_FOR_NORMAL, label_like
from meadow.data.readers.bad_files import BadFile, unopenable
from meadow.data.readers.cells import category
from meadow.data.readers.column_types import ColumnTypes
from meadow.data.readers.file_users import users_of_files
from meadow.data.readers.folders import TEST, is_named
from meadow.data.readers.json_lines import JsonSheet, open_sheet
from meadow.data.readers.label_columns import NO_LABEL
from meadow.data.readers.log_files import is_surely_a_log
from meadow.data.readers.sheet import Row, Sheet, key_of
from meadow.data.readers.table_rows import Table
from meadow.data.readers.times import CLOCK_NAME, Clock
from meadow.errors import InputError

__all__ = ["NO_LABEL", "Table", "category", "read"]


def read(files: Files, decoding: Decoding) -> None:
    reading = decoding.reading
    if reading.horizon and not reading.label:
        raise InputError("training.horizon needs a column to forecast", "Name one or several in training.label.")
    part_of = _open_sheets(files, decoding)
    sheets = list(part_of)
    labels = {key: sheet.names[sheet.positions[key]] for sheet in reversed(sheets) for key in sheet.labels}
    answers = _answer_columns(sheets, labels, decoding) if reading.target == "anomalies" else []
    candidates = _input_names(sheets, [*labels, *answers], decoding)
    counted = [*dict.fromkeys([*candidates, *labels, *_possible_times(sheets[0], decoding)])]
    record = PrivateRecord(decoding.sides if reading.private else None)
    identifying = list(map(key_of, record.index.columns or (reading.split and reading.split.columns) or candidates))
    sides = partial(RowSides, decoding, record, identifying, "_test" in part_of.values())
    types = HeldOutTypes(decoding, part_of, sides()) if reading.private else ColumnTypes(decoding)
    for sheet, rows in _pass(sheets, decoding, first=True):
        types.count(sheet, rows, [key for key in counted if key in sheet.positions])
    if isinstance(types, HeldOutTypes):
        types.require_known([*candidates, *(labels if reading.target != "anomalies" else ())])
    for key in labels if reading.target != "anomalies" else ():
        types.check_label(key)
    names = {key: name for key, name in candidates.items() if not types.rows or types.is_usable(key, name)}
    if not names:
        raise InputError(f"{decoding.path} has no column to learn from", "Check training.inputs and training.ignore.")
    decoding.require_room(types.rows * (8 * len(names) + 32))
    clock = types.clock(counted)
    decoding.overview.columns = _uses(sheets[0], labels, candidates, names, types, clock, decoding)

    users = users_of_files({sheet.file: part for sheet, part in part_of.items()}, decoding)
    given = names, types, decoding, clock, identifying, users
    table = PrivateTable(*given, sides()) if reading.private else Table(*given)
    for sheet, rows in _pass(sheets, decoding, first=False):
        table.add(part_of[sheet], sheet, rows)
    table.finish()
    decoding.layout.empty_columns = [name for key, name in candidates.items() if types.kind(key) == "empty"]
    if "" in files and len(sheets) > 1 and (named := [each for each in sheets if is_named(each.file.stem, TEST)]):
        fix = "To test on it alone, put the other files in a folder train/ and it in test/"
        decoding.note(f"Warning: {decoding.shown(named[0].file)} is split like any other file. {fix}")


def _open_sheets(files: Files, decoding: Decoding) -> dict[Sheet, str]:
    """Return each sheet with its part. An unreadable file is left out, but raise BadFile if most are unreadable."""
    sheets: dict[Sheet, str] = {}
    for part, found in files.items():
        bad: dict[Path, BadFile] = {}
        for file in found:
            try:
                if file.stat().st_size:
                    (sheet := open_sheet(file, decoding)).require_text()
                    sheets[sheet] = part
                    decoding.on_progress(0)
                else:
                    decoding.note(f"{decoding.shown(file)} is empty")
            except BadFile as error:
                bad[file] = error
            except OSError as error:
                bad[file] = unopenable(file, error)
        good, logs = sum(each == part for each in sheets.values()), list(filter(is_surely_a_log, bad))
        if bad and (not good or sum(file.parent == found[0].parent for file in logs) > good):
            raise bad[(logs or list(bad))[0]]
        decoding.unread.update(bad)
        for file, problem in bad.items():
            decoding.leave_out(decoding.shown(file), problem.reason)
    if not sheets:
        raise InputError(f"{decoding.path} is empty", "Give it a header line and rows.")
    usual = Counter(frozenset(sheet.positions) for sheet in sheets).most_common(1)[0][0]
    for sheet in [sheet for sheet in sheets if sheet.positions.keys() != usual and not next(sheet.batches(), None)]:
        decoding.unread.add(sheet.file)
        decoding.leave_out(decoding.shown(sheet.file), "its header differs from the others', and no line fits it")
        del sheets[sheet]
    return sheets


def _possible_times(sheet: Sheet, decoding: Decoding) -> list[str]:
    """Return the columns that may hold the time, which orders the rows even if it is not an input."""
    time = key_of(decoding.reading.time)
    return [key for key in sheet.positions if key == time or (time == "auto" and CLOCK_NAME.fullmatch(key))]


def _answer_columns(sheets: Sequence[Sheet], labels: dict[str, str], decoding: Decoding) -> list[str]:
    """Return the columns that would tell the model which rows are anomalies, and say how each is used."""
    reading = decoding.reading
    names = {key: sheet.names[place] for sheet in sheets for key, place in sheet.positions.items()}
    if reading.label and not labels:
        nearest = difflib.get_close_matches(reading.label, names.values(), 1)
        problem = f"there is no column {reading.label!r}, which training.label names, so no row has a label"
        decoding.note(f"Warning: {problem}. Did you mean {nearest[0]!r}?" if nearest else problem)
    for name in (name for key, name in labels.items() if NAME_FOR_NORMAL.fullmatch(key)):
        decoding.note(f"in the label {name!r}, 1, true and yes are taken to mean normal")
    for key in (answers := label_like(names, reading)):
        if key not in labels:
            decoding.note(f"the column {names[key]!r} is named like a label, and is no input unless in training.inputs")
        elif not reading.label:
            use = "It only judges the model, and is no input unless in training.inputs"
            decoding.note(f"the column {names[key]!r} is taken for the label of anomalies. {use}")
    return answers


def _input_names(sheets: Sequence[Sheet], labels: list[str], decoding: Decoding) -> dict[str, str]:
    """Return the candidate inputs' names by key, in the order of training.inputs or else of the first file."""
    reading, first = decoding.reading, sheets[0]
    needed = {"inputs": reading.inputs, "categorical": reading.categorical}
    # A device's own files need not have the user column.
    has_users = any(key_of(reading.user_column or "") in sheet.positions for sheet in sheets)
    needed["partition.column"] = (reading.user_column or "",) if has_users else ()
    for setting, names in needed.items():
        for sheet in sheets:
            for name in names:
                if key_of(name) not in sheet.positions:
                    nearest = difflib.get_close_matches(name, sheet.names, 1)
                    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"It has {', '.join(sheet.names[:30])}."
                    raise InputError(f"{sheet.file} has no column {name!r}, which training.{setting} names", hint)
    if not reading.horizon and (both := [key for key in labels if key in map(key_of, reading.inputs)]):
        raise InputError(f"training.inputs names the label, {both[0]!r}", "Take it out of training.inputs.")
    forecast = first.labels if reading.horizon else []  # their own past is an input
    unwanted = {*labels, *map(key_of, (*reading.ignore, *needed["partition.column"]))} - {*forecast}
    found = {key: sheet.names[place] for sheet in reversed(sheets) for key, place in sheet.positions.items()}
    keys = list(dict.fromkeys(map(key_of, reading.inputs))) or [key for key in first.positions if key not in unwanted]
    keys += [key for key in forecast if key not in keys]
    for sheet in sheets:
        differing = set() if reading.inputs else (sheet.positions.keys() - unwanted) ^ set(keys)
        if isinstance(sheet, JsonSheet):  # a key that a file never has is a missing value
            keys, differing = keys + sorted(differing - set(keys)), set()
        if reading.target != "anomalies":
            differing |= {first.label} ^ {sheet.label}
        if differing:
            hint = "Name the columns to use in training.inputs, or those to leave out in training.ignore."
            hint += " Or set training.subfolders to false." * (sheet.file.parent != first.file.parent)
            raise InputError(f"only one of {first.file} and {sheet.file} has the column {min(differing)!r}", hint)
    for name in reading.ignore:
        if not any(key_of(name) in sheet.positions for sheet in sheets):
            decoding.note(f"there is no column {name!r}, which training.ignore names")
    return {key: found[key] for key in keys}


def _uses(
    first: Sheet,
    labels: dict[str, str],
    candidates: dict[str, str],
    inputs: dict[str, str],
    types: ColumnTypes,
    clock: Clock,
    decoding: Decoding,
) -> list[ColumnUse]:
    roles: dict[str, Role] = dict.fromkeys(candidates, "unused")
    roles.update(dict.fromkeys(clock.keys, "time"))
    roles.update(dict.fromkeys(inputs, "input"))
    roles[key_of(decoding.reading.user_column or "")] = "user"
    roles.update(dict.fromkeys(labels, "label"))
    uses, names = [], {key: first.names[place] for key, place in first.positions.items()}
    for key, name in (names | candidates | labels).items():
        uses.append(use := ColumnUse(name=name, role=roles.get(key, "ignored")))
        if use.role in ("ignored", "user"):
            continue
        kind = types.kind(key)
        use.type = "time" if use.role == "time" or kind == "date" else "number" if types.is_numeric(key) else "category"
        use.type = "empty" if kind == "empty" and use.role == "unused" else use.type
        use.missing = types.missing_share(key)
    return uses


def _pass(sheets: Sequence[Sheet], decoding: Decoding, first: bool) -> Iterator[tuple[Sheet, list[Row]]]:
    total, before = sum(sheet.file.stat().st_size for sheet in sheets), 0
    for sheet in sheets:
        for rows, position in sheet.batches(report=not first):
            decoding.on_progress((0 if first else 0.5) + min((before + position) / total, 1) / 2)
            yield sheet, rows
        before += sheet.file.stat().st_size
