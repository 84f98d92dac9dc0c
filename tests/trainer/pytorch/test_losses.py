"""The loss suits the data and the outputs, and a loss of the user's trains as it would in a plain loop."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

N = 23
RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(N, 5)).astype("float32")
THREE, TWO, LEVEL = X[:, :3].argmax(1), 1 * (X[:, 0] > 0), X @ np.float32([1, -2, 0.5, 0, 1])
PIXELS, STEPS = RANDOM.randint(3, size=(N, 2, 4)), RANDOM.randint(3, size=(N, 4))
IMAGE = RANDOM.rand(N, 2, 4, 3).astype("float32")
# Each kind's schema, stored targets, and number of units in the last layer.
DATA = {
    "three": ({}, THREE, 3),
    "one-hot": ({"one_hot": True}, np.eye(3)[THREE], 3),
    "two": ({"classes": [0, 1], "output_shape": [2]}, TWO, 1),
    "level": ({"classes": [], "output_shape": []}, LEVEL, 1),
    "labels": ({"classes": [], "output_shape": [5], "target_values": [0, 1]}, 1 * (X > 0), 5),
    "mask": ({"classes": [], "output_shape": [2, 4], "target_values": [0, 255]}, 255 * (PIXELS > 0), 8),
    "pixels": ({"classes": [], "output_shape": [2, 4], "target_values": [0, 1, 2]}, PIXELS, 24),
    "steps": ({"classes": [], "output_shape": [4], "target_values": [0, 1, 2]}, STEPS, 12),
    "square": ({"classes": [], "output_shape": [3], "target_values": [0, 1, 2]}, STEPS[:, :3].copy(), 9),
    "padded": ({"classes": [], "output_shape": [4]}, np.where(X[:, :4] > 0.3, -100, STEPS), 12),
    "image": ({"classes": [], "output_shape": [2, 4, 3]}, IMAGE, 24),
}
TASK = """
F = nn.functional

class Net(nn.Linear):
    def forward(self, x):
        z = super().forward(x)
        return {outputs}

def build_model():
    return Net(5, {units})

{more}
"""
LOSS = "def build_loss():\n    return {}"


@pytest.fixture
def job(bench):
    def job(kind, outputs="z", more="", schema=(), **settings):
        fields, y, units = DATA[kind]
        fields = dict(fields, input_shape=[5], eight_bit_images=False, divide_by=1, **dict(schema))
        source = TASK.format(outputs=outputs, units=units, more=more)
        trainer = bench(source=source, schema=fields, optimizer={"name": "sgd"}, learning_rate=0.1, **settings)
        trainer.y, trainer.units = y, units
        return trainer

    return job


def assert_trains_as(trainer, loss, batch_size=N, reported=1):
    """Check a step and the test loss against `loss` of the last layer's values and the stored targets."""
    start, data = trainer.initialise(), trainer.store(X, trainer.y)
    tested = trainer.evaluate(start, data, batch_size=7, confusion=True)
    layer = nn.Linear(5, trainer.units)
    layer.load_state_dict(trainer.model.state_dict())
    expected = loss(layer(torch.tensor(X)), torch.tensor(trainer.y))
    expected.backward()
    assert tested["metrics"]["loss"] == pytest.approx(expected.item() * reported, rel=1e-5)
    trainer.train(start, data, batch_size=batch_size)
    for ours, theirs in zip(trainer.model.parameters(), layer.parameters()):
        np.testing.assert_allclose(ours.detach(), (theirs - 0.1 * theirs.grad).detach(), atol=2e-6, rtol=1e-5)
    return tested


def binary(z, y):
    return F.binary_cross_entropy_with_logits(z, (y > 0).float().view_as(z))


def squared(z, y):
    return F.mse_loss(z, y.float().view_as(z))


def by_pixel(z, y):
    return F.cross_entropy(z.view(N, 3, *y.shape[1:]), y)


def by_step(z, y):
    return F.cross_entropy(z.view(-1, 3), y.view(-1))


