import numpy as np

x = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 20, 300], [2, -10, 100]]
np.savetxt("data.csv", x, "%.3f", ",", header="rate,size,jitter", comments="")
