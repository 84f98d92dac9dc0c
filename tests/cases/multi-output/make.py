import numpy as np

r = np.random.default_rng(0)
x = r.normal(size=(400, 4)).astype("float32")
np.savez("data.npz", x=x, y=(x @ [1.5, -2, 0.5, 1]).astype("float32"))
