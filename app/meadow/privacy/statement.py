"""Puts a run's privacy into words."""

import math
from collections.abc import Mapping
from typing import Any

TRUSTS_THE_SERVER = "Without signed_jobs, this assumes a server that follows the protocol."


def rounded_up(epsilon: float) -> str:
    """Return an epsilon as text, with two decimals, and never as less than it is."""
    return f"{math.ceil(epsilon * 100 - 1e-6) / 100:.2f}"


def brief(record: Mapping[str, Any]) -> str:
    """Return a few words for a list of runs, or none for a run without privacy."""
    if not (spent := record.get("privacy")):
        return ""
    return f"epsilon {rounded_up(spent['epsilon'])}" + " (this run only)" * _has_earlier_training(record)


def headline(record: Mapping[str, Any]) -> str:
    spent = record["privacy"]
    return f"This run has spent epsilon {rounded_up(spent['epsilon'])}, at delta {spent['delta']:g}"


def details(record: Mapping[str, Any]) -> str:
    """Return what the run's epsilon covers, and what it does not."""
    spent = record["privacy"]
    sentences = ["That bounds what it reveals of any one training example. Held-out examples are not covered."]
    if "row_epsilon" in spent:
        count, epsilon = spent["examples_per_row"], rounded_up(spent["row_epsilon"])
        sentences.append(f"One row of a series is in up to {count} examples, which together get epsilon {epsilon}.")
    if _has_earlier_training(record):
        sentences.append("It is not the model's epsilon: the first weights had earlier training, which comes on top.")
        sentences += ["fleet status shows each device's total over all runs."] * ("fleet" in record)
    return " ".join(sentences + [TRUSTS_THE_SERVER] * ("signature" not in record or "unsigned" in spent))


def opening(record: Mapping[str, Any]) -> str:
    """Return the notice with which a run begins, or nothing if it has neither privacy nor secure aggregation."""
    settings, sentences = record["settings"], []
    if privacy := settings.get("privacy"):
        rate = privacy.get("sampling_rate")
        sampled = f"{rate:g} of its examples" if rate else "about training.batch_size examples"
        sentences.append(
            f"Privacy: each device spends at most epsilon {privacy['epsilon']:g} on this run, "
            f"at delta {privacy['delta']:g}, and samples {sampled} in a step."
        )
    if settings.get("secure_aggregation"):
        sentences.append("Secure aggregation: the server learns updates and metrics only as sums over devices.")
    return " ".join(sentences + [TRUSTS_THE_SERVER] * bool(sentences and "signature" not in record))


def _has_earlier_training(record: Mapping[str, Any]) -> bool:
    return bool(record.get("started_from")) or record["settings"]["model"].endswith((".keras", ".h5"))
