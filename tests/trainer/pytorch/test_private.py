"""DP-SGD's per-example gradients, against a plain PyTorch loop, and the modules that are refused."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

HAS_VMAP = hasattr(torch, "func")
ROWS = {"input_shape": [4], "eight_bit_images": False, "divide_by": 1}
X = np.random.RandomState(0).randint(5, size=(7, 4)).astype("float32")
Y = np.arange(7) % 3
NET = """
import random
import numpy as np
F = nn.functional
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 3)
        {}
    def forward(self, x):
        {}
def build_model():
    return Net()
"""


def net(layers="pass", forward="return self.out(x)", more=""):
    return NET.format(layers, forward.replace("\n", "\n        ")) + more


def private(bench, source, schema=(), **definition):
    definition.setdefault("optimizer", {"name": "sgd", "learning_rate": 1.0})
    trainer = bench(source=source, schema=dict(ROWS, **dict(schema)), privacy=True, **definition)
    return trainer, trainer.initialise()


def trained(trainer, weights, x=X, y=Y, clip=1.0, steps=1, **settings):
    """Return the weights after steps on all examples, without noise."""
    plan = {"sampling_rate": 1, "noise": 0, "clip": clip, "steps": steps, "divisor": 5}
    reply = trainer.train(weights, trainer.store(x, y), privacy=plan, **settings)
    return np.frombuffer(reply.blobs["weights"], "<f4")


def by_a_loop(trainer, weights, loss=nn.functional.cross_entropy, x=X, y=Y, clip=1.0, rates=(1.0,), mu=0):
    model = trainer.service._warm(trainer.definition, weights).model
    model = copy.deepcopy(model)
    parameters = [each for each in model.parameters() if each.requires_grad]
    start = now = nn.utils.parameters_to_vector(parameters).detach()
    for rate in rates:
        total = 0
        for row, label in zip(torch.tensor(x), torch.tensor(y)):
            found = torch.autograd.grad(loss(model(row[None]), label[None]), parameters, allow_unused=True)
            dense = [torch.zeros_like(like) + (0 if each is None else each) for like, each in zip(parameters, found)]
            gradient = nn.utils.parameters_to_vector(dense)
            total = total + gradient * clip / max(clip, float(gradient.norm()))
        now = now - rate * (total / 5 + mu * (now - start))
        nn.utils.vector_to_parameters(now.clone(), parameters)
    return now.numpy()


def method(trainer):
    return trainer.service._learner.private_steps().method


EMBEDDED = "return self.out(self.a(x.long()).mean(1))"
MODULES = {  # the layers, the forward pass, and whether vmap takes it
    "convolution": (
        "self.a = nn.Sequential(nn.Conv2d(1, 4, 2), nn.GroupNorm(1, 4), nn.Tanh(), nn.Flatten())",
        "return self.out(self.a(x.view(-1, 1, 2, 2)))",
        True,
    ),
    "tied and unused": (
        "self.a, self.b, self.unused = (nn.Linear(4, 4) for _ in range(3)); self.b.weight = self.a.weight",
        "return self.out(self.b(self.a(self.a(x).tanh())))",
        True,
    ),
    "mixing a batch": ("pass", "return self.out(x + x.mean(0))", True),
    "frozen batch norm": (
        "self.a = nn.BatchNorm1d(4).eval(); self.a.running_var += 3",
        "return self.out(self.a(x))",
        True,
    ),
    "embedding": ("self.a = nn.Embedding(5, 4, padding_idx=0)", EMBEDDED, True),
    "sparse embedding": ("self.a = nn.Embedding(5, 4, sparse=True)", EMBEDDED, None),
    "embedding by frequency": ("self.a = nn.Embedding(5, 4, scale_grad_by_freq=True)", EMBEDDED, None),
    "lstm": ("self.a = nn.LSTM(1, 4, batch_first=True)", "return self.out(self.a(x[..., None])[0][:, -1])", None),
    "branch": ("pass", "return self.out(x if x.sum() > 7 else -x)", False),
    "weights in a list": ("self.kept = [self.out.weight]", "return self.out(x) + x @ self.kept[0].t()", False),
    "its own seed": ("pass", "return self.out(x * torch.rand(4, generator=torch.Generator().manual_seed(1)))", False),
    "scripted": ("self.a = torch.jit.script(nn.Linear(4, 4))", "return self.out(self.a(x))", None),
    "kept for display": ("pass", "self.last = x.detach() * 2\nreturn self.out(x)", True),
}


@pytest.mark.parametrize("name", sorted(MODULES))
def test_two_steps_equal_those_of_a_plain_loop(bench, name):
    layers, forward, takes_vmap = MODULES[name]
    trainer, weights = private(bench, net(layers, forward))
    expected = by_a_loop(trainer, weights, rates=(1, 1), clip=2)
    assert trained(trainer, weights, steps=2, clip=2) == pytest.approx(expected, abs=1e-5)
    assert takes_vmap is None or method(trainer) == ("vmap" if takes_vmap and HAS_VMAP else "loop")


def chain(layers):
    return "def build_model():\n    same = nn.Linear(4, 4)\n    return nn.Sequential({})\n".format(layers)


IMAGES = {"input_shape": [7, 6, 3]}
CHAINS = {  # the layers, the schema, and whether one pass over the batch may serve
    "dense": ("same, nn.ReLU(inplace=True), nn.Sequential(nn.Linear(4, 3, bias=False))", {}, True),
    "frozen": ("same.requires_grad_(False), nn.Linear(4, 3), nn.LogSoftmax(1)", {"class_weights": [1, 1, 1]}, True),
    "images": (
        "nn.Conv2d(3, 2, (3, 2), 2, (1, 2)), nn.MaxPool2d(2, 1), nn.Conv2d(2, 2, 2), nn.Flatten(), nn.Linear(12, 3)",
        IMAGES,
        True,
    ),
    "sequences": ("nn.Flatten(2), nn.Conv1d(3, 1, 9, 9), same, nn.Flatten(), nn.Linear(4, 3)", IMAGES, True),
    "a layer used twice": ("same, nn.Tanh(), same, nn.Linear(4, 3)", {}, False),
    "a softmax over the batch": ("same, nn.Softmax(0), nn.Linear(4, 3)", {}, False),
}


@pytest.mark.parametrize("name", sorted(CHAINS))
def test_a_chain_of_standard_layers_takes_one_pass_and_equals_the_loop(bench, name):
    layers, schema, is_chain = CHAINS[name]
    trainer, weights = private(bench, chain(layers), schema)
    x = np.random.RandomState(0).randn(7, 7, 6, 3).astype("float32") if schema is IMAGES else X
    expected = by_a_loop(trainer, weights, x=x.transpose(0, 3, 1, 2) if schema is IMAGES else x, rates=(1, 1), clip=2)
    assert trained(trainer, weights, x, steps=2, clip=2) == pytest.approx(expected, abs=1e-5)
    assert (method(trainer) == "chain") == is_chain


@pytest.mark.parametrize(
    "loss, is_chain",
    [
        ("nn.CrossEntropyLoss()", True),
        ("nn.CrossEntropyLoss(reduction='sum')", True),
        ("nn.CrossEntropyLoss(ignore_index=2)", False),
        ("lambda out, y: nn.functional.cross_entropy(out, y) * (1 + y.max())", False),
    ],
)
def test_a_loss_that_may_mix_examples_never_gets_a_whole_batch(bench, loss, is_chain):
    trainer, weights = private(bench, chain("nn.Linear(4, 3)") + "def build_loss():\n    return " + loss)
    trained(trainer, weights)
    assert (method(trainer) == "chain") == is_chain


def test_dropout_in_a_chain_differs_by_example_and_by_run(bench):
    trainer, weights = private(bench, chain("nn.Dropout(), nn.Linear(200, 3)"), {"input_shape": [200]})
    ones, zeros = (np.ones((20, 200), "float32"), np.zeros(20, int)), bytes(len(weights))
    kept, again = (trained(trainer, zeros, *ones, clip=100)[:200] * 5 * 3 / 4 for _ in range(2))
    assert method(trainer) == "chain"
    assert 1 < kept.std() < 4
    assert not np.array_equal(kept, again)


def test_fedprox_and_a_schedule_apply_after_the_clip(bench):
    optimizer = """
