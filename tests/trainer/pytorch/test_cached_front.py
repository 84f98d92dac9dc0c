"""A module with frozen layers trains from their cached outputs, and gives what a plain PyTorch loop gives."""

import random
import re
import textwrap

import numpy as np
import pytest
import torch

NET = """
import random
import torch.nn.functional as F

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.relu = nn.Conv2d(48, 48, 3, 1, 1), nn.BatchNorm2d(48), nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.bn(self.conv(x))
        out += x
        return self.relu(out)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.first, self.second = nn.Conv2d(3, 48, 3, 2, 1), Block(), Block()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.requires_grad_(False)
        self.first.bn.eval(), self.second.bn.eval()
        self.fc, self.drop = nn.Linear(48, 3), nn.Dropout(0.3)
        {setup}

    def maps(self, x):
        return self.second(self.first(self.stem(x)))

    def features(self, x):
        return torch.flatten(self.pool(self.maps(x)), 1)

    def forward(self, x):
{forward}

def build_model():
    return Net()
"""
PLAIN = "return self.fc(self.drop(self.features(x)))"
UNFROZEN = "self.requires_grad_(True)"
RANDOM = np.random.RandomState(0)
X = (RANDOM.randint(256, size=(21, 8, 8, 3)) * RANDOM.rand(21, 1, 1, 1)).astype("uint8")
Y = RANDOM.randint(3, size=21)
SGD = {"name": "sgd", "learning_rate": 0.05, "momentum": 0.9}
CONVOLUTIONS = []


@pytest.fixture(autouse=True)
def counting_convolutions(monkeypatch):
    def conv2d(x, *arguments):
        if torch.overrides.has_torch_function((x,)):
            return torch.overrides.handle_torch_function(conv2d, (x,), x, *arguments)
        CONVOLUTIONS.append(len(x))
        return torch.conv2d(x, *arguments)

    conv2d.__module__ = "torch.nn.functional"
    monkeypatch.setattr(torch.nn.functional, "conv2d", conv2d)


def net(forward=PLAIN, setup=""):
    return NET.format(forward=textwrap.indent(textwrap.dedent(forward), " " * 8), setup=setup)


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


class Job:
    def __init__(self, bench, source, cache, x=X, seed=0, **schema):
        self.bench = bench(source=source, schema=dict({"input_shape": [8, 8, 3]}, **schema), optimizer=SGD)
        self.weights = self.bench.initialise(seed)
        self.data = dict(self.bench.store(x, Y[: len(x)]), features=str(cache))

    def train(self, seed=1, **settings):
        """Train a round. Return the reply's header, and how many convolutions ran."""
        del CONVOLUTIONS[:]
        reply = self.bench.train(self.weights, self.data, batch_size=8, seed=seed, **settings)
        self.weights = reply.blobs["weights"]
        return reply.header, len(CONVOLUTIONS)

    def module(self):
        """Return the user's module with the present weights, and task.py's names."""
        path, names = str(self.bench.folder / "model.pt"), {}
        self.bench.ask("save", definition=self.bench.definition, weights=self.weights, path=path)
        exec((self.bench.folder / "task.py").read_text(), names)
        model = names["build_model"]()
        model.load_state_dict(torch.load(path))
        return model, names


def plain_round(model, names, seed, x=X):
    x, y = torch.tensor(x).permute(0, 3, 1, 2).contiguous() / 255, torch.tensor(Y[: len(x)])
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.05, 0.9)
    if not model.training:  # only its parts can be kept in eval mode
        model.train()
    random.seed(seed), torch.manual_seed(seed)
    for rows in np.split(np.random.RandomState(seed).permutation(len(x)), range(8, len(x), 8)):
        inputs, targets = names.get("augment", lambda *batch: batch)(x[rows], y[rows])
        optimizer.zero_grad()
        if "train_step" in names:
            names["train_step"](model, inputs, targets).backward()
        else:
            torch.nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()


def rounds_like_a_plain_loop(job, x=X):
    """Check two rounds and a test. Return the last round's `front`, and its number of convolutions."""
    model, names = job.module()
    for seed in (1, 2):
        plain_round(model, names, seed, x)
        header, convolutions = job.train(seed)
        found = job.module()[0].state_dict()
        for name, expected in model.state_dict().items():
            np.testing.assert_allclose(found[name].numpy(), expected.numpy(), 1e-5, 1e-5, err_msg=name)
    whole = {key: value for key, value in job.data.items() if key != "features"}
    found, expected = (job.bench.evaluate(job.weights, each, confusion=True) for each in (job.data, whole))
    assert found["metrics"] == pytest.approx(expected["metrics"], rel=1e-5)
    assert sorted(found["confusion"]) == sorted(expected["confusion"])
    return header.get("front"), convolutions


