"""A round gives the weights of a training loop in plain PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.2))
        self.head = nn.Linear(4 * 2 * 3, 3)

    def forward(self, x):
        x = self.body(x)
        return self.head(x.view(len(x), -1))

def build_model():
    return Net()
"""
LINEAR = "def build_model(): return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))\n"
DENSE_NORM = "def build_model(): return nn.Sequential(nn.Flatten(), nn.Linear(144, 3), nn.BatchNorm1d(3))\n"
OWN_STEP = """
def train_step(model, inputs, targets):
    return {"loss": nn.functional.cross_entropy(model(inputs), targets), "brightness": inputs.mean()}
"""
STEPS_ITSELF = """
def train_step(model, inputs, targets, optimizer):
    loss = nn.functional.cross_entropy(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()
"""
SCHEDULED = """
def build_optimizer(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
"""
COLOUR = {"input_shape": [6, 8, 3]}
SGD = {"name": "sgd", "learning_rate": 0.1}
RANDOM = np.random.RandomState(0)
X, Y = RANDOM.randint(256, size=(41, 6, 8, 3)).astype("uint8"), RANDOM.randint(3, size=41)


def saved(job, weights):
    """Return the user's module, loaded from the model.pt of these weights."""
    path = str(job.folder / "model.pt")
    job.ask("save", definition=job.definition, weights=weights, path=path)
    names = {}
    exec((job.folder / "task.py").read_text(), names)
    model = names["build_model"]()
    model.load_state_dict(torch.load(path, **({"weights_only": True} if torch.__version__[0] != "1" else {})))
    return model


def loop(model, optimizer, epochs=1, size=8, seed=1, mu=0, scheduler=None, clip=None, ends=None):
    x, y = torch.tensor(X).permute(0, 3, 1, 2).contiguous() / 255, torch.tensor(Y)
    start, shuffler = [each.detach().clone() for each in model.parameters()], np.random.RandomState(seed)
    torch.manual_seed(seed)
    model.train()
    for _ in range(epochs):
        for rows in np.split(shuffler.permutation(len(x)), ends or range(size, len(x), size)):
            optimizer.zero_grad()
            loss = nn.CrossEntropyLoss()(model(x[rows]), y[rows])
            if mu:
                loss = loss + mu / 2 * sum(((a - b) ** 2).sum() for a, b in zip(model.parameters(), start))
            loss.backward()
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            if scheduler:
                scheduler.step()


def assert_same(job, weights, model):
    found = saved(job, weights).state_dict()
    for name, expected in model.state_dict().items():
        assert found[name].dtype == expected.dtype
        np.testing.assert_allclose(found[name].numpy(), expected.numpy(), 0, 1e-6, err_msg=name)


@pytest.mark.parametrize(
    "setting, kind, options",
    [
        (None, torch.optim.Adam, {}),
        ({"name": "sgd"}, torch.optim.SGD, {"lr": 0.01}),
        (
            dict(SGD, momentum=0.9, weight_decay=0.01),
            torch.optim.SGD,
            {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01},
        ),
        ({"name": "AdamW", "beta_1": 0.5, "epsilon": 0.01}, torch.optim.AdamW, {"betas": (0.5, 0.999), "eps": 0.01}),
    ],
)
def test_each_round_is_a_plain_loop_with_a_new_optimizer(bench, setting, kind, options):
    job = bench(source=NET, schema=COLOUR, optimizer=setting)
    weights, data = job.initialise(), job.store(X, Y)
    model = saved(job, weights)
    for seed in (1, 2):
        loop(model, kind(model.parameters(), **options), epochs=2, seed=seed)
        weights = job.train(weights, data, epochs=2, batch_size=8, seed=seed).blobs["weights"]
        assert_same(job, weights, model)
    assert model.body[1].num_batches_tracked == 24


@pytest.mark.parametrize("step", ["", OWN_STEP, STEPS_ITSELF], ids=["default", "own", "steps itself"])
def test_fedprox_and_clipping_reach_every_kind_of_step(bench, step):
    job = bench(source=NET + step, schema=COLOUR, optimizer=dict(SGD, global_clipnorm=0.5))
    weights = job.initialise()
    model = saved(job, weights)
    loop(model, torch.optim.SGD(model.parameters(), 0.1), mu=2, clip=0.5)
    assert_same(job, job.train(weights, job.store(X, Y), batch_size=8, mu=2).blobs["weights"], model)


@pytest.mark.parametrize("step", ["", OWN_STEP], ids=["default", "own"])
def test_a_full_batch_is_one_step_on_the_mean_gradient(bench, step):
    job = bench(source=LINEAR + step, schema=COLOUR, optimizer=SGD)
    weights = job.initialise()
    model = saved(job, weights)
    loop(model, torch.optim.SGD(model.parameters(), 0.1), epochs=2, size=41, mu=1)
    assert_same(job, job.train(weights, job.store(X, Y), epochs=2, batch_size="full", mu=1).blobs["weights"], model)


