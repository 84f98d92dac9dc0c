import json
import shutil
from pathlib import Path

import pytest

from fleet.config.load import load_config
from fleet.facts.docker_state import parse_engine
from fleet.hosts.names import FLEET_LABEL, Names
from meadow import formats
from meadow.keys import Certificates, device_key, public_line
from meadow.runs.checkpoints import Checkpoints
from meadow.runs.folder import RunFolder
from meadow.runs.record import RunRecord
from meadow.server.roster import Roster


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def keeps(now, then):
    """Later versions may add keys."""
    if isinstance(then, dict):
        return all(key in now and keeps(now[key], value) for key, value in then.items())
    return now == then


def test_a_config_means_what_it_did(stored):
    fleet = load_config(stored / "fleet.yaml").fleet
    assert keeps(fleet.model_dump(mode="json"), json.loads((stored / "fleet.json").read_text()))


def test_a_run_opens_whole(stored):
    run = RunFolder(stored / "run")
    checkpoint, damaged = Checkpoints(run.checkpoints).newest()
    assert keeps(run.settings().model_dump(mode="json"), run.read()["settings"])
    assert (run.frozen_schema().classes, [line["round"] for line in run.read_rounds()]) == ([0, 1, 2], [1, 2, 3])
    assert (checkpoint.round, damaged, len(checkpoint.weights), len(checkpoint.state)) == (3, [], 145 * 3, 2)


def test_the_typed_record_describes_a_stored_run(stored):
    assert RunRecord.__required_keys__ <= RunFolder(stored / "run").read().keys() <= RunRecord.__annotations__.keys()


def test_a_device_and_its_server_still_know_each_other(stored):
    server, device = stored / "server", stored / "device"
    formats.mark(server / "state.json", formats.SERVER_STATE)
    formats.mark(device / "node.json", formats.NODE_STATE)
    (tls := Certificates(server / "tls")).issue(["moved.local"])
    assert tls.ca.read_bytes() == (device / "ca.crt").read_bytes()
    assert Roster(server / "roster").key("a") == (key := device_key(device / "key")).public_key()
    assert public_line(key) == (device / "key.pub").read_bytes()


def test_a_deployed_container_and_its_volume_are_found(stored):
    listed, names = json.loads((stored / "containers.json").read_text()), Names("orchard", "pi-1")
    engine = parse_engine({"ServerVersion": "26.1.5", "Architecture": "aarch64", "DockerRootDir": "/"}, [], listed)
    assert (engine.containers[names.current].device, listed[0]["Labels"][FLEET_LABEL]) == ("pi-1", "orchard")
    assert names.volume == "meadow.orchard.pi-1"
