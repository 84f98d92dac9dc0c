"""The reference job in PyTorch, as an ordinary Flower app."""

import json
import time
from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

BATCH_SIZE = 128

client = ClientApp()
server = ServerApp()


def build_model(message: Message | None = None) -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.5), nn.Linear(1600, 10)),
    )
    if message:
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model


def examples(path: str, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(path) as data:
        return torch.tensor(data[f"x_{part}"]).unsqueeze(1) / 255, torch.tensor(data[f"y_{part}"]).long()


def fit(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    """Train for one epoch. It indexes the tensors, which is faster than the DataLoader of Flower's template."""
    optimizer = torch.optim.Adam(model.train().parameters())
    for rows in torch.randperm(len(x)).split(BATCH_SIZE):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()


@torch.no_grad()
def score(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> dict[str, float]:
    model.eval()
    logits = torch.cat([model(batch) for batch in x.split(BATCH_SIZE)])
    return {
        "loss": nn.functional.cross_entropy(logits, y).item(),
        "accuracy": (logits.argmax(1) == y).float().mean().item(),
    }


@client.train()
def train(message: Message, context: Context) -> Message:
    model, (x, y) = build_model(message), examples(context.node_config["data"], "train")
    fit(model, x, y)
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(x)})}
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    x, y = examples(context.node_config["data"], "test")
    metrics = MetricRecord({"num-examples": len(x), **score(build_model(message), x, y)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    def note(*_: object) -> None:
        with Path(context.run_config["lines"]).open("a") as lines:
            print(json.dumps({"time": time.time()}), file=lines)

    FedAvg().start(grid, ArrayRecord(build_model().state_dict()), int(context.run_config["rounds"]), evaluate_fn=note)
