import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from task import build_model
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

app = ClientApp()


def load(message, context, part):
    model = build_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    with np.load(context.node_config["data"]) as data:
        images, labels = torch.tensor(data[f"x_{part}"]), torch.tensor(data[f"y_{part}"])
    return model, images.unsqueeze(1) / 255, labels.long()


@app.train()
def train(message, context):
    model, images, labels = load(message, context, "train")
    optimizer = torch.optim.SGD(model.parameters(), message.content["config"]["lr"], momentum=0.9)
    for x, y in DataLoader(TensorDataset(images, labels), batch_size=32, shuffle=True):
        optimizer.zero_grad()
        cross_entropy(model(x), y).backward()
        optimizer.step()
    reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(labels)})}
    return Message(RecordDict(reply), reply_to=message)


@app.evaluate()
def evaluate(message, context):
    model, images, labels = load(message, context, "test")
    with torch.no_grad():
        accuracy = (model.eval()(images).argmax(1) == labels).float().mean().item()
    metrics = MetricRecord({"num-examples": len(labels), "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
