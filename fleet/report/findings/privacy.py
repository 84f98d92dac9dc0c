"""The finding on the privacy that a run has spent."""

from fleet.report.findings.finding import Finding
from fleet.report.run import Run
from meadow.privacy import statement


def spent(run: Run) -> Finding | None:
    if not run.record.get("privacy"):
        return None
    return Finding("privacy", "plain", statement.headline(run.record), statement.details(run.record))
