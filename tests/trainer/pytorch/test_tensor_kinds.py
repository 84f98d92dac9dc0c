"""How each kind of parameter and buffer travels."""

import textwrap

import numpy as np
import pytest
import torch

VECTORS = {"input_shape": [3], "eight_bit_images": False, "divide_by": 1}
RANDOM = np.random.RandomState(0)
X, Y = RANDOM.normal(size=(32, 3)).astype("float32"), RANDOM.randint(3, size=32)


@pytest.fixture
def net(bench):
    """Return a bench for a module that has a linear layer `a`, and these lines in `__init__` and `forward`."""

    def make(init="", forward="return self.a(x)", rest="", **definition):
        init, forward = (textwrap.indent(textwrap.dedent(each), " " * 8) for each in (init, forward))
        source = "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        source += f"        self.a = nn.Linear(3, 3)\n{init}\n    def forward(self, x):\n{forward}\n"
        return bench(source=source + "build_model = Net\n" + textwrap.dedent(rest), schema=VECTORS, **definition)

    return make


def kinds(job):
    return {entry["name"]: entry["kind"] for entry in job.built["manifest"]}


def state(job, weights):
    job.ask("save", definition=job.definition, weights=weights, path=str(job.folder / "model.pt"))
    return torch.load(str(job.folder / "model.pt"), **({"weights_only": True} if torch.__version__[0] != "1" else {}))


def trained(job, weights=None, **settings):
    return job.train(weights or job.initialise(), job.store(X, Y), **settings).blobs["weights"]


def test_buffers_are_statistics_and_a_mean_of_counters_is_rounded(net):
    job = net("self.norm = nn.BatchNorm1d(3, momentum=None)", "return self.a(self.norm(x))")
    weights = job.initialise()
    assert [name for name, kind in kinds(job).items() if kind == "statistic"] == [
        "norm.running_mean",
        "norm.running_var",
        "norm.num_batches_tracked",
    ]
    slow, fast = (np.frombuffer(trained(job, weights, batch_size=size), "<f4") for size in (16, 8))
    saved = state(job, (0.1 * slow + 0.9 * fast).astype("<f4").tobytes())
    assert saved["norm.num_batches_tracked"].dtype == torch.int64
    assert saved["norm.num_batches_tracked"] == 4
    np.testing.assert_allclose(saved["norm.running_mean"], X.mean(0), atol=1e-6)


def test_what_float32_cannot_carry_travels_once_and_exactly(net):
    job = net("""
        self.register_buffer("hashes", torch.randint(2**40, 2**60, (3,)))
        self.register_buffer("mask", torch.rand(100, 100) > 0.5)
        self.register_buffer("causal", torch.full((2, 2), -float("inf")).triu(1))
        self.register_buffer("order", torch.randperm(50))
        self.register_buffer("places", torch.arange(4).expand(1, -1))
        self.register_buffer("grid", torch.arange(4).expand(2, -1), persistent=False)
        self.register_buffer("flags", torch.rand(9) > 0.5)
    """)
    torch.manual_seed(0)
    names = {}
    exec((job.folder / "task.py").read_text(), names)
    expected = {name: each for name, each in names["Net"]().state_dict().items() if not name.startswith("a.")}
    saved = state(job, trained(job))
    assert [name for name, kind in kinds(job).items() if kind == "frozen"] == ["hashes", "mask", "causal"]
    for name, values in expected.items():
        assert saved[name].dtype == values.dtype
        assert torch.equal(saved[name], values), name


def test_tied_weights_travel_as_one_and_are_saved_under_each_name(net):
    job = net("self.b = nn.Linear(3, 3)\nself.b.weight = self.a.weight", "return self.b(self.a(x))")
    saved = state(job, trained(job))
    assert list(kinds(job)) == ["a.weight", "a.bias", "b.bias"]
    assert saved["a.weight"].data_ptr() == saved["b.weight"].data_ptr()


@pytest.mark.parametrize(
    "freeze, rest",
    [
        ("self.body.eval()", ""),
        ("", "Net.train = lambda self, mode=True: (nn.Module.train(self, mode), self.body.eval())[0]"),
    ],
    ids=["in build_model", "in train"],
)
def test_a_frozen_part_in_eval_mode_travels_once_with_its_buffers(net, freeze, rest):
    body = "self.body = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).requires_grad_(False)\n"
    job = net(body + freeze, "return self.a(self.body(x))", rest)
    weights = job.initialise()
    before, after = state(job, weights), state(job, trained(job, weights))
    assert len(weights) == 4 * 12
    assert [name for name in before if not torch.equal(before[name], after[name])] == ["a.weight", "a.bias"]


def test_a_replaced_buffer_travels_and_a_non_persistent_one_starts_each_round_afresh(net):
    init = """
        self.register_buffer("seen", torch.tensor(0))
        self.register_buffer("calls", torch.tensor(1.0), persistent=False)
    """
    forward = """
        if self.training:
            self.seen = self.seen + len(x)
            self.calls += 1
        return self.a(x) / self.calls
    """
    job = net(init, forward)
    weights = job.initialise()
    assert trained(job, weights) == trained(job, weights)
    saved = state(job, trained(job, weights))
    assert (saved["seen"], "calls" in saved) == (32, False)