OWN_STEP = """
def train_step(model, inputs, targets):
    with torch.no_grad():
        features = model.features(inputs)
    return F.cross_entropy(model.fc(model.drop(features)), targets) * inputs.mean()
"""
SEQUENTIAL = """
def build_model():
    net = Net()
    backbone = nn.Sequential(net.stem, net.first, nn.Dropout(0.0), net.pool).eval()
    return nn.Sequential(backbone, nn.Dropout(0.0), net.second, nn.Flatten(), net.drop, net.fc)
"""
RARE_VIEW = """
    f = self.features(x)
    if len(x) == 5:
        f[:, :9].mul_(3)
    return self.fc(f)
"""
BRANCHING = """
    f = self.features(x)
    if x[0].mean() > 0.2:
        return self.fc(f)
    return self.fc(self.drop(f * 2))
"""


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(net(), id="a new fc"),
        pytest.param(net("with torch.no_grad():\n    f = self.features(x)\nreturn self.fc(f)", UNFROZEN), id="no_grad"),
        slow(net("return self.fc(self.features(x).detach())", UNFROZEN), id="detach"),
        slow(net("with torch.inference_mode():\n    f = self.features(x)\nreturn self.fc(f.clone())"), id="inference"),
        slow(net() + SEQUENTIAL, id="Sequential"),
        slow(net(PLAIN, UNFROZEN) + OWN_STEP + "test_step = train_step", id="own step"),
        slow(net("return self.fc(F.normalize(self.maps(x).mean((2, 3)).view(len(x), -1)))"), id="functional"),
        slow(
            net("return self.fc(self.features((x - x.new_tensor([0.4, 0.5, 0.6]).view(3, 1, 1)).div_(0.2)))"),
            id="normalising",
        ),
        slow(
            net("return self.fc(self.features(x - self.mean))", "self.register_buffer('mean', torch.rand(3, 1, 1))"),
            id="a buffer",
        ),
        slow(
            net("f = self.features(x)\nf += self.mix(f.clone())\nreturn self.fc(f)", "self.mix = nn.Linear(48, 48)"),
            id="+=",
        ),
        slow(net("return self.fc(F.dropout(self.features(x), 0.5, self.training, True))"), id="dropout in place"),
        slow(
            net("return self.fc(self.drop(self.maps(x).flatten(2).permute(2, 0, 1)).mean(0))"),
            id="dropout after a permute",
        ),
        slow(net("return self.fc(self.features(x)) + x.mean((2, 3))"), id="a skip from the input"),
        slow(
            net(
                "a = self.first(self.stem(x))\nreturn self.fc(self.drop(a).mean((2, 3)) + self.second(a).amax((2, 3)))"
            ),
            id="a skip from the middle",
        ),
        slow(
            net("f = self.features(x)\nreturn self.fc(f + torch.randn_like(f) if self.training else f)"), id="training"
        ),
        slow(net(RARE_VIEW), id="a view of the features"),
        slow(net(BRANCHING), id="a branch on the data"),
        slow(
            net("self.calls += 1\nreturn self.fc(self.features(x) * min(self.calls, 1))", "self.calls = 0"),
            id="a counter",
        ),
        slow(
            net(
                "return self.fc(self.rnn(self.maps(x).flatten(2).transpose(1, 2))[0][:, -1])",
                "self.rnn = nn.LSTM(48, 48, batch_first=True).requires_grad_(False)",
            ),
            id="LSTM",
        ),
        slow(
            net(
                "return self.fc(self.attend(self.first(self.stem(x)).flatten(2).permute(2, 0, 1))[0])",
                "self.attend = nn.TransformerEncoderLayer(48, 2, 64, 0.0).requires_grad_(False)",
            ),
            id="transformer",
        ),
    ],
)
def test_the_second_round_runs_no_frozen_layer(bench, tmp_path, source):
    assert rounds_like_a_plain_loop(Job(bench, source, tmp_path)) == ({"cached": True}, 0)


@pytest.mark.slow
def test_finding_the_front_leaves_no_trace_in_the_modules_own_counters_and_generators(bench, tmp_path):
    forward = "self.seen.append(1)\nreturn self.fc(self.features(x) * len(self.seen) + self.noise.rand())"
    source = "import numpy\n" + net(forward, "self.seen, self.noise = [], numpy.random.RandomState(0)")
    cached, whole = Job(bench, source, tmp_path), Job(bench, source, "")
    assert [job.train()[0].get("front") for job in (cached, whole)] == [{"cached": True}, None]
    np.testing.assert_allclose(*(np.frombuffer(job.weights, "<f4") for job in (cached, whole)), 0, 1e-5)


