"""`fleet schedule`."""

from typing import Annotated, Any

import typer

from fleet.cli.hosts import Session, session
from fleet.cli.live_text import time_text
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Only
from fleet.config.run_request import Request
from fleet.deploy.guard import changing
from fleet.exec_rpc import running_desk
from fleet.local.run_names import check_name
from fleet.remote.live import note_devices
from fleet.remote.operations import require_current
from fleet.remote.schedule import check_schedule, device_warnings, hand_over
from fleet.remote.schedule_notice import announce_schedule
from meadow.errors import InputError
from meadow.runs.record import UNFINISHED


def schedule(
    off: Annotated[bool, typer.Option("--off", help="End the schedule, and stop its run.")] = False,
    now: Annotated[bool, typer.Option("--now", help="Also train at once, to try it out.")] = False,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="A name for its runs.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Have the server train and publish at set times.

    At each time of schedule.cron, the server trains from the live model,
    and publishes the result if it is better. Run this again after you
    change the job or the schedule.

    Examples:
    $ fleet schedule --set 'schedule.cron=0 2 * * *'
    $ fleet schedule --off
    """
    with session(config, assignments, only, as_json, debug) as at:
        if off and (now or name or only):
            raise InputError("--off takes no --now, --name or --only", "Leave them out, or leave out --off.")
        if off:
            _turn_off(at)
        else:
            _turn_on(at, Request(config, assignments or ()), at.devices if only else None, name, now)


def _turn_on(at: Session, request: Request, only: list[str] | None, name: str | None, now: bool) -> None:
    check_schedule(at.config)
    if name is not None:
        check_name(name)
    if not at.devices:
        raise InputError("there is no device to train on", "Add one with fleet add, or check --only.")
    desk, say = running_desk(at.crew), at.output.console.print
    with changing(at.crew, "schedule"):
        served = note_devices(at.crew, desk)["devices"]  # a model that Meadow 0.2 published becomes the live one
        status = desk.ask("status")
        handed = hand_over(desk, at.config, request, only, name, now, at.crew)
    handed["warnings"] += device_warnings(at.config.fleet, at.devices, served)
    at.output.document = {"status": "done", **handed}
    settings, first = handed["schedule"]["settings"], handed["schedule"]["next"]
    say(f"The server has the job, and trains at {settings['cron']} in {settings['timezone']}.")
    say(_beginning(status) if now else f"The first run is at {time_text(first, settings['timezone'])}.")
    for warning in handed["warnings"]:
        say(f"Warning: {warning}", style="yellow")
    say("fleet status shows how each night went, and fleet schedule --off ends this.")


def _beginning(status: dict[str, Any]) -> str:
    """Say what comes of --now, given the server's status just before."""
    if night := status["schedule"]["current"]:
        return f"The schedule is at work on {night['run']}, so --now starts nothing. Repeat it when that has ended."
    if (run := status["run"]) and run["status"] in UNFINISHED:
        return f"The first run begins when {run['id']} has ended."
    return "The first run begins now."


def _turn_off(at: Session) -> None:
    warnings = announce_schedule(at.crew, None) if at.config.fleet.signed_jobs else []  # even if the server is down
    for warning in warnings:
        at.output.console.print(f"Warning: {warning}", style="yellow")
    desk = running_desk(at.crew)
    was_on = require_current(desk)["schedule"]["on"]
    ended = desk.ask("end_schedule")
    at.output.document = {"status": "done", "schedule": ended, "warnings": warnings}
    is_publishing = ended["current"] and ended["current"]["step"] == "publishing"
    live = "A promotion is under way, and will finish." if is_publishing else "The live model stays."
    at.output.console.print(f"The schedule is off. {live}" if was_on else "There is no schedule.")
