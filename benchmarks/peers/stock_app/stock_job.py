"""The reference job as an ordinary Flower app."""

import json
import time
from pathlib import Path

import keras
import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

BATCH_SIZE = 128

client = ClientApp()
server = ServerApp()


def build_model(message: Message | None = None) -> keras.Model:
    layers = keras.layers
    model = keras.Sequential([keras.Input((28, 28, 1))])
    for filters in (32, 64):
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    for layer in (layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, activation="softmax")):
        model.add(layer)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    if message:
        model.set_weights(message.content["arrays"].to_numpy_ndarrays())
    return model


def examples(path: str, part: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(path) as data:
        return data[f"x_{part}"][..., None].astype("float32") / 255, data[f"y_{part}"]


@client.train()
def train(message: Message, context: Context) -> Message:
    model, (x, y) = build_model(message), examples(context.node_config["data"], "train")
    model.fit(x, y, batch_size=BATCH_SIZE, verbose=0)
    content = {"arrays": ArrayRecord(model.get_weights()), "metrics": MetricRecord({"num-examples": len(x)})}
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    x, y = examples(context.node_config["data"], "test")
    scores = build_model(message).evaluate(x, y, batch_size=BATCH_SIZE, verbose=0, return_dict=True)
    return Message(RecordDict({"metrics": MetricRecord({"num-examples": len(x), **scores})}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    def note(*_: object) -> None:
        with Path(context.run_config["lines"]).open("a") as lines:
            print(json.dumps({"time": time.time()}), file=lines)

    FedAvg().start(grid, ArrayRecord(build_model().get_weights()), int(context.run_config["rounds"]), evaluate_fn=note)
