"""A device's part of the self-test. The device reports figures, and `fleet` judges them."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import meadow.export
from meadow.client.light import light_trainer
from meadow.client.sensors import Sensors
from meadow.client.telemetry import peak_memory
from meadow.delivery.programs import python_to_check
from meadow.errors import MeadowError
from meadow.frameworks import FRAMEWORKS, TENSORFLOW, require_installed, version_in
from meadow.process.trainer import START_LIMIT, Trainer, tensorflow_environment, with_default_gpu
from meadow.selftest.job import EXAMPLES, STEPS, Job
from meadow.version import VERSION

CHECK = Path(meadow.export.__file__).with_name("check.py")
TIMED_FOR = 2.0  # about how many seconds the timed training takes
MOST_TIMED_STEPS = 1000


def check_device(
    folder: str, gpu: dict[str, Any] | None, framework: str = TENSORFLOW, has_export: bool = True, light: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield figures as they come, so that a failure leaves the earlier ones. Without `gpu`, only `light` trains."""
    job = Job(Path(folder), framework, light)
    yield {"meadow": VERSION, "sensors": Sensors().read()}
    if light:
        with closing(light_trainer()) as trainer:
            yield from _train(job, trainer, xla=False)
    elif gpu is not None:
        require_installed(framework, "the self-test")
        with closing(Trainer(with_default_gpu(gpu), framework=framework)) as trainer:
            yield from _train(job, trainer, gpu["xla"])
    if has_export:
        yield {"export": _run_export(job)}


def relative_difference(initial: bytes, expected: bytes, found: bytes) -> float | None:
    """Return how far `found` is from `expected`, as a share of the change that training made. NaN gives None."""
    start, goal, end = (np.frombuffer(each, "<f4").astype(np.float64) for each in (initial, expected, found))
    difference = float(np.linalg.norm(end - goal) / np.linalg.norm(goal - start))
    return difference if np.isfinite(difference) else None


def _train(job: Job, trainer: Trainer, xla: bool) -> Iterator[dict[str, Any]]:
    trainer.wait_until_ready()
    yield trainer.ask("gpu_set_up", START_LIMIT).header
    first = job.train(trainer, xla=xla)
    yield {
        **version_in(first.header["trainer"]),
        **({"numpy": np.__version__} if job.is_light else {}),
        "computed_on": first.header["computed_on"],
        "difference": relative_difference(job.initial.read_bytes(), job.expected.read_bytes(), first.blobs["weights"]),
    }
    # The first training also traced the model, so time later ones.
    seconds = max(job.train(trainer, xla=xla).header["seconds"], 0.001)
    steps = min(max(STEPS, int(STEPS * TIMED_FOR / seconds)), MOST_TIMED_STEPS)
    timed = job.train(trainer, steps, xla).header
    yield {
        "examples_per_second": round(steps * EXAMPLES / max(timed["seconds"], 0.001)),
        "peak_memory_bytes": peak_memory({timed["trainer"]["pid"]}).get("peak_memory_bytes"),
    }


def _run_export(job: Job) -> dict[str, Any]:
    """Run the model as `fleet publish` checks one: on the Python that has the board's runtime."""
    command = [python_to_check(FRAMEWORKS[job.framework].device_format), str(CHECK), str(job.export)]
    hint = "fleet publish would fail there too. Check the image's base."
    try:
        done = subprocess.run(
            command, capture_output=True, env=os.environ | tensorflow_environment(), timeout=START_LIMIT
        )
    except subprocess.TimeoutExpired:
        raise MeadowError(f"the exported model did not run in {START_LIMIT:g} s", hint, "check_failed") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MeadowError(f"the exported model failed with status {done.returncode}: {reason}", hint, "check_failed")
    return dict(json.loads(done.stdout.splitlines()[-1]))
