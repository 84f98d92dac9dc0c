"""A figure that is a batch's sum, as in PyTorch's tutorials, is named before round 1."""

import pytest

MODEL = """
def build_model(): return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))
def right(outputs, targets): return outputs.argmax(1) == targets
"""
STEP = """
def test_step(model, inputs, targets):
    outputs = model(inputs)
    loss = nn.functional.cross_entropy(outputs, targets, reduction="{0}")
    return dict(loss=loss, correct=right(outputs, targets).float().{0}().item())
"""
SUMMED_LOSS = "def build_loss(): return nn.CrossEntropyLoss(reduction='sum')"


@pytest.mark.parametrize(
    "source, names",
    [
        (STEP.format("sum"), ["loss", "correct"]),
        (STEP.format("mean"), []),
        ("def build_metrics(): return {'hits': lambda *batch: right(*batch).sum(), 'accuracy': right}", ["hits"]),
        ("def build_metrics(): return {'hits': right}\n" + SUMMED_LOSS, []),
    ],
    ids=["step's sums", "step's means", "metric's sum", "summed loss, which Meadow divides"],
)
def test_only_sums_are_warned_of(bench, source, names):
    job = bench(source=MODEL + source)
    job.initialise()
    assert [note.split()[1] for note in job.built["notes"] if "is a sum" in note] == names
