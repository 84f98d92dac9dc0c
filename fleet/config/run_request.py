"""The user's request for a run, and the checks on it before anything is written or started."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fleet.config.load import SAMPLE, Config, load_config
from meadow.errors import InputError
from meadow.frameworks import TENSORFLOW, how_to_install, instead_of, require_installed
from meadow.runs.conflicts import conflicts
from meadow.runs.secure_conflicts import require_secure_minimum

DEFAULT_DEVICES = 3
RUNS = Path("runs")
EXTRAS = {"local": {"tensorflow": "TensorFlow"}, "simulate": {"tensorflow": "TensorFlow", "ray": "Ray"}}


@dataclass(frozen=True)
class Request:
    """A run's options from the command line."""

    config: Path | None = None
    assignments: Sequence[str] = ()
    devices: int | None = None
    out: Path | None = None
    resume: bool = False
    start_from: str | None = None
    centralized: bool = False
    simulated: bool = False
    made_at: float = field(default_factory=time.time)
    on_cluster: bool = False  # a simulation on a Ray cluster

    @property
    def extra(self) -> str:
        return "simulate" if self.simulated else "local"


def require_extra(extra: str, framework: str = TENSORFLOW) -> None:
    """Raise InputError unless what `local` or `simulate` needs with this framework is installed."""
    needed = EXTRAS[extra]
    if framework != TENSORFLOW:
        require_installed(framework)
        needed, extra = {module: name for module, name in needed.items() if module != TENSORFLOW}, "ray"
    if missing := [name for module, name in needed.items() if find_spec(module) is None]:
        hint = how_to_install(extra) + instead_of(framework) * ("TensorFlow" in missing)
        raise InputError(f"this command needs {' and '.join(missing)}", hint)


def data_path(setting: str) -> Path:
    return Path(str(files("fleet") / "sample" / "fashion-mnist.npz")) if setting == SAMPLE else Path(setting)


def server_data(config: Config) -> str | None:
    """Return the path of the server's data on this machine. A server that is reached over SSH has none here."""
    server = config.fleet.server
    return str(data_path(server.data)) if server.data and server.ssh is None else None


def file_values(request: Request) -> dict[str, Any]:
    """Return the config file's values without `--set`. A resumed run compares them to find later edits."""
    config = load_config(request.config)
    return {"training": config.fleet.training.model_dump(mode="json"), "server": {"data": server_data(config)}}


def check_minimums(config: Config, devices: int, hint: str) -> None:
    settings = config.fleet.training
    require_secure_minimum(settings, devices)
    minimums = ["min_devices", "min_start_devices", *(["min_evaluate_devices"] if settings.evaluate_fraction else [])]
    for key in minimums:
        if (needed := getattr(settings, key)) > devices:
            problem = f"training.{key} is {needed}, but the run has {devices} device(s)"
            raise config.mistake(f"training.{key}", problem, hint)


def check_conflicts(config: Config, has_server_data: bool) -> None:
    for conflict in conflicts(config.fleet.training, has_server_data):
        raise config.mistake(f"training.{conflict.key}", conflict.problem, conflict.hint)
    for name in (name for name, device in config.fleet.devices.items() if device.overrides):
        for conflict in conflicts(config.fleet.training_of(name), has_server_data):
            raise config.mistake(("devices", name, "training", conflict.key), conflict.problem, conflict.hint)


def check_job(config: Config, devices: int | None, on_cluster: bool = False) -> None:
    if on_cluster and config.fleet.training.personalize:
        problem = "training.personalize: a Ray cluster's machines cannot store personal models in this run's folder"
        hint = "Leave out --ray-address. Or leave personalize out now, and add it with --resume on this machine."
        raise config.mistake("training.personalize", problem, hint)
    if on_cluster and config.fleet.training.privacy:
        problem = "training.privacy: a Ray cluster's machines cannot keep the devices' ledgers in this run's folder"
        raise config.mistake("training.privacy", problem, "Leave out --ray-address.")
    if on_cluster and config.fleet.training.secure_aggregation:
        problem = "training.secure_aggregation: a Ray cluster's machines cannot share a device's keys between phases"
        raise config.mistake("training.secure_aggregation", problem, "Leave out --ray-address.")
    check_conflicts(config, server_data(config) is not None)
    if devices:
        check_minimums(config, devices, "Lower it, or raise --devices.")
    for key, setting in (("training.data", config.fleet.training.data), ("server.data", server_data(config))):
        if setting is not None and not data_path(setting).exists():
            hint = "A path is relative to the config file, or with --set to the current folder."
            raise config.mistake(key, f"{key} names {setting}, which does not exist", hint)
