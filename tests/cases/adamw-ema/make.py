import numpy as np

r = np.random.default_rng(0)
x = r.normal(size=(400, 4)).astype("float32")
y = (x @ [1.5, -2, 0.5, 1]).astype("float32")
np.savez("data.npz", x_train=x[:320], y_train=y[:320], x_test=x[320:], y_test=y[320:])