def build_optimizer(model):
    sgd = torch.optim.SGD(model.parameters(), 1.0)
    return sgd, torch.optim.lr_scheduler.ExponentialLR(sgd, 0.5)
"""
    trainer, weights = private(bench, net(more=optimizer), optimizer=None)
    expected = by_a_loop(trainer, weights, rates=(0.5, 0.25, 0.125), mu=0.7)
    assert trained(trainer, weights, steps=3, mu=0.7, steps_before=1) == pytest.approx(expected, abs=1e-5)


WEIGHTS = [0.1, 1.0, 3.0]
WEIGHT = "weight=torch.tensor({})".format(WEIGHTS)
STEP = "def train_step(model, x, y):\n    return F.cross_entropy(model(x), y, {}){}\n"


@pytest.mark.parametrize(
    "more, schema",
    [
        ("", {"class_weights": WEIGHTS, "mean_class_weight": 2.0}),
        ("def build_loss():\n    return nn.CrossEntropyLoss({})".format(WEIGHT), {}),
        (STEP.format(WEIGHT + ", reduction='none'", ".mean()"), {}),
    ],
    ids=["class_weight", "build_loss", "train_step"],
)
def test_class_weights_count_in_a_batch_of_one(bench, more, schema):
    trainer, weights = private(bench, net(more=more), schema)
    expected = by_a_loop(trainer, weights, lambda out, y: nn.functional.cross_entropy(out, y) * WEIGHTS[y], clip=4)
    assert trained(trainer, weights, clip=4) == pytest.approx(expected, abs=1e-5)


def test_augment_gets_one_example_at_a_time(bench):
    trainer, weights = private(bench, net(more="def augment(x, y):\n    return x.mul_(2) + x.flip(0), y"))
    assert trained(trainer, weights) == pytest.approx(by_a_loop(trainer, weights, x=4 * X), abs=1e-5)
    assert "one example at a time" in trainer.built["notes"][-1]


@pytest.mark.parametrize(
    "source",
    [chain("nn.Linear(4, 3)"), net(), net(forward="x.sum().item()\nreturn self.out(x)")],
    ids=["chain", "vmap", "loop"],
)
def test_an_example_that_is_not_finite_or_has_an_unknown_label_adds_nothing(bench, source):
    trainer, weights = private(bench, source)
    x = np.concatenate([np.full((3, 4), [[np.nan], [np.inf], [1]], "float32"), X])
    found = trained(trainer, weights, x, np.concatenate([[0, 1, 9], Y]))
    assert found == pytest.approx(by_a_loop(trainer, weights), abs=1e-5)


def test_a_gradient_whose_square_overflows_is_clipped(bench):
    trainer, weights = private(bench, net(more="def train_step(model, x, y):\n    return model(x).sum()"))
    moved = trained(trainer, weights, X[:1] * 1e30, Y[:1]) - np.frombuffer(weights, "<f4")
    assert np.linalg.norm(moved) == pytest.approx(1 / 5, rel=1e-5)


@pytest.mark.parametrize(
    "mask, takes_vmap",
    [
        ("F.dropout(x.max().expand(1, 200), 0.5) / 2", True),
        ("F.dropout(torch.ones(1, 200), 0.5) / 2", None),
        ("torch.tensor(np.random.randint(2, size=(1, 200)))", False),
        ("torch.tensor([random.getrandbits(1) for _ in range(200)])", False),
    ],
)
def test_each_example_gets_its_own_mask_whatever_the_seed(bench, mask, takes_vmap):
    step = "def train_step(model, x, y):\n    return (model.a * {}).sum()".format(mask)
    trainer, weights = private(bench, net("self.a = nn.Parameter(torch.zeros(200))", more=step))
    ones = np.ones((20, 4), "float32"), np.zeros(20, int)
    kept, again = (-5 * trained(trainer, weights, *ones, clip=100, seed=1)[:200] for _ in range(2))
    assert 1 < kept.std() < 4  # 2.2 for separate masks, and 10 for a shared one
    assert not np.array_equal(kept, again)
    assert takes_vmap is None or method(trainer) == ("vmap" if takes_vmap and HAS_VMAP else "loop")


def test_a_change_that_only_a_real_example_causes_is_undone_before_the_next(bench):
    layers = "self.shift = 0; self.register_buffer('seen', torch.zeros(3), persistent=False)"
    forward = """y = self.out(x + self.shift) + self.seen
