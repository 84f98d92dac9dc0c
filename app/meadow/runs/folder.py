"""A run's folder, which holds all that is needed to resume the run."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Unpack, cast

from meadow import formats
from meadow.data.schema import Schema
from meadow.errors import InputError, MeadowError
from meadow.files import append_json_line, file_digest, locked, sync_tree, write_bytes, write_json
from meadow.frameworks import FRAMEWORKS, TENSORFLOW
from meadow.runs.record import LaunchFields, RunRecord, UpdateFields, as_in_0_2, is_from_0_2, new_record, settings_of
from meadow.settings import Training


def device_names(count: int) -> list[str]:
    return [f"device-{number}" for number in range(1, count + 1)]


def runs_in(folder: Path) -> list["RunFolder"]:
    """Return the runs, least recently changed first. An unreadable run is left out, so that it blocks no other."""
    return list(read_runs(folder))


def read_runs(folder: Path) -> dict["RunFolder", RunRecord]:
    """Return each run with its record, in the order of `runs_in`. A run may be deleted while this reads."""
    found = []
    for path in folder.glob("*/run.json"):
        with suppress(InputError, FileNotFoundError):
            found.append((path.stat().st_mtime_ns, run := RunFolder(path.parent), run.read()))
    return {run: record for _, run, record in sorted(found, key=lambda entry: entry[0])}


def unreadable_runs(folder: Path, readable: Iterable["RunFolder"]) -> list["RunFolder"]:
    """Return the folders that have trained a round, and whose run.json is lost, damaged or of a newer format."""
    known = {run.path for run in readable}
    trained = {file.parent for file in folder.glob("*/rounds.jsonl")}
    return [run for path in sorted(trained) if (run := RunFolder(path)).path not in known]


def unreadable(run: str) -> MeadowError:
    problem = f"the run {run} cannot be opened: its run.json is missing, damaged or from a newer Meadow"
    return MeadowError(problem, "Restore it from a copy or upgrade Meadow, or name another run.", "damaged")


class RunFolder:
    """The paths of a run's files, with access to its record and to the lines of its rounds."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.record = self.path / "run.json"
        self.rounds = self.path / "rounds.jsonl"
        self.schema = self.path / "schema.json"
        self.devices = self.path / "devices.json"
        self.confusion = self.path / "confusion.json"
        self.baseline = self.path / "baseline.json"
        self.sides = self.path / "split.npy"
        self.alone = self.path / "alone.json"
        self.sums = self.path / "sums.jsonl"  # which devices each secure sum has covered
        self.personal = self.path / "personal"  # what the devices of a one-machine run store, by name
        self.device_records = self.path / "device-records"  # the same devices' `Identity.records`, by name
        self.inputs = self.path / "inputs"
        self.code = self.inputs / "code"
        self.saved_model = self.inputs / "model"
        self.blueprint = self.inputs / "blueprint.json"
        self.strategy = self.inputs / "strategy"
        self.earlier = self.inputs / "earlier.json"
        self.frozen = self.inputs / "frozen.npz"
        self.initial = self.inputs / "initial.npz"
        self.checkpoints = self.path / "checkpoints"
        self.weights = self.path / "model.weights.h5"  # replaces model.keras for a model that Keras cannot save
        self.exports = self.path / "exports"
        self.logs = self.path / "logs"
        self.stop_request = self.logs / "stop"
        self.disk_full = self.logs / "disk-full"  # a marker: an empty file fits even on a full disk
        self.server_log = self.logs / "server.log"

    @property
    def framework(self) -> str:
        """The run's framework. If its record is lost, the model's file tells."""
        try:
            named = self.read()["settings"].get("framework")
        except (MeadowError, OSError, KeyError):
            named = next((name for name, each in FRAMEWORKS.items() if (self.path / each.model_file).exists()), None)
        return named if named in FRAMEWORKS else TENSORFLOW

    @property
    def model(self) -> Path:
        return self.path / FRAMEWORKS[self.framework].model_file

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.path))
            except BlockingIOError:
                raise InputError(f"the run {self.path} is training now", "Wait for it, or stop it first.") from None
            yield

    def create(self, run_id: str, settings: Training, **fields: Unpack[LaunchFields]) -> None:
        """Write the record of a queued run. Put the inputs in place first: a server starts any queued run it finds."""
        for folder in (self.inputs, self.checkpoints, self.logs):
            folder.mkdir(exist_ok=True)
        sync_tree(self.inputs)
        copied = sorted(file for file in self.inputs.rglob("*") if file.is_file())
        digests = {str(file.relative_to(self.inputs)): file_digest(file) for file in copied}
        write_json(self.record, new_record(run_id, settings, digests) | fields)

    def read(self) -> RunRecord:
        return cast(RunRecord, formats.read_versioned(self.record, formats.RUN))

    def update(self, **fields: Unpack[UpdateFields]) -> None:
        write_json(self.record, self.read() | fields)

    def discard(self, *keys: str) -> None:
        """Remove these keys from the record."""
        if (record := self.read()).keys() & set(keys):
            write_json(self.record, {key: value for key, value in record.items() if key not in keys})

    def requeue(self, **fields: Unpack[UpdateFields]) -> None:
        for folder in (self.checkpoints, self.logs):  # a copy may lack empty folders, and people delete logs
            folder.mkdir(exist_ok=True)
        self.stop_request.unlink(missing_ok=True)
        fields |= {"status": "queued", "error": None}
        self.update(**as_in_0_2(fields) if is_from_0_2(self.read()) else fields)

    def fail(self, error: MeadowError) -> None:
        self.update(status="failed", error=error.to_json())

    def mark_disk_full(self, error: MeadowError) -> None:
        self.disk_full.touch()
        with suppress(OSError):
            self.disk_full.write_text(error.message, "utf-8")

    def lack_of_room(self) -> str:
        with suppress(FileNotFoundError):
            if message := self.disk_full.read_text("utf-8", "replace"):
                return message
        return "the disk is full"

    def settings(self) -> Training:
        return Training.model_validate(settings_of(self.read()))

    def final_model(self) -> Path:
        return self.weights if self.weights.exists() and not self.model.exists() else self.model

    def personal_weights(self, device: str) -> Path:
        """Return where a device of a one-machine run keeps its personal model, if it chose that one."""
        return self.personal / device / "personal.npz"

    def frozen_schema(self) -> Schema | None:
        return Schema(**formats.read_versioned(self.schema, formats.SCHEMA)) if self.schema.exists() else None

    def local_devices(self) -> list[str]:
        """Return the names of a one-machine run's devices, once their number is known."""
        return device_names(cast(int, self.read()["local"]["devices"]))

    def read_rounds(self) -> list[dict[str, Any]]:
        """Return the lines of rounds.jsonl, up to the first that is incomplete or damaged."""
        return self.read_rounds_after(0)

    def read_rounds_after(self, known: int) -> list[dict[str, Any]]:
        """Return the lines after the first `known`. With 1,000 devices, parsing all would take longer than a round."""
        lines: list[dict[str, Any]] = []
        for text in self.rounds.read_bytes().split(b"\n")[known:-1] if self.rounds.exists() else ():
            try:
                line = json.loads(text)
            except ValueError:
                break
            if not isinstance(line, dict) or line.get("round") != known + len(lines) + 1:
                break
            lines.append(line)
        return lines

    def append_round(self, line: dict[str, Any]) -> None:
        append_json_line(self.rounds, line)

    def rewrite_rounds(self, lines: list[dict[str, Any]]) -> None:
        write_bytes(self.rounds, "".join(json.dumps(line) + "\n" for line in lines).encode())
