"""The run as the dashboard shows it: how far it is, its score, its notices and its drift."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

from fleet.dashboard.devices import activities
from fleet.dashboard.known import Known
from fleet.dashboard.words import Columns, capital, columns, minute, moment
from fleet.report.findings.finding import Finding
from fleet.report.findings.withheld import why_withheld
from fleet.report.metrics import single_values
from fleet.report.run import Run
from fleet.report.words import count, duration, figures, natural_order, sentence
from meadow.privacy import statement
from meadow.rounds.new_data import NO_NEW_DATA

SCORED_ON = {"test": "the devices' test data", "server": "the server's data", "train": "the training data"}
SCORES_SHOWN = 4
TONES: dict[str, Literal["good", "plain", "bad"]] = {"completed": "good", "stopped": "plain", "failed": "bad"}


def run_card(known: Known) -> Finding:
    if not (record := known["record"]):
        if known["unreadable"] or known["damaged_runs"]:
            return Finding("run", "plain", "No run can be shown", "")
        command = "fleet train" if known.is_fleet else "fleet local"
        return Finding("run", "plain", "No run yet", f"It shows here as soon as {command} starts one.")
    rounds, total = known.rounds, record["settings"]["rounds"]
    done = f"{rounds.count:,} of {count(total, 'round')}"
    if rounds.is_loading:
        return Finding("run", "plain", "Loading the run", f"{done} so far.")
    if known["abandoned"]:
        why = "No process seems to be training it. If it was killed, --resume carries it on."
        why = "This is a copy. Run fleet dashboard with no folder to follow the server." if "fleet" in record else why
        return Finding("run", "warning", f"Not advancing, after {done}", f"{why} {_score(known)}".strip())
    if known.is_training:
        headline = "Queued" if record["status"] == "queued" else f"Training: {done} done"
        return Finding("run", "plain", headline, " ".join(filter(None, [_activity(known), _score(known)])))
    if (error := record.get("error")) and error["code"] == NO_NEW_DATA:
        return Finding("run", "plain", "Skipped", sentence(capital(error["message"])))
    tone, word = TONES[record["status"]], capital(record["status"])
    details = [error and f"{sentence(capital(error['message']))} {error['hint']}", _score(known)]
    details += ["It stopped early, since the loss no longer fell."] * (
        tone == "good" and bool(record.get("stopped_early"))
    )
    return Finding("run", tone, f"{word} after {done}", " ".join(filter(None, details)))


def _activity(known: Known) -> str | None:
    if not known["now"] or known["record"]["status"] == "queued":
        return None
    states = Counter(state.partition(",")[0] for state in activities(known).values())
    devices = ", ".join(f"{number:,} {state.replace('_', ' ')}" for state, number in sorted(states.items()))
    return f"{known['now']['activity']}{f' ({devices})' * bool(devices)}."


def _score(known: Known) -> str:
    """Return the score of a finished run's model, which need not be the last round's, or else the latest score."""
    record, rounds = known["record"], known.rounds
    scored = [
        (source, rounds.scored_in[source], rounds.scores[source]) for source in SCORED_ON if source in rounds.scores
    ]
    if record["status"] == "completed" and record.get("model_round"):
        finals = (("test", record["metrics"]), ("server", record["server_metrics"]))
        scored[:0] = [(source, record["model_round"], single_values(metrics)) for source, metrics in finals if metrics]
    withheld = why_withheld(_as_run(known))
    if not scored:
        return withheld
    source, number, scores = scored[0]
    shown = dict(sorted(scores.items(), key=lambda score: score[0] not in ("accuracy", "loss"))[:SCORES_SHOWN])
    what = "a reconstruction error of " * _as_run(known).finds_anomalies
    return f"Round {number} has {what}{figures(shown)} on {SCORED_ON[source]}. {withheld}".strip()


def run_facts(known: Known) -> dict[str, Any] | None:
    if not (record := known["record"]):
        return None
    facts = [record.get("name"), record["id"], Path(record["settings"]["model"]).name]
    facts += [f"started {minute(record['launched'])}" + " by the schedule" * ("scheduled" in record)]
    facts += [known.rounds.count and f"{duration(known.rounds.seconds / known.rounds.count)} a round"]
    facts += [statement.brief(record)]
    return {"id": record["id"], "facts": " · ".join(filter(None, facts)), "bestRound": _as_run(known).best_round}


def notice_table(known: Known) -> Columns:
    notices = reversed(known.notices) if known["record"] else ()
    return columns(("when", "text"), [(moment(time), text) for time, text in notices])


def drift_table(known: Known) -> Columns:
    drift = (known["record"] or {}).get("drift") or {}
    rows = [
        (name, each["kind"], str(each["name"]), each["text"])
        for name in sorted(drift, key=natural_order)
        for each in drift[name]
    ]
    return columns(("device", "kind", "name", "change"), rows)


def _as_run(known: Known) -> Run:
    return Run("", Path(), known["record"])
