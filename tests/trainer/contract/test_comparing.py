"""The sums that models are compared by give what the model's own metrics do."""

import numpy as np
import pytest

from meadow.trainer.formulas import Formula, dense

TABLE = {"input_shape": [4], "eight_bit_images": False, "divide_by": 1}
X = np.random.RandomState(0).normal(size=(90, 4)).astype("float32")
JOBS = {
    "two classes": ({"classes": ["no", "yes"], "output_shape": [2]}, np.where(X[:, 0] > 0, "yes", "no"), "classes", 2),
    "one-hot": ({"classes": list(range(8)), "one_hot": True}, np.eye(8)[np.arange(90) % 8], "classes", 8),
    "labels": ({"classes": [], "target_values": [0, 1], "output_shape": [4]}, 1 * (X > 0), "places", 2),
    "sequence": (
        {"classes": [], "target_values": [0, 1, 2], "output_shape": [2]},
        X[:, 1:].argsort()[:, 1:],
        "places",
        3,
    ),
    "quantities": ({"classes": [], "output_shape": [2]}, np.exp(X[:, :2]), "values", 0),
}
NAMES = {
    "two classes": {"auc": "AUC", "precision": "Precision", "recall": "Recall", "accuracy": "accuracy"},
    "one-hot": {"auc": "AUC", "top_k_categorical_accuracy": "TopKCategoricalAccuracy"},
    "labels": {"auc": "AUC", "accuracy": "accuracy"},
    "sequence": {"accuracy": "accuracy"},
    "quantities": {"rmse": "RootMeanSquaredError", "mae": "mae", "msle": "msle", "mape": "mape"},
}


@pytest.mark.parametrize("case", JOBS)
def test_the_sums_give_the_backends_metrics(bench, job, case):
    (schema, y, kind, classes), names = JOBS[case], NAMES[case]
    settings = {"schema": dict(TABLE, **schema), "metrics": [*names.values()]}
    trainer = job("dense(4, 6), by_place(2, 3)", **settings) if case == "sequence" else bench("logistic", **settings)
    weights, data = trainer.initialise(), trainer.store(X, y)
    targets = [{"name": None, "kind": kind, "classes": list(map(str, schema["classes"] or range(classes)))}]
    metrics = {theirs: [[0, ours, 1]] for ours, theirs in dict(names, loss="loss").items()}
    asked = {"targets": targets, "metrics": metrics, "tested": next(iter(metrics)), "batch_size": 32}
    reply = trainer.ask("measure", definition=trainer.definition, weights=weights, data=data, **asked)
    formulas = {name: Formula(terms, targets) for name, terms in metrics.items()}
    found = {name: each.result(dense(reply.header["sums"][name], each.size) / 90) for name, each in formulas.items()}
    assert found == pytest.approx(trainer.evaluate(weights, data, batch_size=90)["metrics"], rel=1e-4)
    assert len(np.frombuffer(reply.blobs["values"])) == 90
