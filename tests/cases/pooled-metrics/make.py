"""Two sites. Site b has never seen a fault, and has fewer training rows than a batch."""

from pathlib import Path

import numpy as np

r = np.random.default_rng(0)


def rows(site, n, share):
    y = (r.random(n) < share).astype(int)
    x = r.normal(size=(n, 3)) + 1.8 * y[:, None]
    return [f"{site},{a:.4f},{b:.4f},{c:.4f},{k}" for (a, b, c), k in zip(x, y, strict=False)]


Path("data").mkdir(parents=True, exist_ok=True)
for part, (a, b) in {"train": (600, 9), "test": (200, 200)}.items():
    Path(f"data/{part}.csv").write_text("\n".join(["site,p,q,r,label", *rows("a", a, 0.4), *rows("b", b, 0)]) + "\n")
