"""The live model: the server's record of it, corrected by what the devices are seen to serve."""

import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fleet.config.run_request import RUNS
from fleet.exec_rpc import Program
from fleet.hosts.names import STATE
from fleet.hosts.pool import HostPool
from fleet.remote.operations import require_current
from fleet.remote.runs import copy_out, require_plain_id
from fleet.remote.serving import look_at_devices
from meadow.errors import InputError, MeadowError
from meadow.live.publications import LiveRecord, Serving
from meadow.live.state import ModelId, ServerState
from meadow.runs.folder import RunFolder

COPIES = RUNS / ".live"  # one level down, so that no copy counts as the latest run
OF_THE_FINAL_MODEL = ("recall", "threshold", "anomalies", "personal", "stopped_early")  # keys of run.json

Summary = dict[str, Any]  # as `LiveRecord.summary` returns it
Seen = Mapping[str, Serving | MeadowError]


def model_of(entry: Mapping[str, Any] | None) -> ModelId | None:
    """Return the model that a publication or a device's entry names."""
    return ModelId(entry["run"], entry["round"]) if entry and entry["run"] else None


def stored_path(model: ModelId) -> str:
    """Return the folder of a stored model, inside the server's container."""
    return str(ServerState(Path(STATE)).model(model).path)


def with_seen(desk: Program | None, summary: Summary | None, seen: Seen) -> Summary:
    """Return the server's summary with what was seen over SSH, which wins. Tell the server what is news to it."""
    served = {name: each for name, each in seen.items() if isinstance(each, Serving)}
    if desk and summary and any(_is_news(summary, name, each) for name, each in served.items()):
        with suppress(MeadowError):  # its disk may be full
            summary = desk.ask("note_serving", serving={name: each.model_dump() for name, each in served.items()})
    summary = summary or LiveRecord().summary()
    devices, live = dict(summary["devices"]), model_of(summary["model"])
    for name, each in served.items():
        known = devices.get(name, {"wanted": None, "error": None})
        error = known["error"] if each.model != model_of(known["wanted"]) else None
        devices[name] = known | each.model_dump() | {"on_live": bool(live and each.model == live), "error": error}
    return summary | {"devices": devices}


def _is_news(summary: Summary, name: str, serving: Serving) -> bool:
    known = summary["devices"].get(name)
    return known is not None and (serving.model != model_of(known) or bool(serving.model and not known["wanted"]))


def note_devices(pool: HostPool, desk: Program) -> Summary:
    """Read what every device serves, tell the server, and return its record."""
    return with_seen(desk, require_current(desk)["live"], look_at_devices(pool, pool.fleet.devices))


def live_summary(pool: HostPool, desk: Program, status: Mapping[str, Any]) -> Summary:
    """Return the server's record. If that is empty, ask the devices: Meadow 0.2 published without telling it."""
    summary = status.get("live")
    if summary and summary["history"]:
        return dict(summary)
    online = [name for name in pool.fleet.devices if name in status["online"]]
    return with_seen(desk, summary, look_at_devices(pool, online))


def live_model(pool: HostPool, desk: Program) -> ModelId:
    """Raise InputError if no model is live."""
    summary = live_summary(pool, desk, require_current(desk))
    if model := model_of(summary["model"]):
        return model
    for name, device in summary["devices"].items():
        if served := model_of(device):
            problem = f"the server has no live model, though {name} serves {served}"
            raise InputError(problem, "Publish that run's folder again, so that the server has it.")
    raise InputError("no model is live", "Name a run, or publish one first.")


def is_made_here(run: RunFolder) -> bool:
    """Whether no server can have written the run. `pull` keeps no record that says so. The live model's copy may."""
    return bool(run.read().get("local")) and run.path.resolve().parent.name != COPIES.name


def pull_model(desk: Program, model: ModelId) -> RunFolder:
    """Copy a stored model here, as a run whose final model it is."""
    require_plain_id(model.run)
    copy, draft = RunFolder(COPIES / model.folder_name), RunFolder(COPIES / secrets.token_hex(4))
    try:
        copy_out(desk, stored_path(model), draft.path)
        if draft.read()["model_round"] != model.round:
            _make_final(draft, model.round)
        draft.update(status="completed", best_round=model.round)
        shutil.copytree(draft.path, copy.path, dirs_exist_ok=True)  # its exports and its report stay
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
    return copy


def _make_final(run: RunFolder, round: int) -> None:
    """Make the run end with this round, so that no later round's figures pass for its model's."""
    run.rewrite_rounds(lines := run.read_rounds()[:round])
    line = lines[-1] if len(lines) == round else {}
    run.discard(*OF_THE_FINAL_MODEL)
    run.update(model_round=round, rounds_completed=len(lines), seconds=sum(each["seconds"] for each in lines))
    run.update(metrics=line.get("metrics", {}), server_metrics=line.get("server_metrics", {}))
    for file in (run.confusion, run.baseline):
        file.unlink(missing_ok=True)
