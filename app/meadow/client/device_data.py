"""A device's data during a run. The files are read once, and then stay as they were for the run."""

import os
from functools import partial
from pathlib import Path

from meadow.data.dataset import Dataset
from meadow.data.decoding import OnProgress
from meadow.data.description import describe
from meadow.data.options import Declarations, Reading
from meadow.data.preparation import Preparation
from meadow.data.prepare import UserLoader, prepare
from meadow.data.private.description import form_misfit
from meadow.data.private.errors import withholding_reasons
from meadow.data.private.record import ON_A_DEVICE
from meadow.data.schema import Schema
from meadow.data.sides import Sides
from meadow.data.split_files import SplitFiles
from meadow.errors import InputError
from meadow.protocol.requests import Context
from meadow.trainer.front.options import FOLDER_VARIABLE


class DeviceData:
    def __init__(self, cache: Path, stays_up: bool) -> None:
        self.decoded, self.splits, self.scratch = cache / "data", cache / "splits", cache / "scoring"
        self.features = Path(os.environ.get(FOLDER_VARIABLE) or cache / "features").absolute()  # of frozen layers
        self._stays_up = stays_up
        self._preparation: Preparation | None = None
        self.datasets: dict[Path, Dataset] = {}  # a simulation's worker holds one for each device

    @property
    def is_preparing(self) -> bool:
        return self._preparation is not None

    def read(
        self, path: Path, context: Context, loader: UserLoader | None, wait: float, records: Path | None = None
    ) -> Dataset | float:
        """Return the data, or the share that is done if preparing takes over `wait` seconds.

        `records` is the device's own folder, in which a private run keeps its split.
        """
        preparation = self._start(path, context, loader, records)
        if not preparation.wait(wait if self._stays_up else None):
            return preparation.done
        self._preparation = None
        with withholding_reasons(bool(context.privacy)):
            self.datasets[path] = preparation.result.result()
        return self.datasets[path]

    def read_again(
        self, path: Path, context: Context, loader: UserLoader | None, schema: Schema, records: Path | None = None
    ) -> Dataset:
        """Read the data after a restart. Raise InputError if the files have changed and no longer fit the run."""
        preparation, self._preparation = self._start(path, context, loader, records), None
        with withholding_reasons(bool(context.privacy)):
            dataset, target = preparation.dataset(), context.data.target
        declared = context.privacy and Declarations.of(context.privacy)
        misfit = (
            form_misfit(dataset, schema, target, declared) if declared else schema.misfit(describe(dataset, target))
        )
        if misfit:
            raise InputError(f"its data has changed, and {misfit}", "Start a new run, with --from to keep the weights.")
        self.datasets[path] = dataset
        return dataset

    def cancel(self) -> None:
        if self._preparation:
            self._preparation.cancel()
        self._preparation = None

    def _start(self, path: Path, context: Context, loader: UserLoader | None, records: Path | None) -> Preparation:
        purpose = (context.run, path, context.data, bool(context.privacy))
        if self._preparation and self._preparation.purpose == purpose:
            return self._preparation
        self.cancel()
        reading = Reading(**context.data.reading)
        work = partial(self._prepare, path, context.run, reading, loader)
        if context.privacy:  # whatever the request says of reading
            reading = reading.changed(private=Declarations.of(context.privacy), revision=2)
            record = (records or self.splits) / ON_A_DEVICE
            work = partial(self._prepare_privately, path, context.run, reading, loader, record)
        self._preparation = Preparation(purpose, work, context.data.limit)
        return self._preparation

    def _prepare(
        self, path: Path, run: str, reading: Reading, loader: UserLoader | None, on_progress: OnProgress
    ) -> Dataset:
        if reading.split is None:
            return prepare(path, self.decoded, reading, loader, on_progress)
        (files := SplitFiles(self.splits, reading.split)).before_splitting()
        dataset = prepare(path, self.decoded, reading, loader, on_progress, files.record)
        files.note_run(run, dataset, reading)
        return dataset

    def _prepare_privately(
        self, path: Path, run: str, reading: Reading, loader: UserLoader | None, record: Path, on_progress: OnProgress
    ) -> Dataset:
        dataset = prepare(path, self.decoded, reading, loader, on_progress, record)
        if reading.split and record.exists():  # for comparisons, and for a run without privacy that starts from this
            (files := SplitFiles(self.splits, reading.split)).before_splitting()
            Sides(files.record).adopt(Sides(record))
            files.note_run(run, dataset, reading)
        return dataset