def test_a_step_that_calls_the_optimizer_cannot_take_a_full_batch(bench, refused):
    job = bench(source=LINEAR + STEPS_ITSELF, schema=COLOUR)
    with refused(r"task.py:\d+: train_step would step after each piece"):
        job.train(job.initialise(), job.store(X, Y), batch_size="full")


@pytest.mark.parametrize("step", ["", STEPS_ITSELF], ids=["default", "steps itself"])
def test_a_scheduler_goes_on_from_the_servers_count_of_steps(bench, step):
    job = bench(source=LINEAR + SCHEDULED + step, schema=COLOUR)
    weights, data = job.initialise(), job.store(X, Y)
    for before in (0, 3, 11, 1):  # behind this device's own count, ahead of it, and as in a new run
        model = saved(job, weights)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda at, before=before: 0.5 ** ((before + at) // 2))
        loop(model, optimizer, scheduler=scheduler)
        reply = job.train(weights, data, batch_size=8, steps_before=before)
        assert reply.header["steps"] == 6
        assert_same(job, reply.blobs["weights"], model)


def test_a_learning_rate_replaces_the_scheduler(bench):
    job = bench(source=LINEAR + SCHEDULED, schema=COLOUR)
    weights = job.initialise()
    model = saved(job, weights)
    loop(model, torch.optim.SGD(model.parameters(), 0.03))
    reply = job.train(weights, job.store(X, Y), batch_size=8, steps_before=4, learning_rate=0.03)
    assert_same(job, reply.blobs["weights"], model)


def test_a_schedule_with_an_end_stays_at_its_last_rate(bench):
    one_cycle = SCHEDULED.replace("StepLR(optimizer, 2, 0.5)", "OneCycleLR(optimizer, 0.1, total_steps=10)")
    job = bench(source=LINEAR + one_cycle, schema=COLOUR)
    weights, data = job.initialise(), job.store(X, Y)
    late, later = (job.train(weights, data, steps_before=steps).blobs["weights"] for steps in (9, 50))
    assert late == later != weights


def test_a_lone_last_example_joins_the_batch_before_it_if_batch_normalisation_needs_two(bench):
    job = bench(source=DENSE_NORM, schema=COLOUR, optimizer=SGD)
    weights = job.initialise()
    model = saved(job, weights)
    loop(model, torch.optim.SGD(model.parameters(), 0.1), ends=[8, 16, 24, 32])
    reply = job.train(weights, job.store(X, Y), batch_size=8)
    assert reply.header["examples"] == 41
    assert_same(job, reply.blobs["weights"], model)


def test_a_device_with_one_example_trains_and_a_batch_size_of_one_is_refused(bench, refused):
    job = bench(source=DENSE_NORM, schema=COLOUR)
    weights = job.initialise()
    trained = saved(job, job.train(weights, job.store(X[:1], Y[:1])).blobs["weights"])
    assert trained[2].bias.abs().max() > 0
    assert trained[2].running_var.tolist() == [1, 1, 1]
    with refused("batch_size is 1, but the model's batch normalisation needs two"):
        job.train(weights, job.store(X, Y), batch_size=1)


def test_a_round_repeats_exactly_whichever_generator_the_code_draws_from(bench):
    noisy = """
import random
import numpy as np
def augment(inputs, targets):
    return inputs * random.random() + float(np.random.rand()) + torch.randn_like(inputs), targets
"""
    job = bench(source=NET + noisy, schema=COLOUR)
    weights, data = job.initialise(), job.store(X, Y)
    first, other, again = (job.train(weights, data, seed=seed).blobs["weights"] for seed in (1, 2, 1))
    assert first == again != other
    plain = bench(source=NET, schema=COLOUR)
    assert plain.initialise() == weights
    assert plain.train(weights, data).blobs["weights"] != first
    assert plain.evaluate(weights, data)["metrics"] == job.evaluate(weights, data)["metrics"]


def test_steps_the_time_budget_and_the_loss_before(bench):
    job = bench(source=NET, schema=COLOUR)
    weights, data = job.initialise(), job.store(X, Y)
    assert job.train(weights, data, batch_size=8, steps=2).header["examples"] == 16
    cut = job.train(weights, data, batch_size=8, epochs=2, time_budget=1e-9).header
    assert (cut["examples"], cut["done"]) == (41, pytest.approx(4 / 41))
    reply = job.train(weights, data, loss_before=True)
    assert reply.header["metrics"]["loss_before"] == job.evaluate(weights, data)["metrics"]["loss"]
    assert reply.blobs["weights"] == job.train(weights, data).blobs["weights"]
