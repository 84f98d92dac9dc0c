import pytest

from tests.faults.field import Field, build_images
from tests.lab.conftest import base_image, docker  # noqa: F401

FIGURES = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def field(base_image):  # noqa: F811
    build_images(base_image("MEADOW_BASE", "debian:trixie-slim"))
    with Field(["a", "b"]) as field:
        yield field


@pytest.fixture
def train(field):
    """Return a function that starts a run. Every injected fault is cleared after the test."""
    runs = []

    def start(**settings):
        runs.append(field.train(**settings))
        return runs[-1]

    yield start
    for machine in (field.server, *field.devices.values()):
        machine.clear_faults()
    field.wait_until_online()
    for run in runs:
        run.stop()


@pytest.fixture
def measured(request):
    """Return a function that records a time. Times are printed for docs/faults.md, and never asserted."""
    figures = request.config.stash.setdefault(FIGURES, [])
    return lambda what, seconds: figures.append(f"{seconds:6.1f} s  {what}")


def pytest_terminal_summary(terminalreporter, config):
    for figure in config.stash.get(FIGURES, []):
        terminalreporter.write_line(figure)
