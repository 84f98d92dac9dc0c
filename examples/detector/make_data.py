"""Writes made-up pictures of up to three red or green boxes, and boxes.json, which lists each picture's objects."""

import json
from pathlib import Path

import numpy as np

random, objects = np.random.RandomState(0), {}
Path("data").mkdir(exist_ok=True)
for number in range(480):
    name, pixels = f"{number:03}.npy", random.randint(0, 80, (32, 32, 3), "uint8")
    objects[name] = []
    for corner in random.permutation([(0, 0), (16, 0), (0, 16), (16, 16)])[: random.randint(4)]:
        size, label = random.randint(6, 12, 2), random.randint(1, 3)
        left, top = corner + random.randint(0, 17 - size)
        right, bottom = size + np.array([left, top])
        pixels[top:bottom, left:right, label - 1] += 150
        objects[name].append({"box": [int(left), int(top), int(right), int(bottom)], "label": label})
    np.save(f"data/{name}", pixels)
Path("data/boxes.json").write_text(json.dumps(objects))
