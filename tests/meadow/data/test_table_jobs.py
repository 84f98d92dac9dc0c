"""Tables read for anomalies, forecasts and several labels, and divided by file or folder."""

import gzip
import json
from itertools import product

import numpy as np
import pytest
from PIL import Image

from meadow.data.arrays import ArrayWriter, as_one_array, mapped
from meadow.data.description import describe
from meadow.data.options import Reading
from meadow.data.partition import divide, each_user
from meadow.data.prepare import prepare
from meadow.data.schema import merge
from meadow.data.share_files import write_share
from meadow.errors import InputError
from meadow.settings import Partition, Training
from meadow.trainer.batches import Examples
from meadow.trainer.inputs import Table

ROWS = 600
NOISE = np.random.default_rng(0).normal(size=(3, ROWS)).round(3)
A, B, C = NOISE
NUMBER = np.arange(ROWS)


@pytest.fixture
def job(tmp_path):
    def run(path=tmp_path / "data", **settings):
        return prepare(path, tmp_path / "cache", Reading.of(Training(**settings)))

    return run


@pytest.fixture
def write(tmp_path):
    def run(name="log.csv", **columns):
        rows = list(zip(*(np.asarray(each, object).tolist() for each in columns.values()), strict=True))
        lines = [",".join(map(str, row)) for row in [columns, *rows]]
        if name.endswith(".jsonl"):
            lines = [json.dumps({k: v for k, v in zip(columns, row, strict=True) if v != ""}) for row in rows]
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        text = "".join(f"{line}\n" for line in lines).encode()
        file.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
        return file

    return run


def examples(dataset, part):
    found = Examples(dataset.files(part))
    return found.x(found.rows), found.y[found.rows]


def inputs(dataset):
    return [column.name for column in dataset.layout.columns]


def notes(dataset):
    return "\n".join(dataset.findings.lines())


def changed(values, changes):
    return [changes.get(place, value) for place, value in enumerate(np.asarray(values, object).tolist())]


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize("columns", [{"a": A}, {"a": A, "b": B, "y": C}, {"0": A, "1": B, "2": C}])
def test_anomalies_need_no_label(job, write, name, columns):
    write(name, **columns)
    dataset = job(target="anomalies")
    assert inputs(dataset) == list(columns)
    np.testing.assert_array_equal(mapped(dataset.parts["train"].x), np.float32(list(columns.values())).T)
    assert mapped(dataset.parts["train"].y).tolist() == [-1] * ROWS
    assert not notes(dataset)


def test_an_unlabelled_header_is_found_below_a_title_and_again_further_down(job, write):
    text = (file := write(a=A, b=B)).read_text()
    file.write_text(f"Pump log\nSite: north, hall two, left\nrate,100\n\n{text}{text}")
    dataset = job(target="anomalies")
    assert (inputs(dataset), len(mapped(dataset.parts["train"].x)), notes(dataset)) == (["a", "b"], 2 * ROWS, "")


@pytest.mark.parametrize("settings", [{"target": "anomalies"}, {"label": "a", "horizon": 1}])
def test_a_row_of_units_is_no_example_and_adds_no_category(job, write, settings):
    write(a=["-", *A], valve=["", *np.where(B > 0, "open", "shut")])
    dataset = job(**settings)
    assert len(mapped(dataset.parts["train"].x)) == ROWS
    assert sorted(dataset.layout.columns[1].categories) == ["open", "shut"]


def test_an_unlabelled_file_without_a_header_is_refused(job, write):
    file = write(a=changed(A, {9: "ERR"}), b=changed(B, {9: "timeout"}))
    file.write_text(file.read_text().split("\n", 1)[1])
    with pytest.raises(InputError, match="has no header line"):
        job(target="anomalies")


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize("words", [(0, 1), (0.0, 1.0), (False, True), ("No", "YES"), ("normal", "Anomaly")])
def test_anomaly_labels_are_read_in_any_spelling_and_an_empty_one_keeps_its_row(job, write, name, words):
    expected = NUMBER % 3 - 1
    write(name, a=A, state=[(*words, "")[each] for each in expected], b=B)
    dataset = job(target="anomalies", label="State")
    assert inputs(dataset) == ["a", "b"]
    np.testing.assert_array_equal(mapped(dataset.parts["train"].y), expected)


def test_a_label_named_for_the_normal_state_is_turned_round(job, write):
    write(a=A, is_ok=A < 2)
    dataset = job(target="anomalies", label="is_ok")
    np.testing.assert_array_equal(mapped(dataset.parts["train"].y), A >= 2)
    assert "taken to mean normal" in notes(dataset)


