"""A device's side of a private run: it plans the noise, trains, and charges its ledger before the update leaves."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from meadow.client import stored_update
from meadow.client.disclosure import TRAINING
from meadow.client.work import Work
from meadow.errors import MeadowError
from meadow.pins import Identity
from meadow.privacy import count, plan
from meadow.privacy.accountant import ROUNDING, Steps, curve_of, epsilon_of, gaussian_curve
from meadow.privacy.ledger import Account, Accounts, Ledger, lost
from meadow.privacy.spending import Spending
from meadow.privacy.statement import rounded_up
from meadow.protocol.requests import Context, Train
from meadow.settings import Privacy
from meadow.trainer.wire import Packet

CHECK_NOISE = 10.0  # for the one step of `fleet train --check`, whose model is thrown away


def noised_count(work: Work, true_count: int) -> int:
    """Return the number of training examples, with noise. It is drawn and charged once in a run."""
    with _opened(work) as (ledger, accounts):
        return _account(work, ledger, accounts, true_count).count


def train_privately(work: Work, weights: bytes, part: Train) -> Packet:
    """Return the update. A request that is repeated gets the stored update again, which costs nothing."""
    privacy = _privacy(work.context)
    if part.loss_before:
        raise withheld("its loss on the training data", "Choose a strategy that does not weigh devices by their loss.")
    true_count, request = len(work.dataset.parts["train"].rows), _digest(work.context, weights, part)
    with _opened(work) as (ledger, accounts):
        account = _account(work, ledger, accounts, true_count)
        if stored := stored_update.load(ledger.records, request, account.last_update):
            return stored
        steps = _plan(privacy, account, part)
        _require_budget(work.identity, accounts, accounts.total(curve_of([steps])), "this round")
        mechanism = steps._asdict() | {"clip": privacy.clip, "divisor": steps.sampling_rate * account.count}
        result, blobs = work.ask_trainer("train", weights, part, privacy=mechanism)
        figures = {key: result[key] for key in TRAINING if key in result}
        update = Packet(figures | {"examples": account.count, "metrics": {}}, {"weights": blobs["weights"]})

        # Nothing has left yet, so a kill before the write costs nothing. Steps that a limit cut off are charged too.
        account.last_update = stored_update.save(ledger.records, request, update)
        account.history, account.planned_for = plan.merged([*account.history, steps]), privacy.epsilon
        ledger.write(accounts)
    return update


def spending(context: Context, identity: Identity) -> dict[str, Any]:
    """Return the reply's `privacy`, if the run has cost the device anything. It all follows from the noised count."""
    with suppress(MeadowError, OSError):
        if account := Ledger(identity.records).read().runs.get(context.run):
            return {"privacy": Spending.of(account).model_dump(mode="json")}
    return {}


def withheld(what: str, hint: str) -> MeadowError:
    return MeadowError(f"in a private run it does not send {what}", hint, "not_private")


def _privacy(context: Context) -> Privacy:
    assert context.privacy
    return context.privacy


@contextmanager
def _opened(work: Work) -> Iterator[tuple[Ledger, Accounts]]:
    """Yield the ledger, locked. Only a deploy starts the ledger of a device that has a budget."""
    ledger, context = Ledger(work.identity.records), work.context
    if not (ledger.has_existed or work.identity.pins.privacy_budget or context.privacy_spent):
        ledger.create()
    with ledger.locked():
        accounts = ledger.read()
        account = accounts.runs.get(context.run)
        if (context.privacy_spent or 0) > (account.epsilon(_privacy(context).delta) if account else 0) + ROUNDING:
            problem = "its privacy ledger lacks some of what this run has spent: it was replaced, or is an old copy"
            raise MeadowError(problem, "Restore the latest ledger, or start a new run with --from.", lost("").code)
        yield ledger, accounts


def _account(work: Work, ledger: Ledger, accounts: Accounts, true_count: int) -> Account:
    """Return the run's account. The device opens one only if its budget has room for the whole run."""
    privacy, run = _privacy(work.context), work.context.run
    if run not in accounts.runs:
        if work.identity.pins.privacy_budget:
            after = accounts.total(gaussian_curve(privacy.epsilon, privacy.delta))
            _require_budget(work.identity, accounts, after, "this run")
        noise = count.noise_for(privacy.epsilon, privacy.delta)
        if epsilon_of([count.as_steps(noise)], privacy.delta) > privacy.epsilon:
            raise MeadowError("the run's epsilon is too small even for its count", "Raise it.", "privacy_spent")
        _require_budget(work.identity, accounts, accounts.total(curve_of([count.as_steps(noise)])), "this run")
        accounts.runs[run] = Account(count=count.with_noise(true_count, noise), count_noise=noise)
        ledger.write(accounts)
    return accounts.runs[run]


def _plan(privacy: Privacy, account: Account, part: Train) -> Steps:
    if part.epochs < 1 or (isinstance(part.batch_size, int) and part.batch_size < 1):
        raise MeadowError("it was asked to train with no epochs or no examples", "Check the server.", "not_private")
    rate, steps = plan.sampling(privacy, account.count, part.epochs, part.batch_size)
    steps = steps if part.steps is None else 1
    ahead = plan.steps_ahead(privacy, account.count, (rate, steps), part.later_rounds, part.chance)
    left, is_new_target = privacy.epsilon - ROUNDING, account.planned_for != privacy.epsilon
    if noise := plan.next_noise(account.charges, ahead, left, privacy.delta, is_new_target):
        return Steps(rate, noise if part.steps is None else max(noise, CHECK_NOISE), steps)
    spent = rounded_up(account.epsilon(privacy.delta))
    problem = f"it has spent {spent} of the run's epsilon of {privacy.epsilon:g}, and too little is left to train on"
    raise MeadowError(problem, "Resume with a higher training.privacy.epsilon.", "privacy_spent")


def _require_budget(identity: Identity, accounts: Accounts, after: float, what: str) -> None:
    budget = identity.pins.privacy_budget
    if budget and after > budget + ROUNDING:
        problem = (
            f"it declines to train: it has spent {rounded_up(accounts.total())} of its privacy budget of {budget:g}, "
            f"and {what} would bring that to {rounded_up(after)}"
        )
        hint = "Lower training.privacy.epsilon, or raise the device's privacy_budget and run fleet deploy."
        raise MeadowError(problem, hint, "privacy_budget")


def _digest(context: Context, weights: bytes, part: Train) -> str:
    """Identify a request to train, apart from what differs when the server repeats it."""
    asked = part.model_dump(exclude={"time_budget", "later_rounds", "chance"})
    described = json.dumps([context.run, _privacy(context).clip, asked], sort_keys=True)
    return hashlib.sha256(described.encode() + weights).hexdigest()
