"""A PyTorch model with batch normalisation. In this folder, `fleet local` trains it on the sample."""

from torch import nn


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def build_model(schema):
    channels, height, width = schema["input_shape"]
    features = 32 * ((height + 3) // 4) * ((width + 3) // 4)
    return nn.Sequential(block(channels, 16), block(16, 32), nn.Flatten(), nn.Linear(features, len(schema["classes"])))