@pytest.mark.parametrize(
    "kind, outputs, loss, meaning",
    [
        ("three", "z", F.cross_entropy, "logits"),
        ("three", "z.softmax(1)", F.cross_entropy, "probabilities"),
        ("three", "z.log_softmax(1)", F.cross_entropy, "logits"),
        ("three", "z.log_softmax(1).exp()", F.cross_entropy, "probabilities"),
        ("three", "z if self.training else z.softmax(1)", F.cross_entropy, "probabilities"),
        ("three", "{'aux': z * 2, 'out': z}", F.cross_entropy, "logits"),
        ("three", "(z, -z) if self.training else z", F.cross_entropy, "logits"),
        ("one-hot", "z", lambda z, y: F.cross_entropy(z, y.argmax(1)), "logits"),
        ("two", "z", binary, "logits"),
        ("two", "z.sigmoid().squeeze(1)", binary, "probabilities"),
        ("two", "z.sigmoid().mean(1, keepdim=True)", binary, "probabilities"),
        ("two", "z.sigmoid().max(1).values", binary, "probabilities"),
        ("mask", "F.interpolate(z.view(-1, 1, 2, 4).sigmoid(), (2, 4), mode='bilinear')", binary, None),
        ("level", "z", squared, None),
        ("level", "z[:, 0]", squared, None),
        ("labels", "z", binary, None),
        ("labels", "z.sigmoid()", binary, None),
        ("mask", "z.view(-1, 1, 2, 4)", binary, None),
        ("pixels", "z.view(-1, 3, 2, 4)", by_pixel, None),
        ("pixels", "z.view(-1, 3, 2, 4).softmax(1)", by_pixel, None),
        ("steps", "z.view(-1, 3, 4).log_softmax(1)", by_pixel, None),
        ("steps", "z.view(-1, 4, 3)", by_step, None),
        ("square", "z.view(-1, 3, 3)", by_step, None),
        ("square", "z.view(-1, 3, 3).log_softmax(1)", by_pixel, None),
        ("image", "z.view(-1, 3, 2, 4)", lambda z, y: squared(z, y.permute(0, 3, 1, 2).contiguous()), None),
    ],
)
def test_the_default_loss_suits_the_data_and_the_outputs(job, kind, outputs, loss, meaning):
    trainer = job(kind, outputs)
    tested = assert_trains_as(trainer, loss)
    assert trainer.built["outputs"] == meaning
    if "accuracy" in tested["metrics"]:  # the report's counts come from `predict`, by another path
        right = sum(count for true, said, count in tested["confusion"] if true == said) / N
        sums = tested["baseline"]
        right = sums["right"] / sums["count"] / len(sums["columns"]) if sums else right
        assert tested["metrics"]["accuracy"] == pytest.approx(right)


@pytest.mark.parametrize(
    "kind, outputs, name, loss",
    [
        ("three", "z", "nll_loss", F.cross_entropy),
        ("three", "z.log_softmax(1)", "sparse_categorical_crossentropy", F.cross_entropy),
        ("three", "z", "kl_divergence", F.cross_entropy),
        ("three", "z", "mse", lambda z, y: squared(z, F.one_hot(y))),
        ("two", "z", "CrossEntropyLoss", binary),
        ("two", "z.sigmoid()", "nn.BCEWithLogitsLoss", binary),
        ("two", "z", "hinge", lambda z, y: (1 - z[:, 0] * (2 * y - 1)).relu().mean()),
        ("level", "z", "L1Loss", lambda z, y: F.l1_loss(z[:, 0], y)),
        ("level", "z", "huber", lambda z, y: F.huber_loss(z[:, 0], y)),
        ("level", "z", "log_cosh", lambda z, y: (z[:, 0] - y).cosh().log().mean()),
        ("padded", "z.view(-1, 4, 3)", "cross_entropy", by_step),
    ],
)
def test_a_named_loss_is_fitted_to_the_outputs(job, kind, outputs, name, loss):
    assert_trains_as(job(kind, outputs, loss=name), loss, "full")


