"""An encoder and a decoder that rewrite 24.12.2031 as 2031-12-24: two inputs, and a sequence as the target."""

from pathlib import Path

import numpy as np
import tensorflow as tf

layers = tf.keras.layers
CHARACTERS = "^.-0123456789"  # ^ starts an answer
LENGTH = 10


def numbers(texts):
    return np.array([[CHARACTERS.index(character) for character in text] for text in texts])


def load_data(path):
    questions, answers = zip(*(line.split() for line in Path(path).read_text().splitlines()))
    inputs = {"question": numbers(questions), "answer_so_far": numbers("^" + answer[:-1] for answer in answers)}
    return inputs, numbers(answers)


def build_model():
    question, so_far = (tf.keras.Input((LENGTH,), name=name) for name in ("question", "answer_so_far"))
    embedding = layers.Embedding(len(CHARACTERS), 16)
    _, *state = layers.LSTM(64, return_state=True)(embedding(question))
    decoded = layers.LSTM(64, return_sequences=True)(embedding(so_far), initial_state=state)
    model = tf.keras.Model([question, so_far], layers.Dense(len(CHARACTERS), activation="softmax")(decoded))
    model.compile(tf.keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
