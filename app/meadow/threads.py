"""TensorFlow takes a thread for each of the machine's cores, however many trainers share them."""

import os


def thread_limits(trainers: int) -> dict[str, str]:
    """The environment of each of so many trainers. What the user has set stays."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    each = str(max(1, cores // trainers))
    return {name: os.environ.get(name, each) for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")}
