from pathlib import Path

import numpy as np
from PIL import Image

r = np.random.default_rng(0)
for k, name in enumerate(["red", "green", "blue", "grey"]):
    Path(f"data/{name}").mkdir(parents=True, exist_ok=True)
    for i in range(40):
        x = r.integers(0, 60, (12, 12, 3))
        x[..., k if k < 3 else slice(None)] += 150
        Image.fromarray(x.astype("uint8")).save(f"data/{name}/{i}.png")
