"""Shares the cores between trainers. By default, TensorFlow takes a thread for every core in each of them."""

import os

# Inter-op threads stay unlimited: with only one, a function that calls another through Python can hang.
WITHIN_AN_OPERATION = "TF_NUM_INTRAOP_THREADS"


def thread_limits(trainers: int) -> dict[str, str]:
    """Return the variables that give each trainer its share of the cores. A value that the user has set is kept."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return {WITHIN_AN_OPERATION: os.environ.get(WITHIN_AN_OPERATION, str(max(1, cores // trainers)))}
