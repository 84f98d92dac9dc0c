import numpy as np
import pytest

from meadow.data.description import describe
from meadow.data.schema import merge
from meadow.errors import InputError
from meadow.settings import Training
from meadow.trainer.batches import Examples
from meadow.trainer.inputs import Table
from tests.support import stored

CLEAN = "temp,site,label\n1.5,north,ok\n1200.25,south,hot\n-3,north,ok\n"
EUROPEAN = "temp;site;label\n1,5;north;ok\n1200,25;south;hot\n-3;north;ok\n"
VALUES = ([[1.5, 0], [1200.25, 1], [-3, 0]], ["ok", "hot", "ok"])


@pytest.fixture
def table(read, tmp_path):
    def read_text(text, name="d.csv", saved_as="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(saved_as))
        return read(tmp_path / name, **options)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("1200.25", '"1,200.25"').replace("-3", "\u22123"),
        CLEAN.replace("-3", "(3)").replace("1.5", "\uff11.\uff15"),
        CLEAN.replace("-3", "3-"),
        CLEAN.replace("1.5", '"1,5"').replace("1200.25", '"1200,25"'),
        CLEAN.replace("label", " Label").replace("-3", "temp,site,label\n-3"),
        "Logger 7, north field\n\n" + CLEAN,
        "# " + CLEAN,
        "Class,Pump,\n" + CLEAN,
        "sep=;\nReadings;;\n" + EUROPEAN.replace("1200", "1.200"),
        EUROPEAN.replace("1200", "1\u00a0200"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(table, text):
    dataset = table(text)
    assert stored(dataset) == VALUES
    assert [(each.name, each.categories) for each in dataset.layout.columns] == [
        ("temp", None),
        ("site", ["north", "south"]),
    ]
    assert dataset.findings.lines() == []


@pytest.mark.parametrize("cell, point, comma", [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)])
def test_an_ambiguous_number_is_settled_by_its_file_or_the_setting_and_never_guessed(table, cell, point, comma):
    text = f"a;b;label\n7;0;x\n{cell};{{}};y\n"
    with pytest.raises(InputError, match=rf"d\.csv:3: the '{cell[1]}' in a may mark thousands or decimals") as error:
        table(text.format(1))
    assert "training.decimal" in error.value.hint
    datasets = (
        table(text.format(b), name, decimal=mark) for b, name, mark in [(1, "p.csv", "point"), ("0,5", "c.csv", None)]
    )
    assert [stored(each)[0][1][0] for each in datasets] == pytest.approx([point, comma])


def test_unreadable_rows_are_counted_and_named(table):
    rows = ["ERR,north,ok", ",north,ok", "2,north,", "2,north", "2,north,ok,9", "nan,north,ok"]
    dataset = table(CLEAN + "\n".join(rows) + "\n" + "0,north,ok\n" * 4, missing="drop")
    assert len(stored(dataset)[1]) == 7
    assert sorted(dataset.findings.named) == [
        "d.csv:10: temp is not a number",
        "d.csv:5: temp is not a number",
        "d.csv:6: temp is empty",
        "d.csv:7: label is empty",
        "d.csv:8: it has 2 cell(s), not 3",
        "d.csv:9: it has 4 cell(s), not 3",
    ]


def test_columns_that_cannot_be_inputs_are_named(table):
    dataset = table(",time,a,spare,label\n0,2026-01-02 10:00:00,1,,x\n1,2026-01-02 10:00:01,2,,y\n")
    assert stored(dataset)[0] == [[1], [2]]
    assert dataset.findings.notes == [
        "the column 'time' holds dates or times, and is not an input",
        "the column 'spare' is empty, and is not an input",
        "a column without a name is not an input",
    ]


def test_a_clock_is_an_input_only_by_name(table):
    text = "Timestamp,a,label\n1790000000,1,x\n"
    assert stored(table(text))[0] == [[1]]
    assert stored(table(text, inputs=["a", "timestamp"]))[0] == [[1, 1790000000]]


@pytest.mark.parametrize(
    "text, options, problem",
    [
        (CLEAN, {"label": "state"}, "has no column 'state'.*columns seem to be temp, site, label"),
        ("1,2\n3,4\n", {}, "no column named label.*training.label"),
        (CLEAN, {"inputs": ["tmp"]}, "no column 'tmp', which training.inputs names.*mean 'temp'"),
        (CLEAN, {"inputs": ["label"]}, "names the label"),
        (CLEAN.replace("site", "Temp"), {}, "two columns named 'temp'"),
        (CLEAN.replace("north", "nörd"), {"saved_as": "cp1252"}, "not UTF-8.*CSV UTF-8"),
        (CLEAN, {"saved_as": "utf-16"}, "not UTF-8"),
        ("a,label\n5%,x\n7%,y\n", {}, r"d\.csv:2: the column 'a' holds numbers with a sign or unit"),
        ("id,label\n" + "".join(f"row-{n},x\n" for n in range(30)), {}, "'id' holds ids or free text.*ignore"),
        ("a,label\n1,$5\n2,$7\n", {}, "label 'label' holds neither plain numbers nor classes"),
        ("a,label\n", {}, "only 0 of its 0 rows"),
        ("", {}, "is empty"),
        (CLEAN, {"window": 4}, "no 4 readable rows in a row"),
    ],
)
def test_a_mistake_is_named_with_its_fix(table, text, options, problem):
    with pytest.raises(InputError) as error:
        table(text, **options)
    error.value.args = (f"{error.value.message} {error.value.hint}",)
    error.match(problem)


def test_a_folder_is_one_table_whatever_the_order_of_its_columns(read, tmp_path):
    (folder := tmp_path / "data").mkdir()
    (folder / "day2.csv").write_text("temp,site,label\n1.5,north,ok\n")
    (folder / "day10.CSV").write_text("Label;Site;Temp\nhot;south;1200,25\nok;north;-3\n")
    assert stored(read(folder)) == VALUES
    (folder / "day2.csv").rename(folder / "a_train.csv")
    (folder / "day10.CSV").rename(folder / "a_test.csv")
    assert stored(read(folder), "test")[1] == ["hot", "ok"]


def test_windows_span_no_gap_and_share_no_row_between_the_parts(table):
    rows = [f"{'?' if n == 50 else n},{'ab'[n >= 100]},{n % 2}" for n in range(200)]
    dataset = table("\n".join(["n,user,label", *rows]), window=4, user_column="user", missing="drop")
    train, test = (Examples(dataset.files(part)) for part in ("train", "test"))
    windows = np.concatenate([each.x(each.rows) for each in (train, test)])[..., 0]
    assert (np.diff(windows) == 1).all()
    assert not ((windows[:, 0] < 100) & (windows[:, -1] >= 100)).any()
    assert (train.y[train.rows] == train.x(train.rows)[:, -1, 0] % 2).all()
    assert not set(train.x(train.rows).flat) & set(test.x(test.rows).flat)
    assert 10 < len(test.rows) < 70 and len(test.rows) + len(train.rows) > 160


@pytest.mark.parametrize("rows, revision", [(120, 2), (42, 2), (120, 1), (33, 1)])
def test_every_recorded_class_is_in_both_parts(read, tmp_path, rows, revision):
    (folder := tmp_path / "data").mkdir()
    for number in range(10):
        (folder / f"{number}.csv").write_text("a,label\n" + f"1,k{number // 2}\n" * rows)
    dataset = read(folder, window=32, revision=revision)
    assert [len(set(stored(dataset, part)[1])) for part in ("train", "test")] == [5, 5]


def test_labels_and_categories_as_other_programs_write_them(table):
    text = "zone,fault,label\n1,none,walk\n1.0,none,none\n2,none,run\n1,none,NA\n1,none,ru\0\0"
    dataset = table(text, categorical=["zone"])
    assert stored(dataset) == ([[0, 0], [0, 0], [1, 0]], ["walk", "none", "run"])
    assert sorted(dataset.findings.named) == ["d.csv:5: label is missing", "d.csv:6: it is damaged"]


def test_files_that_are_skipped_are_named(read, tmp_path):
    for name in ("trainset.csv", "TestData.csv", "latest.csv", "old/2024/a.csv", "trainset.csv.1"):
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(CLEAN)
    dataset = read(tmp_path / "data")
    assert (stored(dataset, "train")[1], stored(dataset, "test")) == (VALUES[1] * 2, VALUES)
    assert [note.split()[0] for note in dataset.findings.notes] == ["latest.csv", "old/2024/a.csv"]


def test_devices_with_other_orders_ranges_and_categories_get_the_same_features(table):
    here = table("temp,site,label\n0,north,a\n2,south,b\n", "here.csv", holdout=1e-9)
    there = table("Label;SITE;Temp\nb;west;100\nc;north;100\nc;west;100\n", "there.csv", holdout=1e-9)
    schema = merge({"there": describe(there, "auto"), "here": describe(here, "auto")}, Training())
    pooled = [row[0] for row in stored(here, "train")[0]] + [100] * len(there.parts["train"].rows)
    assert (schema.features, schema.classes) == (["temp", "site=north", "site=south", "site=west"], ["a", "b", "c"])
    assert (schema.columns[0].mean, schema.columns[0].deviation) == pytest.approx((np.mean(pooled), np.std(pooled)))
    examples = Examples(there.files("train"))
    hot = (100 - np.mean(pooled)) / np.std(pooled)
    features = Table(schema.model_dump(), examples.columns).features(examples.x(np.arange(2)))
    np.testing.assert_allclose(features, [[hot, 0, 0, 1], [hot, 1, 0, 0]])


@pytest.mark.parametrize(
    "other, problem, misfit",
    [
        ("temp,label\n1,ok\n", "'site' is an input on a, but not on b", "no column 'site'"),
        ("temp,site,label\n1,7,ok\n", "'site' holds numbers on b, but categories on a", "'site' holds numbers"),
        ("temp,site,label\n1,west,ok\n", None, "has values that the run has not: 'west'"),
    ],
)
def test_devices_whose_columns_disagree_are_named(table, other, problem, misfit):
    devices = {"a": describe(table(CLEAN), "auto"), "b": describe(table(other, "b.csv"), "auto")}
    assert misfit in merge({"a": devices["a"]}, Training()).misfit(devices["b"])
    if problem:
        with pytest.raises(InputError, match=problem):
            merge(devices, Training())