def with_and_without(bench, source, cache, op, **settings):
    """Return the replies of a device with the cache and of one without, after a round."""
    replies = []
    for job in (Job(bench, source, each, **settings.get("schema", {})) for each in (cache, "")):
        assert job.train()[0].get("front") == ({"cached": True} if job.data["features"] else None)
        arguments = {key: value for key, value in settings.items() if key != "schema"}
        replies.append(
            job.bench.ask(op, definition=job.bench.definition, weights=job.weights, data=job.data, **arguments)
        )
    return replies


@pytest.mark.slow
def test_an_autoencoder_with_a_frozen_encoder_gives_the_same_anomaly_scores(bench, tmp_path):
    source = net("return self.fc(self.features(x)).view(-1, 3, 8, 8)", "self.fc = nn.Linear(48, 192)")
    schema = {"anomalies": True, "classes": [], "output_shape": [8, 8, 3]}
    cached, whole = with_and_without(bench, source, tmp_path, "scores", schema=schema, batch_size=8)
    assert cached.header == whole.header and cached.header["normal"]


@pytest.mark.slow
def test_a_personal_model_is_the_same_with_the_cache(bench, tmp_path):
    settings = {"epochs": 1, "batch_size": 32, "learning_rate": None, "seed": 1, "time_limit": None}
    replies = with_and_without(bench, net(), tmp_path, "personalize", **settings)
    np.testing.assert_allclose(*(np.frombuffer(each.blobs["weights"], "<f4") for each in replies), 0, 1e-4)


@pytest.mark.slow
def test_the_built_in_model_for_sound_caches_its_spectrogram(bench, tmp_path):
    sound = {"sample_rate": 8000, "recorded_rate": 8000}
    job = bench("audio", schema={"input_shape": [4000], "sound": sound, "divide_by": 1, "eight_bit_images": False})
    weights, data = job.initialise(), job.store(np.random.RandomState(0).normal(size=(21, 4000)), Y)
    whole, cached = (job.train(weights, dict(data, features=each)) for each in ("", str(tmp_path)))
    assert cached.header["front"] == {"cached": True}
    assert cached.header["metrics"] == pytest.approx(whole.header["metrics"], rel=1e-4)


@pytest.mark.slow
def test_a_partly_frozen_backbone_runs_only_its_trainable_block(bench, tmp_path):
    job = Job(bench, net(PLAIN, "self.second.requires_grad_(True).train()"), tmp_path)
    assert rounds_like_a_plain_loop(job) == ({"cached": True}, 3)  # one for each batch


@pytest.mark.slow
def test_a_module_that_squeezes_its_output_takes_a_lone_last_example(bench, tmp_path):
    job = Job(bench, net("return self.fc(self.features(x)).squeeze()"), tmp_path, X[:9])
    whole = {key: value for key, value in job.data.items() if key != "features"}
    expected = job.bench.train(job.weights, whole, batch_size=8).blobs["weights"]
    assert job.train()[0]["front"] == {"cached": True}
    np.testing.assert_allclose(np.frombuffer(job.weights, "<f4"), np.frombuffer(expected, "<f4"), 0, 1e-6)


RARE_GRADIENT = "f = self.features(x)\nreturn self.fc(f if len(x) == 5 else f.detach())"
FLIP = "def augment(x, y): return (x.flip(-1) if torch.rand(()) < 0.5 else x), y\n"


@pytest.mark.parametrize(
    "source, reason",
    [
        pytest.param(net(PLAIN, "self.train()"), "normalisation of first.bn is in train mode.*eval()", id="train mode"),
        slow(net(PLAIN, "self.eval()"), "train mode.*not on the whole model", id="the whole model in eval mode"),
        slow(net("return self.fc(self.features(self.drop(x)))"), "dropout draws random numbers", id="dropout"),
        slow(net() + FLIP, "augment changes their inputs", id="augment"),
        slow(net("return self.fc(self.features(x * random.random()))"), "differs from one batch", id="random"),
        slow(net("return self.fc(self.features(x / x.max()))"), "max makes .* other examples", id="batch's maximum"),
        slow(
            net("return self.fc(self.features(x.softmax(0)))"), "softmax makes .* other examples", id="over the batch"
        ),
        slow(net("x[:, 0].sub_(0.5)\n" + PLAIN), "changes a view", id="a view"),
        slow(net("x = x if x.max() == 1 and len(x) < 4 else x * 2\n" + PLAIN), "another branch", id="another branch"),
        slow(net(PLAIN, "self.first = torch.jit.trace(self.first, torch.zeros(1, 48, 4, 4))"), "TorchScript", id="jit"),
    ],
)
def test_what_blocks_the_cache_is_named_and_changes_no_result(bench, tmp_path, source, reason):
    front, convolutions = rounds_like_a_plain_loop(Job(bench, source, tmp_path))
    assert not front["cached"] and convolutions >= 6
    assert re.search(reason, front["reason"] + front["hint"]), front


