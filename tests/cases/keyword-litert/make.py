"""One-second tones of three pitches, at 8 kHz."""

import numpy as np

r = np.random.default_rng(0)
y = r.integers(3, size=120)
t = np.arange(8000) / 8000
x = 0.3 * np.sin(2 * np.pi * (300 + 500 * y[:, None]) * t) * (t < 0.5) + r.normal(0, 0.01, (120, 8000)) * (t < 0.5)
np.savez("data.npz", x=x.astype("float32"), y=y)
