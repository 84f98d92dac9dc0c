"""Each kind of job gives in ONNX what its module does."""

import json
import shutil
import tarfile
from contextlib import closing

import numpy as np
import pytest

from meadow import formats
from meadow.export.check import check
from meadow.export.checkpoint_choice import choose_checkpoint
from meadow.export.exporter import Exporter
from meadow.export.on_device import convert_personal
from meadow.export.runtimes import OnnxModel
from meadow.trainer.inputs import table_scale
from tests.export.pytorch.modules import X, pytorch_says, runtime_says, train_task

HEAD = "import torch\nfrom torch import nn\n\n\ndef build_model():\n    return Net()\n\n\nclass Net(nn.Module):\n"
TARGETS = """
    def __init__(self):
        super().__init__()
        self.wear, self.load = nn.Linear(2, 2), nn.Linear(2, 1)

    def forward(self, x):
        return {"load": self.load(x).squeeze(), "wear": self.wear(x)}
"""
AUTOENCODER = """
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(4, 2), nn.Linear(2, 4)

    def forward(self, x):
        return self.up(self.down(x))
"""
INPUTS = """
    def __init__(self):
        super().__init__()
        self.words, self.lstm, self.last = nn.Embedding(9, 3), nn.LSTM(3, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, tokens, readings, unused):
        return self.last(self.lstm(self.words(tokens))[1][0][-1] + readings)


def load_data(path):
    import numpy

    arrays = dict(numpy.load(path))
    return {name: arrays[name] for name in ("tokens", "readings", "unused")}, arrays["y"]
"""
LINEAR = """
    def __init__(self):
        super().__init__()
        self.only = nn.Linear(4, 2)

    def forward(self, x):
        return self.only(x)
"""
DETECTOR = """
    def __init__(self):
        super().__init__()
        self.boxes = nn.Linear(4, 12)

    def forward(self, x):
        boxes = self.boxes(x).view(-1, 3, 4)
        return [{"boxes": each[each[:, 0] > 0], "scores": each[each[:, 0] > 0][:, 0]} for each in boxes]


def train_step(model, inputs, targets):
    return (model.boxes(inputs).mean() - torch.cat([each["boxes"] for each in targets]).mean()) ** 2


class Boxes(torch.utils.data.Dataset):
    def __init__(self, x):
        self.x = torch.tensor(x)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, at):
        return self.x[at], {"boxes": torch.zeros(1 + at % 3, 4)}


def load_data(path):
    import numpy

    return Boxes(numpy.load(path)["x"])
"""


def scaled(run, rows):
    mean, deviation = table_scale(run.frozen_schema().model_dump())
    return ((rows - mean) / deviation).astype("float32")


def test_a_table_is_scaled_inside_and_its_outputs_follow_the_targets(fleet, tmp_path):
    rows = X[:, :2] * [5, 0.1] + [100, 0]
    lines = [f"{a},{b},{'low' if a < 100 else 'high'},{b * 7}" for a, b in rows]
    (tmp_path / "log.csv").write_text("\n".join(["a,b,wear,load", *lines]))
    run = train_task(tmp_path, HEAD + TARGETS, data="log.csv", label='["wear", "load"]')
    outputs, expected = fleet("export", run.path, "--json")["outputs"], pytorch_says(run, scaled(run, rows))
    assert [(each["name"], each["shape"]) for each in outputs] == [("wear", [2]), ("load", [1])]
    with closing(Exporter(run)) as exporter:
        unscaled = OnnxModel(exporter.for_evaluation(choose_checkpoint(run, "final")))
    exported = runtime_says(run.exports / "onnx/model.onnx", rows.astype("float32"))
    for wear, load in (exported, unscaled.predict_all([scaled(run, rows)])):
        np.testing.assert_allclose(wear, expected["wear"], atol=1e-4)
        np.testing.assert_allclose(load[:, 0], expected["load"], atol=1e-4)
    said = [
        each["targets"]["wear"] for each in fleet("predict", run.path, tmp_path / "log.csv", "--json")["predictions"]
    ]
    np.testing.assert_allclose([each["probability"] for each in said], expected["wear"].softmax(1).amax(1), atol=1e-4)


