"""A run's model in each format that some device needs, exported once and packed for sending."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fleet.exec_rpc import Program, running_desk
from fleet.hosts.names import STATE
from fleet.hosts.pool import HostPool
from fleet.remote.live import stored_path
from fleet.remote.runs import copy_out
from fleet.results.export import exporter_of
from fleet.results.signed_run import checked_copy, operators_pins
from meadow.delivery.archive import Package, pack
from meadow.delivery.choice import ModelChoice, choose_model
from meadow.delivery.fallback import QUANTIZABLE
from meadow.errors import MeadowError
from meadow.export.false_alarms import quantization_notes
from meadow.frameworks import require_installed
from meadow.live.state import ModelId
from meadow.runs.folder import RunFolder

__all__ = ["EXPORT_LIMIT", "Package", "Packages"]

EXPORT_LIMIT = 3600


class Packages:
    """Exports and packs a run on demand. The server exports its own runs, unless the fleet takes only signed jobs."""

    def __init__(
        self,
        crew: HostPool,
        run: RunFolder,
        round: str | int,
        quantize: str | None,
        scratch: Path,
        say: Callable[[str], None],
        stored: ModelId | None = None,
        is_copy: bool = False,
    ) -> None:
        """`stored` is the model on the server, where training cannot delete it. With `is_copy`, `run` came from it."""
        self._run, self._round, self._quantize, self._scratch, self._say = run, round, quantize, scratch, say
        self.is_signed, self._server = crew.fleet.signed_jobs, None
        if self.is_signed:
            self._run = run = checked_copy(run, operators_pins(crew), round, scratch / "run")
        else:
            self._server = _exporter(running_desk(crew)) if is_copy else _server_with(crew, run)
        self._there = stored_path(stored) if stored else f"{STATE}/runs/{run.read()['id']}"
        self.framework = run.framework
        if self._server is None:
            require_installed(self.framework)
        self._record = run.read()
        self._made: dict[tuple[str, str | None], Package | MeadowError] = {}
        self._lock = threading.Lock()

    def choice_for(self, device: str) -> ModelChoice:
        return choose_model(self._record, self._round, device)

    def get(self, form: str, device: str | None = None) -> Package:
        """Return the package with the threshold of `device`, or with None the one that the fleet shares."""
        with self._lock:
            if (form, device) not in self._made:
                self._say(f"Exporting as {form}" + f", with the threshold of {device}" * bool(device))
                try:
                    self._made[form, device] = self._pack(form, device)
                except MeadowError as error:  # an offline server must not mark the device as offline
                    code = "server_offline" if error.code == "offline" else error.code
                    self._made[form, device] = MeadowError(f"as {form}: {error.message}", error.hint, code)
        if isinstance(made := self._made[form, device], MeadowError):
            raise made
        return made

    def _pack(self, form: str, device: str | None) -> Package:
        name = f"{form}-{device}" if device else form
        folder, archive = self._scratch / name, self._scratch / f"{name}.tar"
        quantize = self._quantize if form in QUANTIZABLE else None
        if self._server:
            there, out = self._there, f"{STATE}/cache/published/{form}"
            options = {"quantize": quantize} | ({"device": device} if device else {})  # Meadow 0.2 takes no device
            result = self._server.ask("export", run=there, format=form, round=self._round, out=out, **options)
            copy_out(self._server, out, folder)
        else:
            with exporter_of(self._run) as exporter:
                result = exporter.export(form, self._round, folder, quantize, device=device)
        for note in quantization_notes(result):
            self._say(note)
        return pack(folder, archive)


def _server_with(pool: HostPool, run: RunFolder) -> Program | None:
    """Return the server's exporter, if the server has this same run."""
    here = run.read()
    with suppress(MeadowError):
        desk = running_desk(pool)
        if desk.ask("record", run_id=here["id"])["launched"] == here["launched"]:
            return _exporter(desk)
    return None


def _exporter(desk: Program) -> Program:
    return Program(desk.host, desk.container, "meadow.export", EXPORT_LIMIT)