WEIGHT = torch.tensor([0.2, 1.0, 5.0])


@pytest.mark.parametrize(
    "kind, outputs, own, loss",
    [
        ("three", "z.log_softmax(1)", "F.nll_loss", F.cross_entropy),
        ("three", "z", "nn.CrossEntropyLoss(reduction='none')", F.cross_entropy),
        ("three", "z", "nn.CrossEntropyLoss(torch.tensor([0.2, 1, 5]))", nn.CrossEntropyLoss(WEIGHT)),
        ("three", "z", "lambda z, y: -(z.log_softmax(1) * y).sum(1)", F.cross_entropy),
        ("three", "z", "lambda z, y: -z.log_softmax(1).gather(1, y)", F.cross_entropy),
        ("three", "z, z.mean(1)", "lambda both, y: F.cross_entropy(both[0], y)", F.cross_entropy),
        ("three", "{'out': z}", "nn.CrossEntropyLoss()", F.cross_entropy),
        ("three", "z.log_softmax(1)", "nn.KLDivLoss(reduction='batchmean')", F.cross_entropy),
        ("one-hot", "z", "nn.CrossEntropyLoss()", lambda z, y: F.cross_entropy(z, y.argmax(1))),
        ("two", "z", "nn.BCEWithLogitsLoss()", binary),
        ("two", "z.sigmoid()", "lambda p, y: F.binary_cross_entropy(p.view(-1), y)", binary),
        ("level", "z", "nn.MSELoss()", squared),
        ("level", "z", "lambda z, y: F.mse_loss(z.squeeze(1), y)", squared),
        ("level", "z", "lambda z, y: ((z[:, 0] - y) ** 2).mean()", squared),
        ("level", "z[:, 0]", "lambda z, y: (y - z[:, None]).pow(2).mean()", squared),
        ("mask", "z.view(-1, 1, 2, 4)", "lambda z, y: F.softplus(z[:, 0]) - z[:, 0] * y", binary),
        ("pixels", "z.view(-1, 3, 2, 4)", "nn.CrossEntropyLoss()", by_pixel),
        ("square", "z.view(-1, 3, 3)", "nn.CrossEntropyLoss()", by_pixel),
        ("padded", "z.view(-1, 4, 3)", "nn.CrossEntropyLoss()", by_step),
    ],
)
def test_the_users_loss_gets_the_form_of_targets_that_it_takes(job, kind, outputs, own, loss):
    assert_trains_as(job(kind, outputs, LOSS.format(own)), loss, "full")


@pytest.mark.parametrize("own", ["nn.CrossEntropyLoss(reduction='sum')", "lambda z, y: F.cross_entropy(z, y) * len(y)"])
def test_a_sum_is_trained_on_as_it_is_and_reported_for_one_example(job, own):
    assert_trains_as(job("three", more=LOSS.format(own)), nn.CrossEntropyLoss(reduction="sum"), "full", 1 / N)


def test_a_train_step_that_squeezes_its_outputs_gets_a_row_of_targets(job):
    step = "def train_step(model, x, y):\n    return ((model(x).squeeze(1) - y) ** 2).mean()"
    assert_trains_as(job("level", more=step), squared)


def test_a_train_step_gets_whole_numbers_if_it_takes_no_others(job):
    step = "def train_step(model, x, y):\n    return F.cross_entropy(model(x).view(-1, 3), y.view(-1))"
    trainer = job("padded", more=step)
    start, data = trainer.initialise(), trainer.store(X, trainer.y)
    loss = trainer.evaluate(start, data, batch_size=N)["metrics"]["loss"]
    assert loss == pytest.approx(by_step(trainer.model(torch.tensor(X)), torch.tensor(trainer.y)).item())


