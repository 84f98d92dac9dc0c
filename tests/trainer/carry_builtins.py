"""`carry_builtins.py save FOLDER` on Keras 3, and then `carry_builtins.py load FOLDER` on any Keras.

`load` builds each built-in model anew, and also from its saved file's blueprint. It prints how far the outputs then
differ with the same weights, relative to their spread.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from builtin_jobs import JOBS, examples_for, with_random_weights

from meadow.trainer.tensorflow.blueprint import describe_saved
from meadow.trainer.tensorflow.builtin import build_builtin
from meadow.trainer.tensorflow.rebuild import rebuild
from meadow.trainer.tensorflow.weights import Weights

folder = Path(sys.argv[2])


def predict(model, schema):
    return np.hstack([np.reshape(each, (4, -1)) for each in tf.nest.flatten(model(examples_for(schema)))])


def save(job, name, schema):
    model = with_random_weights(build_builtin(name, schema))
    model.save(folder / "model.keras")
    blueprint = describe_saved(str(folder / "model.keras"), False)
    (folder / (job + ".json")).write_text(json.dumps(dict(blueprint, manifest=Weights(model).manifest)))
    np.savez(folder / job, *Weights(model).all(), outputs=predict(model, schema))


def load(job, name, schema):
    blueprint, arrays = folder / (job + ".json"), dict(np.load(str(folder / (job + ".npz"))))
    expected, differences = arrays.pop("outputs"), []
    for model in (build_builtin(name, schema), rebuild(str(blueprint))):
        Weights(model).check_matches(json.loads(blueprint.read_text())["manifest"])
        Weights(model).set_all(list(arrays.values()))
        differences.append(np.abs(predict(model, schema) - expected).max() / expected.std(0).max())
    return float(max(differences))


print(json.dumps({job: {"save": save, "load": load}[sys.argv[1]](job, *JOBS[job]) for job in JOBS}))
