"""Whether a private run has enough of its epsilon left to be resumed with other settings."""

from meadow.privacy import plan
from meadow.privacy.accountant import ROUNDING, Steps, epsilon_of
from meadow.privacy.spending import Spending
from meadow.privacy.statement import rounded_up
from meadow.runs.record import RunRecord
from meadow.settings import Training


def lack_of_epsilon(record: RunRecord, before: Training, now: Training) -> tuple[str, str] | None:
    """Return the problem and its fix, if there is one. Each device still decides for itself, from its ledger."""
    if not (before.privacy and now.privacy and (spent := record.get("privacy"))):
        return None
    if now.privacy.delta != before.privacy.delta:
        return f"training.privacy.delta cannot change within a run, which has {before.privacy.delta:g}", "Leave it."
    so_far = f"the run has spent epsilon {rounded_up(spent['epsilon'])}"
    if now.privacy.epsilon < spent["epsilon"] - ROUNDING:
        return (
            f"training.privacy.epsilon is {now.privacy.epsilon:g}, and {so_far}",
            "Raise it.",
        )
    # An unfinished run may have paid for one round more than it has completed.
    paid = min(before.rounds, record["rounds_completed"] + (record["status"] != "completed"))
    if now.rounds <= paid or now == before:
        return None
    needs = [
        _needed(Spending.model_validate(entry), now.overridden(record["overrides"].get(name, {})), paid)
        for name, entry in spent["devices"].items()
    ]
    if not any(needs) or needs.count(None) >= max(now.min_devices, len(needs) / 2):
        return None
    problem = f"{so_far} of {now.privacy.epsilon:g}, which leaves too little for {now.rounds - paid} more round(s)"
    enough = rounded_up(max(filter(None, needs)))
    return (
        problem,
        f"Raise training.privacy.epsilon, which covers the whole run. {enough} keeps the noise as it is.",
    )


def _needed(spending: Spending, settings: Training, paid: int) -> float | None:
    """Return the epsilon at which a device would keep its noise, or None if it can make do with the run's."""
    privacy = settings.privacy
    assert privacy
    if not (taken := spending.steps):
        return None
    (rounds, epochs, batch_size), *later = plan.later_rounds(settings, paid)
    first = plan.sampling(privacy, spending.examples, epochs, batch_size)
    later = [(rounds - 1, epochs, batch_size), *later]
    ahead = plan.steps_ahead(privacy, spending.examples, first, later, settings.fraction)
    if plan.next_noise(spending.charges, ahead, privacy.epsilon, privacy.delta, replan=False):
        return None
    planned = [Steps(rate, taken[-1].noise, steps) for rate, steps in ahead]
    return epsilon_of([*spending.charges, *planned], privacy.delta)
