import torch
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from task import build_model

app = ServerApp()


@app.main()
def main(grid, context):
    start = ArrayRecord(build_model().state_dict())
    result = FedAvg(min_train_nodes=2).start(grid, start, num_rounds=3, train_config=ConfigRecord({"lr": 0.02}))
    torch.save(result.arrays.to_torch_state_dict(), context.run_config["out"])
