"""`role: light` on one machine, with real nodes."""

import pytest

from fleet.config.run_request import Request
from fleet.local.compose import train_under_compose
from fleet.local.new_run import new_run
from meadow.errors import InputError
from tests.support import lines_of
from tests.system.conftest import FLEET

LIGHT = "--set=devices.device-2.role=light"


@pytest.mark.slow
def test_fleet_local_honours_the_role_and_a_resume_keeps_it(fleet_local, folder):
    assert "(role: light): device-2" in fleet_local(folder, "--devices=2", "--out=run", LIGHT).ends_with(0).out
    fleet_local(folder, "--resume", "--out=run", rounds=3).ends_with(0)
    trainers = [[each["train"]["trainer"] for each in line["devices"].values()] for line in lines_of(folder / "run")]
    assert [sorted("numpy" in each for each in pair) for pair in trainers] == [[False, True]] * 3


def test_compose_refuses_the_role_in_the_config(folder):
    request = Request(folder / "fleet.yaml", [LIGHT.removeprefix("--set=")], out=folder / "run")
    with pytest.raises(InputError, match="device-2"), new_run(request) as run:
        train_under_compose(run, lambda: None)
    assert not run.path.exists()


@pytest.mark.slow
def test_a_simulation_refuses_the_role(launch, folder):
    assert "Use fleet local" in launch(folder, FLEET, "simulate", LIGHT).ends_with(2).err
