"""The network of train.py in PyTorch."""

from torch import nn


def build_model():
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, 2, 1),
        nn.BatchNorm2d(4, eps=2e-5),
        nn.ReLU(inplace=True),
        nn.Conv2d(4, 8, 2, groups=4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Conv2d(8, 6, 3, groups=2, bias=False),
        nn.Flatten(),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.BatchNorm1d(150, eps=2e-5),
        nn.Linear(150, 16),
        nn.ReLU(),
        nn.Linear(16, 10),
    )
