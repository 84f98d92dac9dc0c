"""Under privacy, two data sets that differ in one training example give the same replies.

Only the weights, the noised count and the times may differ.
"""

import json
import wave
from itertools import count

import numpy as np
import pytest
from PIL import Image

from meadow.client import handlers
from meadow.client.device import Device
from meadow.client.disclosure import disclosed, disclosed_telemetry
from meadow.pins import Identity
from meadow.protocol.requests import Context
from meadow.rounds.data_plan import DataPlan
from meadow.settings import Training
from meadow.trainer.batches import Examples
from meadow.trainer.wire import Packet

MARKER, PRIVATE = "zebra", {"epsilon": 3}
DECLARED = PRIVATE | {
    "classes": ["ok", "worn", "broken"],
    "columns": {"temp": {"mean": 15, "deviation": 4}, "site": {"categories": ["north", "south", "east"]}},
}
# Each planted example has values that make it a training example.
PLANTED_ROWS = [
    f"23.5,north,,{MARKER}",
    f"23.5,{MARKER},,ok",
    f"24.5,north,{MARKER},ok",  # in a column that is otherwise empty
    "31337000,north,,ok",
    f"{MARKER},north,,ok",
    '"1,234",north,,ok',  # its comma may mark thousands or decimals
    ",south,,worn",
    f"23.5,{MARKER}",
]


def write_table(path, planted=None, rows=300, seed=0):
    """A planted row comes first, where it would decide the order of categories and shift every block."""
    random = np.random.RandomState(seed)
    temps, sites = random.normal(20, 3, rows), random.choice(["north", "south"], rows)
    cells = [
        f"{'' if n % 17 == 0 else round(t, 3)},{sites[n]},,{'worn' if t > 20 else 'ok'}" for n, t in enumerate(temps)
    ]
    lines = [f"{1_700_000_000 + 10 * n},{each}" for n, each in enumerate([planted, *cells]) if each]
    path.write_text("\n".join(["time,temp,site,note,label", *lines, ""]))
    return path


def write_images(path, planted=None):
    random = np.random.RandomState(0)
    for n in range(60):
        (path / f"class{n % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.randint(0, 256, (4, 4), np.uint8)).save(path / f"class{n % 2}/{n}.png")
    if planted is not None:
        (file := path / MARKER / f"0-{MARKER}.png").parent.mkdir()
        file.write_text(planted) if isinstance(planted, str) else Image.fromarray(planted).save(file)
    return path


def write_sound(path, planted=None):
    clips = [(f"class{n % 2}/{n}.wav", 8000) for n in range(9, 49)] + [(f"{MARKER}/{MARKER}.wav", planted)] * bool(
        planted
    )
    for seed, (name, rate) in enumerate(clips):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path / name), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes(np.random.RandomState(seed).randint(-9000, 9000, 800, np.int16).tobytes())
    return path


def write_arrays(path, planted=None):
    x = np.random.RandomState(0).normal(size=(200, 3))
    y = (x[:, 0] > 0).astype(float)
    np.savez(path, x=[planted[0], *x] if planted else x, y=[planted[1], *y] if planted else y)
    return path


def write_texts(path, planted=None):
    x = [planted] * bool(planted) + [f"line {n}" for n in range(200)]
    np.savez(path, x=x, y=[int(text[-1] > "4") for text in x])
    return path


class Board:
    """A device that is only asked about its data, and so needs no trainer."""

    runs = count()

    def __init__(self, folder, path):
        self.path, self.device, self.identity = path, Device(folder / "cache"), Identity(folder / "records")

    def describe(self, **settings):
        """Return the replies up to the description, as the server asks for them."""
        training = Training(**{"privacy": PRIVATE} | settings)
        plan, run, replies = DataPlan(training, None, lambda _: (4, 4, 1)), f"run-{next(self.runs)}", []
        while not replies or "pending" in replies[-1]:
            context = Context(
                run=run, data=plan.options(""), gpu=training.gpu_options, inputs={}, privacy=training.privacy
            )
            asked = {"describe": {"wait": 1, "evaluates": bool(training.evaluate_fraction)}}
            replies.append(
                self.device.answer(Packet(context.model_dump() | asked, {}), self.path, self.identity).header
            )
            plan.settle_image_shape([])
        return json.loads(json.dumps(replies))

    def examples(self, part):
        """Return each example's inputs as text, with its categories by name."""
        dataset = self.device._data.datasets[self.path]
        examples = Examples(dataset.files(part))
        x = examples.x(examples.rows).astype(object)
        for place, column in enumerate(dataset.layout.columns):
            x[..., place] = (
                np.array(column.categories)[x[..., place].astype(int)] if column.categories else x[..., place]
            )
        return {str(each.tolist() if isinstance(each, np.ndarray) else each) for each in x}