if x.max() > 3 and self.training:
    self.shift = 5; self.seen[0] += 9; self.out.bias.data[1] += 9
return y"""
    trainer, weights = private(bench, net(layers, forward))
    plain, _ = private(bench, net())
    assert trained(trainer, weights) == pytest.approx(by_a_loop(plain, weights), abs=1e-5)


def test_a_parameter_that_a_real_example_unfreezes_takes_no_step(bench):
    layers = "self.a = nn.Parameter(torch.zeros(3), requires_grad=False)"
    forward = "self.a.requires_grad |= bool(x.max() > 3 and self.training)\nreturn self.out(x) + self.a"
    optimizer = "def build_optimizer(model):\n    return torch.optim.SGD(model.parameters(), 1.0)"
    trainer, weights = private(bench, net(layers, forward, optimizer), optimizer=None)
    trained(trainer, weights)
    assert trainer.model.a.tolist() == [0, 0, 0]


@pytest.mark.skipif(not HAS_VMAP, reason="the loop holds one example at a time")
def test_large_activations_leave_fewer_examples_in_a_piece(bench, monkeypatch):
    monkeypatch.setattr("meadow.trainer.pytorch.private.probe.ACTIVATION_BYTES", 1 << 16)
    trainer, weights = private(bench, net(forward="return self.out(x)[..., None].expand(-1, 3, 1000).tanh().mean(2)"))
    assert 1 < trainer.service._warm(trainer.definition, weights).private_steps().piece <= 5


THROUGH = "return self.out(self.a(x))"
HOOKED = """
def build_optimizer(model):
    model.out.register_forward_hook(lambda *given: None)
    return torch.optim.SGD(model.parameters(), 1.0)
