"""Small PyTorch runs, and what plain PyTorch says with their model.pt."""

import runpy
import textwrap

import numpy as np

from tests.export.training import train_in

X = np.random.RandomState(0).randn(60, 4).astype("float32")
TASK = """
import torch
from torch import nn
from torch.nn import functional as F


class Odd(nn.Module):
    def forward(self, x):
{}


def build_model():
    model = nn.Sequential()
    for name, module in [("first", nn.Linear(4, 4)), ("odd", Odd()), ("last", nn.Linear(4, 2))]:
        model.add_module(name, module)
    return model
"""


def train_task(folder, code, **settings):
    (folder / "task.py").write_text(code)
    if "data" not in settings:
        np.savez(folder / "data.npz", x=X, y=(X[:, 0] > 0).astype(int))
    return train_in(folder, **{"framework": "pytorch", "model": "task.py", "data": "data.npz", "rounds": 1} | settings)


def train_odd(folder, body):
    """A run whose middle module has this `forward`."""
    return train_task(folder, TASK.format(textwrap.indent(body, " " * 8)))


def pytorch_says(run, *arrays):
    import torch

    module = runpy.run_path(str(run.code / "task.py"))["build_model"]()
    module.load_state_dict(torch.load(run.model, weights_only=True))
    with torch.no_grad():
        return module.eval()(*(torch.tensor(each) for each in arrays))


def runtime_says(file, *arrays):
    import onnxruntime

    session = onnxruntime.InferenceSession(file.read_bytes())  # from its content, so no file beside it can be read
    return session.run(None, {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)})