@pytest.fixture
def board(tmp_path, train, monkeypatch):
    """Return a function that makes a new device. Its noised count is always 100."""
    monkeypatch.setattr(handlers, "noised_count", lambda work, true_count: 100)
    numbers = count()

    def make(write, name="data", *arguments, **keywords):
        (folder := tmp_path / f"board-{next(numbers)}").mkdir()
        return Board(folder, write(folder / name, *arguments, **keywords))

    return make


def assert_same_replies(board, write, name, planted, changed=1, **settings):
    plain = board(write, name)
    expected = plain.describe(**settings)
    assert expected[-1]["describe"]["test"] and expected[-1]["describe"]["train"] == 100
    for each in planted:
        other = board(write, name, each)
        assert other.describe(**settings) == expected, each
        assert other.examples("test") == plain.examples("test"), each
        # No other training example has changed either.
        assert other.examples("train") >= plain.examples("train"), each
        assert len(other.examples("train") - plain.examples("train")) <= changed, each


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"window": 4},
        {"window": 4, "horizon": 2, "label": "temp"},
        {"label": ["site", "label"]},
        {"target": "anomalies", "ignore": "label"},
    ],
    ids=["rows", "log", "forecast", "several targets", "anomalies"],
)
def test_a_planted_row_changes_no_reply(board, settings):
    assert_same_replies(board, write_table, "log.csv", PLANTED_ROWS, **settings)


def test_a_planted_image_changes_no_reply(board):
    planted = [np.full((9, 7, 3), 202, np.uint8), np.full((4, 4), 40_001, np.uint16), "no image"]
    assert_same_replies(board, write_images, "images", planted)


def test_a_planted_clip_changes_no_reply(board):
    assert_same_replies(board, write_sound, "sound", [4000], sample_rate=8000, clip_length=0.1)


def test_a_planted_array_or_text_changes_no_reply(board):
    planted = [([1, 2, 5], 99), ([1, 2, 5], 0.5), ([1e30, 0, 0], 1), ([np.nan, 0, 0], 1), ([1, 2, 5], np.inf)]
    assert_same_replies(board, write_arrays, "data.npz", planted)
    assert_same_replies(board, write_texts, "data.npz", [f"{MARKER} § is a much longer text"])


def test_removing_any_training_row_of_a_log_leaves_the_held_out_windows(board):
    whole = board(write_table, "log.csv", rows=120)
    expected, lines = whole.describe(window=3), whole.path.read_text().splitlines(True)
    dataset = whole.device._data.datasets[whole.path]
    ends = dataset.parts["train"].rows
    at_an_edge = ends[np.diff(ends, append=1000) > 1].tolist() + (ends[np.diff(ends, prepend=-9) > 1] - 2).tolist()
    assert len(at_an_edge) >= 4
    for row in at_an_edge:
        other = board(
            lambda path, row=row: path.write_text("".join(lines[: row + 1] + lines[row + 2 :])) and path, "l.csv"
        )
        assert other.describe(window=3) == expected