@pytest.mark.parametrize(
    "init", ["self.p = torch.randn(3)", "self.register_buffer('p', torch.randn(3), persistent=False)"]
)
def test_random_values_outside_the_state_dictionary_are_refused(net, refused, init):
    with refused("a second model with the same weights gives other outputs.*register_buffer"):
        net(init, "return self.a(x + self.p)").initialise()


def test_a_moving_average_without_a_gradient_is_averaged_too(net):
    forward = """
        if self.training:
            self.teacher.data.lerp_(self.a.bias.data, 0.5)
        return self.a(x)
    """
    job = net("self.teacher = nn.Parameter(self.a.bias.data.clone(), requires_grad=False)", forward)
    weights = job.initialise()
    assert kinds(job)["teacher"] == "statistic"
    assert not torch.equal(state(job, weights)["teacher"], state(job, trained(job, weights))["teacher"])


def test_a_frozen_tensor_that_changes_only_on_real_data_is_refused(net, refused):
    job = net("self.b = nn.Parameter(torch.zeros(1), False)", "self.b.data += (x < 0).sum()\nreturn self.a(x)")
    with refused("b changed in training, but it counts as frozen"):
        trained(job)


def test_a_buffer_that_grows_is_refused(net, refused):
    forward = "if self.training: self.log = torch.cat([self.log, x[0]])\nreturn self.a(x)"
    with refused("size mismatch for log.*keep the shape of each buffer fixed"):
        net("self.register_buffer('log', torch.zeros(1))", forward).initialise()


def test_a_lazy_layer_gets_its_shape_and_an_unused_parameter_stays(net):
    job = net("self.b = nn.LazyLinear(3)", "return self.b(x)", optimizer={"name": "adamw"})
    weights = job.initialise()
    before, after = state(job, weights), state(job, trained(job, weights))
    assert after["b.weight"].shape == (3, 3)
    assert [name for name in before if not torch.equal(before[name], after[name])] == ["b.weight", "b.bias"]


def test_a_lazy_layer_that_is_never_reached_is_refused(net, refused):
    with refused("b.weight has no shape yet"):
        net("self.b = nn.LazyLinear(3)").initialise()


@pytest.mark.parametrize("dtype, note", [("float64", "rounded to float32"), ("bfloat16", "small steps are lost")])
def test_a_module_keeps_its_own_precision(net, dtype, note):
    if dtype == "bfloat16" and torch.__version__[0] == "1":
        pytest.skip("this PyTorch has few bfloat16 operations for the CPU")
    job = net(f"self.to(torch.{dtype})", optimizer={"name": "sgd", "learning_rate": 0.5})
    weights, data = job.initialise(), job.store(X, Y)
    after = trained(job, weights)
    assert note in " ".join(job.built["notes"])
    assert state(job, after)["a.weight"].dtype == getattr(torch, dtype)
    assert job.evaluate(after, data, confusion=True)["metrics"]["loss"] < job.evaluate(weights, data)["metrics"]["loss"]


def test_a_device_whose_layers_come_in_another_order_is_refused(net, refused):
    server, device = (net(f"for name in '{order}': self.add_module(name, nn.Linear(3, 3))") for order in ("bc", "cb"))
    weights = server.initialise()
    device.definition.update(manifest=server.definition["manifest"], frozen=server.definition["frozen"])
    with refused("the name of c.weight is c.weight, but b.weight in the server's model"):
        trained(device, weights)


def test_a_test_step_in_train_mode_leaves_the_statistics_alone(net):
    step = "def test_step(model, inputs, targets): return nn.functional.cross_entropy(model.train()(inputs), targets)"
    job = net("self.norm = nn.BatchNorm1d(3)", "return self.a(self.norm(x))", step)
    weights = job.initialise()
    job.evaluate(weights, job.store(X, Y))
    assert state(job, weights)["norm.running_mean"].tolist() == [0, 0, 0]


def test_a_model_that_predicts_nan_is_not_saved(net, refused):
    job = net("self.norm = nn.BatchNorm1d(3)", "return self.a(self.norm(x))")
    weights = np.frombuffer(job.initialise(), "<f4").copy()
    weights[-4:-1] = -1  # the variances
    with refused("diverged"):
        state(job, weights.tobytes())


PROJECTED = """
{top}
class Net(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1) + OFFSET)
def build_model():
    return Net(144, 3)
"""


def test_random_values_at_the_files_top_level_are_refused_unless_seeded(bench, refused):
    with refused("a second model with the same weights gives other outputs"):
        bench(source=PROJECTED.format(top="OFFSET = torch.randn(144)")).initialise()
    assert bench(source=PROJECTED.format(top="torch.manual_seed(1); OFFSET = torch.randn(144)")).initialise()
