"""What the user's task.py is given, and what it is told about its mistakes."""

import numpy as np
import pytest
import torch

from meadow.trainer.errors import explain, not_a_model
from meadow.trainer.pytorch.layout import Layout

LINEAR = "def build_model(): return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))\n"
NUMBERS = {"eight_bit_images": False, "divide_by": 1}


def module(init, forward, parameters="x"):
    return f"""
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        {init}
    def forward(self, {parameters}):
        {forward}
def build_model(): return Net()
"""


@pytest.mark.parametrize(
    "stored, given",
    [
        ([5, 7, 3], (3, 5, 7)),
        ([5, 7, 1], (1, 5, 7)),
        ([9, 9, 13], (13, 9, 9)),
        ([4, 5, 7, 3], (3, 4, 5, 7)),
        ([3, 5, 7], (3, 5, 7)),
        ([2, 9, 9], (2, 9, 9)),
        ([50, 3], (50, 3)),
    ],
)
def test_images_arrive_with_channels_first(stored, given):
    layout = Layout({"input_shape": stored, "output_shape": stored, "classes": []})
    x = torch.rand(2, *stored)
    inputs = layout.inputs_to_model(x)
    assert layout.given_schema["input_shape"] == tuple(layout.given_schema["output_shape"]) == given
    assert torch.equal(inputs, x if list(given) == stored else torch.tensor(np.moveaxis(x.numpy(), -1, 1)))
    assert inputs.stride() == torch.zeros(2, *given).stride()
    assert torch.equal(layout.targets_to_model(x), inputs)
    assert torch.equal(layout.outputs_from_model(inputs), x)


@pytest.mark.parametrize("target, output, moved", [([5, 7], (4, 5, 7), (5, 7, 4)), ([6], (4, 6), (6, 4))])
def test_the_classes_of_each_pixel_or_step_come_last_outside_the_module(target, output, moved):
    layout = Layout({"input_shape": [5, 7, 3], "output_shape": target, "classes": []})
    assert layout.outputs_from_model(torch.zeros(2, *output)).shape[1:] == moved


@pytest.mark.parametrize(
    "parameters, forward",
    [
        ("b, a", "return self.fc(torch.cat([a, b], 1))"),
        ("x", "return self.fc(torch.cat([x['a'], x['b']], 1))"),
        ("first, second", "return self.fc(torch.cat([first, second], 1))"),
    ],
)
def test_several_inputs_go_by_name_or_as_a_dictionary_or_in_order(bench, parameters, forward):
    inputs = [dict(NUMBERS, name=name, shape=[1]) for name in "ab"]
    job = bench(
        source=module("self.fc = nn.Linear(2, 3)", forward, parameters),
        schema=dict(NUMBERS, input_shape=[1], inputs=inputs),
    )
    job.initialise()
    weights = np.array([1, 0, 0, 1, 0, 0, 0, 0, 0], "<f4").tobytes()  # the class is the larger input
    x = np.array([(5, 1), (1, 5)], [("a", "f4"), ("b", "f4")])
    assert job.evaluate(weights, job.store(x, np.array([0, 1])))["metrics"]["accuracy"] == 1
    assert ("forward gets the inputs in this order: a, b" in job.built["notes"]) == ("first" in parameters)


def test_whole_numbers_reach_an_embedding_unscaled(bench, bars):
    job = bench(source=module("self.table = nn.Embedding(256, 3)", "return self.table(x).mean((1, 2, 3))"))
    job.initialise()
    assert job.built["scaled_by_model"] == [0]


@pytest.mark.parametrize(
    "forward, scaled",
    [
        ("return self.fc(x.flatten(1))", []),
        ("return self.fc(x.flatten(1) / 255)", [0]),
        ("return self.fc((x.flatten(1) - 0.45) / 0.22)", []),
        ("return self.fc(torch.tanh(x.flatten(1) * self.gain))", []),
        ("return self.fc(x.flatten(1).clamp(0, 1))", []),
        ("return self.fc((x.flatten(1) > 0.5).float())", []),
        ("return self.fc((x.flatten(1) > 127).float())", [0]),
        ("return self.fc((x.flatten(1) / 255) ** 0.45)", [0]),
    ],
)
def test_a_module_that_divides_by_255_gets_raw_pixels(bench, forward, scaled):
    job = bench(source=module("self.fc, self.gain = nn.Linear(144, 3), nn.Parameter(torch.ones(1))", forward))
    job.initialise()
    assert job.built["scaled_by_model"] == scaled


