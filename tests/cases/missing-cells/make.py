"""As in a table of patients: one column is N/A far more often among the positives."""

from pathlib import Path

import numpy as np

r = np.random.default_rng(0)


def row(positive):
    age = r.normal(40 + 25 * positive, 10)
    bmi = "N/A" if r.random() < (0.16 if positive else 0.03) else round(r.normal(28, 5), 1)
    return f"{age:.0f},{bmi},{int(positive)}\n"


Path("data.csv").write_text("age,bmi,label\n" + "".join(map(row, r.random(2000) < 0.05)))
