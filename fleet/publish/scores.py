"""The scores that a plain `publish` shows. It never fails or waits long for them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fleet.publish.candidate import Candidate
from fleet.publish.registry import Registry
from fleet.remote.live import model_of
from fleet.remote.operations import operate
from meadow.errors import MeadowError
from meadow.text import list_names

LIMIT = 60.0
UNDO = "fleet publish --back goes back, and --if-better publishes only a better model."


@dataclass(frozen=True)
class Scores:
    comparison: dict[str, Any] | None = None  # the result of `compare`
    text: str = ""
    warning: str = ""


def scores_of(
    registry: Registry,
    candidate: Candidate,
    names: list[str],
    only: list[str] | None,
    metric: str | None,
    say: Callable[[str], None],
) -> Scores:
    live = None
    try:
        live = model_of((summary := registry.catch_up(names))["model"])
        wanted = {model_of(summary["devices"].get(name, {}).get("wanted")) for name in names}
        if live is None:
            return Scores(text="The server has no live model to compare this one with.")
        if {live, *wanted} - {None} == {candidate.store(registry.desk)}:
            return Scores(text="This is the live model already.")
        if not set(names) & set(registry.status["online"]):
            raise MeadowError("no device is connected to the server", "", "no_data")
        say(f"Comparing with the live model, for {LIMIT:g} s at most")
        arguments = candidate.comparing(registry.desk, metric, 0)
        comparison = operate(registry.desk, "compare", arguments, only, say, LIMIT)
        if "scores_withheld" in comparison and comparison["differences"]:
            return _judged(comparison)
        if None in (comparison["verdict"]["candidate"], comparison["verdict"]["live"]):
            raise MeadowError(comparison["verdict"]["reason"].rstrip("."), "", "no_data")
        return _compared(comparison)
    except MeadowError as error:
        text = f"The model was not compared with the live one: {error.message}."
        with suppress(MeadowError):
            if live and (record := registry.desk.ask("record", run_id=live.run))["model_round"] == live.round:
                return _recorded(text, candidate, record)
        return Scores(text=text)


def _compared(comparison: dict[str, Any]) -> Scores:
    verdict = comparison["verdict"]
    new, live = verdict["candidate"], verdict["live"]
    text = f"On {comparison['examples']:,} examples, {_both(verdict['metric'], new, live)}."
    if comparison["held_out"] != "known":
        text += " Either model may have trained on some of them."
    if new < live if comparison["higher_is_better"] else new > live:
        is_sure = any(each["beyond_chance"] for each in comparison["differences"] if each["model"] == 0)
        warning = "the new model is worse than the live one" + ", though that could be chance" * (not is_sure)
        return Scores(comparison, text, f"{warning}. {UNDO}")
    if verdict["code"] == "worse_on_a_device":
        return Scores(comparison, text, f"{verdict['reason']} {UNDO}")
    return Scores(comparison, text)


def _judged(comparison: dict[str, Any]) -> Scores:
    """The devices have sent verdicts, and no scores."""
    verdict, differences = comparison["verdict"], comparison["differences"]
    if any(each["verdict"] == "worse" for each in differences):
        return Scores(comparison, verdict["reason"], f"the new model is worse than the live one. {UNDO}")
    if names := [name for each in differences for name in each["much_worse_on"]]:
        return Scores(comparison, verdict["reason"], f"the new model is much worse on {list_names(names)}. {UNDO}")
    return Scores(comparison, verdict["reason"])


def _recorded(text: str, candidate: Candidate, live: Mapping[str, Any]) -> Scores:
    """Fall back on the scores with which the two runs ended."""
    record = candidate.run.read()
    if candidate.round not in ("final", record["model_round"]) or record["status"] != "completed":
        return Scores(text=text)
    for metric, sign in (("accuracy", 1), ("mae", -1), ("loss", -1)):
        new, old = record["metrics"].get(metric), live["metrics"].get(metric)
        if isinstance(new, int | float) and isinstance(old, int | float):
            text += f" In their own runs, each on its own test data, {_both(metric, new, old)}."
            is_lower = sign * (new - old) < 0
            return Scores(None, text, f"the new model may be worse than the live one. {UNDO}" * is_lower)
    return Scores(text=text)


def _both(metric: str, new: float, live: float) -> str:
    return f"the new model has {metric} {new:.4g}, and the live one {live:.4g}"
