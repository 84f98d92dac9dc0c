"""The report as one HTML file. The findings are plain HTML, and the scripts in `assets/` draw the rest."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from html import escape
from typing import Any

from fleet.report import condition_tables, digest, job_tables, tables
from fleet.report.findings.finding import Finding
from fleet.report.findings.personal import whereabouts
from fleet.report.findings.withheld import why_withheld
from fleet.report.metrics import direction, judged_by
from fleet.report.packing import packed_grids
from fleet.report.run import Run, under
from fleet.report.shell import asset, whole_page
from fleet.report.words import count
from meadow.version import VERSION

SCRIPTS = ("timeline_charts", "timeline", "devices", "jobs", "classes", "conditions", "records", "main")
LARGEST_PAGE = 9_700_000


def page(runs: Sequence[Run], findings: Mapping[str, list[Finding]], comparison: Finding | None) -> bytes:
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs compared"
    summaries = [_summary(run, findings[run.name], titled=len(runs) > 1) for run in runs]
    main = (_cards([comparison]) if comparison else "") + "".join(summaries)
    scripts = [asset(f"{name}.js") for name in SCRIPTS]
    figures = [_figures(run) for run in runs]
    made = f"Meadow {VERSION}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"

    def with_grids(grids: list[dict[str, str | None]]) -> bytes:
        return whole_page(title, "report", main, scripts, {"figures": figures, "grids": grids}, made)

    return with_grids(packed_grids(runs, LARGEST_PAGE - len(with_grids([]))))


def _figures(run: Run) -> dict[str, Any]:
    devices, of_the_job = tables.devices(run), {table.__name__: table(run) for table in job_tables.TABLES}
    metrics = list(
        dict.fromkeys([*under("test", devices), *under("alone", devices), *under("final", of_the_job["personal"])])
    )
    main = judged_by(metrics)
    return {
        "name": run.name,
        "directions": [[metric, direction(metric)] for metric in sorted(metrics, key=lambda m: m != main)],
        "rounds": tables.rounds(run),
        "spread": digest.spread(run),
        "devices": devices,
        "labels": digest.label_mix(run),
        "confusion": digest.confusion(run),
        "faults": digest.faults(run),
        "limits": condition_tables.limits(run),
        "satOut": digest.sat_out(run.grid.sat_out),
        "cutShort": digest.sat_out(run.grid.cut_short),
        "drift": digest.drift(run),
        "notices": digest.notices(run),
        "settings": tables.settings(run),
        "bestRound": run.best_round,
        "findsAnomalies": run.finds_anomalies,
        "personalModels": whereabouts(run, "the run's personal/ folder"),
        **({"isPrivate": run.is_private, "withheld": why} if (why := why_withheld(run)) else {}),
        **of_the_job,
        "recall": {key: values[: digest.ROWS_SHOWN] for key, values in of_the_job["recall"].items()},
    }


def _summary(run: Run, findings: list[Finding], titled: bool) -> str:
    record = run.record
    facts = [record["status"], count(len(run.grid.devices), "device"), count(run.rounds, "round")]
    facts += [f"the model is from round {run.best_round}"] if run.best_round else []
    facts += [f"started {str(record['created'])[:16].replace('T', ' ')} UTC"] if record.get("created") else []
    facts += [str(record["id"])] if record.get("id", run.name) != run.name else []
    facts += ["scheduled"] if record.get("scheduled") else []
    facts += ["all devices on one machine"] if record.get("local") else []
    title = f"<h3>{escape(run.name)}</h3>" if titled else ""
    return f'<div class="summary">{title}<p class="note">{escape(" · ".join(facts))}</p>{_cards(findings)}</div>'


def _cards(findings: list[Finding]) -> str:
    cards = (f'<li class="{f.tone}"><strong>{escape(f.headline)}</strong> {escape(f.detail)}</li>' for f in findings)
    return f'<ul class="findings">{"".join(cards)}</ul>'
