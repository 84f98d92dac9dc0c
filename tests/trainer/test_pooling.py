"""However the examples are divided among devices, the summed states give what Keras gives on all of them at once."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

M = tf.keras.metrics
# What each built-in metric needs, where that is not one probability for each of three labels.
ARGUMENTS = {
    "IoU": "num_classes=3, target_class_ids=[0, 2]",
    "OneHotIoU": "num_classes=3, target_class_ids=[0, 2]",
    "MeanIoU": "num_classes=3",
    "OneHotMeanIoU": "num_classes=3",
    "PrecisionAtRecall": "0.5",
    "RecallAtPrecision": "0.3",
    "SensitivityAtSpecificity": "0.5",
    "SpecificityAtSensitivity": "0.5",
    "TopKCategoricalAccuracy": "k=2",
    "SparseTopKCategoricalAccuracy": "k=2",
}
VECTORS = ["Recall(thresholds=[0.2, 0.4], name='at')", "AUC(multi_label=True, num_labels=3, name='each')"]
NOT_OF_PREDICTIONS = ("Metric", "Mean", "Sum", "MeanTensor", "MeanMetricWrapper")
BROKEN_IN_KERAS = ("MeanRelativeError",)  # Keras 2 cannot both fit and evaluate with it, and Keras 3 lacks it
BUILT_IN = [
    name
    for name, kind in inspect.getmembers(M, inspect.isclass)
    if issubclass(kind, M.Metric) and name not in NOT_OF_PREDICTIONS + BROKEN_IN_KERAS
]
SCHEMA = {"input_shape": [4], "eight_bit_images": False, "divide_by": 1, "one_hot": True}
MODEL = """
M = tf.keras.metrics
{definitions}
def build_model():
    model = tf.keras.Sequential([tf.keras.Input((4,)), L.Dense(3, "softmax")])
    model.compile(tf.keras.optimizers.SGD(0.0), "{loss}", metrics=[{metrics}], weighted_metrics=[{weighted}])
    return model
"""
OWN = """
class Largest(M.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.value = self.add_weight(name="value", shape=(), initializer="zeros")
    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign(tf.maximum(self.value, tf.reduce_max(y_pred)))
    def result(self):
        return self.value + 0

class Squares(Largest):
    def __init__(self):
        M.Metric.__init__(self, name="squares")
        self.value = self.add_weight(name="value", shape=(), initializer="zeros")
    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign_add(tf.reduce_sum(y_pred ** 2))

class LargestOfFew(Largest):
    def __init__(self):
        M.Metric.__init__(self, name="few")
        self.value = self.add_weight(name="value", shape=(), initializer="zeros")
    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign(tf.maximum(self.value, tf.reduce_max(y_true[:, 2])))

def by_example(y_true, y_pred):
    return y_pred[:, 0]

def by_batch(y_true, y_pred):
    return tf.math.reduce_std(y_pred)
"""


def examples(count=200):
    random = np.random.RandomState(0)
    y = random.randint(3, size=count)
    return (random.normal(size=(count, 4)) + y[:, None]).astype("float32"), y


@pytest.mark.parametrize("sparse", [False, True])
def test_every_built_in_metric_equals_the_pooled_value_for_any_split(bench, pooled, sparse):
    chosen = [name for name in BUILT_IN if name.startswith("Sparse") == sparse]
    metrics = [f"{name}({ARGUMENTS.get(name, '')})" for name in chosen] + VECTORS * (not sparse)
    loss = "sparse_" * sparse + "categorical_crossentropy"
    listed = ", ".join("M." + each for each in metrics)
    source = MODEL.format(definitions="", loss=loss, metrics=listed, weighted="M.MeanSquaredError()" * (not sparse))
    trainer, (x, y) = bench(source=source, schema=SCHEMA), examples()
    weights = trainer.initialise()
    trainer.evaluate(weights, trainer.store(x, y))
    targets = y if sparse else np.eye(3, dtype="float32")[y]
    trainer.model.reset_metrics()
    expected = trainer.model.test_on_batch(x, targets, return_dict=True)
    assert len(expected) > len(metrics) >= (3 if sparse else 30)
    for seed in range(8):
        random = np.random.RandomState(seed)
        order = np.argsort(y, kind="stable") if seed % 2 else random.permutation(len(y))  # some devices lack a class
        cuts = np.sort(random.choice(np.arange(1, len(y)), random.randint(1, 7), replace=False))
        shares = [trainer.store(x[rows], y[rows]) for rows in np.split(order, cuts)]
        size = int(random.choice([1, 7, 32]))
        for replies in (
            [trainer.evaluate(weights, share, batch_size=size) for share in shares],
            [trainer.train(weights, share, batch_size=size).header for share in shares],
        ):
            found = pooled(trainer, weights, replies)
            assert found.keys() == expected.keys()
            for name, value in expected.items():
                np.testing.assert_allclose(found[name], value, rtol=1e-5, atol=1e-5, err_msg=name)


def test_a_metric_of_the_user_s_own_is_pooled_only_if_its_state_adds_up(bench, pooled):
    metrics = "Largest(), LargestOfFew(), Squares(), by_example, by_batch"
    source = MODEL.format(definitions=OWN, loss="categorical_crossentropy", metrics=metrics, weighted="")
    trainer, (x, y) = bench(source=source, schema=SCHEMA), examples()
    weights, y = trainer.initialise(), np.where(np.arange(200) % 50 == 49, 2, y % 2)
    replies = [trainer.evaluate(weights, trainer.store(x[rows], y[rows])) for rows in (slice(50), slice(50, None))]
    found, outputs = pooled(trainer, weights, replies), trainer.model(x).numpy()
    assert (set(found), len(replies[0]["metrics"])) == ({"loss", "squares", "by_example"}, 6)
    assert (found["squares"], found["by_example"]) == pytest.approx((np.square(outputs).sum(), outputs[:, 0].mean()))
