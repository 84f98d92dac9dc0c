"""Matches a job's framework with that of Compose's images, which are built before fleet.yaml is read."""

import os
from dataclasses import replace

from fleet.config.load import DEFAULT_FILE, load_config
from fleet.config.run_request import Request
from fleet.local.resume import run_to_resume
from meadow.errors import InputError
from meadow.frameworks import FRAMEWORKS, TENSORFLOW


def image_framework() -> str:
    return os.environ.get("MEADOW_FRAMEWORK", TENSORFLOW)


def compose_command(framework: str, variables: str = "") -> str:
    return f"MEADOW_FRAMEWORK={framework} " * (framework != TENSORFLOW) + f"{variables}docker compose up"


def for_this_image(request: Request) -> Request:
    """Return the request, in which the default job has the image's framework. Refuse a job of the other framework."""
    image = image_framework()
    if request.resume:
        _require_same(run_to_resume(request).framework, image)
        return request
    if request.config is None and not DEFAULT_FILE.is_file() and image != TENSORFLOW:
        request = replace(request, assignments=[f"framework={image}", *request.assignments])
    wanted = load_config(request.config, request.assignments).fleet.framework
    _require_same(wanted, image, f" Or put `framework: {image}` in fleet.yaml.")
    return request


def _require_same(wanted: str, image: str, other_fix: str = "") -> None:
    if wanted != image:
        problem = f"the job needs {FRAMEWORKS[wanted].title}, and Compose's images have {FRAMEWORKS[image].title}"
        raise InputError(problem, f"Run the same command with MEADOW_FRAMEWORK={wanted} before it.{other_fix}")
