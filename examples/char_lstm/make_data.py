"""Writes made-up field notes in LEAF's format: each x is 12 characters, and its y is the next one."""

import json
import random
from pathlib import Path

LENGTH = 12
WHAT = ["rain", "frost", "wind", "blossom", "mildew"]
WHERE = ["on the north slope", "by the river", "in the old orchard", "near the gate"]

random.seed(0)
for part, notes in {"train": 30, "test": 6}.items():
    users = {}
    for user in ("picker", "pruner", "beekeeper"):
        text = " ".join(f"{random.choice(WHAT)} {random.choice(WHERE)}." for _ in range(notes))
        users[user] = {"x": [text[end - LENGTH : end] for end in range(LENGTH, len(text))], "y": list(text[LENGTH:])}
    leaf = {"users": list(users), "num_samples": [len(each["y"]) for each in users.values()], "user_data": users}
    Path("data", part).mkdir(parents=True, exist_ok=True)
    Path("data", part, "notes.json").write_text(json.dumps(leaf))
