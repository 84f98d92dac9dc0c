"""Remaining life in whole cycles, as in NASA C-MAPSS, with one constant sensor."""

from pathlib import Path

import numpy as np

r = np.random.default_rng(0)
rows = (
    f"{unit},{518.67},{644 - left / 100 + r.normal(0, 0.2):.2f},{left}"
    for unit, life in enumerate((190, 280, 170, 210))
    for left in range(life, -1, -1)
)
Path("data.csv").write_text("\n".join(["unit,s1,s2,RUL", *rows]) + "\n")