def test_mixup_trains_on_soft_targets(job):
    trainer = job("three", more="def augment(x, y):\n    return x, F.one_hot(y, 3) * 0.7 + 0.1")
    start, data = trainer.initialise(), trainer.store(X, THREE)
    plain = trainer.evaluate(start, data)["metrics"]
    logs = trainer.model(torch.tensor(X)).log_softmax(1).detach().numpy()
    mixed = trainer.train(start, data, batch_size=N).header["metrics"]
    assert mixed == pytest.approx(dict(plain, loss=-(logs * (np.eye(3)[THREE] * 0.7 + 0.1)).sum(1).mean()))


@pytest.mark.parametrize(
    "kind, own, meaning, metric",
    [
        ("two", "lambda z, y: (z - y).abs().mean()", "class", "mae"),
        ("two", "lambda z, y: (z.sigmoid() - y).abs().mean()", "logits", "accuracy"),
        ("labels", "nn.MSELoss()", None, "mae"),
    ],
)
@pytest.mark.parametrize("code", [LOSS, "def train_step(model, x, y):\n    return ({})(model(x), y)"])
def test_the_users_loss_shows_whether_an_output_is_a_logit(job, code, kind, own, meaning, metric):
    trainer = job(kind, more=code.format(own))
    assert trainer.evaluate(trainer.initialise(), trainer.store(X, trainer.y))["metrics"].keys() == {"loss", metric}
    assert trainer.built["outputs"] == meaning


@pytest.mark.parametrize(
    "more",
    ["", *map(LOSS.format, ["nn.CrossEntropyLoss()", "F.cross_entropy", "nn.CrossEntropyLoss(reduction='none')"])],
)
def test_class_weights_multiply_each_examples_loss(job, more):
    trainer = job("three", more=more, schema={"class_weights": WEIGHT.tolist()})
    start, data = trainer.initialise(), trainer.store(X, THREE)
    trainer.evaluate(start, data)
    losses = F.cross_entropy(trainer.model(torch.tensor(X)), torch.tensor(THREE), WEIGHT, reduction="none")
    assert trainer.train(start, data, batch_size=N).header["metrics"]["loss"] == pytest.approx(losses.mean().item())


@pytest.mark.parametrize(
    "more, problem",
    [
        (LOSS.format("lambda z, y: F.cross_entropy(z, y)"), "one for the whole batch"),
        (LOSS.format("nn.CrossEntropyLoss(torch.ones(3))"), "weigh the classes twice"),
        ("def train_step(model, x, y):\n    return F.cross_entropy(model(x), y)", "train_step computes its own"),
    ],
)
def test_class_weights_that_would_not_apply_once_are_refused(job, refused, more, problem):
    with refused(problem):
        job("three", more=more, schema={"class_weights": [1, 2, 3]}).initialise()


@pytest.mark.parametrize(
    "kind, outputs, own, problem",
    [
        ("three", "z", "nn.NLLLoss()", "takes log-probabilities"),
        ("three", "z", "nn.CrossEntropyLoss", "returned a class"),
        ("three", "z", "lambda z, y: (z.argmax(1) != y).float().mean()", "has no gradient"),
        ("three", "z.softmax(0)", None, "does not run over the classes"),
        ("three", "z.argmax(1)", None, "returns a tensor of torch.int64"),
        ("three", "z, z", None, "several outputs, but the data has one target"),
        ("three", "z.view(-1, 3, 1, 1)", None, "flatten the output"),
        ("three", "z.view(1, -1)", None, "Keep the batch as its first axis"),
        ("three", "z", "nn.KLDivLoss(reduction='batchmean')", "takes log-probabilities"),
        ("two", "z", "nn.SoftMarginLoss()", "labels -1 and 1"),
        ("two", "z", "lambda z, y: (1 - z * y).clamp(min=0).mean()", "labels -1 and 1"),
        ("two", "z", "nn.BCELoss()", "takes probabilities"),
        ("two", "z", "nn.CrossEntropyLoss()", "needs an output for each class"),
        ("two", "z.softmax(1)", None, "does not run over the classes"),
        ("two", "F.logsigmoid(z)", None, "log-sigmoid"),
        ("level", "z", "lambda z, y: F.mse_loss(z, y.view(-1))", "broadcasts"),
        ("level", "z", "lambda z, y: (z.view(-1) - y.view(-1, 1)).abs().mean()", "broadcasts"),
        ("steps", "z[:, :8].view(-1, 4, 2)", None, "labels run from 0 to 2"),
        ("image", "z.view(-1, 2, 4, 3)", None, "not in the order of its target's"),
    ],
)
def test_what_would_train_on_nonsense_is_refused(job, refused, kind, outputs, own, problem):
    with refused(problem):
        job(kind, outputs, LOSS.format(own) if own else "").initialise()