@pytest.mark.parametrize(
    "source, message",
    [
        ("def build_model(): nn.Linear(1, 1)", "task.py:3: build_model returned NoneType, not a torch.nn.Module"),
        (module("self.fc = nn.Linear(9, 3)", "return self.fc(x)"), r"task.py:9: .*shapes.*\(1, 12, 12\)"),
        (LINEAR.replace("3))", "3)).requires_grad_(False)"), "task.py:3: the model has nothing to train"),
        (module("self.fc = nn.Linear(144, 3)", "return self.fc(x.flatten(1)).detach()"), "no gradient reaches"),
        (LINEAR + "def augment(inputs): return inputs", r"task.py:4: augment takes the wrong.*\(inputs, targets\)"),
        (LINEAR + "def augment(inputs, targets): return inputs", "task.py:4: augment returned Tensor"),
        (LINEAR + "def train_step(m, x, y): return m(x)", "task.py:4: the loss that train_step returned is not one"),
        (LINEAR + "def train_step(m, x, y): return {'a': m(x).sum()}", "task.py:4: train_step returned no `loss`"),
        (LINEAR + "def build_optimizer(model): pass", "task.py:4: build_optimizer returned NoneType"),
        (
            LINEAR + "def build_optimizer(model): return torch.optim.Adam(build_model().parameters())",
            "task.py:4: the optimizer has parameters that are not the model's",
        ),
        (
            LINEAR + "def build_optimizer(model):\n o = torch.optim.Adam(model.parameters())\n"
            " return o, torch.optim.lr_scheduler.ReduceLROnPlateau(o)",
            "task.py:4: ReduceLROnPlateau",
        ),
    ],
)
def test_a_mistake_is_refused_before_round_1_with_its_line(bench, refused, source, message):
    with refused("^input: .*" + message):
        bench(source=source).initialise()


@pytest.mark.parametrize("optimizer", [{"name": "ftrl"}, {"name": "sgd", "speed": 1}, {"name": "lbfgs"}])
def test_an_unusable_optimizer_is_refused_for_a_built_in_model_too(bench, refused, optimizer):
    with refused("^input: training.optimizer: "):
        bench("logistic", optimizer=optimizer).initialise()


def test_a_scripts_own_loss_and_optimizer_are_not_ignored_in_silence(bench):
    script = LINEAR + "criterion = nn.MultiMarginLoss()\nopt = torch.optim.SGD(build_model().parameters(), 0.5)"
    job, plain = bench(source=script), bench(source=LINEAR)
    job.initialise(), plain.initialise()
    loss, optimizer, used = job.built["notes"]
    assert "does not use criterion in task.py. It reads build_loss(schema)" in loss
    assert "does not use opt in task.py. It reads build_optimizer(model)" in optimizer
    assert "entropy" in used.lower()
    assert "Adam at a rate of 0.001" in used
    assert plain.built["notes"] == []


def test_a_model_that_gives_its_loss_only_in_train_mode_is_tested_without_dropout(bench, bars):
    forward = "s = self.fc(x); return {'loss': nn.functional.cross_entropy(s, y)} if self.training else None"
    init = "self.fc = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(144, 3))"
    job = bench(source=module(init, forward, "x, y") + "def train_step(model, x, y): return model(x, y)")
    plain = bench(source=LINEAR)
    weights, data = job.initialise(), job.store(*bars)
    plain.initialise()
    loss = job.evaluate(weights, data, confusion=True)["metrics"]["loss"]
    assert loss == pytest.approx(plain.evaluate(weights, data)["metrics"]["loss"])


def test_a_module_that_squeezes_its_output_takes_a_batch_of_one(bench, bars):
    jobs = [
        bench(
            source=module("self.fc = nn.Linear(144, 3)", "return self.fc(x.flatten(1))" + end),
            optimizer={"name": "sgd"},
        )
        for end in ("", ".squeeze()")
    ]
    weights, data = [job.initialise() for job in jobs], jobs[0].store(bars[0][:17], bars[1][:17])
    plain, squeezed = (np.frombuffer(job.train(weights[0], data).blobs["weights"], "<f4") for job in jobs)
    np.testing.assert_allclose(squeezed, plain, atol=1e-6)
    plain, squeezed = (job.evaluate(weights[0], data, confusion=True) for job in jobs)
    assert (squeezed["confusion"], squeezed["metrics"]) == (plain["confusion"], pytest.approx(plain["metrics"]))