"""
REFUSED = {
    r"a \(BatchNorm1d\) is batch normalisation.*GroupNorm": net("self.a = nn.BatchNorm1d(4)", THROUGH),
    r"a \(Embedding\) rescales.*max_norm": net("self.a = nn.Embedding(5, 4, max_norm=9)", EMBEDDED),
    r"buffer a.running_mean \(InstanceNorm1d\).*track_running_stats": net(
        "self.a = nn.InstanceNorm1d(1, track_running_stats=True)", "return self.out(self.a(x[:, None])[:, 0])"
    ),
    r"parameter out.bias \(Linear\)": net(forward="self.out.bias.data += self.training * x.mean()\nreturn self.out(x)"),
    r"attribute last \(Net\) carries state": net(
        "self.last = 0", "y = self.out(x + self.last * self.training)\nself.last = x.mean()\nreturn y"
    ),
    r"attribute calls \(Net\) carries state": net("self.calls = 0", "self.calls += 1\nreturn self.out(x)"),
    r"variable seen \(task.py\) carries state": net(
        more="seen = []\ndef augment(x, y):\n    seen.append(x)\n    return x, y"
    ),
    "variable own .* carries state.*generator of your own": net(
        more="own = random.Random(0)\ndef augment(x, y):\n    return x * (own.random() > 0.01), y"
    ),
    "its loss or augment carries state": net(
        more="kept = {0: 0}\ndef augment(x, y):\n    kept[0] = kept[0] / 2 + x.mean()\n    return x + kept[0], y"
    ),
    "train_step takes the optimizer.*leave out": net(
        more="def train_step(model, x, y, optimizer):\n    return model(x).sum()"
    ),
    "cancels its `weight`.*reduction": net(more=STEP.format(WEIGHT, "")),
    "loss on pairs": net(
        more="def train_step(model, x, y):\n    z = model(x)\n    return ((z - z.flip(0)) ** 2).sum()"
    ),
    r"one example at a time.*squeeze\(\)": net(forward="return self.out(x).squeeze()", more=STEP.format("", "")),
    "optimizer puts hooks": net(more=HOOKED),
    "SparseAdam.*Use SGD": net(
        "self.out = nn.Embedding(5, 3, sparse=True)",
        "return self.out(x.long()).mean(1)",
        "def build_optimizer(model):\n    return torch.optim.SparseAdam(list(model.parameters()))",
    ),
}


@pytest.mark.parametrize("reason", sorted(REFUSED))
def test_what_would_void_the_guarantee_is_refused_before_round_1(bench, refused, reason):
    with refused(reason):
        private(bench, REFUSED[reason], optimizer=None)
