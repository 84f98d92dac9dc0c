"""A label that the user's cross-entropy ignores counts in no test result, wherever the user calls that loss."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(23, 5)).astype("float32")
LABELS = RANDOM.randint(1, 3, size=(23, 4))
TASK = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return self.scale * torch.stack([x[:, :4], x[:, 1:], -x[:, :4]], 2)

def build_model():
    return Net()

def criterion(outputs, targets):
    return nn.functional.cross_entropy(outputs.reshape(-1, 3), targets.reshape(-1), ignore_index={})
"""


@pytest.mark.parametrize("ignored", [0, 255])
@pytest.mark.parametrize("hook", ["build_loss(): return criterion", "train_step(m, x, y): return criterion(m(x), y)"])
def test_padding_counts_in_neither_loss_nor_accuracy(bench, hook, ignored):
    y = np.where(X[:, :4] > 0.3, ignored, LABELS)
    schema = {"input_shape": [5], "classes": [], "output_shape": [4], "target_values": np.unique(y).tolist()}
    job = bench(source=TASK.format(ignored) + "def " + hook, schema=dict(schema, divide_by=1))
    metrics = job.evaluate(job.initialise(), job.store(X, y), batch_size=4)["metrics"]
    logits, labels = torch.tensor(np.stack([X[:, :4], X[:, 1:], -X[:, :4]], 2)[y != ignored]), y[y != ignored]
    assert metrics["loss"] == pytest.approx(F.cross_entropy(logits, torch.tensor(labels)).item(), rel=1e-5)
    assert metrics["accuracy"] == pytest.approx((logits.argmax(1).numpy() == labels).mean())
