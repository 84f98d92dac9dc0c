from pathlib import Path

import numpy as np

r = np.random.default_rng(0)
Path("data.csv").write_text(
    "p,q,label\n" + "".join(f"{p:.3f},{q:.3f},{int(p + q > 1)}\n" for p, q in r.normal(size=(400, 2)))
)
