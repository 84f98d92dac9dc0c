"""How released names reach today's code. tests/releases/ checks that none is missing."""

import importlib
import subprocess
import sys
from unittest.mock import patch

import pytest

from meadow.aliases import MODULES
from meadow.protocol.records import to_records
from meadow.trainer.wire import Packet
from tests.support import ROOT


def test_a_moved_module_is_todays_module_and_no_copy():
    from meadow.runs import folder
    from meadow.server import run_folder

    assert run_folder is folder
    assert folder.__name__ == folder.__spec__.name == "meadow.runs.folder"


def test_an_unknown_name_is_still_an_error():
    with pytest.raises(ImportError, match="nothing"):
        from meadow.settings import nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("meadow.server.nothing")


def test_no_alias_hides_a_real_file():
    paths = [name.replace(".", "/") + ".py" for name in MODULES]
    assert [path for path in paths if (ROOT / path).exists() or (ROOT / "app" / path).exists()] == []


def test_a_moved_program_runs_under_its_released_name():
    command = [sys.executable, "-P", "-m", "meadow.tether", "json.tool:main", "--help"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert "usage" in child.stdout.read()


def test_todays_programs_load_no_adapter():
    program = "import sys, fleet.cli.main, meadow.server.app, meadow.client.app; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split())
    assert "meadow.rounds.loop" in loaded
    assert loaded & {"meadow.compat", *MODULES} == set()


@pytest.mark.parametrize(
    "module, names",
    [
        ("meadow.protocol", {"to_records", "PROTOCOL"}),
        ("meadow.settings", {"value_in_round", "Training"}),
        ("meadow.flower.doorman", {"Doorman", "open_request"}),
    ],
)
def test_a_star_import_has_the_released_names(module, names):
    exec(f"from {module} import *", found := {})
    assert names <= found.keys()


def test_a_constant_that_is_set_under_its_released_name_takes_effect():
    packet = Packet({}, {"weights": bytes(8)})
    with patch("meadow.protocol.INLINE_BYTES", 1):
        assert "weights:0" in to_records(packet)
    assert "weights:0" not in to_records(packet)
