"""`personalize`: each device tunes the final model on its own data, and keeps the better of the two."""

from typing import Any

from meadow.protocol.closing_replies import read_personal
from meadow.protocol.requests import Personalize, Request
from meadow.rounds.admission import Admission
from meadow.rounds.everyone import ask_everyone
from meadow.rounds.round_task import evaluate_request, train_request
from meadow.rounds.run_config import RunConfig
from meadow.runs.checkpoints import Checkpoint, as_bytes
from meadow.seeds import derive_seed
from meadow.settings import BUDGET_OF_DEADLINE


def personalize_request(config: RunConfig, number: int, name: str) -> Personalize:
    first = train_request(config, 1, name, alone=True)  # a schedule's last learning rate may be next to nothing
    return Personalize(
        device=name,
        round=number,
        **first.model_dump(include={"epochs", "batch_size", "learning_rate"}),
        seed=derive_seed(config.settings.seed, "personalize", name),
        time_limit=BUDGET_OF_DEADLINE * config.settings.deadline,
    )


def personalize(config: RunConfig, final: Checkpoint, admission: Admission) -> dict[str, dict[str, Any]]:
    """Return the run's `personal`: by device, both models' test metrics and which was chosen, or why it has neither.

    A device that tuned this same model before a resume keeps its result, whether it is online or not.
    """
    earlier = {name: each for name, each in config.run.read().get("personal", {}).items() if "left_out" not in each}
    done = {name: {k: v for k, v in each.items() if k != "alone"} for name, each in earlier.items()}
    settings, blobs = config.settings, {"weights": as_bytes(final.weights)}

    def request_for(name: str) -> Request:
        part = personalize_request(config, final.round, name)
        if settings.privacy or settings.secure_aggregation or not admission.devices.described[name].test:
            return Request(personalize=part, blobs=blobs)
        return Request(evaluate=evaluate_request(config, final.round, name), personalize=part, blobs=blobs)

    limit = 3 * settings.deadline  # to tune, and to evaluate before and after
    answers, missing = ask_everyone(admission, request_for, read_personal, limit, "Tuning personal models", done)
    return dict(sorted((answers | {name: why.to_json() for name, why in missing.items()}).items()))