@pytest.mark.parametrize("cell", ["secret", -1, 2])
def test_an_unknown_anomaly_label_is_refused_without_being_quoted(job, write, cell):
    write(a=A, anomaly=changed([0] * ROWS, {7: cell}))
    with pytest.raises(InputError, match=r"log\.csv:9: the label 'anomaly' says neither normal nor anomaly$") as raised:
        job(target="anomalies")
    assert "secret" not in raised.value.hint


def test_columns_named_like_a_label_are_no_inputs_unless_listed(job, write):
    write(a=A, fault=A > 1, is_anomaly=A > 2)
    dataset = job(target="anomalies")
    assert inputs(dataset) == ["a"]
    np.testing.assert_array_equal(mapped(dataset.parts["train"].y), A > 2)
    assert "'is_anomaly' is taken for the label" in notes(dataset)
    assert "'fault' is named like a label" in notes(dataset)
    assert inputs(job(target="anomalies", inputs=["a", "fault"])) == ["a", "fault"]


def test_a_misspelt_anomaly_label_is_pointed_out(job, write):
    write(a=A, broken=A > 2)
    assert "Did you mean 'broken'?" in notes(job(target="anomalies", label="brokn"))


@pytest.mark.parametrize("window", [None, 5])
def test_anomaly_labels_do_not_steer_the_split(job, write, window):
    write(a=A, b=B)
    plain = job(target="anomalies", window=window)
    write(a=A, b=B, state=(NUMBER < 25).astype(int))
    labelled = job(target="anomalies", window=window, label="state")
    for part in ("train", "test"):
        np.testing.assert_array_equal(labelled.parts[part].rows, plain.parts[part].rows)


def test_wild_values_stay_in_test_data_and_are_not_trained_on(job, write):
    write("train/log.csv", a=changed(A, {100: 65535}), changepoint=[0] * ROWS)
    write("test/log.csv", a=changed(B, {50: 9999}), anomaly=NUMBER == 50, changepoint=(NUMBER == 50).astype(int))
    dataset = job(target="anomalies", window=4)
    (train, unlabelled), (test, labels) = examples(dataset, "train"), examples(dataset, "test")
    assert (len(train), train.max(), set(unlabelled)) == (ROWS - 3 - 4, np.float32(A.max()), {-1})
    assert (len(test), test[labels == 1, -1, 0].tolist()) == (ROWS - 3, [9999])
    schema = merge({"pump": describe(dataset, "anomalies")}, Training(target="anomalies", window=4))
    scaled = Table(schema.model_dump(), schema.model_dump()["columns"]).features(test)
    assert schema.columns[0].deviation == pytest.approx(A.std(), rel=0.05)
    assert 100 <= np.square(scaled[labels == 1, :, 0]).mean() < np.inf
    assert "Their 4 example(s) are not trained on" in notes(dataset)
    assert "'changepoint' is a flag that never changes" in notes(dataset)


def test_a_common_extreme_value_is_trained_on_as_normal(job, write):
    write("train/log.csv", a=A, rpm=(NUMBER % 5 == 0) * 1500)
    write("test/log.csv", a=B, rpm=(NUMBER % 5 == 0) * 1500)
    dataset = job(target="anomalies")
    assert len(dataset.parts["train"].rows) == ROWS
    assert "are learnt as normal" in notes(dataset)


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_several_labels_are_fields_in_the_order_given(job, write, name):
    kinds = np.where(A > 0, "high", "low")
    write(name, **{"a": A, "温度": changed(B, {3: ""}), "kind": changed(kinds, {5: ""})})
    dataset = job(label=["Kind", "温度"])
    y, kept = mapped(dataset.parts["train"].y), ~np.isin(NUMBER, (3, 5))
    assert (inputs(dataset), y.dtype.names) == (["a"], ("Kind", "温度"))
    assert (y["Kind"].tolist(), y["温度"].tolist()) == (kinds[kept].tolist(), B[kept].tolist())
    assert [line.split(": ")[1] for line in dataset.findings.named] == ["温度 is empty", "kind is empty"]
    assert [each.role for each in dataset.overview.columns] == ["input", "label", "label"]


