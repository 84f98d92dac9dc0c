"""Finds the models that `fleet evaluate` names, and has them scored on the devices or on this machine."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fleet.config.run_request import data_path
from fleet.exec_rpc import Program, running_desk
from fleet.hosts.pool import HostPool
from fleet.local.run_names import LIVE, means_live
from fleet.local.workspace import workspace
from fleet.remote.live import live_model, live_summary, model_of
from fleet.remote.models import store_on_server
from fleet.remote.operations import operate, require_current
from fleet.results.find import find_run, has_fleet, is_live
from fleet.results.signed_run import safe_to_run
from meadow.errors import InputError, MeadowError
from meadow.frameworks import require_installed
from meadow.live.models import model_id
from meadow.live.state import ModelId

Say = Callable[[str], None]


def evaluate_on_fleet(
    pool: HostPool,
    config: Path | None,
    named: Sequence[str],
    round: str,
    metric: str | None,
    only: list[str] | None,
    say: Say,
) -> dict[str, Any]:
    status = require_current(desk := running_desk(pool))
    live = model_of(live_summary(pool, desk, status)["model"])
    if named:
        models = [_stored(pool, desk, config, word, round) for word in named]
    else:
        latest = _stored(pool, desk, config, None, round)
        models = [latest, live] if live and live != latest else [latest]
    return operate(desk, "evaluate", {"models": models, "metric": metric}, only, say)


def _stored(pool: HostPool, desk: Program, config: Path | None, word: str | None, round: str) -> ModelId:
    return live_model(pool, desk) if means_live(word) else store_on_server(desk, find_run(word, config), round)


def evaluate_on_data(
    config: Path | None, named: Sequence[str], round: str, metric: str | None, data: Path, say: Say
) -> dict[str, Any]:
    from meadow.comparison.on_this_machine import evaluate_here  # HDF5 and Pillow would slow every command's start

    if not (data := data_path(str(data)).expanduser()).exists():
        raise InputError(f"--data {data} does not exist", "Name a file or a folder on this machine, or `sample`.")
    words: list[str | None] = [*named] or [None]
    runs = [(find_run(word, config), is_live(word)) for word in words]
    if not named and has_fleet(config):
        try:
            live_run = find_run(LIVE, config)
            require_installed(live_run.framework, "scoring it")
            runs.append((live_run, True))
        except MeadowError as error:
            say(f"The live model is left out: {error.message}.")
    order = sorted(range(len(runs)), key=lambda at: not runs[at][1])  # the others are compared with the first
    models = [(run, model_id(run, "final" if live else round).round) for run, live in (runs[at] for at in order)]
    with workspace() as work, ExitStack() as stack:
        models = [(stack.enter_context(safe_to_run(run, config, number)), number) for run, number in models]
        result: dict[str, Any] = evaluate_here(models, data.absolute(), metric, work, say)
    result["models"] = [result["models"][order.index(at)] | {"live": live} for at, (_, live) in enumerate(runs)]
    for each in result["differences"]:
        each |= {key: order[each[key]] for key in ("model", "against")}
    return result
