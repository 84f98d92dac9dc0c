import numpy as np

s = np.sin(np.arange(324) / 5).astype("float32")
np.savez("data.npz", x=np.stack([s[i : i + 4, None] for i in range(320)]), y=s[4:])
