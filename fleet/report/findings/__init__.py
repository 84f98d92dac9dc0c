"""The findings that open a report. A finding is made only where the run's figures support it."""

from fleet.report.findings import (
    anomalies,
    conditions,
    fairness,
    health,
    learning,
    pace,
    personal,
    privacy,
    trivial_model,
)
from fleet.report.findings.finding import Finding
from fleet.report.findings.withheld import withheld
from fleet.report.run import Run

OF_THE_MODEL = (
    *(anomalies.threshold, anomalies.false_alarms, anomalies.detection),
    *(trivial_model.baseline, trivial_model.recall, trivial_model.never_predicted, trivial_model.scarce_classes),
)
OF_THE_DEVICES = (personal.chosen, personal.left_out, fairness.federating)
QUESTIONS = (
    *(
        learning.failure,
        learning.result,
        privacy.spent,
        *OF_THE_MODEL,
        learning.trend,
        *OF_THE_DEVICES,
        fairness.worst_served,
    ),
    *(conditions.drift, pace.straggler, health.heat, health.power, conditions.sat_out, health.dropouts),
    *(health.cost, withheld, health.unreadable),
)


def findings_of(run: Run) -> list[Finding]:
    return [finding for question in QUESTIONS if (finding := question(run))]


def verdicts(run: Run) -> list[Finding]:
    """Return the findings that a run prints when it ends. They do not need the run's rounds."""
    return [finding for question in (*OF_THE_MODEL, *OF_THE_DEVICES, privacy.spent) if (finding := question(run))]
