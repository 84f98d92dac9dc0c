"""The description and the schema of several targets, labels, forecasts, anomalies and sound, from stored arrays."""

import numpy as np
import pytest

from fleet.cli.census import census_lines
from meadow.data.arrays import as_one_array
from meadow.data.carry_over import carry_over, require_same_job
from meadow.data.census import guesses, holding, summarise
from meadow.data.checks import check_arrays
from meadow.data.class_weights import class_weights
from meadow.data.dataset import Column, Dataset, Layout, Part, Sound
from meadow.data.description import Description, describe
from meadow.data.labels import count_labels
from meadow.data.schema import merge, target_doubts
from meadow.data.summary import summary_lines
from meadow.errors import InputError
from meadow.settings import Training
from meadow.trainer.inputs import Table

A_B = [Column(name="a"), Column(name="b")]
ANOMALIES = Training(target="anomalies")


@pytest.fixture
def stored(tmp_path_factory):
    """Store a data set whose last `test` rows are its test part."""

    def store(y, x=None, test=0, first=0, **layout):
        folder = tmp_path_factory.mktemp("data")
        y = as_one_array({name: np.array(each) for name, each in y.items()}) if isinstance(y, dict) else np.array(y)
        np.save(folder / "x.npy", np.arange(2.0 * len(y)).reshape(-1, 2) if x is None else x)
        np.save(folder / "y.npy", y)
        check_arrays(folder, "data")
        rows = {"train": np.arange(first, len(y) - test), "test": np.arange(len(y) - test, len(y))}
        parts = {name: Part(folder / "x.npy", folder / "y.npy", each) for name, each in rows.items()}
        return Dataset(folder, parts, Layout(**layout))

    return store


def sent(dataset, target="auto"):
    return Description.model_validate_json(describe(dataset, target).model_dump_json())


def merged(*datasets, earlier=None, **settings):
    settings = Training(**settings)
    schema = merge({f"pi-{at}": sent(each, settings.target) for at, each in enumerate(datasets)}, settings, earlier)
    return carry_over(earlier, schema) if earlier else schema


def clips(stored, recorded_rate, sample_rate=8000):
    sound = Sound(sample_rate=sample_rate, recorded_rate=recorded_rate)
    return stored(["no", "yes"], np.zeros((2, 4000), "int16"), sound=sound)


def test_each_of_several_targets_is_decided_as_it_would_be_alone(stored):
    here = {"level": [0.5, 9, 4], "alarm": [0.0, 1, 1], "site": ["n", "s", "s"], "mask": np.ones((3, 2, 2))}
    there = {"mask": np.zeros((2, 2, 2)), "site": [b"e", b"n"], "alarm": [0, 0], "level": [2, 3]}
    schema = merged(stored(here, columns=A_B), stored(there, columns=A_B))
    assert (schema.classes, schema.output_shape, schema.target_mean, schema.label) == ([], [4], None, None)
    assert [each.name for each in schema.targets] == list(here)
    for target in schema.targets:
        alone = merged(*(stored(each[target.name], columns=A_B) for each in (here, there)))
        assert dict(alone) | dict(target) == dict(alone) | {"name": target.name}
    level, alarm, site, _ = schema.targets
    assert (alarm.classes, site.classes) == ([0, 1], ["e", "n", "s"])
    values = np.array([0.5, 9, 4, 2, 3])
    assert (level.target_mean, level.target_deviation) == pytest.approx((values.mean(), values.std()))


def test_a_fault_or_a_doubt_names_its_target(stored):
    with pytest.raises(InputError, match="for 'alarm', every example has the label 0"):
        merged(stored({"level": [0.5, 1], "alarm": [0, 0]}))
    with pytest.raises(InputError, match=r"targets on pi-1 are .* named 'c', but on pi-0 .* named 'b'"):
        merged(stored({"a": [0, 1], "b": [0, 1]}), stored({"a": [0, 1], "c": [0, 1]}))
    with pytest.raises(InputError, match=r"y\[1\] holds NaN"):
        stored({"site": ["n", "s"], "level": [0, np.nan]})
    [doubt] = target_doubts([sent(stored({"age": np.arange(20, 80), "sex": np.arange(60) % 2}))], Training())
    assert "for 'age'" in doubt and "taken for a quantity" in doubt


@pytest.mark.parametrize(
    "y, classes",
    [
        ([0, 0], [0, 1]),
        ([True, True], [0, 1]),
        ([-1, 1], [-1, 1]),
        (["No", "No"], ["No", "Yes"]),
        (["TRUE", "TRUE"], ["FALSE", "TRUE"]),
        (["Yes", "no"], ["no", "Yes"]),
    ],
)
def test_a_label_has_two_classes_with_yes_second(stored, y, classes):
    assert merged(stored({"rust": y, "dent": [0, 1]}), target="labels").targets[0].classes == classes


