"""`bare_pytorch ROUNDS DATA...` times the reference job's arithmetic in plain PyTorch, with no federation.

It prints the seconds of each round after the first as JSON, for each way to share the cores.
"""

import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
import torch

from benchmarks.peers.stock_pytorch_app.stock_job import build_model, examples, fit, score

ROUND_LIMIT = 300


@cache
def prepared(data: str) -> tuple[Any, Any, Any]:
    return build_model(), examples(data, "train"), examples(data, "test")


def one_round(data: str) -> None:
    model, training, test = prepared(data)
    fit(model, *training)
    score(model, *test)


def timed(rounds: int, data: list[str], processes: int) -> list[float]:
    """The processes stay up, and share the cores. A round ends when the last of them has finished."""
    threads, spawn = max(1, len(os.sched_getaffinity(0)) // processes), multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn, use_threads, (threads,))) for _ in range(processes)]
        ends = []
        for _ in range(rounds):
            for working in [pools[at % processes].submit(one_round, each) for at, each in enumerate(data)]:
                working.result(ROUND_LIMIT)
            ends.append(time.monotonic())
    return np.diff(ends).tolist()


def use_threads(count: int) -> None:
    torch.set_num_threads(count)


def main(rounds: str, *data: str) -> None:
    ways = {"one process with all the cores": 1, "a process for each device": len(data)}
    print(json.dumps({way: timed(int(rounds), list(data), processes) for way, processes in ways.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
