"""python server.py HOST:PORT"""

import sys

import flwr


def average(results):
    examples = sum(count for count, _ in results)
    return {"accuracy": sum(count * metrics["accuracy"] for count, metrics in results) / examples}


history = flwr.server.start_server(
    server_address=sys.argv[1],
    config=flwr.server.ServerConfig(num_rounds=3),
    strategy=flwr.server.strategy.FedAvg(
        min_available_clients=2,
        on_fit_config_fn=lambda number: {"epochs": 1 if number < 2 else 2},
        evaluate_metrics_aggregation_fn=average,
    ),
)
print(history.metrics_distributed["accuracy"][-1][1])
