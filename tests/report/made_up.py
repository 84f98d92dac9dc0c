"""Writes run folders whose figures are made up."""

import json
import random

from meadow.runs.folder import RunFolder
from meadow.settings import Training

TRAINER = {"pid": 1, "tensorflow": "2.21.0", "data_loads": 1, "traces": {"train": 1, "evaluate": 1}}


def answer(examples, seconds, metrics, computed_on="CPU"):
    return {
        "examples": examples,
        "metrics": metrics,
        "seconds": seconds,
        "computed_on": computed_on,
        "trainer": TRAINER,
    }


def left_out(code, reason="it was not there", hint=""):
    return {"left_out": code, "reason": reason, "hint": hint}


def device(seconds=1.0, examples=100, metrics=None, computed_on="CPU", **telemetry):
    metrics = metrics or {"loss": 1.0, "accuracy": 0.5}
    entry = {
        "train": answer(examples, seconds, metrics, computed_on),
        "evaluate": answer(50, 0.1, metrics, computed_on),
    }
    if "phases" in telemetry:
        telemetry["seconds"] = telemetry.pop("phases")
    return entry | ({"telemetry": telemetry} if telemetry else {})


def line(devices=None, seconds=2.0, **parts):
    usual = {"metrics": {"loss": 1.0, "accuracy": 0.5}, "server_metrics": {}, "train_metrics": {}}
    return {"seconds": seconds, **usual, "devices": devices or {"a": device(), "b": device()}} | parts


def write_run(path, lines, settings=(), files=(), **record):
    """Write a run's folder. `files` holds the JSON documents beside run.json, by their stem."""
    path.mkdir(parents=True)
    run = RunFolder(path)
    run.create(path.name, Training(), **{"status": "completed"} | record)
    number = 0
    with run.rounds.open("w") as file:
        for number, each in enumerate(lines, 1):
            file.write(json.dumps({"round": number} | each) + "\n")
    run.update(rounds_completed=number, settings=run.read()["settings"] | {"rounds": number or 10} | dict(settings))
    for stem, document in dict(files).items():
        (path / f"{stem}.json").write_text(json.dumps({"format": 1} | document))
    return run


def write_fleet(path, names, rounds, classes=tuple("abcdefghij"), metric="accuracy", seed=0, **options):
    """Write a run with every figure, and noise in each. The first device is slow and hot, and the last drops out."""
    chance = random.Random(seed)
    held = {name: [[label, int(300 * chance.random() ** 4) + 1] for label in classes[:100]] for name in names}
    ease = {name: chance.uniform(0.7, 1) for name in names}

    def scores(number, name=None):
        learned = (1 - 0.8 * 0.7 ** (10 * number / rounds)) * (
            ease[name] * chance.uniform(0.97, 1.03) if name else 0.85
        )
        return {"loss": 2.4 * (1 - learned) + 0.1 + seed / 10, metric: min(1, learned - seed / 30)}

    def entry(number, name):
        if (name == names[-1] and number % 4 == 0) or (len(names) > 10 and chance.random() < 0.005):
            return dict.fromkeys(("train", "evaluate"), left_out("offline", "it is offline", "Check its power."))
        slow = name == names[0]
        usual = {"receiving": 0.4, "preparing": 0.1, "evaluating": 0.5, "training": 7 if slow else 3, "sending": 0.6}
        seconds = {phase: round(value * chance.uniform(0.8, 1.2), 4) for phase, value in usual.items()}
        return {
            "train": answer(400, seconds["training"], scores(number, name)),
            "evaluate": answer(100, seconds["evaluating"], scores(number, name)),
            "telemetry": {
                "seconds": seconds | {"waiting": round(11 - sum(seconds.values()), 4)},
                "examples_per_second": 400 / seconds["training"],
                "bytes_received": chance.randint(900_000, 990_000),
                "bytes_sent": chance.randint(900_000, 990_000),
                "peak_memory_bytes": chance.randint(400_000_000, 900_000_000),
                "cpu_load": chance.random(),
                "gpu_load": chance.random(),
                "temperature_c": chance.uniform(80, 85) if slow else chance.uniform(45, 70),
                "throttled": ["soft_temperature_limit"] if slow else [],
                "energy_joules": chance.uniform(30, 60),
            },
        }

    lines = (
        line(
            {name: entry(number, name) for name in names},
            11,
            metrics=scores(number),
            train_metrics=scores(number - 0.5),
        )
        for number in range(1, rounds + 1)
    )
    size = len(classes)
    cells = {(true, (true + step) % size): chance.randint(1, 20) for true in range(size) for step in (1, 3)}
    cells |= {(true, true): 100 for true in range(size)}
    compared = {
        name: {"alone": scores(rounds * chance.uniform(0.2, 2), name), "federated": scores(rounds, name)}
        for name in names
    }
    files = {
        "schema": {"classes": list(classes)},
        "devices": {"devices": {name: {"train": 400, "test": 100, "labels": held[name]} for name in names}},
        "confusion": {"round": rounds, "cells": [[*pair, count] for pair, count in cells.items()]},
        "alone": {"devices": {name: {"rounds": rounds} | compared[name] for name in names}},
    }
    return write_run(path, lines, files=files, **options)