def test_whole_runs_differ_only_in_weights_count_and_time(train, tmp_path):
    def said(path):
        replies = []

        def with_fixed_weights(_, reply):
            header = json.loads(json.dumps(reply.header))
            for part in header.keys() & {"describe", "train", "evaluate"}:
                header[part] = {key: value for key, value in header[part].items() if key not in ("seconds", "train")}
            header.get("train", {}).pop("examples", None)
            replies.append({key: value for key, value in header.items() if key != "privacy"})
            return Packet(reply.header, {name: bytes(len(blob)) for name, blob in reply.blobs.items()})

        run = train({"pi": path}, {"pi": with_fixed_weights}, model="logistic", rounds=1, **settings)
        return replies, run

    settings = {"privacy": PRIVATE, "class_weight": "balanced"}
    expected, run = said(write_table(tmp_path / "a.csv"))
    assert said(write_table(tmp_path / f"{MARKER}.csv", f"31337000,{MARKER},,{MARKER}"))[0] == expected
    assert [reply["train"]["metrics"] for reply in expected if "train" in reply] == [{}]
    assert "(a noised count)" in run.said and "A rare class may be missing" in run.said
    assert json.loads(run.devices.read_text())["devices"]["pi"]["noised"]


def test_with_everything_declared_nothing_of_held_out_data_leaves(board):
    settings = {"privacy": DECLARED, "evaluate_fraction": 0, "inputs": ["temp", "site"]}
    replies = [board(write_table, "log.csv", **each).describe(**settings) for each in ({}, {"rows": 2, "seed": 1})]
    assert replies[0] == replies[1]
    described = replies[0][0]["describe"]
    assert (described["test"], described["digest"], described["profile"]) == (0, None, None)
    assert described["labels"] == [["broken", 0], ["ok", 0], ["worn", 0]]
    assert [(each["mean"], each["variance"]) for each in described["columns"]] == [(15, 16), (0, 0)]


def with_test_part(path, held_out):
    path.mkdir()
    write_table(path / "train.csv")
    write_table(path / "test.csv", held_out, rows=40, seed=1)
    return path


def test_a_rare_held_out_name_is_withheld_and_its_example_is_not_scored(train, tmp_path):
    replies, data = [], with_test_part(tmp_path / "data", f"23.5,{MARKER},,{MARKER}")
    faults = {"pi": lambda board, reply: replies.append(reply.header) or board.device._data.datasets.clear() or reply}
    run = train({"pi": data}, faults, model="logistic", rounds=1, privacy=PRIVATE)  # it reads again for each request
    assert MARKER not in json.dumps(replies) and "1 class(es) are withheld" in run.said
    assert (replies[0]["describe"]["test"], replies[-1]["evaluate"]["examples"]) == (41, 40)


@pytest.mark.parametrize(
    "first, later",
    [
        ({}, {"seed": 5, "holdout": 0.6}),
        ({}, {"inputs": "site", "holdout": 0.6}),
        ({"window": 3}, {"window": 2, "holdout": 0.6}),
    ],
)
def test_an_example_that_has_trained_is_never_held_out(board, first, later):
    device = board(write_table, "log.csv")

    def rows(part, settings):
        assert "describe" in device.describe(**settings)[-1]
        examples = Examples(device.device._data.datasets[device.path].files(part))
        return {row - back for row in examples.rows.tolist() for back in range(examples.span)}

    trained, held = rows("train", first), rows("test", later)
    assert held and not held & trained


def test_an_example_that_is_moved_to_the_test_part_is_not_scored(board):
    device = board(with_test_part, "data", None)
    assert device.describe()[0]["describe"]["test"] == 40
    with (device.path / "test.csv").open("a") as file:
        file.write((device.path / "train.csv").read_text().splitlines(True)[5])
    assert device.describe()[0]["describe"]["test"] == 40


def test_a_device_refuses_when_it_cannot_tell_what_has_trained(board):
    device = board(write_table, "log.csv")
    device.describe()
    assert "read differently" in device.describe(window=3)[0]["error"]["message"]
    device.path.write_text(device.path.read_text().replace("temp", "celsius"))
    assert "read differently" in device.describe()[0]["error"]["message"]
    (device.identity.records / "private-split.npy").write_bytes(b"")
    assert "damaged" in device.describe()[0]["error"]["message"]


