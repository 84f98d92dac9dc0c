"""old.keras, old.json and old.h5 were saved by TensorFlow 2.15.

They hold a depthwise convolution, batch normalisation, pooling and a dense layer.
"""

import numpy as np

r = np.random.default_rng(0)
y = r.integers(3, size=300)
x = r.integers(0, 60, (300, 12, 12, 3))
for i, k in enumerate(y):
    x[i, :, :, k] += 150
np.savez("data.npz", x_train=x[:240].astype("uint8"), y_train=y[:240], x_test=x[240:].astype("uint8"), y_test=y[240:])
