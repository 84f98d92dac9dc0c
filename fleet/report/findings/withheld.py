"""Says which figures a run lacks because of privacy or secure aggregation."""

from fleet.report.findings.finding import Finding
from fleet.report.run import Run

OF_PRIVACY = (
    "Under privacy, devices send no training loss or metrics, and their numbers of training examples are noised."
)
OF_SECURE_AGGREGATION = "Under secure_aggregation, only the pooled metrics are known, and no device's own."


def why_withheld(run: Run) -> str:
    """Return "" for a run that lacks nothing."""
    return " ".join([OF_PRIVACY] * run.is_private + [OF_SECURE_AGGREGATION] * run.is_secure)


def withheld(run: Run) -> Finding | None:
    if not (why := why_withheld(run)):
        return None
    unknown = ["whether the model overfits"] * run.is_private + ["which device is served worst"] * run.is_secure
    detail = f"{why} So this report cannot say {' or '.join(unknown)}."
    return Finding("withheld", "plain", "Some figures stay on the devices", detail)