def test_augment_may_give_train_step_targets_of_its_own_form(bench, bars):
    mixup = """
def augment(x, y): return 0.7 * x + 0.3 * x.flip(0), (y, y.flip(0))
def train_step(model, x, y): return sum(w * nn.functional.cross_entropy(model(x), t) for w, t in zip((0.7, 0.3), y))
"""
    job = bench(source=LINEAR + mixup, learning_rate=0.01)
    weights, data = job.initialise(), job.store(*bars)
    assert job.evaluate(job.train(weights, data, epochs=3).blobs["weights"], data)["metrics"]["accuracy"] > 0.9
    assert "There is no test_step" in job.built["notes"][0]


def test_a_step_that_never_steps_and_a_misspelt_function_are_named(bench):
    step = "def train_step(model, x, y, optimizer): return nn.functional.cross_entropy(model(x), y)\n"
    job = bench(source=LINEAR + step + "def build_optimiser(model): pass")
    job.initialise()
    assert "It changed no weight" in job.built["notes"][0]
    assert "does not use build_optimiser" in job.built["notes"][1]


def test_a_transformer_with_padding_is_tested_as_it_is_trained(bench):
    layer = "nn.TransformerEncoderLayer(4, 2, 4, dropout=0, batch_first=True)"
    init = f"self.table, self.body = nn.Embedding(9, 4), nn.TransformerEncoder({layer}, 1)"
    forward = "return self.body(self.table(x), src_key_padding_mask=x == 0).mean(1)[:, :3]"
    job = bench(source=module(init, forward), schema=dict(NUMBERS, input_shape=[5]))
    weights, data = job.initialise(), job.store(np.array([[3, 4, 0, 0, 0], [8, 1, 2, 0, 0]]), np.array([0, 1]))
    loss = job.train(weights, data).header["metrics"]["loss"]
    assert job.evaluate(weights, data)["metrics"]["loss"] == pytest.approx(loss, 1e-5)


def test_an_error_on_private_data_gives_the_line_and_not_the_text(bench, refused, bars):
    job = bench(source=LINEAR + "def augment(x, y):\n    assert len(x) < 9, x.tolist()\n    return x, y")
    with refused(r"^input: task.py:5: AssertionError \| Its text may quote the data"):
        job.train(job.initialise(), dict(job.store(*bars), private=True))


def test_an_error_in_building_the_model_on_a_device_keeps_its_text(bench, refused, bars):
    server, device = bench(source=LINEAR), bench(source="def build_model(): return nn.TooNew()")
    weights = server.initialise()
    with refused("task.py:3: AttributeError: .*TooNew"):
        device.train(weights, dict(device.store(*bars), private=True))


def test_running_out_of_memory_is_named(bench, refused):
    with refused("^out_of_memory"):
        bench(source=module("self.fc = nn.Linear(1, 3)", "return torch.empty(2**58)")).initialise()
    for text in ("CUDA out of memory. Tried to allocate 2 GiB", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"):
        assert explain(RuntimeError(text), None, True)["code"] == "out_of_memory"


def test_the_other_frameworks_model_is_refused_with_the_fix(bench, refused):
    keras_model = "def build_model(): return type('Model', (), {'__module__': 'keras.src.models.model'})()"
    with refused("returned a Keras model, but the job's framework is pytorch.*`framework: tensorflow`.*fleet deploy"):
        bench(source=keras_model).initialise()
    with refused("task.py:3: the code imports tensorflow, but .*`framework: tensorflow`"):
        bench(source="raise ModuleNotFoundError('No module', name='tensorflow')").initialise()
    assert "`framework: pytorch`" in not_a_model("task.py:1", torch.nn.Linear(1, 1), "tensorflow").hint


@pytest.mark.skipif(torch.cuda.is_available(), reason="for a machine without a GPU")
def test_code_that_asks_for_cuda_runs_on_the_cpu(bench, bars):
    init = "self.fc = nn.Linear(144, 3).cuda().to(torch.device('cuda:0'))"
    job = bench(source=module(init, "return self.fc(x.cuda().flatten(1))"))
    assert job.train(job.initialise(), job.store(*bars)).header["computed_on"] == "CPU:0"
