"""`--from`: the weights keep their meaning, and the examples their side."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from fleet.local.shares import share_out
from meadow.data.dataset import Dataset
from meadow.errors import InputError
from meadow.runs.folder import as_in_0_2
from tests.support import colour_folders, lines_of, stored

STILL = {"model": "mlp", "data": "d.csv", "rounds": 1, "learning_rate": 1e-12}
OWN_MODEL = """
import keras

def build_model(schema):
    classes = len(schema["classes"])
    last = keras.layers.Dense(1 if classes == 2 else classes)
    layers = [keras.layers.BatchNormalization(), keras.layers.LSTM(5), last]
    return keras.Sequential([keras.Input(schema["input_shape"]), *layers])
"""


def write_table(rows, columns=("zone", "temp", "label")):
    Path("d.csv").write_text(
        "\n".join([",".join(columns), *(",".join(str(row[c]) for c in columns) for row in rows), ""])
    )


def table(count=300, zones=("m", "n"), labels=("hot", "ok"), centre=20, seed=0):
    random = np.random.default_rng(seed)
    temps = random.normal(centre, 5, count).round(3)
    rows = zip(random.choice(zones, count), temps, random.random(count).round(3), strict=True)
    return [
        {"zone": zone, "temp": t, "hum": hum, "label": labels[int(t < centre) % len(labels)]} for zone, t, hum in rows
    ]


def answers(run, rows, window=None):
    """By class, from model.keras and the schema inside it alone."""
    schema = run.frozen_schema()
    pairs = [feature.partition("=") for feature in schema.features]
    x = np.array([[row[name] == value if value else row[name] for name, _, value in pairs] for row in rows], "float32")
    outputs = keras.models.load_model(run.model)(x.reshape(-1, window, x.shape[1]) if window else x, training=False)
    return dict(zip(schema.classes, np.transpose(outputs), strict=False))


def held_out(run):
    shares = [Dataset.open(board.data) for board in run.boards.values()]
    return {row[-1] for share in shares for row in stored(share, "test")[0]}


@pytest.mark.parametrize("source", ["folder", "checkpoint", "lone model", "as the model"])
def test_new_classes_categories_columns_and_ranges_leave_the_answers_as_they_were(train, tmp_path, source):
    write_table(rows := table())
    first = train(model="mlp", data="d.csv", rounds=2)
    before, tested = answers(first, rows), held_out(first)
    more = table(200, ("a", "n"), ("alarm",) if source != "as the model" else ("hot",), centre=500, seed=1)
    if source == "as the model":
        write_table(rows + [row | {"zone": "m"} for row in more], ("temp", "zone", "label"))
        second = train(**STILL | {"model": str(first.model), "seed": 5})
    else:
        write_table(rows + more, ("label", "hum", "zone", "temp"))
        path = {"folder": first.path, "checkpoint": first.checkpoints / "round-000002.npz"}.get(source)
        second = train(start_from=str(path or shutil.copy(first.model, tmp_path / "lone.keras")), seed=5, **STILL)
        assert second.frozen_schema().features == ["zone=m", "zone=n", "zone=a", "temp", "hum"]
        assert "New classes, which start untrained: 'alarm'" in second.said
        assert held_out(second) & {np.float32(row["temp"]).item() for row in rows} >= tested
    after = answers(second, rows)
    np.testing.assert_allclose(after["hot"] / (after["hot"] + after["ok"]), before["hot"], atol=1e-5)
    assert (after.get("alarm", 0) <= np.maximum(after["hot"], after["ok"])).all()


def test_a_renamed_class_gets_a_unit_of_its_own_and_the_old_one_is_kept_and_named(train):
    write_table(rows := table())
    first = train(model="mlp", data="d.csv", rounds=2)
    write_table([row | {"label": row["label"].replace("hot", "warm")} for row in rows])
    second = train(model="mlp", data="d.csv", rounds=4, epochs=3, start_from=str(first.path))
    assert second.frozen_schema().classes == ["hot", "ok", "warm"]
    assert "classes that this data lacks are kept: 'hot'" in second.said
    assert second.result["metrics"]["accuracy"] > 0.9


@pytest.mark.slow
def test_a_model_of_one_s_own_grows_in_windows_and_from_one_output_to_three(train):
    Path("task.py").write_text(OWN_MODEL)
    write_table(rows := table())
    first = train(1, model="task.py", data="d.csv", window=3, rounds=1)
    write_table(rows + table(100, ("a",), ("alarm",), seed=1))
    second = train(1, start_from=str(first.path), **STILL | {"model": "task.py", "window": 3})
    initial = keras.models.load_model(second.model)
    assert initial.output_shape == (None, 3)
    before, after = answers(first, rows, 3)["hot"], answers(second, rows, 3)
    np.testing.assert_allclose(after["ok"] - after["hot"], before, atol=0.05)  # the normalisation's averages move


def test_a_class_of_images_can_come_and_go(train, tmp_path):
    first = train(1, data=str(colour_folders(tmp_path / "a", ["green", "red"])), model="logistic", rounds=5, epochs=3)
    data = colour_folders(tmp_path / "b", ["red"])
    second = train(1, start_from=str(first.path), **STILL | {"model": "logistic", "data": str(data)})
    assert (second.frozen_schema().classes, second.result["metrics"]["accuracy"]) == (["green", "red"], 1)


@pytest.mark.parametrize(
    "columns, change, problem",
    [
        (("temp", "label"), {}, "takes the column 'zone', which is no input of this data"),
        (("zone", "temp", "label"), {"zone": 7}, "'zone' held categories in the earlier run"),
        (("zone", "temp", "label"), {"label": 0.5}, "targets are named classes, but this data's are quantities"),
    ],
)
def test_data_that_would_change_the_weights_meaning_is_refused(train, columns, change, problem):
    write_table(rows := table())
    first = train(**STILL)
    write_table([row | change for row in rows], columns)
    with pytest.raises(InputError, match=problem):
        train(start_from=str(first.path), **STILL)


@pytest.mark.slow
def test_noise_stays_at_chance_through_five_chained_runs_on_growing_data(train):
    random = np.random.default_rng(0)
    x, y, run = random.normal(size=(3700, 24)).round(3), random.integers(2, size=3700), None
    for count in np.rint(2500 * 1.1 ** np.arange(5)).astype(int):
        header = ",".join([*(f"c{n}" for n in range(24)), "label"])
        np.savetxt("d.csv", np.c_[x, y][:count], "%g", ",", header=header, comments="")
        run = train(
            1, start_from=run and str(run.path), model="mlp", data="d.csv", rounds=1, epochs=25, seed=int(count)
        )
        assert lines_of(run.path)[-1]["train_metrics"]["accuracy"] > 0.95
        assert run.result["metrics"]["accuracy"] == pytest.approx(0.5, abs=0.05)


def test_a_run_of_meadow_0_2_keeps_its_split_as_rows_are_appended_and_hands_it_on(train, tmp_path, monkeypatch):
    write_table(rows := table())
    with monkeypatch.context() as as_released:
        as_released.setattr(
            "meadow.runs.folder.RunFolder.read", lambda run: as_in_0_2(json.loads(run.record.read_text()))
        )
        old = train(**STILL)
    tested = held_out(old)
    assert len(tested) == 60
    write_table(rows + table(50, seed=1))
    share_out(old, tmp_path / "resumed", tmp_path / "cache", lambda: None, lambda: None)
    resumed = {row[-1] for name in old.boards for row in stored(Dataset.open(tmp_path / "resumed" / name), "test")[0]}
    new = train(start_from=str(old.path), **STILL)
    earlier = {np.float32(row["temp"]).item() for row in rows}
    assert resumed & earlier == held_out(new) & earlier == tested
    assert not old.sides.exists()
