"""Shares the cores between trainers. By default, a framework takes a thread for every core in each of them."""

import os

from meadow.frameworks import FRAMEWORKS, TENSORFLOW

# Inter-op threads stay unlimited: with only one, a function that calls another through Python can hang.
WITHIN_AN_OPERATION = FRAMEWORKS[TENSORFLOW].threads_variable


def thread_limits(trainers: int, framework: str = TENSORFLOW) -> dict[str, str]:
    """Return the variables that give each trainer its share of the cores. A value that the user has set is kept."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    variable = FRAMEWORKS[framework].threads_variable
    return {variable: os.environ.get(variable, str(max(1, cores // trainers)))}
