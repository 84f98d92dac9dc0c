import keras
from keras import layers as L


def build_model(schema):
    return keras.Sequential(
        [
            keras.Input((8000,)),
            L.MelSpectrogram(fft_length=256, sequence_stride=200, sampling_rate=8000, num_mel_bins=24, max_freq=4000.0),
            L.Permute((2, 1)),
            L.LayerNormalization(axis=[1, 2]),
            L.Conv1D(16, 5, activation="relu"),
            L.GlobalMaxPooling1D(),
            L.Dense(len(schema["classes"]), activation="softmax"),
        ]
    )
