"""A board with no framework trains the light model of a PyTorch run as PyTorch would, or the run is refused."""

import json
import re
import textwrap

import numpy as np
import pytest
import torch

from meadow.trainer.errors import Refusal
from tests.trainer import builtin_jobs

NET = """
import torch.nn.functional as F

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2))
        self.body.requires_grad_(False).eval()
        self.fc = nn.Linear(24, 3)
        {setup}

    def forward(self, x):
        f = self.body(x).view(len(x), -1)
{forward}

def build_model():
    return Net()
"""
RANDOM = np.random.RandomState(0)
X, Y = RANDOM.randint(256, size=(41, 6, 8, 3)).astype("uint8"), RANDOM.randint(3, size=41)
COLOUR = {"input_shape": [6, 8, 3]}
QUANTITIES = dict(COLOUR, classes=[], output_shape=[3])
LABELS = dict(QUANTITIES, target_values=[0, 1])
VALUES = RANDOM.normal(size=(41, 3)).astype("float32")


def net(forward="return self.fc(f)", setup=""):
    return NET.format(forward=textwrap.indent(forward, " " * 8), setup=setup)


def head(layers):
    return net("return self.fc(self.head(f))", f"self.head = nn.Sequential({layers})")


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def floats(weights):
    return np.frombuffer(weights, "<f4")


def trains_alike(job, y=Y, x=X, **settings):
    """Compare a round and a test in PyTorch with those on the light model, and return its description."""
    weights, data = job.initialise(), job.store(x, y)
    settings = dict({"epochs": 2, "batch_size": 8, "steps_before": 2}, **settings)
    expected, tested = job.train(weights, data, **settings), job.evaluate(weights, data, confusion=True)
    job.lighten(weights)
    found, light = job.train(weights, data, **settings), job.evaluate(weights, data, confusion=True)
    assert "pytorch" not in light["trainer"]
    update, error = (floats(expected.blobs["weights"]) - floats(each) for each in (weights, found.blobs["weights"]))
    assert np.linalg.norm(error) < 1e-3 * np.linalg.norm(update)
    assert found.header["metrics"] == pytest.approx(expected.header["metrics"], rel=1e-3)
    assert light["metrics"] == pytest.approx(tested["metrics"], rel=1e-4)
    assert sorted(light["confusion"]) == sorted(tested["confusion"])
    return json.loads((job.folder / "light.json").read_text())


def test_a_head_behind_a_frozen_front_gets_the_update_of_a_plain_pytorch_loop(bench):
    job = bench(source=net(), schema=COLOUR, optimizer={"name": "adam", "weight_decay": 0.1, "epsilon": 1e-3})
    weights, data, names = job.initialise(), job.store(X, Y), {}
    job.ask("save", definition=job.definition, weights=weights, path=str(job.folder / "model.pt"))
    exec((job.folder / "task.py").read_text(), names)
    model = names["build_model"]()
    model.load_state_dict(torch.load(job.folder / "model.pt"))
    optimizer = torch.optim.Adam(model.fc.parameters(), weight_decay=0.1, eps=1e-3)
    for rows in np.split(np.random.RandomState(1).permutation(41), range(16, 41, 16)):
        optimizer.zero_grad()
        outputs = model(torch.tensor(X[rows]).permute(0, 3, 1, 2).contiguous() / 255)
        torch.nn.functional.cross_entropy(outputs, torch.tensor(Y[rows])).backward()
        optimizer.step()
    job.lighten(weights)
    expected = torch.nn.utils.parameters_to_vector(model.fc.parameters()).detach().numpy()
    np.testing.assert_allclose(floats(job.train(weights, data).blobs["weights"]), expected, 0, 1e-6)
    assert np.abs(expected - floats(weights)).max() > 1e-3


@pytest.mark.parametrize("model", ["logistic", slow("mlp")])
def test_a_built_in_dense_model_trains_whole_on_colour_images(bench, model):
    assert trains_alike(bench(model, schema=COLOUR))["front"] is None


