"""Logs as loggers write them and power cuts damage them. tests/cases/logs/make.py writes the files."""

import gzip
import json
import shutil
import tracemalloc
from datetime import datetime, timedelta

import numpy as np
import pytest

from fleet.config.document import read_document
from meadow.data.census import guesses
from meadow.data.description import describe
from meadow.data.schema import merge
from meadow.errors import InputError
from meadow.settings import Training
from meadow.trainer.batches import Examples
from meadow.trainer.inputs import Table
from tests.support import stored


@pytest.fixture
def read_text(read, tmp_path):
    def run(content, name="d.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name, **options)

    return run


@pytest.fixture
def clean(logs):
    return (logs / "clean.csv").read_text()


def sides(dataset):
    return [stored(dataset, part) for part in ("train", "test")]


def findings_text(dataset):
    return "\n".join(dataset.findings.lines())


def features(*datasets, **settings):
    """Return the model's inputs for the first data set's rows, in a fleet with a device for each data set."""
    schema = merge({str(at): describe(each, "auto") for at, each in enumerate(datasets)}, Training(**settings))
    examples = Examples(datasets[0].files("train"))
    rows = np.sort(np.concatenate([part.rows for part in datasets[0].parts.values()]))
    return Table(schema.model_dump(), examples.columns).features(examples.x(rows))


def windows(dataset):
    return np.concatenate([(each := Examples(dataset.files(part))).x(each.rows) for part in ("train", "test")])


@pytest.mark.parametrize(
    "name, finding",
    [
        ("logger.txt", None),
        ("rotated.csv.gz", None),
        ("cut_label.csv", "cut_label.csv:2002: it is unfinished"),
        ("total.csv", "total.csv:2002: it is a footer"),
    ],
)
def test_a_log_reads_as_the_clean_one_does(read, logs, name, finding):
    dataset = read(logs / name)
    assert (sides(dataset), dataset.findings.named) == (sides(read(logs / "clean.csv")), [finding] * bool(finding))


@pytest.mark.parametrize(
    "name, ending",
    [
        ("d.csv", b"21.00,44.0,wo\n"),
        ("d.csv", b"21.00,44.0,bro"),
        ("d.csv", b'21.00,44.0,"wo\n'),
        ("d.csv", b"21.00,4"),
        ("d.csv", b"21.00,44.0,w\xc3"),
        ("d.csv", b"\xff\xfe\x07,\x99,\x03\n"),
        ("d.csv", b"\0" * 3_000_000),
        ("d.csv", b"degrees,percent,state\n"),
        ("d.csv", b"hot,44.0,logger restarted\n"),
        ("d.csv", b"22.5,44.5,Average\n"),
        ("d.csv", b"21.00,44.0,okboot v1.2\n"),
        ("d.csv.1", b"21.00,44.0," + b"x" * 20_000 + b"\n"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_damaged_line_costs_only_itself_and_makes_no_class(read_text, clean, name, ending):
    expected = sides(read_text(clean))
    dataset = read_text(clean.encode() + ending, name)
    assert sides(dataset) == expected
    assert [each.split(": ")[0] for each in dataset.findings.named] == [f"{name}:2002"]


def test_lines_below_a_torn_quote_and_quoted_line_breaks_are_read(read_text):
    dataset = read_text('a,note,label\n1,"x\n2,"two\nlines",p\n3,"y",q\n4,y,"p"\n', ignore=["note"])
    assert stored(dataset) == ([[2], [3], [4]], ["p", "q", "p"])


def test_a_class_that_is_rare_or_named_like_a_footer_stays(read_text, clean):
    rare = clean.replace(",worn\n", ",average\n") + "21.00,44.0,broken\n" + "21.00,44.0,average"
    assert set(stored(read_text(rare))[1]) == {"ok", "average", "broken"}


def test_rows_below_a_second_header_are_read_by_it(read, logs):
    x = np.array(stored(read(logs / "second_header.csv"))[0])
    assert (len(x), x[:, 0].max() <= 25, x[:, 1].min() >= 40) == (2500, True, True)


@pytest.mark.parametrize("kind, rows", [("zeros", 6000), ("half_header", 6000), ("zero_tail", 8000)])
def test_a_power_cut_costs_one_file_or_its_tail(read, logs, kind, rows):
    dataset = read(logs / f"power_cut_{kind}")
    assert (len(stored(dataset)[1]), [each[:8] for each in dataset.findings.named]) == (rows, ["day4.csv"])


def test_a_gzip_file_that_was_cut_gives_what_it_has(read_text, clean):
    dataset = read_text(gzip.compress(clean.encode())[:-2000], "d.csv.gz")
    rows = stored(dataset)[0]
    assert len(rows) > 1000 and rows == stored(read_text(clean))[0][: len(rows)]
    assert "the file is cut short" in findings_text(dataset)


def test_sub_folders_are_read_unless_the_setting_says_no(read, logs, tmp_path):
    shutil.copytree(logs / "dated", folder := tmp_path / "dated")
    (folder / "README.txt").write_text("The label is what a fitter saw.\nAsk before deleting.\n")
    assert len(stored(read(folder))[1]) == 4000
    shutil.copy(logs / "clean.csv", folder)
    assert len(stored(read(folder, subfolders=False))[1]) == 2000


def test_test_folders_further_down_are_the_test_part(read, logs, tmp_path):
    for site, part in (("a", "train"), ("b", "train"), ("a", "test")):
        (folder := tmp_path / "data" / site / part).mkdir(parents=True)
        shutil.copy(logs / "clean.csv", folder / "log.csv")
    dataset = read(tmp_path / "data")
    assert [len(part.rows) for part in dataset.parts.values()] == [4000, 2000]
    assert dataset.overview.file_lines()[1] == "Test data: a/test/log.csv"
    assert "2,000 of the 2,000 test examples are in the training data too" in findings_text(dataset)


@pytest.mark.parametrize("name", ["d.jsonl", "d.ndjson.gz", "d.json", "d.log"])
def test_json_lines_read_as_the_csv_does(read_text, clean, name):
    rows = [line.split(",") for line in clean.splitlines()[1:]]
    lines = [json.dumps({"temp": float(temp), "hum": hum, "label": label}) for temp, hum, label in rows]
    content = "\r\n".join([*lines, "", '{"temp": 21.0, "hum": "44.0", "label": "wo', "[" * 5000]).encode()
    dataset = read_text(gzip.compress(content) if name.endswith(".gz") else content, name)
    assert (sides(dataset), dataset.findings.unreadable) == (sides(read_text(clean)), 2)


def test_json_lines_may_nest_and_leave_keys_out(read_text):
    rows = [{"acc": {"x": 1}, "on": True, "label": "a"}, {"acc": {"x": 3}, "v": [7], "on": False, "label": "b"}]
    dataset = read_text("\n".join(map(json.dumps, rows)), "d.jsonl")
    assert [column.name for column in dataset.layout.columns] == ["acc.x", "on", "v.0"]
    np.testing.assert_equal(stored(dataset)[0], [[1, 0, np.nan], [3, 1, 7]])


def test_cells_may_stand_between_spaces(read_text, clean):
    assert sides(read_text(clean.replace(",", "   "), "d.txt")) == sides(read_text(clean))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_the_setting_and_never_guessed(read_text, clean, encoding):
    text = clean.replace("worn", "usé")
    assert sides(read_text(text.encode(encoding), encoding=encoding)) == sides(read_text(text))
    with pytest.raises(InputError, match="is not UTF-8 text") as error:
        read_text(text.encode(encoding))
    assert "training.encoding" in error.value.hint


def test_short_gaps_are_carried_forward_and_counted(read, logs):
    table = np.genfromtxt(logs / "gaps.csv", delimiter=",", skip_header=1, usecols=(0, 1), dtype="float32")
    for row in np.flatnonzero(np.isnan(table[:, 1])):
        table[row, 1] = table[row - 1, 1]
    dataset = read(logs / "gaps.csv", window=128)
    np.testing.assert_array_equal(np.load(dataset.parts["train"].x), table)
    assert "of 19,873 windows have a missing value" in findings_text(dataset)
    assert "of 19,873 windows were lost: " in findings_text(read(logs / "gaps.csv", window=128, missing="drop"))


def test_a_long_gap_ends_the_windows_and_its_class_is_named(read_text):
    rows = [f"{n},{'' if 100 <= n < 150 else n},{'jam' if 100 <= n < 150 else 'ok'}" for n in range(400)]
    dataset = read_text("\n".join(["a,b,label", *rows, ""]), window=4)
    assert np.ptp(windows(dataset), axis=-1).max() == 10
    assert "43 of 397 windows were lost: 40 of class jam, 3 of class ok" in findings_text(dataset)


@pytest.mark.parametrize("window", [None, 16])
def test_a_slow_sensor_is_carried_forward(read, logs, window):
    x = np.load(read(logs / "slow_sensor.csv", window=window).parts["train"].x)
    assert x[:, 0].tolist() == [1.5 + row // 10 * 10 for row in range(2000)]


def test_a_table_s_gap_gets_the_mean_of_the_whole_fleet(read_text):
    here = read_text("a,b,label\n1,N/A,x\n2,10,y\n", "here.csv", holdout=0)
    dead = read_text("a,b,label\n1,ERR,x\n2,,y\n", "dead.csv", holdout=0)
    there = read_text("a,b,label\n1,20,x\n2,60,y\n", "there.csv", holdout=0)
    assert features(here, dead, there, scale="none")[:, 1].tolist() == [30, 10]
    assert features(dead, here, there, scale="none")[:, 1].tolist() == [30, 30]


@pytest.mark.parametrize("code", ["ERR", "E-17"])
def test_a_column_that_mostly_holds_an_error_is_still_a_number(read_text, logs, code):
    dataset = read_text((logs / "mostly_err.csv").read_text().replace("ERR", code))
    use = guesses(dataset, "auto")["columns"][0]
    assert use == {"name": "co2", "role": "input", "type": "number", "missing": 0.6, "range": [406, 449]}


@pytest.mark.parametrize("outlier, every", [(4294967295, 2000), (-9999, 10), (65535, 500)])
def test_an_outlier_is_named_and_sets_no_scale(read_text, outlier, every):
    levels = np.random.default_rng(0).random(2000).round(3)
    rows = [f"{outlier if row % every == 3 else level},{row % 2}" for row, level in enumerate(levels)]
    dataset = read_text("\n".join(["level,label", *rows]))
    assert f"'level' has {2000 // every} wild value(s), first at d.csv:5" in findings_text(dataset)
    scaled = features(dataset)[:, 0]
    assert (np.delete(scaled, np.s_[3::every]).std(), abs(scaled[3])) == pytest.approx((1, 10), abs=0.03)


def test_a_long_tail_and_a_rare_flag_are_not_outliers(read_text):
    tail = np.random.default_rng(0).lognormal(0, 2, 5000)
    rows = [f"{size:.4f},{int(row % 500 == 0)},{row % 2}" for row, size in enumerate(tail)]
    assert findings_text(read_text("\n".join(["bytes,alarm,label", *rows]))) == ""


def test_a_clock_is_no_input_and_is_scaled_if_it_is_made_one(read, logs):
    assert [(each.name, each.role) for each in read(logs / "epoch.csv").overview.columns][:2] == [
        ("ts", "time"),
        ("temp", "input"),
    ]
    assert 0.3 < np.abs(features(read(logs / "epoch.csv", inputs=["ts", "temp"]))[:, 0]).max() < 3


@pytest.mark.parametrize(
    "header, form",
    [
        ("time", "%Y-%m-%dT%H:%M:%SZ"),
        ("logged", "%d.%m.%Y %H:%M:%S"),
        ("Timestamp", "%m/%d/%Y %I:%M:%S %p"),
        ("Date,Time", "%d/%m/%Y,%H:%M:%S"),
        ("ts", "%s000"),
        ("Time [s]", "%s"),
        ("logged", "%a %b %d %H:%M:%S %Y"),
        ("logged", "%b %d %H:%M:%S"),
        ("logged", "%Y%m%dT%H%M%S"),
        ("logged", "%Y-%m-%d_%H-%M-%S"),
        ("logged", "%d/%b/%Y:%H:%M:%S"),
        ("time", "%Y%m%d%H%M%S"),
    ],
)
@pytest.mark.parametrize("order", ["newest first", "shuffled"])
def test_rows_are_put_in_time_order_and_no_window_spans_a_gap(read_text, header, form, order):
    minutes = np.arange(600) + np.arange(600) // 150 * 1000
    rows = [f"{datetime(2025, 1, 31, 23) + timedelta(minutes=int(n)):{form}},{n},{n % 2}" for n in minutes]
    rows = rows[::-1] if order == "newest first" else np.random.default_rng(0).permutation(rows).tolist()
    dataset = read_text(text := "\n".join([f"{header},n,label", *rows, ""]), window=8)
    assert (np.diff(windows(dataset)[..., 0]) == 1).all()
    assert "rows were put in the order of" in findings_text(dataset) and "3 gap(s)" in findings_text(dataset)
    assert "gap(s)" not in findings_text(read_text(text, window=8, max_gap=86400))
    assert not (np.diff(windows(read_text(text, window=8, time="none"))[..., 0]) == 1).all()


def test_a_clock_that_is_reset_and_users_that_take_turns_are_kept_apart(read_text):
    rows = [f"{n % 200},{user},{n + 1000 * user},{n % 2}" for n in range(400) for user in (0, 1)]
    dataset = read_text("\n".join(["millis,pump,n,label", *rows, ""]), window=8, user_column="pump")
    found = windows(dataset)[..., 0]
    assert len(found) > 600 and (np.diff(found) == 1).all() and (np.ptp(found % 1000 // 200, axis=1) == 0).all()


def test_16_bit_images_keep_their_precision(read, logs):
    dataset = read(logs / "thermal", image_shape=(32, 32, 1))
    expected = (29315 + np.linspace(0, 900, 1024).reshape(32, 32, 1)).astype("uint16")
    np.testing.assert_array_equal(np.load(dataset.parts["train"].x)[0], expected)


def test_what_is_too_large_or_too_deep_is_refused_in_little_memory(read, read_text, logs):
    bomb = gzip.compress(b"a,label\n" + b" " * 200_000_000)
    tracemalloc.start()
    with pytest.raises(InputError, match="levels of nesting or more, and Meadow takes 32"):
        read(logs / "nested.json")
    with pytest.raises(InputError, match="more than 200,000 values"):
        read_document(logs / "aliases.yaml")
    with pytest.raises(InputError, match="unpacks to more than 500 times its size"):
        read_text(bomb, "d.csv.gz")
    assert len(stored(read(logs / "long_label.csv"))[1]) == 10_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize(
    "name, labels, target, is_doubtful",
    [
        ("label", np.arange(2000) % 10, "classes", False),
        ("letter", np.arange(2000) % 26, "classes", True),
        ("class", np.arange(4000) % 200, "classes", True),
        ("rul", np.arange(2000) % 60, "values", True),
        ("label", np.concatenate([np.arange(life) for life in range(150, 300, 20)]), "values", True),
        ("years", np.random.default_rng(0).normal(45, 12, 2000).astype(int).clip(18), "values", True),
        ("label", np.arange(2000) % 7 / 2, "values", False),
    ],
)
def test_whole_numbers_are_told_from_classes_and_a_doubt_is_shown(read_text, name, labels, target, is_doubtful):
    dataset = read_text("\n".join([f"a,{name}", *(f"{row},{label}" for row, label in enumerate(labels))]), label=name)
    guessed = guesses(dataset, "auto")
    assert (guessed["target"], "training.target" in str(guessed["warnings"])) == (target, is_doubtful)
    assert bool(merge({"a": describe(dataset, "auto")}, Training()).classes) == (target == "classes")


@pytest.mark.parametrize("last", ["label,temp,hu", "temp,hutemp,hum,label\n21,44,ok\n", "temp,hum,temp,hum,label\n"])
def test_a_torn_header_that_has_the_label_costs_only_its_file(read, logs, tmp_path, last):
    (folder := shutil.copytree(logs / "power_cut_zeros", tmp_path / "data")).joinpath("day4.csv").write_text(last)
    dataset = read(folder)
    assert (len(stored(dataset)[1]), [each[:8] for each in dataset.findings.named]) == (6000, ["day4.csv"])


def test_a_short_log_s_torn_label_and_an_error_code_as_a_label_make_no_class(read_text, clean):
    assert stored(read_text("a,label\n1,worn\n2,ok\n3,wo"))[1] == ["worn", "ok"]
    numbered = read_text(clean.replace("worn", "1").replace("ok", "0") + "21.0,44.0,-9999\n")
    assert (set(stored(numbered)[1]), numbered.findings.named) == ({0, 1}, ["d.csv:2002: its label is a wild value"])


def test_a_logger_s_messages_among_json_lines_add_no_column(read_text):
    lines = [{"a": 1, "label": "x"}, {"event": "boot", "text": "hello"}, {"a": 2, "label": "y"}]
    assert stored(read_text("\n".join(map(json.dumps, lines)), "d.jsonl")) == ([[1], [2]], ["x", "y"])


def test_an_npz_is_refused_by_its_header(read, tmp_path):
    np.savez_compressed(tmp_path / "d.npz", x=np.zeros(21_000_000, bool), y=[0])
    progress = []
    with pytest.raises(InputError, match="21,000,000 examples or more"):
        read(tmp_path / "d.npz", on_progress=progress.append)
    assert progress == [0]


def test_damage_that_recurs_makes_no_class_and_a_class_that_ends_each_file_stays(read, tmp_path, clean):
    (folder := tmp_path / "data").mkdir()
    for day in range(5):
        damage = "21.00,44.0,wo\n9000,9000,Total\n21.00,44.0,\x1b[32mok\x1b[0m\n"
        (folder / f"{day}.csv").write_text(f"{clean}{damage}{clean}2{day}.00,44.0,failure")
    dataset = read(folder)
    assert (set(stored(dataset)[1]), dataset.findings.unreadable) == ({"ok", "worn", "failure"}, 10)


def test_a_header_that_follows_a_torn_line_is_found(read_text):
    assert stored(read_text("a,b,label\n1,2,x\n5,6b,a,label\n4,3,y\n")) == ([[1, 2], [3, 4]], ["x", "y"])


@pytest.mark.parametrize("name, first", [("d.json", '4, "label": "x"}'), ("d.log", "\0" * 99)])
def test_json_lines_whose_first_line_is_damaged_lose_only_that(read_text, name, first):
    lines = [first, '{"a": 1, "label": "x"}', '{"a": 2, "label": "y"}']
    assert stored(read_text("\n".join(lines), name)) == ([[1], [2]], ["x", "y"])


@pytest.mark.parametrize("codes", [[65535, 32767], [65535] * 6, [-9999] * 6])
def test_several_error_codes_or_a_common_one_set_no_scale(read_text, codes):
    temps = np.random.default_rng(0).normal(22, 1, 2000).round(2)
    rows = [f"{codes[row % 20] if row % 20 < len(codes) else temp},{row % 2}" for row, temp in enumerate(temps)]
    dataset = read_text("\n".join(["temp,label", *rows]))
    assert merge({"a": describe(dataset, "auto")}, Training()).columns[0].deviation == pytest.approx(1, abs=0.1)


def test_a_file_without_a_header_is_left_out_and_not_quoted(read, tmp_path, clean):
    (folder := tmp_path / "data").mkdir()
    files = {"a": clean, "b": clean, "c": "ERR,private,ok\n21,44,ok\n", "d": "22.640,y,ok\n22.5,n,ok\n"}
    for name, content in files.items():
        (folder / f"{name}.csv").write_text(content)
    dataset = read(folder)
    assert (
        dataset.findings.unreadable == 2
        and "private" not in findings_text(dataset)
        and "22.6" not in findings_text(dataset)
    )
