"""Drift must be large and beyond chance. benchmarks/drift.py runs these cases in many more trials."""

import numpy as np
import pytest

from benchmarks.drift import CASES, autocorrelated, described, drift, independent, trial
from meadow.data.description import describe
from meadow.data.drift import profiling
from meadow.data.drift.findings import Baseline
from meadow.data.drift.samples import turnover
from meadow.data.profile import Profile
from meadow.data.schema import merge
from meadow.settings import Training

NAMES = list("uvwxyz")
ROWS = independent(np.random.default_rng(0), 6000)


def told(findings):
    return {(each["kind"], each["name"], each["change"]) for each in findings}


@pytest.mark.parametrize("name", [name for name in CASES if "0.99" not in name])
def test_only_a_large_change_is_told(name):
    assert trial(0, **CASES[name]) == (not name.startswith("No change") and "0.25" not in name)


def test_the_figures_are_those_of_the_new_rows_alone():
    rows = ROWS.copy()
    rows[5900:, 0] += 2
    rows[5900:, 1] *= 4
    found = {each["name"]: each for each in drift(rows[:5900], rows)}
    assert told(found.values()) == {("column", "u", "mean"), ("column", "v", "spread")}
    assert [found["u"][key] for key in ("before", "now", "examples")] == pytest.approx(
        [rows[:5900, 0].mean(), rows[5900:, 0].mean(), 100]
    )
    assert [found["v"]["before"], found["v"]["now"]] == pytest.approx([rows[:5900, 1].std(), rows[5900:, 1].std()])


@pytest.mark.parametrize(
    "column, value, expected",
    [
        (2, np.nan, ("column", "w", "missing")),
        (2, 0.1, ("column", "w", "spread")),
        (5, np.nan, ("column", "z", "missing")),
    ],
)
def test_a_sensor_that_dies_or_sticks_is_told(column, value, expected):
    rows = ROWS.copy()
    rows[5800:, column] = value
    assert told(drift(rows[:5800], rows)) == {expected}


def test_a_constant_column_drifts_when_it_moves_and_not_for_one_spike():
    rows = ROWS.copy()
    rows[:, 0], rows[-1, 0] = 50, 55
    assert drift(rows[:5800], rows) == []
    rows[5800:, 0] = 55
    assert told(drift(rows[:5800], rows)) == {("column", "u", "mean")}


def test_a_class_that_was_never_learned_is_told_from_one_example():
    rows = ROWS.copy()
    rows[-1, -1] = 7
    assert told(drift(rows[:-1], rows)) == {("class", "7", "new")}


def test_a_class_vanishes_from_the_new_rows_or_by_being_deleted():
    others = ROWS[:, -1] != 3
    for now in (ROWS[others | (np.arange(6000) < 5500)], ROWS[:5500][others[:5500]], ROWS[others]):
        assert told(drift(ROWS[:5500], now)) == {("class", "3", "vanished")}


def test_a_table_that_is_sorted_by_class_is_not_taken_for_a_slow_log():
    rows = ROWS[np.argsort(ROWS[:, -1], kind="stable")]
    rows[:, 0] += 3 * rows[:, -1]
    more = rows[:200] + np.eye(7)[0] * 1e-3
    assert {("class", "0", "share"), ("column", "u", "mean")} <= told(drift(rows, np.concatenate([rows, more])))


@pytest.mark.parametrize("added, removed", [(0, 0), (1, 0), (900, 0), (0, 900), (500, 500), (1000, 5000)])
def test_the_buckets_show_how_many_examples_came_and_went(added, removed):
    before, now = (described(rows, NAMES).profile for rows in (ROWS[:5000], ROWS[removed : 5000 + added]))
    assert turnover(before, now) == pytest.approx((added, removed), abs=0.3 * min(added, removed) + removed / 10)


@pytest.mark.parametrize("carried", [0, 0.5, 0.9])
def test_the_memory_of_an_autoregressive_log_is_as_in_theory(carried):
    profile = described(autocorrelated(carried)(np.random.default_rng(0), 10_000), NAMES, 4).profile
    assert np.mean([each.memory for each in profile.variables]) == pytest.approx(
        (1 + carried) / (1 - carried), rel=0.25
    )


def test_a_new_device_drifts_only_if_it_is_unlike_every_earlier_one():
    def device(number, shift):
        return described(ROWS[1000 * number : 1000 * (number + 1)] + np.eye(7)[0] * shift, NAMES, 4)

    fleet = {"a": device(0, 0), "b": device(1, 0), "c": device(2, 8)}
    baseline = Baseline(merge(fleet, Training()), {name: each.profile for name, each in fleet.items()})
    assert baseline.drift_of("c", device(3, 8).profile) == baseline.drift_of("new", device(3, 8).profile) == []
    assert told(baseline.drift_of("a", device(3, 8).profile)) == {("column", "u", "mean")}
    assert "in the fleet" in baseline.drift_of("new", device(3, 20).profile)[0]["text"]


def test_arrays_have_columns_and_a_quantity_is_a_target(read, tmp_path):
    found = []
    for count in (1000, 1200):
        x, y = ROWS[:count, :3].copy(), ROWS[:count, 3].copy()
        x[1000:, 2], y[1000:] = x[1000:, 2] + 1, y[1000:] - 1
        np.savez(tmp_path / "d.npz", x=x, y=y)
        found.append(describe(read(tmp_path / "d.npz"), "auto"))
    baseline = Baseline(merge({"a": found[0]}, Training()), {"a": found[0].profile})
    assert told(baseline.drift_of("a", found[1].profile)) == {("column", "x[2]", "mean"), ("column", "y", "mean")}


def test_a_few_examples_have_no_statistics_and_many_are_measured_once(read, tmp_path, monkeypatch):
    assert described(ROWS[:29], NAMES).profile.variables == []
    np.savez(tmp_path / "d.npz", x=ROWS[:, :3], y=ROWS[:, -1])
    first = describe(read(tmp_path / "d.npz"), "auto").profile
    monkeypatch.setattr(profiling, "variables_of", None)
    assert describe(read(tmp_path / "d.npz"), "auto").profile == first


def test_no_profile_that_a_device_may_send_breaks_the_comparison():
    honest, random = described(ROWS[:500], NAMES, 4), np.random.default_rng(0)
    schema, counts = merge({"a": honest}, Training()), [0, 1, 30, 500, 20_000_000]

    def made_up():
        def one(*values):
            return values[random.integers(len(values))]

        profile = honest.profile.model_dump() | {
            "examples": one(*counts),
            "buckets": random.choice(counts, 256).tolist(),
        }
        profile["buckets"] = one(profile["buckets"], honest.profile.buckets)
        for variable in profile["variables"]:
            figures = {
                "mean": one(0, 1e-320, -1e40, 1e40),
                "variance": one(0, 1e-320, 1, 1e80),
                "kurtosis": one(0, 1e80),
            }
            variable["numbers"] = one(None, figures | {"count": one(*counts)})
            variable["counts"] = one(None, [], [(0, one(*counts)), ("\x1b[2J", one(*counts))])
            variable["memory"] = variable["missing_memory"] = one(1, 2e7)
        return Profile(**profile)

    for _ in range(150):
        baseline, now = Baseline(schema, {"a": made_up(), "b": made_up()}), made_up()
        found = [*baseline.drift_of("a", now), *baseline.drift_of("new", now), *baseline.drift_of_shares({"a": now})]
        assert all(each["text"].isprintable() and np.isfinite([each["before"], each["now"]]).all() for each in found)
