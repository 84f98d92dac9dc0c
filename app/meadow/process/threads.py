"""TensorFlow takes a thread for each of the machine's cores, however many trainers share them."""

import os

# Not the threads between operations: with only one of those, a function that calls another through Python can hang.
WITHIN_AN_OPERATION = "TF_NUM_INTRAOP_THREADS"


def thread_limits(trainers: int) -> dict[str, str]:
    """The environment of each of so many trainers. What the user has set stays."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return {WITHIN_AN_OPERATION: os.environ.get(WITHIN_AN_OPERATION, str(max(1, cores // trainers)))}
