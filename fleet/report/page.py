"""The report as one HTML file. The findings are plain HTML, and the scripts in `assets/` draw the rest."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from fleet.report import digest, job_tables, tables
from fleet.report.findings.finding import Finding
from fleet.report.findings.personal import whereabouts
from fleet.report.metrics import direction, judged_by
from fleet.report.packing import packed_grids
from fleet.report.run import Run, under
from fleet.report.words import count
from meadow.version import VERSION

SCRIPTS = ("text", "elements", "charts", "learning", "timeline", "devices", "jobs", "classes", "records", "main")
LARGEST_PAGE = 9_700_000


def page(runs: Sequence[Run], findings: Mapping[str, list[Finding]], comparison: Finding | None) -> bytes:
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in SCRIPTS)])
    figures = _embedded([_figures(run) for run in runs])
    grids = _embedded(packed_grids(runs, LARGEST_PAGE - len(plotly.encode()) - len(script) - len(figures)))
    summaries = [_summary(run, findings[run.name], titled=len(runs) > 1) for run in runs]
    html = Template(_asset("page.html")).substitute(
        title=escape(runs[0].name if len(runs) == 1 else f"{len(runs)} runs compared"),
        script_hashes=" ".join(map(_hash, (plotly, script))),
        style=_asset("style.css"),
        findings=(_cards([comparison]) if comparison else "") + "".join(summaries),
        made=f"Meadow {VERSION}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        figures=figures,
        grids=grids,
        plotly=plotly,
        script=script,
    )
    return html.encode("utf-8", "replace")  # a file's name can hold lone surrogates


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
        "notices": digest.notices(run),
        "settings": tables.settings(run),
        "bestRound": run.best_round,
        "findsAnomalies": run.finds_anomalies,
        "personalModels": whereabouts(run, "the run's personal/ folder"),
        **of_the_job,
        "recall": {key: values[: digest.ROWS_SHOWN] for key, values in of_the_job["recall"].items()},
    }


def _summary(run: Run, findings: list[Finding], titled: bool) -> str:
    record = run.record
    facts = [record["status"], count(len(run.grid.devices), "device"), count(run.rounds, "round")]
    facts += [f"the model is from round {run.best_round}"] if run.best_round else []
    facts += [f"started {str(record['created'])[:16].replace('T', ' ')} UTC"] if record.get("created") else []
    facts += [str(record["id"])] if record.get("id", run.name) != run.name else []
    facts += ["all devices on one machine"] if record.get("local") else []
    title = f"<h3>{escape(run.name)}</h3>" if titled else ""
    return f'<div class="summary">{title}<p class="note">{escape(" · ".join(facts))}</p>{_cards(findings)}</div>'


def _cards(findings: list[Finding]) -> str:
    cards = (f'<li class="{f.tone}"><strong>{escape(f.headline)}</strong> {escape(f.detail)}</li>' for f in findings)
    return f'<ul class="findings">{"".join(cards)}</ul>'


def _embedded(document: Any) -> str:
    """Return JSON for a script element, with `<` escaped so that no text can end the element."""
    return json.dumps(document, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _asset(name: str) -> str:
    return (files("fleet.report") / "assets" / name).read_text("utf-8")
