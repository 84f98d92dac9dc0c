"""What a report opens with. A finding is made only where the run's figures bear it out."""

from fleet.report.findings import fairness, health, learning, pace
from fleet.report.findings.finding import Finding
from fleet.report.run import Run

QUESTIONS = (
    *(learning.failure, learning.result, learning.trend, fairness.federating, fairness.worst_served),
    *(pace.straggler, health.heat, health.power, health.dropouts, health.cost, health.unreadable),
)


def findings_of(run: Run) -> list[Finding]:
    return [finding for question in QUESTIONS if (finding := question(run))]
