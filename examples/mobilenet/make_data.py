"""Writes some of Meadow's sample as JPEG files, in a folder for each class."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

sample = np.load(files("fleet") / "sample/fashion-mnist.npz")
for label, name in {1: "trouser", 7: "sneaker", 8: "bag"}.items():
    (folder := Path("data", name)).mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(sample["x_train"][sample["y_train"] == label][:60]):
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
