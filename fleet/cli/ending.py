"""A run's last lines: its result, any warnings about that result, and how to resume after a failure."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from fleet.cli.output import shown
from fleet.cli.progress import result_text
from fleet.cli.table import table_lines
from meadow.privacy import statement
from meadow.runs.folder import RunFolder

if TYPE_CHECKING:
    from fleet.report.run import Run

# Errors that would recur with the same settings, code and data.
LASTING = ("input", "damaged", "trainer_error")
DEVICES_LISTED = 20  # the report lists a larger fleet


def last_lines(run: RunFolder) -> Iterator[str]:
    from fleet.report.findings import verdicts  # only a finished run needs the report's code
    from fleet.report.findings.personal import whereabouts
    from fleet.report.run import read_run

    yield result_text(run.read())
    results = read_run(run, run.path.name, with_rounds=False)
    yield from (f"  {line}" for line in (*_personal_table(results), *_anomalies_table(results)))
    for finding in verdicts(results):
        yield f"{'Warning: ' * (finding.tone == 'warning')}{finding.headline}. {finding.detail}".strip()
    yield f"The model is in {shown(run.final_model())}"
    if where := whereabouts(results, shown(run.personal)):
        yield where


def _personal_table(run: "Run") -> list[str]:
    from fleet.report import job_tables
    from fleet.report.findings.personal import main_metric

    if any(each.withheld == "privacy" for each in run.personal.values()):
        return []
    metric = main_metric(run)
    titles = {f"{model}/{metric}": f"{model.capitalize()} {metric}" for model in ("shared", "alone", "personal")}
    return _lines(job_tables.personal(run), {"device": "Device", **titles, "chosen": "Chosen"})


def _anomalies_table(run: "Run") -> list[str]:
    from fleet.report import job_tables
    from fleet.report.words import percent

    table = job_tables.anomalies(run)
    rates = {"false_alarms": "False alarms", "flagged_unlabelled": "Flagged, of unlabelled"}
    table |= {
        key: [None if rate is None else percent(rate) for rate in table[key]] for key in rates.keys() & table.keys()
    }
    return _lines(table, {"device": "Device", "threshold": "Threshold", **rates, "recall": "Recall", "auc": "ROC AUC"})


def _lines(table: Mapping[str, list[Any]], titles: Mapping[str, str]) -> list[str]:
    """Return those of the `titles`' columns that the table has, with a line for each device."""
    from fleet.report.words import figure

    keys = [key for key in titles if key in table]
    rows = [
        ["-" if cell is None else cell if isinstance(cell, str) else figure(cell) for cell in row]
        for row in zip(*(table[key] for key in keys), strict=True)
        if row[0] is not None
    ]
    return table_lines([titles[key] for key in keys], rows) if 0 < len(rows) <= DEVICES_LISTED else []


def afterword(run: RunFolder, record: Mapping[str, Any], resume_command: str) -> str:
    """Return the text that follows a failure. It offers `--resume` only where resuming can help."""
    error = record["error"] or {}
    codes = {each["left_out"] for each in error.get("devices", {}).values()} or {error.get("code")}
    spent = f"{statement.headline(record)}. " if record.get("privacy") else ""
    return f"{spent}Logs are in {shown(run.logs)}." + f" To carry on: {resume_command}" * bool(codes - set(LASTING))
