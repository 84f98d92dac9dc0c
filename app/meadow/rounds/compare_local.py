"""`compare_local`: each device trains alone from the run's first weights, for the rounds that it took part in."""

from typing import Any

from meadow import formats
from meadow.aggregation.pipeline import DEVICE_OPTIONS
from meadow.files import write_json
from meadow.protocol.replies import Failure, read_evaluation
from meadow.rounds.admission import Members
from meadow.rounds.exchange import Exchange
from meadow.rounds.round_task import NO_EXAMPLES
from meadow.rounds.run_config import Job
from meadow.runs.checkpoints import Checkpoint, load_checkpoint
from meadow.runs.folder import RunFolder
from meadow.trainer.wire import Packet

NEVER_TRAINED = Failure("not_sampled", "it trained in no round")


def compare_with_alone(run: RunFolder, job: Job, final: Checkpoint, members: Members, exchange: Exchange) -> None:
    ready = members.ready()
    rounds: dict[str, list[int]] = {name: [] for name in ready}
    for line in run.read_rounds():
        for name in rounds:
            rounds[name] += [line["round"]] * ("examples" in line["devices"].get(name, {}).get("train", {}))
    left_out = members.absent() | {name: NEVER_TRAINED for name in ready if not rounds[name]}
    left_out |= {name: NO_EXAMPLES for name, data in ready.items() if not data.test}
    blobs = {"weights": final.weights.tobytes(), "initial": load_checkpoint(run.initial).weights.tobytes()}
    requests = {name: Packet(_request(job, name, rounds[name]), blobs) for name in ready if name not in left_out}

    devices: dict[str, Any] = {name: why.to_json() for name, why in left_out.items()}
    limit = job.settings.deadline * (1 + max(map(len, rounds.values()), default=0))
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


def _request(job: Job, name: str, rounds: list[int]) -> dict[str, Any]:
    training = (job.training(number, name) for number in rounds)
    plain = [{key: value for key, value in each.items() if key not in DEVICE_OPTIONS} for each in training]
    return {"evaluate": job.evaluation(job.settings.rounds, name), "alone": plain}