@pytest.mark.parametrize("y", [[0, 1, 2], [0, 0.5, 1], ["yes", "Yes", "yes"], ["worn"] * 3, [[0, 2]] * 3])
def test_a_label_that_is_no_yes_or_no_is_refused(stored, y):
    with pytest.raises(InputError, match=r"for 'rust', training\.target is labels"):
        merged(stored({"rust": y, "dent": [0, 1, 1]}), target="labels")


@pytest.mark.parametrize("y", [np.eye(3), np.zeros((3, 3))])
def test_an_array_of_labels_is_never_classes(stored, y):
    schema = merged(stored(y), target="labels")
    assert (schema.classes, schema.target_values, schema.output_shape) == ([], [0, 1], [3])


def test_a_forecast_is_a_quantity_and_its_inputs_end_before_its_target(stored):
    x = np.random.default_rng(0).integers(3, size=(30, 2)).astype(float)
    dataset = stored(x[:, 1], x, test=5, first=6, columns=A_B, window=4, horizon=3)
    schema = merged(dataset, horizon=3, label="b")
    assert (schema.classes, schema.horizon, schema.label, schema.input_shape) == ([], 3, "b", [4, 2])
    assert (schema.target_mean, schema.columns[1].mean) == pytest.approx((x[6:25, 1].mean(), x[3:22, 1].mean()))
    assert count_labels(dataset, "auto")[1] is None
    assert "forecasting b, 3 row(s) ahead" in next(summary_lines(schema, {"pi": sent(dataset)}))


@pytest.mark.parametrize("settings", [{"horizon": 3, "label": "b"}, {"target": "anomalies"}, {"label": ["c", "d"]}])
def test_a_device_with_meadow_0_2_trains_only_the_jobs_that_it_knows(settings):
    old = Description.model_validate_json(
        """{"train": 8, "test": 2, "input_shape": [1], "eight_bit_images": false, "inputs": [], "characters": null,
        "columns": [{"name": "a", "categories": null, "mean": 1, "variance": 2}], "target_shape": [1],
        "target_spread": {"mean": 0.5, "variance": 0.25}, "label_kind": "whole", "labels": [[0, 5], [1, 5]]}"""
    )
    assert merge({"pi": old}, Training()).classes == [0, 1]
    with pytest.raises(InputError, match="the data on pi") as refusal:
        merge({"pi": old}, Training(**settings))
    assert "fleet deploy" in refusal.value.hint


def test_anomaly_labels_are_counted_and_are_no_classes(stored):
    datasets = stored([0, 1, 0, 0, 1], test=3), stored([-1, -1])
    schema = merged(*datasets, target="anomalies")
    assert (schema.anomalies, schema.classes, schema.output_shape) == (True, [], [2])
    said = "\n".join(summary_lines(schema, {str(at): sent(each, "anomalies") for at, each in enumerate(datasets)}))
    assert "2 normal and 1 anomalous" in said
    with pytest.raises(InputError, match="not labels of 0 and 1"):
        sent(stored([0, 1, 2]), "anomalies")


@pytest.mark.parametrize("normal, faulty", [(0, 1), (0.001, 0.002), (230, 0), (5e4, 1e12), (None, 65535)])
def test_one_faulty_reading_in_a_window_scores_high_but_not_without_limit(stored, normal, faulty):
    x = np.random.default_rng(0).normal(size=(200, 2))
    x[:, 1] = x[:, 1] if normal is None else normal
    bounds = {"b": (-50, 50)} if normal is None else {}
    dataset = stored(np.full(200, -1), x, first=99, columns=A_B, window=100, bounds=bounds)
    table = Table(merged(dataset, target="anomalies").model_dump(), [each.model_dump() for each in A_B])
    before = np.square(table.features(x[100:])).mean()
    x[-1, 1] = faulty
    assert before < 1.1 and 40 < np.square(table.features(x[100:])).mean() < 102


def test_sound_has_the_fleet_s_lowest_recorded_rate_and_is_always_scaled(stored):
    schema = merged(clips(stored, 44100), clips(stored, 4000), scale="none").leaving_raw([0])
    assert (schema.sound.recorded_rate, schema.input_shape, schema.divide_by) == (4000, [4000], 32768)
    assert "0.5 s of sound at 8,000 Hz; 2 classes" in next(summary_lines(schema, {}))
    assert schema.misfit(sent(clips(stored, 8000))) is None
    assert "at 16,000 Hz, but" in schema.misfit(sent(clips(stored, 8000, 16000)))
    assert merged(clips(stored, 8000), earlier=schema).sound == schema.sound
    with pytest.raises(InputError, match="sample_rate of 8000"):
        merged(clips(stored, 8000, 16000), earlier=schema)


