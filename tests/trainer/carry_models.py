"""`carry_models.py save EXAMPLES FOLDER` on Keras 3, and then `carry_models.py load FOLDER` on any Keras.

`load` prints, for each saved model, the largest difference of its predictions, or why it is refused.
"""

import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.tensorflow.blueprint import describe_saved
from meadow.trainer.tensorflow.builtin import build_builtin
from meadow.trainer.tensorflow.pretrained import without_fetching
from meadow.trainer.tensorflow.probing import fingerprint, require_same
from meadow.trainer.tensorflow.rebuild import rebuild
from meadow.trainer.tensorflow.weights import Weights

L, folder = tf.keras.layers, Path(sys.argv[-1])


def assorted():
    tokens, numbers = tf.keras.Input((6,), name="tokens"), tf.keras.Input((6, 4), name="numbers")
    read = L.Bidirectional(L.GRU(3))(L.Embedding(9, 4, mask_zero=True)(tokens))
    scaled = L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])(numbers)
    attended = L.LayerNormalization()(L.MultiHeadAttention(2, 3)(scaled, scaled) + scaled)
    gated = L.Dense(5, "hard_sigmoid", kernel_regularizer="l2")(attended[:, -1]) * 2
    joined = L.LeakyReLU(0.1)(L.Concatenate()([read, gated]))
    model = tf.keras.Model({"tokens": tokens, "numbers": numbers}, L.Dense(3, "silu")(joined))
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tf.keras.optimizers.RMSprop(0.25), loss, metrics=[tf.keras.metrics.SparseTopKCategoricalAccuracy(2)])
    return model


def models(examples):
    images = {"input_shape": [12, 12, 1], "classes": [0, 1, 2], "characters": None}
    for name in ("cnn", "mlp", "logistic"):
        yield name, build_builtin(name, images)
    yield "prices", build_builtin("mlp", dict(images, classes=[], output_shape=[1], target_mean=1, target_deviation=2))
    schemas = {"": images, "mobilenet": images, "sensors": dict(images, input_shape=[8, 4])}
    schemas["char_lstm"] = dict(images, input_shape=[5], characters="abc")
    for file in sorted(examples.rglob("task.py")):
        # PyTorch's examples are no Keras models, and the ResNet's outputs hardly vary without its pretrained weights.
        if b"tensorflow" not in file.read_bytes() or file.parent.name == "resnet18":
            continue
        name = "/".join(file.relative_to(examples).parts[:-1])
        with without_fetching(), mock.patch.object(tf.keras.Model, "compile"):
            build_model = runpy.run_path(str(file))["build_model"]
            yield name or "task", build_model(schemas[name]) if name in schemas else build_model()
    yield "assorted", assorted()
    yield "too_new", tf.keras.Sequential([tf.keras.Input((4, 4)), L.GroupNormalization(2, name="groups")])


def inputs_of(model):
    forms = [
        {"name": each.name.split(":")[0], "shape": [size or 9 for size in each.shape[1:]]} for each in model.inputs
    ]
    return Inputs({"input_shape": forms[0]["shape"], "inputs": forms if len(forms) > 1 else []}, model)


def predict(model):
    random, inputs = np.random.RandomState(0), inputs_of(model)
    batch = inputs.arranged([random.randint(4, size=(3, *form["shape"])).astype("float32") for form in inputs.forms])
    return model(tf.nest.map_structure(tf.constant, batch), training=False).numpy()


def save():
    for name, model in models(Path(sys.argv[2])):
        for layer in model._flatten_layers():
            if isinstance(layer, L.BatchNormalization):  # or nothing would reach the end of MobileNet
                layer.gamma.assign(layer.gamma * 3)
                layer.beta.assign(np.random.normal(size=layer.beta.shape) / 3)
        model.save(folder / "model.keras")
        (folder / (name + ".json")).write_text(json.dumps(describe_saved(str(folder / "model.keras"), False)))
        expected = [fingerprint(model, inputs_of(model)), Weights(model).manifest, predict(model).tolist()]
        (folder / (name + ".expected")).write_text(json.dumps(expected))
        np.savez(folder / name, *Weights(model).all())


def load(name):
    layers, manifest, predictions = json.loads((folder / (name + ".expected")).read_text())
    model = rebuild(str(folder / (name + ".json")))
    Weights(model).check_matches(manifest)
    Weights(model).set_all(list(np.load(str(folder / (name + ".npz"))).values()))
    prints = fingerprint(model, inputs_of(model))
    assert set(prints) >= set(layers)
    require_same(prints, layers)
    assert np.std(predictions, axis=0).max() > 1e-4
    if name == "assorted":
        assert model.optimizer.get_config()["learning_rate"] == 0.25
        assert model.loss.get_config()["from_logits"]
    return float(np.abs(predict(model) - predictions).max())


def load_or_refusal(name):
    try:
        return load(name)
    except Refusal as refusal:
        return str(refusal)


if sys.argv[1] == "save":
    save()
else:
    print(json.dumps({file.stem: load_or_refusal(file.stem) for file in folder.glob("*.json")}))
