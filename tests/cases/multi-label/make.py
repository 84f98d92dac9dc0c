import numpy as np

r = np.random.default_rng(0)
x = r.normal(size=(500, 4)).astype("float32")
y = (x[:, :3] > 0).astype("int64")
np.savez("data.npz", x_train=x[:400], y_train=y[:400], x_test=x[400:], y_test=y[400:])
np.save("new.npy", x[400:403])
