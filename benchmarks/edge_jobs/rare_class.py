"""`class_weight: balanced` against Keras's `fit`, on 950 T-shirts and 40 shirts of Fashion-MNIST."""

import numpy as np

from benchmarks.common import full_fashion_mnist
from benchmarks.edge_jobs.bench import Bench, Figures

COUNTS = {0: 950, 6: 40}  # by Fashion-MNIST's label
EPOCHS = 10


def measure(bench: Bench) -> Figures:
    """Return the rare class's recall on the data set's own 1,000 test images of it."""
    whole, random = full_fashion_mnist(), np.random.default_rng(bench.seed)
    drawn = [random.choice(np.flatnonzero(whole["y_train"] == label), count, False) for label, count in COUNTS.items()]
    rows = {"train": random.permutation(np.concatenate(drawn)), "test": np.isin(whole["y_test"], list(COUNTS))}
    data = {f"x_{part}": whole[f"x_{part}"][some] for part, some in rows.items()}
    data |= {f"y_{part}": (whole[f"y_{part}"][some] == 6).astype(int) for part, some in rows.items()}
    np.savez(bench.folder / "shirts.npz", **data)
    job = {"data": "shirts.npz", "model": "logistic", "rounds": EPOCHS}
    return {
        "Meadow": bench.train("weighted", 3, class_weight="balanced", **job)["recall"]["1"],
        "Keras": keras_recall(data, bench.seed),
        "Meadow without weights": bench.train("plain", 3, **job)["recall"]["1"],
    }


def bars(mean: Figures) -> dict[str, bool]:
    return {"within 5 points of Keras": abs(mean["Meadow"] - mean["Keras"]) <= 0.05}


def keras_recall(data: dict[str, np.ndarray], seed: int) -> float:
    import keras

    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input((28, 28)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    weights = dict(enumerate(len(data["y_train"]) / (2 * np.bincount(data["y_train"]))))
    model.fit(data["x_train"] / 255, data["y_train"], epochs=EPOCHS, class_weight=weights, verbose=0)
    return float(model.predict(data["x_test"][data["y_test"] == 1] / 255, verbose=0).argmax(1).mean())
