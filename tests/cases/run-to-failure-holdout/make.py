"""Machines logged until they fail, as in NASA C-MAPSS. The label is 1 in each one's last 30 cycles."""

from pathlib import Path

import numpy as np

r = np.random.default_rng(0)
rows = (
    f"{unit},{np.exp(-left / 40) + r.normal(0, 0.05):.3f},{int(left < 30)}"
    for unit in range(10)
    for left in range(r.integers(170, 260), -1, -1)
)
Path("data.csv").write_text("\n".join(["unit,wear,label", *rows]) + "\n")
