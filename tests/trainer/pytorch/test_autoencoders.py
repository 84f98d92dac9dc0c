"""To find anomalies, a module gives back its input, in its own layout."""

import numpy as np
import pytest

IMAGES = {"input_shape": [2, 5, 3], "classes": [], "output_shape": [2, 5, 3], "anomalies": True}
X = np.random.RandomState(0).randint(256, size=(30, 2, 5, 3)).astype("uint8")
TASK = """
class Net(nn.Sequential):
    def forward(self, x):
        conv = self[0]
        return {}

def build_model():
    return Net(nn.Conv2d(3, 3, 1))
"""
VAE = """
def build_loss():
    return lambda outputs, x: nn.functional.binary_cross_entropy(outputs[0], x) + outputs[1].pow(2).mean()
"""


@pytest.mark.parametrize(
    "outputs, more",
    [("conv(x)", ""), ("conv(x).flatten(1)", ""), ("conv(x).sigmoid().flatten(1), conv(x).mean(1)", VAE)],
)
def test_each_pixel_is_compared_with_its_own_reconstruction(bench, outputs, more):
    trainer = bench(source=TASK.format(outputs) + more, schema=IMAGES, learning_rate=0.05)
    start, data = trainer.initialise(), trainer.store(X, np.zeros(30))
    weights = trainer.train(start, data, epochs=60).blobs["weights"]
    found = trainer.evaluate(weights, data)["metrics"]
    mixed = X / 255 @ trainer.model[0].weight.detach().numpy()[:, :, 0, 0].T + trainer.model[0].bias.detach().numpy()
    errors = (1 / (1 + np.exp(-mixed)) if more else mixed) - X / 255
    assert found["mae"] == pytest.approx(abs(errors).mean(), abs=1e-5)
    assert found["mae"] < 0.2
    scores = trainer.service._learner.anomaly_scores(trainer.service._examples(data), 8)
    np.testing.assert_allclose(scores, np.square(errors).mean((1, 2, 3)), atol=1e-5)


@pytest.mark.parametrize(
    "outputs, settings, problem",
    [
        ("conv(x / 255).sigmoid()", {}, "does not scale its output back"),
        ("conv(x)", {"loss": "BCEWithLogitsLoss"}, "a last layer with a sigmoid"),
        ("conv(x).transpose(2, 3)", {}, "must reconstruct its input"),
    ],
)
def test_a_model_whose_error_would_be_no_score_is_refused(bench, refused, outputs, settings, problem):
    with refused(problem):
        bench(source=TASK.format(outputs), schema=IMAGES, **settings).initialise()


@pytest.mark.parametrize(
    "outputs, warning", [("conv(x).sigmoid()", "outputs are 0 to 1"), ("conv(x + torch.randn_like(x))", "random")]
)
def test_a_score_that_would_be_poor_gets_a_warning(bench, outputs, warning):
    trainer = bench(source=TASK.format(outputs), schema=dict(IMAGES, pixel_scale=[0.5, 0.2]))
    trainer.initialise()
    assert warning in trainer.built["notes"][0]
