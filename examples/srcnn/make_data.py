"""Writes patches of Meadow's sample to an HDF5 file, each beside a copy that was shrunk and enlarged again."""

from importlib.resources import files
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

sharp = np.load(files("fleet") / "sample/fashion-mnist.npz")["x_train"][:600, 6:22, 6:22]
blurred = np.array([Image.fromarray(patch).resize((8, 8)).resize((16, 16)) for patch in sharp])
Path("data").mkdir(exist_ok=True)
with h5py.File("data/patches.h5", "w") as file:
    file["blurred"], file["sharp"] = (patches[..., None] / np.float32(255) for patches in (blurred, sharp))