@pytest.mark.slow
def test_a_gradient_that_reaches_the_front_in_some_batches_is_not_lost(bench, tmp_path):
    front, _ = rounds_like_a_plain_loop(Job(bench, net(RARE_GRADIENT, UNFROZEN), tmp_path))
    assert "a gradient may reach them" in front["reason"]


@pytest.mark.parametrize(
    "source",
    [
        net("return self.fc(self.stem(x).mean((2, 3)))"),
        slow(net(PLAIN, UNFROZEN)),
        slow(net(PLAIN, "self.stem.requires_grad_(True)")),
    ],
    ids=["cheap", "nothing frozen", "frozen behind a trainable layer"],
)
def test_a_model_with_no_front_to_speak_of_is_left_alone_in_silence(bench, tmp_path, source):
    assert rounds_like_a_plain_loop(Job(bench, source, tmp_path / "cache"))[0] is None
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "source, seed",
    [
        pytest.param(net(), 1, id="other weights"),
        slow(net().replace("out += x", "out -= x"), 0, id="another operation"),
        slow(net().replace("BatchNorm2d(48)", "BatchNorm2d(48, eps=0.1)"), 0, id="another option"),
        slow(net("x = x.clone()\nx[:, 0] = 0\n" + PLAIN), 0, id="another first step"),
    ],
)
def test_another_front_never_gets_the_features_of_the_first(bench, tmp_path, source, seed):
    Job(bench, net(), tmp_path).train()
    assert rounds_like_a_plain_loop(Job(bench, source, tmp_path, seed=seed)) == ({"cached": True}, 0)


@pytest.mark.slow
def test_a_later_run_with_another_head_computes_only_new_examples(bench, tmp_path):
    Job(bench, net(), tmp_path, X[:20]).train()
    later = Job(
        bench,
        net("return self.fc(self.features(x)) * self.scale", "self.scale = nn.Parameter(torch.ones(1))"),
        tmp_path,
    )
    later.bench.evaluate(later.weights, dict(later.bench.store(X[:4], Y[:4]), features=str(tmp_path)))
    assert later.train()[1] == 3  # the convolutions for one example


@pytest.mark.slow
def test_weights_under_no_grad_that_the_server_changes_get_no_stale_features(bench, tmp_path):
    job = Job(bench, net("with torch.no_grad():\n    f = self.features(x)\nreturn self.fc(f)", UNFROZEN), tmp_path)
    job.train()
    job.weights = (np.frombuffer(job.weights, "<f4") * np.float32(1.01)).tobytes()
    front, _ = rounds_like_a_plain_loop(job)
    assert "weights have changed since round 1" in front["reason"]


@pytest.mark.slow
def test_a_dataset_of_two_inputs_with_random_transforms_is_cached_as_it_was_drawn(bench, tmp_path):
    source = net("return self.fc(self.features(x)) + extra").replace(
        "x):\n        return self.fc", "x, extra):\n        return self.fc"
    )
    forms = [{"shape": [3, 8, 8], "dtype": "float32"}, {"shape": [3], "dtype": "float32"}]
    inputs = [dict(form, name="input_{}".format(at), divide_by=1) for at, form in enumerate(forms)]
    for seed in (0, 1):  # each run draws anew
        drawn = np.zeros(21, [("input_0", "f4", (3, 8, 8)), ("input_1", "f4", (3,))])
        for name in drawn.dtype.names:
            drawn[name] = np.random.RandomState(seed).rand(*drawn[name].shape)
        job = Job(bench, source, tmp_path, drawn, inputs=inputs, from_dataset={"inputs": forms}, eight_bit_images=False)
        whole = {key: value for key, value in job.data.items() if key != "features"}
        for _ in range(2):
            expected = job.bench.train(job.weights, whole, batch_size=8).blobs["weights"]
            header, convolutions = job.train()
            np.testing.assert_allclose(np.frombuffer(job.weights, "<f4"), np.frombuffer(expected, "<f4"), 0, 1e-6)
        assert (header["front"], convolutions) == ({"cached": True}, 0)
