import numpy as np

r = np.random.default_rng(0)
x = (r.normal(size=(300, 2)) @ r.normal(size=(2, 6))).astype("float32")
np.savez("data.npz", x=x, y=x)
