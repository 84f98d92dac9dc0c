"""Judges a device's figures, and puts them into words."""

from typing import Any

from fleet.hosts.disk import size_text
from fleet.hosts.outcome import Outcome
from meadow.errors import MeadowError
from meadow.frameworks import FRAMEWORKS, version_in

# The largest difference in weights allowed, as a share of the change that training made.
# CPUs agree far more closely, but recent GPUs multiply with 10 bits of precision.
TOLERANCE = 0.02
SENSORS = {"temperature_c": "temperature", "gpu_load": "GPU load", "power_watts": "power", "throttled": "throttling"}

Figures = dict[str, Any]


def judge(figures: Figures, is_online: bool, expects_gpu: bool) -> Outcome:
    lines = [f"{name}: {text}" for name, text in describe(figures).items()]
    if error := _fault(figures, is_online):
        return Outcome("failed", error.message, figures, lines, error)
    if expects_gpu and "GPU" not in figures.get("computed_on", "GPU"):
        hint = "Check its NVIDIA driver, and that its image suits it."
        return Outcome("warning", "passed, but without its GPU", figures, [*lines, hint])
    return Outcome("ok", "passed", figures, lines)


def describe(figures: Figures) -> dict[str, str]:
    """Return a line for each part of the test that has ended."""
    lines = {}
    if "difference" in figures:
        apart = "not numbers" if figures["difference"] is None else f"{figures['difference']:.1e} from the server's"
        lines["Training"] = f"on {figures['computed_on']}, with {framework_text(figures)}"
        lines["Training"] += f" and Python {figures['python']}"
        lines["Weights"] = f"{apart}, of {TOLERANCE:g} allowed"
    if "gpus" in figures:
        lines["GPU"] = "; ".join(f"{gpu['name']}, {_memory_rule(gpu)}" for gpu in figures["gpus"]) or "none in use"
    if "examples_per_second" in figures:
        lines["Speed"] = f"{figures['examples_per_second']:,} examples a second"
    if figures.get("peak_memory_bytes"):
        lines["Peak memory"] = size_text(figures["peak_memory_bytes"])
    if "sensors" in figures:
        answering = [name for key, name in SENSORS.items() if key in figures["sensors"]]
        lines["Sensors"] = ", ".join(answering) or "none answer"
    if export := figures.get("export"):
        source = "PyTorch" if "onnx" in export["runtime"].lower() else "Keras"
        lines["Exported model"] = f"runs on {export['runtime']}, {export['difference']:.1e} from {source}"
    return lines


def framework_text(figures: Figures) -> str:
    if "numpy" in figures:  # a light device
        return f"NumPy {figures['numpy']}"
    return ", ".join(f"{FRAMEWORKS[name].title} {version}" for name, version in version_in(figures).items())


def _fault(figures: Figures, is_online: bool) -> MeadowError | None:
    difference = figures.get("difference", 0)
    if difference is None or difference > TOLERANCE:
        hint = "Do not train on it. Check its GPU's driver and its power supply, and try it with gpu: off."
        return MeadowError("it trains to other weights than the server", hint, "wrong_result")
    if any(not (gpu["memory_growth"] or gpu["memory_limit_mb"]) for gpu in figures.get("gpus", ())):
        hint = "Set training.gpu_memory_mb for it."
        return MeadowError("TensorFlow takes all of its GPU's memory", hint, "gpu_memory")
    if not is_online:
        return MeadowError("its node is not online at the server", "See fleet status and fleet logs.", "not_joined")
    return None


def _memory_rule(gpu: Figures) -> str:
    if gpu["memory_limit_mb"]:
        return f"limited to {gpu['memory_limit_mb']:g} MB"
    return f"memory growth {'on' if gpu['memory_growth'] else 'off'}"
