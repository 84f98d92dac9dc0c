"""Turns a device's own sums into verdicts, on that device."""

from dataclasses import replace

from meadow.comparison.metric_terms import MetricTerms
from meadow.comparison.paired_test import CHANCE
from meadow.comparison.scores import ROUNDING, Answer, Difference, Scores, Version
from meadow.protocol.measure_reply import Measured
from meadow.protocol.requests import Verdicts
from meadow.protocol.verdict_reply import DeviceVerdict, Grade, Judged

CLEAR_CHANCE = 1e-4  # how often a model of equal quality is graded clearly better
HERE = "this device"
UNDEFINED = DeviceVerdict(grade="undefined", less_margin="undefined")


def judge_on_device(metrics: MetricTerms, measured: Measured, asked: Verdicts) -> Judged:
    scores = Scores(metrics, {HERE: Answer(list(map(Version, range(len(measured.sums)))), measured)})
    lacks = [at for at, sums in enumerate(measured.sums) if sums is None]
    verdicts = [_verdict(scores, pair, asked) if {*pair}.isdisjoint(lacks) else UNDEFINED for pair in asked.pairs]
    return Judged(examples=measured.examples, verdicts=verdicts, lacks=lacks, unknown=measured.unknown)


def _verdict(scores: Scores, pair: tuple[int, int], asked: Verdicts) -> DeviceVerdict:
    new, old = ({HERE: Version(at)} for at in pair)
    usual, strict = (scores.difference(new, old, chance) for chance in (CHANCE, CLEAR_CHANCE))
    if usual is None or strict is None:
        return UNDEFINED
    if usual.uncertainty is None:
        return DeviceVerdict(grade="too_few", less_margin="too_few")
    return DeviceVerdict(
        grade=_grade(usual, strict),
        less_margin=_grade(_less(usual, asked.margin), _less(strict, asked.margin)),
        much_worse=scores.much_worse_on(HERE, new, old, asked.devices) is not None,
    )


def _grade(usual: Difference, strict: Difference) -> Grade:
    """The two are one difference, with its uncertainty at CHANCE and at CLEAR_CHANCE."""
    if abs(usual.gain) <= ROUNDING * abs(usual.against):
        return "same"
    if strict.is_beyond_chance:
        return "clearly_better" if usual.gain > 0 else "clearly_worse"
    if usual.is_beyond_chance:
        return "better" if usual.gain > 0 else "worse"
    return "maybe_better" if usual.gain > 0 else "maybe_worse"


def _less(difference: Difference, margin: float) -> Difference:
    return replace(difference, score=difference.score + (-margin if difference.higher_is_better else margin))
