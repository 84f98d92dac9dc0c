"""The config of a fleet with signed jobs, and the node's reading of its pins."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from fleet.config.fleet_checks import check_deployable, load_fleet
from fleet.config.operators import operator_keys
from fleet.config.sections import Fleet
from fleet.deploy.separate_server import require_separate_server
from fleet.hosts.pool import HostPool
from fleet.lab.access import new_key_pair
from fleet.remote.runs import pull
from meadow.errors import InputError, MeadowError
from meadow.pins import Pins, read_pins

PRIVATE, PUBLIC = (each.decode().strip() for each in new_key_pair())
OTHER = new_key_pair()[1].decode().strip()


def loaded(**keys):
    server, devices = {"ssh": "me@box", "address": "10.0.0.2"}, {"a": {"ssh": "a", "data": "/data"}}
    (file := Path("config/fleet.yaml")).parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"signed_jobs": True, "server": server, "devices": devices} | keys))
    return load_fleet(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys_come_from_files_and_lines_as_people_save_them(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-C", "Zoë's laptop", "-f", "own"], check=True)
    config = loaded(operators=["~/own.pub", "the team.pub", f" {PUBLIC} again"])
    Path("config/the team.pub").write_bytes(f"# ops\r\n\r\n{PUBLIC} a b\r\n\t{OTHER}".encode(encoding))
    own = " ".join(Path("own.pub").read_text().split()[:2])
    assert operator_keys(config.fleet) == sorted([own, PUBLIC, OTHER])


@pytest.mark.parametrize(
    "entry, problem",
    [
        ("id", "is a private key"),
        (PRIVATE, "entry 1 of operators is a private key"),
        ("".join(PRIVATE.splitlines()[1:-1]), "is a private key"),
        ("absent.pub", "cannot be read"),
        (PUBLIC[:-9], "damaged"),
        (f'from="10.0.0.9" {PUBLIC}', "something before the key"),
        (f"{PUBLIC} {OTHER}", "several keys on one line"),
        ([], "needs operators"),
    ],
    ids=range(8),
)
def test_what_is_no_public_key_is_refused_and_not_printed(entry, problem):
    config = loaded(operators=entry)
    Path("config/id").write_text(PRIVATE)
    with pytest.raises(InputError, match=problem) as refusal:
        operator_keys(config.fleet)
    assert not any(line[:30] in json.dumps(refusal.value.to_json()) for line in PRIVATE.splitlines()[1:-1])


@pytest.mark.parametrize(
    "keys",
    [
        {"build": {"host": "server"}},
        {"server": {"address": "box.local"}},
        {"build": {"registry": "box.local:5000/team"}},
        {"build": {"bases": {"debian": "10.0.0.2:5000/debian"}}},
        {"build": {"packages": ["tools @ https://user@BOX/tools.whl"]}},
        {"devices": {"a": {"ssh": "a", "data": "/data", "base": "box:5000/base"}}},
    ],
)
def test_the_server_may_supply_no_part_of_an_image(keys):
    check_deployable(loaded(signed_jobs=False, **keys))
    with pytest.raises(InputError, match="signed_jobs cannot"):
        check_deployable(loaded(**keys))


@pytest.mark.skipif(not Path("/proc/self/ns").exists(), reason="a server runs Linux")
def test_this_machine_is_no_server_under_any_name():
    with pytest.raises(InputError, match="server on this machine"):
        require_separate_server(HostPool(Fleet(signed_jobs=True)))


def test_a_server_cannot_choose_where_its_run_lands(tmp_path):
    with pytest.raises(MeadowError, match="the server names a run"):
        pull(SimpleNamespace(), "../elsewhere", tmp_path / "runs/../elsewhere")


def test_pins_that_are_missing_cut_or_incomplete_never_read_as_off():
    pins = Pins(device="a", fleet="f", signed_jobs=True, operators=[PUBLIC], privacy_budget=3)
    whole, file = pins.model_dump(), Path("pins.json")
    with pytest.raises(MeadowError, match="are missing"):
        read_pins(file)
    without_a_key = [json.dumps({key: whole[key] for key in whole.keys() - {lost}}) for lost in whole]
    for text in ["", "{}", "\0" * 99, json.dumps(whole)[:-1], json.dumps(whole | {"format": 2}), *without_a_key]:
        file.write_text(text)
        with pytest.raises(MeadowError, match="damaged"):
            read_pins(file)
    file.write_text(json.dumps(whole))
    assert read_pins(file) == pins
