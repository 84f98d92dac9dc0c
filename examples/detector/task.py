"""A small detector. Each cell of a grid says whether an object's centre lies in it, and gives that object's box."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

CLASSES = 3  # the background, red and green
CELL = 8  # pixels


class Pictures(torch.utils.data.Dataset):
    def __init__(self, folder):
        self.folder = Path(folder)
        self.objects = sorted(json.loads((self.folder / "boxes.json").read_text()).items())

    def __len__(self):
        return len(self.objects)

    def __getitem__(self, index):
        name, objects = self.objects[index]
        image = torch.from_numpy(np.load(str(self.folder / name))).permute(2, 0, 1) / 255
        boxes = torch.tensor([each["box"] for each in objects], dtype=torch.float32).reshape(-1, 4)
        labels = torch.tensor([each["label"] for each in objects], dtype=torch.int64)
        return image, {"boxes": boxes, "labels": labels}


def load_data(path):
    return Pictures(path)


def build_model():
    layers = []
    for before, after, stride in (3, 16, 2), (16, 32, 2), (32, 32, 2), (32, 32, 1):
        layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(32, CLASSES + 4, 1))


def augment(images, targets):
    """Mirror half of the batches, with their boxes."""
    if torch.rand(()) < 0.5:
        return images, targets
    for target in targets:
        target["boxes"][:, [0, 2]] = images.shape[-1] - target["boxes"][:, [2, 0]]
    return images.flip(-1), targets


def train_step(model, images, targets):
    return losses(model(images), targets)


def test_step(model, images, targets):
    """Also give the share of pictures in which every cell has the right class."""
    outputs = model(images)
    is_right = outputs[:, :CLASSES].argmax(1) == on_the_grid(outputs, targets)[0]
    return dict(losses(outputs, targets), all_found=is_right.flatten(1).all(1).float().mean())


def losses(outputs, targets):
    classes, offsets = on_the_grid(outputs, targets)
    class_loss = functional.cross_entropy(outputs[:, :CLASSES], classes)
    errors = (outputs[:, CLASSES:] - offsets).abs().mean(1)
    box_loss = (errors * (classes > 0)).sum() / len(outputs)
    return {"loss": class_loss + box_loss, "class_loss": class_loss, "box_loss": box_loss}


def on_the_grid(outputs, targets):
    """Return each cell's class, and its box in cells from the cell's own corner."""
    classes, offsets = torch.zeros_like(outputs[:, 0], dtype=torch.int64), torch.zeros_like(outputs[:, CLASSES:])
    for at, target in enumerate(targets):
        for box, label in zip(target["boxes"] / CELL, target["labels"]):
            cell = ((box[:2] + box[2:]) / 2).floor()
            column, row = cell.long()
            classes[at, row, column], offsets[at, :, row, column] = label, box - cell.repeat(2)
    return classes, offsets
