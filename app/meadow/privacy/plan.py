"""Works out a round's sampling rate and steps, and the noise at which a run ends at its epsilon."""

import bisect
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby, pairwise

from meadow.privacy.accountant import Steps, curve_of, epsilon_of, to_epsilon
from meadow.settings import Privacy, Training

Rounds = tuple[int, int, int | str]  # a number of rounds, with their epochs and batch size
Ahead = tuple[tuple[float, int], ...]  # the steps still to take, by sampling rate

# The noise is one of 0.01000, 0.01001, ... 99990: four digits, so that the stated figure is the one that was used.
NOISES = range(7 * 9000)
MOST_RISE = 4.0  # of the noise within a run. Beyond it, a round would spoil the model


def later_rounds(settings: Training, number: int) -> list[Rounds]:
    """Return the rounds after round `number`."""
    schedules = [each if isinstance(each, dict) else {1: each} for each in (settings.epochs, settings.batch_size)]
    changes = {start for schedule in schedules for start in schedule if number + 1 < start <= settings.rounds}
    starts = sorted({number + 1, settings.rounds + 1, *changes}) if number < settings.rounds else []
    rounds = []
    for start, end in pairwise(starts):
        epochs, batch_size = (each[max(key for key in each if key <= start)] for each in schedules)
        rounds.append((end - start, int(epochs), batch_size))
    return rounds


def sampling(privacy: Privacy, count: int, epochs: int, batch_size: int | str) -> tuple[float, int]:
    """Return a round's sampling rate and steps, on a device with this noised count.

    A rate has two digits, so that a simulation's devices share their plans.
    """
    from_batch = 1.0 if isinstance(batch_size, str) else min(1.0, float(f"{batch_size / count:.2g}"))
    rate = privacy.sampling_rate or from_batch
    return rate, max(1, round(epochs / rate))


def steps_ahead(privacy: Privacy, count: int, now: tuple[float, int], later: Iterable[Rounds], chance: float) -> Ahead:
    """Return the steps of this round and of the later ones, for a device that is sampled with this `chance`.

    The plan allows for two standard deviations more rounds than the mean. Yet more would raise the noise.
    """
    steps = Counter({now[0]: now[1]})
    for rounds, epochs, batch_size in later:
        rate, each = sampling(privacy, count, epochs, batch_size)
        steps[rate] += each * min(rounds, math.ceil(rounds * chance + 2 * math.sqrt(rounds * chance * (1 - chance))))
    return tuple(sorted(steps.items()))


def next_noise(charges: Sequence[Steps], ahead: Ahead, epsilon: float, delta: float, replan: bool) -> float | None:
    """Return the noise for the steps ahead, or None if too little of `epsilon` is left.

    `charges` are the count's, and then those of the steps so far. The noise stays as it is for as long as that fits,
    unless `replan` lets it fall.
    """
    taken = charges[1:]
    if taken and not replan:
        last = taken[-1].noise
        if epsilon_of([*charges, *(Steps(rate, last, steps) for rate, steps in ahead)], delta) <= epsilon:
            return last
    noise = least_noise(tuple(charges), ahead, epsilon, delta)
    return None if noise and taken and noise > MOST_RISE * taken[0].noise else noise


@lru_cache(maxsize=4096)
def least_noise(taken: tuple[Steps, ...], ahead: Ahead, epsilon: float, delta: float) -> float | None:
    """Return the least noise at which all the steps together stay within `epsilon`, if there is one."""
    spent = curve_of(taken)

    def fits(index: int) -> bool:
        return (
            to_epsilon(spent + curve_of(Steps(rate, _noise(index), steps) for rate, steps in ahead), delta) <= epsilon
        )

    index = bisect.bisect_left(NOISES, True, key=fits)
    return _noise(index) if index in NOISES else None


def merged(history: Iterable[Steps]) -> list[Steps]:
    """Join neighbours that have the same sampling rate and noise."""
    stretches = groupby(history, lambda each: (each.sampling_rate, each.noise))
    return [Steps(rate, noise, sum(each.steps for each in same)) for (rate, noise), same in stretches]


def as_uniform(history: Sequence[Steps], delta: float) -> Steps:
    """Return the steps at their mean sampling rate, with the one noise that would have cost the same."""
    if len(history) == 1:
        return history[0]
    steps = sum(each.steps for each in history)
    rate = float(f"{sum(each.sampling_rate * each.steps for each in history) / steps:.3g}")
    return Steps(
        rate, least_noise((), ((rate, steps),), epsilon_of(history, delta), delta) or _noise(NOISES[-1]), steps
    )


def _noise(index: int) -> float:
    decade, digits = divmod(index, 9000)
    return float(f"{1000 + digits}e{decade - 5}")
