"""The layers that turn an image, a row or a window of rows into a vector of features."""

from typing import Any, List

from meadow.trainer.builtin.vocabulary import Layers, through
from meadow.trainer.image_sizes import as_image


def cnn(layers: Layers, shape: List[int]) -> List[Any]:
    image = as_image(shape)
    return [
        *([layers.Reshape([*image, 1])] if len(image) == 2 else []),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.5),
    ]


def mlp(layers: Layers, shape: List[int]) -> List[Any]:
    return [layers.Flatten(), layers.Dense(200, activation="relu"), layers.Dense(200, activation="relu")]


def logistic(layers: Layers, shape: List[int]) -> List[Any]:
    return [layers.Flatten()]


def conv1d(layers: Layers, window: Any) -> Any:
    """Return the features of the whole window, beside those of its end, since a window's target is its last row's."""
    if len(window.shape) == 2:  # one channel
        window = layers.Reshape([window.shape[1], 1])(window)
    steps = through([layers.Conv1D(size, 5, 2, "same", activation="relu") for size in (32, 32, 64)], window)
    pooled = [layers.GlobalAveragePooling1D()(steps), layers.GlobalMaxPooling1D()(steps), last_step(layers, steps)]
    return layers.Dense(64, activation="relu")(layers.Concatenate()(pooled))


def last_step(layers: Layers, steps: Any) -> Any:
    return through([layers.Cropping1D((steps.shape[1] - 1, 0)), layers.Flatten()], steps)
