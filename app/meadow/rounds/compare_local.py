"""`compare_local`: each device trains alone from the run's first weights, for the rounds that it took part in."""

from collections.abc import Mapping
from typing import Any

from meadow import formats
from meadow.data.description import Description
from meadow.files import write_json
from meadow.protocol.replies import Failure, read_evaluation
from meadow.protocol.requests import Request
from meadow.rounds.exchange import Exchange
from meadow.rounds.round_task import NO_EXAMPLES, evaluate_request, train_request
from meadow.rounds.run_config import RunConfig
from meadow.runs.checkpoints import Checkpoint, as_bytes, load_checkpoint

NEVER_TRAINED = Failure("not_sampled", "it trained in no round")


def compare_local(
    config: RunConfig,
    final: Checkpoint,
    ready: Mapping[str, Description],
    absent: dict[str, Failure],
    exchange: Exchange,
) -> dict[str, Any]:
    """Write alone.json, and return its entries: each device's score of the final model and of its own alone."""
    run, rounds = config.run, {name: list[int]() for name in ready}
    for line in run.read_rounds()[: final.round]:
        for name in rounds:
            rounds[name] += [line["round"]] * ("examples" in line["devices"].get(name, {}).get("train", {}))
    left_out = absent | {name: NEVER_TRAINED for name in ready if not rounds[name]}
    left_out |= {name: NO_EXAMPLES for name, data in ready.items() if not data.test}
    blobs = {"weights": as_bytes(final.weights), "initial": load_checkpoint(run.initial).weights.tobytes()}
    requests = {
        name: _request(config, final.round, name, rounds[name], blobs) for name in ready if name not in left_out
    }

    devices: dict[str, Any] = {name: why.to_json() for name, why in left_out.items()}
    limit = config.settings.deadline * (1 + max(map(len, rounds.values()), default=0))
    for name, reply in exchange.ask(requests, limit, "Training each device alone") if requests else ():
        federated, alone = read_evaluation(reply), read_evaluation(reply, "alone")
        if isinstance(federated, Failure):
            devices[name] = federated.to_json()
        elif isinstance(alone, Failure):
            devices[name] = alone.to_json()
        else:
            metrics = {"alone": alone.figures.all_metrics, "federated": federated.figures.all_metrics}
            devices[name] = {"rounds": len(rounds[name]), **metrics}
    write_json(run.alone, {"format": formats.RUN, "devices": dict(sorted(devices.items()))})
    return devices


def _request(config: RunConfig, last: int, name: str, rounds: list[int], blobs: dict[str, bytes]) -> Request:
    alone = [train_request(config, number, name, alone=True) for number in rounds]
    return Request(evaluate=evaluate_request(config, last, name), alone=alone, blobs=blobs)