def test_metric_states_pool_with_those_of_a_pytorch_device(bench, pooled):
    large, light = (bench("logistic", schema=COLOUR, metrics=["accuracy", "AUC", "f1_score"]) for _ in range(2))
    weights = large.initialise()
    light.lighten(light.initialise())
    replies = [
        large.evaluate(weights, large.store(X[:15], Y[:15])),
        light.evaluate(weights, light.store(X[15:], Y[15:])),
    ]
    expected = large.evaluate(weights, large.store(X, Y))["metrics"]
    found = pooled(large, weights, replies)
    assert {"AUC", "f1_score"} <= set(replies[1]["states"])
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        head("nn.Linear(24, 24), nn.ReLU(True), nn.LayerNorm(24), nn.GELU(), nn.Dropout(0.0)"),
        head("nn.Linear(24, 24), nn.LeakyReLU(0.2), nn.ELU(0.5), nn.SiLU(), nn.Hardswish(), nn.ReLU6(), nn.Tanh()"),
        head("nn.Linear(24, 24, bias=False), nn.BatchNorm1d(24, momentum=0.3), nn.Softplus()"),
        head("nn.Linear(24, 24), nn.Sequential(nn.BatchNorm1d(24), nn.Linear(24, 24)).requires_grad_(False).eval()"),
        net("return F.log_softmax(self.fc(f), dim=1)") + "def build_loss(): return nn.NLLLoss()",
        net("return self.fc(f).softmax(-1)"),
        net("return 1 - (self.fc(F.normalize(f)) + x.mean((2, 3))) / 0.5"),
        net(
            "y = self.fc(f)\ny += self.side(torch.cat([y[:, 1:], f[..., :1]], 1))\nreturn y",
            "self.side = nn.Linear(3, 3)",
        ),
        net(
            "return self.side(self.body(x).permute(0, 2, 3, 1)).mean((1, 2))",
            "self.fc = None; self.side = nn.Linear(4, 3)",
        ),
        net() + "def build_loss(): return nn.CrossEntropyLoss(label_smoothing=0.2, reduction='sum')",
    ],
    ids=["norm", "activations", "batch norm", "frozen", "NLL", "softmax", "skip", "functional", "pixels", "sum"],
)
def test_each_kind_of_head_trains_alike(bench, source):
    job = bench(source=source, schema=COLOUR, optimizer={"name": "sgd", "learning_rate": 0.02})
    assert trains_alike(job, mu=0.1)["front"] == "onnx"


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss, schema",
    [
        *((each, QUANTITIES) for each in ("None", "F.l1_loss", "nn.SmoothL1Loss(beta=0.3)", "nn.HuberLoss(delta=0.3)")),
        ("nn.MSELoss(reduction='sum')", QUANTITIES),
        *((each, LABELS) for each in ("None", "nn.BCEWithLogitsLoss()", "nn.BCELoss()")),
    ],
)
def test_each_loss_trains_alike(bench, loss, schema):
    source = net("return self.fc(f)" + ".sigmoid()" * ("BCELoss" in loss))
    source += f"def build_loss(): return {loss}" * (loss != "None")
    trains_alike(bench(source=source, schema=schema), VALUES if schema is QUANTITIES else VALUES > 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer, scheduler",
    [
        ("SGD(p, 0.05, 0.9, weight_decay=0.1, nesterov=True)", "StepLR(o, 3, 0.5)"),
        ("SGD(p, 0.05, 0.5, 0.2)", "MultiStepLR(o, [4, 9], 0.3)"),
        ("AdamW(p, 0.01, (0.8, 0.9), 1e-3, 0.3, True)", "CosineAnnealingLR(o, 9, 0.001)"),
        ("RMSprop(p, 0.001, 0.9, momentum=0.5, centered=True)", "ExponentialLR(o, 0.9)"),
        ("Adagrad(p, 0.01, 0.1)", None),
        ("Adamax(p)", None),
        ("Adadelta(p)", None),
    ],
)
def test_each_optimizer_and_scheduler_takes_the_same_steps(bench, optimizer, scheduler):
    source = f"def build_optimizer(model):\n    p = model.parameters()\n    o = torch.optim.{optimizer}\n    return o"
    source += f", torch.optim.lr_scheduler.{scheduler}" if scheduler else ""
    trains_alike(
        bench(
            source="def build_model(): return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))\n" + source, schema=COLOUR
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "model, schema, y",
    [
        ("mlp", {"input_shape": [144], "class_weights": [1, 2, 5]}, Y),
        ("mlp", dict(QUANTITIES, target_mean=[1, 2, 3], target_deviation=[3, 2, 1]), VALUES),
        ("autoencoder", {"input_shape": [144], "anomalies": True, "classes": [], "output_shape": [1]}, Y * 0),
    ],
    ids=["class weights", "quantities", "anomalies"],
)
def test_other_kinds_of_job_train_alike(bench, model, schema, y):
    trains_alike(bench(model, schema=schema, optimizer={"name": "sgd", "global_clipnorm": 0.1}), y, batch_size="full")


DENSE_JOBS = {
    **{
        name: job
        for name, job in {**builtin_jobs.JOBS, **builtin_jobs.PLAIN_JOBS}.items()
        if job[0] in ("mlp", "logistic") or name == "autoencoder_rows"
    },
    "unscaled_forecast": ("mlp", builtin_jobs.table(8, scaled=False, **builtin_jobs.TWO_AHEAD)),
    "quantities": ("mlp", builtin_jobs.table(**builtin_jobs.several(*map(builtin_jobs.target, "ab")))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DENSE_JOBS)
def test_every_dense_built_in_model_passes_the_servers_proof_without_a_front(bench, name):
    model, schema = DENSE_JOBS[name]
    job = bench(model, schema=dict(schema, eight_bit_images=schema.get("eight_bit_images", False)))
    job.lighten(job.initialise())
    assert job.definition["front"] is None


@pytest.mark.slow
def test_a_private_run_passes_the_servers_proof(bench):
    job = bench(source=head("nn.Linear(24, 24), nn.Dropout(0.1)"), schema=COLOUR, privacy=True)
    job.lighten(job.initialise())
    assert json.loads((job.folder / "light.json").read_text())["has_own_optimizer"] is False


@pytest.mark.slow
def test_dropout_keeps_its_rate_and_the_front_its_bytes(bench):
    made = []
    for source in (head("nn.Dropout(0.25)"), head("nn.Dropout(0.25)")):
        job = bench(source=source, schema=COLOUR)
        job.lighten(job.initialise())
        made.append((job.folder / "front").read_bytes())
    layers = json.loads((job.folder / "light.json").read_text())["layers"]
    assert [(each["kind"], each.get("rate")) for each in layers] == [("dropout", 0.25), ("dense", None)]
    assert made[0] == made[1]


FROZEN_GROUP = """
def build_optimizer(model):
    return torch.optim.SGD([{"params": model.body.parameters()}, {"params": model.fc.parameters(), "lr": 0.02}], 0.1)
"""


@pytest.mark.slow
@pytest.mark.parametrize("first_rate", [None, 0.5])
def test_a_given_rate_is_shared_with_a_frozen_group_as_in_pytorch(bench, first_rate):
    trains_alike(bench(source=net() + FROZEN_GROUP, schema=COLOUR, learning_rate=first_rate), learning_rate=0.3)


MAX_NORM = "self.fc.weight.data = torch.renorm(self.fc.weight.data, 2, 0, 3)\nreturn self.fc(f)"
HOOK_IN_FORWARD = "y = self.fc(f)\nif y.requires_grad:\n    y.register_hook(lambda g: g.clamp(-9, 9))\nreturn y"
HOOKED = """
def build_optimizer(model):
    optimizer = torch.optim.SGD(model.fc.parameters(), 0.1)
    optimizer.register_step_post_hook(lambda *_: model.fc.weight.data.clamp_(-1, 1))
    return optimizer
"""
GROUPS = """
def build_optimizer(model):
    return torch.optim.SGD([{"params": [model.fc.weight]}, {"params": [model.fc.bias], "lr": 0.5}], 0.1)
"""
ONE_CYCLE = """
def build_optimizer(model):
    optimizer = torch.optim.SGD(model.fc.parameters(), 0.1)
    return optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 99)
"""


@pytest.mark.parametrize(
    "source, reason",
    [
        (net(setup="self.body.train()"), r"batch normalisation of body.1 is in train mode.*\.eval\(\)"),
        slow(net(setup="self.body[0].requires_grad_(True)"), "conv2d.* body.0.(weight|bias) .*requires_grad_"),
        slow(
            net("with torch.no_grad():\n    f = self.a(f)\nreturn self.fc(f)", "self.a = nn.Linear(24, 24)"),
            "a.(weight|bias) ",
        ),
        slow(head("nn.PReLU()"), "no layer for this call of prelu"),
        slow(net("return self.fc(f if f.max() > 9 else -f)"), "task.py:.* reads a value"),
        slow(net("return self.fc(f * 2 if self.training else f)"), "other steps in eval mode"),
        slow(net("return self.fc(F.dropout(f))"), "eval mode"),
        slow(net("self.n += 1\nreturn self.fc(f if self.n < 999 else -f)", "self.n = 0"), "changes the attribute n"),
        slow(net("y = self.fc(f)\ny[:, 0].clamp_(-9, 9)\nreturn y"), "clamp_ changes a part of a tensor in place"),
        slow(net("self.fc.weight.data.clamp_(-9, 9)\nreturn self.fc(f)"), "forward changes fc.weight"),
        slow(net(MAX_NORM), "forward changes fc.weight"),
        slow(net(HOOK_IN_FORWARD), "forward puts a hook"),
        slow(net() + "def augment(x, y): return x, y", "task.py:.* defines augment"),
        slow(
            net() + "def build_loss(): return lambda a, b: F.cross_entropy(a, b) ** 2", "code of your own.*nn.MSELoss"
        ),
        slow(net() + "def build_loss(): return nn.CrossEntropyLoss(torch.ones(3))", "has weights.*class_weight"),
        slow(net(setup="self.fc.weight.register_hook(lambda g: g.clamp(-9, 9))"), "fc.weight has a hook.*clipvalue"),
        slow(net() + HOOKED, "optimizer has a hook"),
        slow(net() + GROUPS, "groups differ"),
        slow(net() + ONE_CYCLE, "no scheduler OneCycleLR.*StepLR"),
    ],
    ids=lambda value: value[:30] if "\n" not in value else "",
)
def test_what_would_not_be_the_same_is_refused_with_its_fix(bench, source, reason):
    job = bench(source=source, schema=COLOUR)
    weights = job.initialise()
    with pytest.raises(Refusal) as refused:
        job.lighten(weights)
    assert refused.value.code == "not_light"
    assert re.search(reason, f"{refused.value} {refused.value.hint}"), refused.value
