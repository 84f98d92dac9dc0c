"""Gives `role: light` to devices of a one-machine run, so that the role can be tried without a small board."""

import re

from fleet.config.load import Config
from fleet.config.run_request import Request
from meadow.errors import InputError
from meadow.runs.record import LocalLaunch
from meadow.text import list_names


def with_light_devices(launch: LocalLaunch, config: Config, request: Request) -> LocalLaunch:
    """Add the devices that the config makes light. On a resume, a device keeps its role unless the config names one."""
    roles = dict.fromkeys(launch.get("light", ()), "light")
    for name, device in config.fleet.devices.items():
        if re.fullmatch(r"device-\d+", name) and "role" in device.model_fields_set:
            roles[name] = device.role
    light = sorted(name for name, role in roles.items() if role == "light")
    if light and request.simulated:
        problem = f"{list_names(light)} would have role: light, and every simulated device has the framework"
        raise InputError(problem, f"Use fleet local, or add --set devices.{light[0]}.role=train.")
    return launch | {"light": light} if light or "light" in launch else launch