def test_a_second_softmax_gets_a_warning(job):
    trainer = job("three", "z.softmax(1)", LOSS.format("nn.CrossEntropyLoss()"))
    trainer.initialise()
    assert "takes logits, but the model returns probabilities" in trainer.built["notes"][0]


@pytest.mark.parametrize("more, meaning", [("", "logits"), (LOSS.format("nn.BCELoss()"), "probabilities")])
def test_a_rescaled_sigmoid_gets_a_warning_unless_the_loss_explains_it(job, more, meaning):
    trainer = job("two", "z.sigmoid() * 0.98 + 0.01", more)
    trainer.initialise()
    assert trainer.built["outputs"] == meaning
    assert any("takes them for logits" in note for note in trainer.built["notes"]) == (meaning == "logits")


def test_the_user_is_told_that_labels_become_indices(job, refused):
    step = "def train_step(model, x, y):\n    return F.soft_margin_loss(model(x), {})"
    with refused("labels -1 and 1"):
        job("two", more=step.format("y"), schema={"classes": [-1, 1]}).initialise()
    trainer = job("two", more=step.format("2 * y - 1"), schema={"classes": [-1, 1]})
    trainer.y = 2 * TWO - 1
    assert_trains_as(trainer, binary)
    assert "Your code gets class indices, and not the stored labels: -1 is 0" in trainer.built["notes"]


def test_an_embedding_that_a_train_step_learns_gets_no_accuracy(job):
    step = "def train_step(model, x, y):\n    return torch.cdist(model(x), model(x))[y[:, None] == y].mean()"
    trainer = job("three", "z.repeat(1, 2)", step)
    assert trainer.evaluate(trainer.initialise(), trainer.store(X, THREE))["metrics"].keys() == {"loss"}


JOINT = "lambda out, y: F.mse_loss(out['level'][:, 0], y['level']) + F.cross_entropy(out['kind'], y['kind'])"


@pytest.mark.parametrize("own", [None, JOINT, "{'kind': nn.CrossEntropyLoss(), 'level': nn.MSELoss()}"])
def test_several_targets_take_one_loss_or_one_each(job, own):
    targets = [
        {"name": "level", "classes": [], "output_shape": [], "one_hot": False},
        {"name": "kind", "classes": [0, 1, 2], "output_shape": [3], "one_hot": False},
    ]
    outputs = "{'kind': z[:, 1:4], 'level': z[:, :1]}"
    trainer = job("labels", outputs, LOSS.format(own) if own else "", {"targets": targets, "target_values": []})
    start, y = trainer.initialise(), np.zeros(N, [("level", "f4"), ("kind", "i8")])
    y["level"], y["kind"] = LEVEL, THREE
    found = trainer.evaluate(start, trainer.store(X, y), batch_size=7)["metrics"]
    said = trainer.model(torch.tensor(X))
    level, kind = squared(said["level"], torch.tensor(LEVEL)), F.cross_entropy(said["kind"], torch.tensor(THREE))
    losses = [found[name] for name in ("loss", "level_loss", "kind_loss")]
    assert losses == pytest.approx([each.item() for each in (level + kind, level, kind)], rel=1e-5)