def test_balanced_weights_come_from_the_fleet_s_training_examples(stored):
    devices = [sent(stored([0] * 7 + [3, 3, 1], test=2)), sent(stored([0, 0, 3, 3], test=1))]
    assert class_weights("balanced", [0, 1, 2, 3], devices) == pytest.approx([11 / 18, 1, 1, 11 / 4])


@pytest.mark.parametrize(
    "named, classes, weights",
    [({1: 5}, [0, 1, 2], [1, 5, 1]), ({True: 5}, ["no", "yes"], [1, 5]), ({"ok": 0.5}, ["ok", "worn"], [0.5, 1])],
)
def test_a_class_without_a_weight_weighs_one(named, classes, weights):
    assert class_weights(Training(class_weight=named).class_weight, classes, []) == weights


def test_weights_for_what_is_no_class_are_refused():
    with pytest.raises(InputError, match="'Worn', which is not a class") as refusal:
        class_weights({"Worn": 2}, ["ok", "worn"], [])
    assert "'ok', 'worn'" in refusal.value.hint
    with pytest.raises(InputError, match="needs one class for each example"):
        class_weights("balanced", [], [])


@pytest.mark.parametrize(
    "y, layout, misfit",
    [
        ({"site": ["n", "n"], "level": [1, 2]}, {}, None),
        ({"site": ["n", "e"], "level": [1, 2]}, {}, "for 'site', it has labels that the run has not: 'e'"),
        ({"site": ["n", "s"], "level": ["a", "b"]}, {}, "for 'level', its targets are text"),
        ({"site": ["n", "s"], "load": [1, 2]}, {}, "it has the targets 'load', 'site', but the run has"),
        ([[1.5, 2], [3, 4]], {}, "it has one target"),
        ({"site": [1, 2], "level": [1, 2]}, {"horizon": 2}, "read for a forecast 2 row(s) ahead"),
    ],
)
def test_a_late_device_needs_the_run_s_targets(stored, y, layout, misfit):
    found = merged(stored({"level": [0.5, 2], "site": ["n", "s"]})).misfit(sent(stored(y, **layout)))
    assert misfit in found if misfit else found is None


def test_starting_from_a_run_keeps_each_target_s_place_scale_and_classes(stored):
    earlier = merged(stored({"level": [0.5, 2], "site": ["n", "s"]}, columns=A_B))
    assert (
        merged(stored({"site": ["s", "s"], "level": [7, 9]}, columns=A_B), earlier=earlier).targets == earlier.targets
    )
    with pytest.raises(InputError, match="'site' has the new classes 'e'"):
        merged(stored({"level": [0.5, 2], "site": ["n", "e"]}, columns=A_B), earlier=earlier)
    with pytest.raises(InputError, match=r"targets are 'level' .* but this data's are quantities"):
        merged(stored([0.5, 2], columns=A_B), earlier=earlier)
    with pytest.raises(InputError, match="these settings are for finding anomalies"):
        require_same_job(earlier, ANOMALIES)


def test_an_autoencoder_takes_no_new_column(stored):
    earlier = merged(stored([-1, -1], np.eye(2)[:, :1], columns=A_B[:1]), target="anomalies")
    with pytest.raises(InputError, match="cannot reconstruct the new inputs 'b'"):
        merged(stored([-1, -1], columns=A_B), target="anomalies", earlier=earlier)


@pytest.mark.parametrize(
    "y, target, note, labels",
    [
        (np.eye(2)[None].repeat(4, 0), "auto", "a yes or no for each of 2x2 outputs", "yes or no for each output"),
        ({"t": [0.5, 2], "on": [0, 1]}, "auto", "t (a quantity), on (2 classes)", "t: quantities; on: 0 50%, 1 50%"),
        ([0, 0, 0, 1], "anomalies", "find anomalies", "normal 75%, anomalous 25%"),
        (["a", "a"], "auto", "The target is classes", "a 100%"),
    ],
)
def test_inspect_says_what_the_targets_are(stored, y, target, note, labels):
    dataset = stored(y)
    found = {"pi": holding(dataset, target) | guesses(dataset, target)}
    assert note in found["pi"]["notes"][0]
    assert census_lines(summarise(found), found)[-1].endswith(labels)