def test_an_autoencoder_gives_a_score_and_each_devices_verdict(fleet, tmp_path):
    rows = np.random.RandomState(1).randn(2000, 4) * [20, 1, 0.01, 5] + [1e4, 3, 0, 40]
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="a,b,c,d", comments="")
    settings = {"target": "anomalies", "threshold": "device", "false_alarms": 0.2}
    run = train_task(tmp_path, HEAD + AUTOENCODER, data="log.csv", **settings)
    result, rows = fleet("export", run.path, "--device=device-2", "--json"), rows.astype("float32")
    score, verdict = runtime_says(run.exports / "onnx-device-2/model.onnx", rows)
    expected = np.square(pytorch_says(run, scaled(run, rows)).numpy() - scaled(run, rows)).mean(1, keepdims=True)
    np.testing.assert_allclose(score, expected, rtol=1e-3, atol=1e-4)
    assert result["threshold"] == run.read()["threshold"]["device-2"]
    np.testing.assert_array_equal(verdict, score > result["threshold"])
    said = fleet("predict", run.path, tmp_path / "log.csv", "--device=device-2", "--json")
    assert 0 < said["flagged"] == verdict.sum()


def test_several_inputs_keep_their_order_and_one_logit_is_a_probability(fleet, tmp_path):
    arrays = {"tokens": np.random.RandomState(0).randint(9, size=(60, 5)), "readings": X, "unused": X[:, :2]}
    np.savez(tmp_path / "data.npz", **arrays, y=(X[:, 0] > 0).astype(int))
    run = train_task(tmp_path, HEAD + INPUTS, data="data.npz")
    order = [each["name"] for each in fleet("export", run.path, "--layers", "--json")["inputs"]]
    [found] = runtime_says(run.exports / "onnx/model.onnx", *(arrays[name].astype("float32") for name in order))
    np.testing.assert_allclose(found, expected := pytorch_says(run, *arrays.values()), atol=1e-5)
    said, second = fleet("predict", run.path, tmp_path / "data.npz", "--json"), expected.sigmoid().numpy()[:, 0]
    np.testing.assert_allclose(
        [each["probability"] for each in said["predictions"]], np.maximum(second, 1 - second), atol=1e-5
    )


@pytest.mark.parametrize("has_runtime", [True, False])
def test_a_personal_model_is_the_same_from_the_command_and_on_its_device(fleet, tmp_path, monkeypatch, has_runtime):
    run, weights = train_task(tmp_path, HEAD + LINEAR, personalize="true"), np.arange(10, dtype="float32") - 4
    run.update(personal={"device-1": run.read()["personal"]["device-1"] | {"chosen": "personal"}})
    run.personal_weights("device-1").parent.mkdir(parents=True, exist_ok=True)
    np.savez(run.personal_weights("device-1"), format=formats.DEVICE_STATE, round=1, weights=weights)
    assert fleet("export", run.path, "--device=device-1", "--json")["personal"]
    fleet("export", run.path)

    (stored := run.personal / ".model").mkdir(exist_ok=True)
    shutil.copytree(run.code, stored / "code", dirs_exist_ok=True)
    shutil.copy(run.frozen, stored / "frozen.npz")
    with closing(Exporter(run)) as exporter:
        (stored / "definition.json").write_text(json.dumps(exporter._definition(choose_checkpoint(run, "final"))))
    for module in () if has_runtime else ("conversion", "tracing", "workarounds"):  # as in a Jetson's Python
        monkeypatch.setattr(f"meadow.export.pytorch.{module}.find_spec", lambda name: None)
    answer = convert_personal(run.personal, "device-1", run.exports / "onnx/meadow.json", tmp_path / "out.tar")
    with tarfile.open(tmp_path / "out.tar") as archive:
        archive.extractall(tmp_path / "out", filter="data")
    checked = check(tmp_path / "out")
    assert (answer["runtime"], answer["difference"] is None) == (
        checked["runtime"] if has_runtime else None,
        not has_runtime,
    )
    for folder in (run.exports / "onnx-device-1", tmp_path / "out"):
        [found] = runtime_says(folder / "model.onnx", X)
        np.testing.assert_allclose(found, X @ weights[:8].reshape(2, 4).T + weights[8:], atol=1e-4)


@pytest.mark.parametrize("model", ["", "exports/onnx"])
def test_a_detector_gives_each_examples_rows(fleet, tmp_path, model):
    run = train_task(tmp_path, HEAD + DETECTOR)
    assert [each["name"] for each in fleet("export", run.path, "--json")["outputs"]] == ["boxes", "scores", "count"]
    np.save(tmp_path / "new.npy", X)
    said = fleet("predict", run.path / model, tmp_path / ("new.npy" if model else "data.npz"), "--json")["predictions"]
    assert len({each["outputs"]["count"] for each in said}) > 2
    for found, expected in zip(said, pytorch_says(run, X), strict=True):
        np.testing.assert_allclose(np.reshape(found["outputs"]["boxes"], (-1, 4)), expected["boxes"], atol=1e-5)
