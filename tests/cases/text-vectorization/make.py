import numpy as np

r = np.random.default_rng(0)
y = r.integers(2, size=200)
x = np.array([" ".join(r.choice([["cold", "slow", "the", "pump"], ["warm", "fast", "the", "pump"]][k], 5)) for k in y])
np.savez("data.npz", x=x, y=y)
