import keras
from keras import layers as L


def build_model():
    words = L.TextVectorization(vocabulary=["cold", "slow", "warm", "fast", "the", "pump"], output_sequence_length=5)
    return keras.Sequential(
        [keras.Input((1,), dtype="string"), words, L.Embedding(8, 4), L.GlobalAveragePooling1D(), L.Dense(1, "sigmoid")]
    )
