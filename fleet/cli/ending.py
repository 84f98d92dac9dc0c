"""A run's last lines: its result, any warnings about that result, and how to resume after a failure."""

from collections.abc import Iterator, Mapping
from typing import Any

from fleet.cli.output import shown
from fleet.cli.progress import result_text
from meadow.runs.folder import RunFolder

# Errors that would recur with the same settings, code and data.
LASTING = ("input", "damaged", "trainer_error")


def last_lines(run: RunFolder) -> Iterator[str]:
    from fleet.report.findings import verdicts  # only a finished run needs the report's code
    from fleet.report.run import read_run

    yield result_text(run.read())
    for finding in verdicts(read_run(run, run.path.name, with_rounds=False)):
        yield f"{'Warning: ' * (finding.tone == 'warning')}{finding.headline}. {finding.detail}".strip()
    yield f"The model is in {shown(run.final_model())}"


def afterword(run: RunFolder, record: Mapping[str, Any], resume_command: str) -> str:
    """Return the text that follows a failure. It offers `--resume` only where resuming can help."""
    error = record["error"] or {}
    codes = {each["left_out"] for each in error.get("devices", {}).values()} or {error.get("code")}
    return f"Logs are in {shown(run.logs)}." + f" To carry on: {resume_command}" * bool(codes - set(LASTING))
