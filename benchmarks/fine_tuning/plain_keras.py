"""`plain_keras.py TASK WEIGHTS IMAGES DEVICES EPOCHS SETTINGS`: trains the job's head without Meadow.

It prints the test accuracy before and after, as JSON. Its batches hold one batch of each device, so that it takes as
many steps as each device does.
"""

import json
import runpy
import sys

import keras
import numpy as np

task, weights, images, devices, epochs, settings = sys.argv[1:]
data, options = np.load(images), json.loads(settings)
keras.utils.set_random_seed(0)
model = runpy.run_path(task)["build_model"]({"classes": range(10)})
model.load_weights(weights)
backbone, head = keras.Model(model.input, model.layers[-1].input), keras.Sequential([model.layers[-1]])
train, test = (backbone.predict(data[name], verbose=0) for name in ("x_train", "x_test"))
head.compile(keras.optimizers.SGD(options["learning_rate"]), "sparse_categorical_crossentropy", metrics=["accuracy"])
before = head.evaluate(test, data["y_test"], verbose=0)[1]
head.fit(train, data["y_train"], options["batch_size"] * int(devices), int(epochs), verbose=0)
print(json.dumps({"before": before, "after": head.evaluate(test, data["y_test"], verbose=0)[1]}))