def test_every_class_of_several_labels_reaches_both_sides(job, write):
    write(a=A, side=np.where(NUMBER < 300, "left", "right"), move=NUMBER // 60)
    dataset = job(label=["side", "move"], window=5)
    for part in ("train", "test"):
        y = examples(dataset, part)[1]
        assert (set(y["side"]), set(y["move"])) == ({"left", "right"}, set(range(10)))


def test_a_missing_label_column_is_named(job, write):
    write(a=A, b=B)
    with pytest.raises(InputError, match="has no column 'c'"):
        job(label=["b", "c"])


def test_yes_and_no_become_1_and_0_under_target_labels(job, write):
    write(a=A, hot=np.array(["no", "Yes", "NO", "true"])[NUMBER % 4], door=np.where(B > 0, "open", "shut"))
    y = mapped(job(label=["hot", "door"], target="labels").parts["train"].y)
    assert (y["hot"].tolist(), set(y["door"])) == ((NUMBER % 2).tolist(), {"open", "shut"})


def test_a_structured_array_widens_as_it_is_written(tmp_path):
    writer = ArrayWriter(tmp_path / "y.npy")
    writer.append(as_one_array({"kind": np.array(["a"]), "box": np.array([[1, 2]])}))
    writer.append(as_one_array({"kind": np.array(["longer"]), "box": np.array([[0.5, 3]])}))
    y = np.load(writer.path)
    assert (y["kind"].tolist(), y["box"].tolist()) == (["a", "longer"], [[1, 2], [0.5, 3]])


@pytest.mark.parametrize(("window", "horizon", "stride"), [(1, 1, 1), (4, 3, 1), (3, 9, 2), (None, 2, 5)])
def test_a_target_lies_a_horizon_after_its_window_and_no_row_is_on_both_sides(job, write, window, horizon, stride):
    # `index` numbers the rows. It jumps wherever a series must end: at another file, another user or a gap in time.
    time = NUMBER + 100 * (NUMBER >= 400)
    write("1.csv", time=time, unit=NUMBER // 200 % 2, index=time + 1000 * (NUMBER >= 200), a=A)
    write("2.csv", time=NUMBER, unit=[0] * ROWS, index=NUMBER + 5000, a=B)
    by_unit = {"scheme": "natural", "column": "unit"}
    dataset = job(label="index", inputs=["a"], window=window, horizon=horizon, stride=stride, partition=by_unit)
    assert inputs(dataset) == ["a", "index"]
    used = []
    for part in ("train", "test"):
        x, y = examples(dataset, part)
        np.testing.assert_array_equal(x[..., 1], y[:, None] - horizon + np.arange(1 - (window or 16), 1))
        assert np.diff(np.sort(y)).min() == stride
        used.append(
            {row for first, last in zip(x[:, 0, 1], y, strict=True) for row in range(int(first), int(last) + 1)}
        )
    assert not used[0] & used[1]


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_a_forecasts_target_is_never_a_filled_value_or_an_error_code(write, tmp_path, name):
    file = write(name, a=changed(A, {50: "", 51: "ERR", 300: -9999}), b=changed(B, {70: ""}))
    whole = prepare(file, tmp_path / "cache", _all_rows(["b", "a"], 4, 2))
    rows, (x, y) = whole.parts["test"].rows, examples(whole, "test")
    assert rows.tolist() == [row for row in range(5, ROWS) if row not in (50, 51, 70, 300)]
    assert (y["a"].tolist(), y["b"].tolist()) == (A[rows].tolist(), B[rows].tolist())
    assert x[rows == 53][0, :, 0].tolist() == np.float32(A[[48, 49, 49, 49]]).tolist()


def _all_rows(label, window, horizon, **settings):
    return Reading.of(Training(label=label, window=window, horizon=horizon, **settings)).changed(holdout=1)


def test_a_stride_does_not_miss_a_slow_sensors_readings(write, tmp_path):
    file = write(a=A, slow=[value if row % 4 == 0 else "" for row, value in enumerate(B)])
    dataset = prepare(file, tmp_path / "cache", _all_rows("slow", 4, 2, stride=4))
    assert dataset.parts["test"].rows.tolist() == list(range(8, ROWS, 4))


def test_a_lone_column_can_be_forecast(job, write):
    write(**{"flow rate": A})
    assert inputs(job(label="Flow Rate", horizon=1)) == ["flow rate"]


def test_a_horizon_over_unevenly_spaced_rows_is_pointed_out(job, write):
    write(time=np.cumsum(np.where(NUMBER % 20 == 0, 4, 1)), a=A)
    assert "training.horizon counts rows" in notes(job(label="a", window=2, horizon=2))
    assert "training.horizon counts rows" not in notes(job(label="a", window=2, horizon=2, max_gap=1.5))


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"label": "kind"}, "'kind' holds text, but a forecast predicts quantities"),
        ({"label": "a", "categorical": ["a"]}, "is listed in training.categorical"),
        ({"label": None}, "needs a column to forecast"),
        ({"label": "a", "window": ROWS}, f"no {ROWS + 2} readable rows in a row"),
    ],
)
def test_a_forecast_that_cannot_be_made_is_refused(write, tmp_path, settings, problem):
    file = write(a=A.round(1), kind=np.where(A > 0, "high", "low"), target=B)
    with pytest.raises(InputError, match=problem):
        prepare(file, tmp_path / "cache", _all_rows("a", 4, 2).changed(**settings))


