"""The metrics of build_metrics are pooled exactly where their states add up, and keep their states otherwise."""

import numpy as np
import pytest
import torch

X = np.random.RandomState(0).normal(size=(41, 4)).astype("float32")
Y = 1 * (X[:, 0] + X[:, 1] > 0)
TWO = {"input_shape": [4], "eight_bit_images": False, "divide_by": 1, "classes": [0, 1], "output_shape": [2]}
TASK = """
class Recall:
    def __init__(self, threshold):
        self.threshold = threshold

    def reset(self):
        self.found, self.true = 0, torch.zeros(1)

    def update(self, z, y):
        self.found += int(((z.view(-1) > self.threshold) & (y == 1)).sum())
        self.true += y.sum()

    def compute(self):
        return self.found / self.true

class Highest:
    def reset(self):
        self.value = torch.zeros(())

    def update(self, z, y):
        self.value = torch.max(self.value, z.abs().max())

    def compute(self):
        return self.value

class Kept:
    def reset(self):
        self.outputs, self.count = [], 0

    def update(self, z, y):
        self.outputs.append(z)
        self.count += len(z)

    def compute(self):
        return {{"median": torch.cat(self.outputs).median(), "all": torch.cat(self.outputs)}}

def build_model():
    return nn.Linear(4, 1)

def build_metrics(schema):
    return {}
"""
METRICS = """{
        "right": lambda z, y: (z[:, 0] > 0) == y,
        "mean": lambda z, y: (z - y).abs().mean().item(),
        "numpy": lambda z, y: abs(z.numpy()[:, 0] - y.numpy()).mean(),
        "root": lambda z, y: (z - y).pow(2).mean().sqrt(),
        "recall": Recall(0.1), "highest": Highest(), "kept": Kept(),
    }"""


@pytest.mark.parametrize("batch_size", [1, 8])
def test_only_states_that_add_up_leave_the_device(bench, batch_size):
    trainer = bench(source=TASK.format(METRICS), schema=TWO)
    weights = trainer.initialise()
    parts = [trainer.evaluate(weights, trainer.store(X[at], Y[at]), batch_size=batch_size) for at in np.s_[:11, 11:]]
    z = trainer.model(torch.tensor(X)).detach().numpy()[:, 0]
    for part in parts:
        assert part["metrics"].keys() == {"loss", "right", "mean", "numpy", "root", "recall", "highest", "kept_median"}
        assert (part["means"].keys(), part["states"].keys()) == ({"loss", "right", "mean", "numpy"}, {"recall"})
        assert not part["vectors"]
    assert parts[0]["metrics"]["highest"] == pytest.approx(abs(z[:11]).max())
    for name, expected in (("right", (z > 0) == Y), ("mean", abs(z - Y)), ("numpy", abs(z - Y))):
        assert np.divide(*np.add(*(part["means"][name] for part in parts))) == pytest.approx(expected.mean())
    summed = {key: np.add(*(part["states"]["recall"][key] for part in parts)).tolist() for key in ("found", "true")}
    asked = {"definition": trainer.definition, "weights": weights, "states": {"recall": summed, "kept": {"count": [3]}}}
    assert trainer.ask("metric_results", **asked).header["metrics"] == pytest.approx(
        {"recall": (z > 0.1)[Y == 1].mean()}
    )


@pytest.mark.parametrize(
    "metrics, problem",
    [
        ("[Highest()]", "build_metrics returned list"),
        ("{'a': Highest}", "is no function"),
        ("{'a': lambda z, y: None}", "does not return numbers"),
        ("{'loss': Highest()}", "which Meadow reports itself"),
        ("{'a': lambda z, y: (z > 0) == y.view(-1)}", "broadcasts"),
    ],
)
def test_a_metric_that_cannot_work_is_refused(bench, refused, metrics, problem):
    with refused(problem):
        bench(source=TASK.format(metrics), schema=TWO).initialise()


def test_each_class_gets_its_intersection_over_union(bench):
    source = "def build_model():\n    return nn.Sequential(nn.Linear(4, 24), nn.Unflatten(1, (4, 2, 3)))"
    schema = dict(TWO, classes=[], output_shape=[2, 3], target_values=[0, 1, 2, 3])
    trainer, y = bench(source=source, schema=schema, metrics=["iou", "MeanIoU"]), np.arange(246).reshape(41, 2, 3) % 4
    found = trainer.evaluate(trainer.initialise(), trainer.store(X, y))
    said = trainer.model(torch.tensor(X)).argmax(1).numpy()
    expected = [((said == each) & (y == each)).sum() / ((said == each) | (y == each)).sum() for each in range(4)]
    assert found["vectors"]["iou"] == pytest.approx(expected)
    assert found["metrics"]["MeanIoU"] == pytest.approx(np.mean(expected))
