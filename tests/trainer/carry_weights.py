"""`carry_weights.py train|predict FOLDER`: one half of moving nested_task.py's weights between TensorFlows."""

import json
import sys
from pathlib import Path

import numpy as np

from meadow.trainer.batches import Examples
from meadow.trainer.tensorflow.learner import Learner

step, folder = sys.argv[1], Path(sys.argv[2])
definition = dict.fromkeys(["loss", "metrics", "optimizer"])
schema = {"input_shape": [12, 12, 1], "divide_by": 1, "classes": [0, 1, 2], "one_hot": False}
definition.update(model="nested_task.py", code=str(Path(__file__).parent), schema=schema, learning_rate=0.01, xla=False)
learner = Learner(definition)
x = np.random.RandomState(0).rand(64, 12, 12, 1).astype("float32")

if step == "train":
    files = {name: str(folder / (name + ".npy")) for name in ("x", "y", "rows")}
    for name, array in (("x", x), ("y", np.arange(64) % 3), ("rows", np.arange(64))):
        np.save(files[name], array)
    learner.train(Examples(files), epochs=2, batch_size=16, learning_rate=None, seed=0)
    (folder / "weights").write_bytes(learner.weights.flat())
    (folder / "manifest.json").write_text(json.dumps(learner.weights.manifest))
    np.savez(str(folder / "frozen.npz"), *learner.weights.frozen())
else:
    learner.weights.check_matches(json.loads((folder / "manifest.json").read_text()))
    learner.weights.set_flat((folder / "weights").read_bytes())
    learner.weights.set_frozen(list(np.load(str(folder / "frozen.npz")).values()))
np.save(str(folder / (step + ".npy")), learner.model(x, training=False).numpy())