@pytest.mark.parametrize(
    "text, settings, reason",
    [
        ("a,label\n1,x\n" + f"{MARKER}\n" * 9, {"holdout": 0.99}, "its data cannot be read"),
        ("a,label\n2,x\n", {"holdout": 0.01}, "no held-out row"),
        ('{"a": 1, "label": "x"}\n', {"label": "label"}, "JSON Lines"),
        ("a,label\n" + "".join(f"{n % 40},x\n" for n in range(400)), {"window": 2, "holdout": 0.9}, "repeats rows"),
        (None, {"privacy": PRIVATE | {"columns": {"tmp": {"range": [0, 1]}}}}, "no input of its data"),
        (None, {"privacy": PRIVATE | {"classes": ["OK", "WORN"]}}, "none of its held-out examples"),
    ],
)
def test_a_refusal_gives_the_fix_and_locates_no_example(board, text, settings, reason):
    device = board(write_table, "log.csv")
    if text:
        device.path = device.path.with_suffix(".jsonl" if text[0] == "{" else ".csv")
        device.path.write_text(text)
    (reply,) = device.describe(**settings)
    assert reason in reply["error"]["message"] and reply["error"]["hint"] and "log.csv" not in json.dumps(reply)


def test_the_digest_shows_new_held_out_data(board):
    digests = [board(with_test_part, "data", row).describe()[0]["describe"]["digest"] for row in (None, "1,north,,ok")]
    assert digests[0] != digests[1]


@pytest.mark.slow
def test_the_threshold_patience_and_drift_work_from_held_out_examples(train, tmp_path):
    data = write_table(tmp_path / "log.csv", rows=1000)
    settings = {"privacy": PRIVATE, "target": "anomalies", "ignore": "label", "false_alarms": 0.1, "rounds": 1}
    first = train({"device-1": data}, patience=1, **settings)
    held_out = json.loads(first.devices.read_text())["devices"]["device-1"]["test"]
    assert 0.05 * held_out <= first.result["anomalies"]["flagged"] <= 0.1 * held_out
    data.write_text(write_table(data, rows=1000, seed=1).read_text().replace("south", "north"))
    later = train({"device-1": data}, start_from=str(first.path), **settings)
    assert (
        "site" in {each["name"] for each in later.result["drift"]["device-1"]}
        and "trained without privacy" not in later.said
    )
    plain = train({"device-1": data}, start_from=str(later.path), **settings | {"privacy": None})
    assert "trained without privacy" in train({"device-1": data}, start_from=str(plain.path), **settings).said


DATASET = f"""
import numpy as np, torch

def load_data(path):
    stored = np.load(path)
    dataset = torch.utils.data.TensorDataset(torch.tensor(stored["x"]).float(), torch.tensor(stored["y"]).long())
    dataset.class_to_idx = {{"low": 0, "high": 1, "{MARKER}": 2}}
    return dataset

def build_model(schema):
    return torch.nn.Linear(3, len(schema["classes"]))
"""


@pytest.mark.slow
def test_a_dataset_names_no_class_that_only_training_examples_have(train, tmp_path):
    (tmp_path / "task.py").write_text(DATASET)
    (tmp_path / "fleet.yaml").write_text("framework: pytorch")
    replies, data = [], write_arrays(tmp_path / "data.npz", ([1, 2, 5], 2))
    faults = {"pi": lambda _, reply: replies.append(reply.header) or reply}
    run = train({"pi": data}, faults, model="task.py", rounds=1, privacy=PRIVATE)
    assert MARKER not in json.dumps(replies) and run.frozen_schema().classes == [0, 1]
    assert run.frozen_schema().from_dataset.class_names == [(0, "low"), (1, "high")]


def test_a_key_that_is_not_listed_never_leaves():
    train = {"examples": 9, "seconds": 1.2345, "metrics": {"loss": 1}, "vectors": {"a": [1]}, "batch_sizes": [3]}
    header = {
        "train": train,
        "pending": {"done": 0.5},
        "alone": {},
        "personal": {},
        "personalize": {"chosen": "shared"},
    }
    found = disclosed(Packet(header, {"weights": b"w", "gradients": b"g"}))
    allowed = {"train": {"examples": 9, "seconds": 1.2, "metrics": {}}, "pending": {}, "personalize": {}}
    assert found == (allowed, {"weights": b"w"})
    figures = {"seconds": {"training": 1.2345}, "peak_memory_bytes": 4096, "temperature_c": 50}
    assert disclosed_telemetry(figures, {"train": {}}) == {"seconds": {"training": 1.2}, "temperature_c": 50}
    assert disclosed_telemetry(figures, {"personalize": {}}) == {"seconds": {}}