@pytest.mark.parametrize("settings", [{"label": ["a", "b"], "horizon": 3, "window": 4}, {"label": ["a", "kind"]}])
def test_a_written_share_holds_the_same_examples(job, write, tmp_path, settings):
    file = write(a=A, b=B, kind=np.where(A > 0, "high", "low"))
    share = divide(job(**settings), [tmp_path / "1", tmp_path / "2"], Partition(), 0)[0].save()
    write_share(share, file, tmp_path / "share")
    again = job(tmp_path / "share", **settings)
    assert again.layout.horizon == settings.get("horizon")
    for part in ("train", "test"):
        for ours, theirs in zip(examples(share, part), examples(again, part), strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("parts", [[""], ["train", "test"]])
def test_a_share_of_users_images_has_a_folder_for_each_class(tmp_path, parts):
    source, pixels = tmp_path / "data", np.random.default_rng(0)
    for user, part, label, name in product(["ann", "bo"], parts, ["cat", "dog"], "1234"):
        (folder := source / user / part / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.integers(256, size=(8, 8), dtype=np.uint8)).save(folder / f"{name}.png")
    settings = Training(partition={"scheme": "natural", "by": "folder"})
    whole = prepare(source, tmp_path / "cache", Reading.of(settings).changed(image_shape=(8, 8, 1)))
    write_share(divide(whole, [tmp_path / "1", tmp_path / "2"], settings.partition, 0)[1], source, tmp_path / "share")
    copies, own = (
        {(file.parent.name, file.read_bytes()) for file in top.rglob("*.png")}
        for top in (tmp_path / "share", source / "bo")
    )
    assert copies == own


@pytest.mark.parametrize("scheme", ["dirichlet", "shards"])
@pytest.mark.parametrize("settings", [{"label": ["b", "c"]}, {"label": "b", "horizon": 1}])
def test_dividing_by_class_needs_one_class_label(job, write, tmp_path, scheme, settings):
    write(a=A, b=NUMBER % 3, c=NUMBER % 2)
    with pytest.raises(InputError, match="divides by the class of one label"):
        divide(job(**settings), [tmp_path / "1", tmp_path / "2"], Partition(scheme=scheme), 0)


@pytest.mark.parametrize(
    ("by", "users"),
    [
        ("file", {"a.csv": ["a.csv", "a.csv.1", "a.csv.2.gz"], "x/a.csv": ["x/a.csv"]}),
        ("file", {"a.csv": ["train/a.csv", "test/a.csv"], "b.csv": ["train/b.csv", "test/b.csv"]}),
        ("file", {"a.csv": ["a_train.csv", "a_test.csv"], "b.csv": ["train-b.csv", "test-b.csv"]}),
        ("folder", {"a": ["a/1.csv", "a/old/2.csv"], "b": ["b/1.csv"]}),
        ("folder", {"a": ["train/a/1.csv", "test/a/2.csv"], "b": ["train/b/1.csv", "test/b/1.csv"]}),
        ("folder", {"a": ["a/train.csv", "a/test.csv"], "b": ["b/train/1.csv", "b/test/1.csv"]}),
    ],
)
def test_a_user_is_a_file_or_a_folder(job, write, by, users):
    for number, names in enumerate(users.values()):
        for name in names:
            write(
                name,
                owner=[number] * 40,
                a=np.random.default_rng(list(name.encode())).random(40),
                label=NUMBER[:40] % 2,
            )
    dataset = job(partition={"scheme": "natural", "by": by})
    assert sorted(dataset.users) == list(users)
    assert "Warning" not in notes(dataset)
    for number, (user, names) in enumerate(users.items()):
        owners = [mapped(part.x)[part.rows, 0] for part in each_user(dataset)[user].parts.values()]
        assert all(map(len, owners))
        assert np.concatenate(owners).tolist() == [number] * 40 * len(names)


def test_data_without_folders_reads_as_usual_but_cannot_be_divided_by_folder(job, write, tmp_path):
    write(a=A, label=NUMBER % 2)
    plain = job().parts["test"].rows
    dataset = job(partition=(by_folder := {"scheme": "natural", "by": "folder"}))
    assert (dataset.parts["test"].rows.tolist(), notes(dataset)) == (plain.tolist(), "")
    with pytest.raises(InputError, match="no users") as raised:
        divide(dataset, [tmp_path / "1"], Partition(**by_folder), 0)
    assert "by: file" in raised.value.hint
