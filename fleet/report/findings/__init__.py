"""The findings that open a report. A finding is made only where the run's figures support it."""

from fleet.report.findings import fairness, health, learning, pace, trivial_model
from fleet.report.findings.finding import Finding
from fleet.report.run import Run

QUESTIONS = (
    *(
        learning.failure,
        learning.result,
        trivial_model.baseline,
        trivial_model.never_predicted,
        trivial_model.scarce_classes,
    ),
    *(learning.trend, fairness.federating, fairness.worst_served),
    *(pace.straggler, health.heat, health.power, health.dropouts, health.cost, health.unreadable),
)


def findings_of(run: Run) -> list[Finding]:
    return [finding for question in QUESTIONS if (finding := question(run))]


def verdicts(run: Run) -> list[Finding]:
    """Return the findings that a run prints when it ends. They do not need the run's rounds."""
    questions = (
        trivial_model.baseline,
        trivial_model.never_predicted,
        trivial_model.scarce_classes,
        fairness.federating,
    )
    return [finding for question in questions if (finding := question(run))]
