import socket
from types import SimpleNamespace

import pytest

from fleet.config.fleet_checks import check_deployable
from fleet.config.load import load_config
from fleet.deploy import add
from fleet.deploy.plan import make_plans
from fleet.facts.survey import Survey
from fleet.hosts.pool import HostPool
from fleet.ssh import connect
from meadow.errors import InputError
from tests.fleet.boards import PC, PI, engine, machine


@pytest.mark.parametrize("kilobytes, role, image", [(427072, "evaluate", "evaluate"), (930000, "train", "cpu")])
def test_a_board_under_a_gigabyte_is_added_to_evaluate(tmp_path, monkeypatch, kilobytes, role, image):
    board = machine(PI, memory=f"MemTotal: {kilobytes} kB")
    monkeypatch.setattr(add, "look_at_machine", lambda *_: board)
    (file := tmp_path / "fleet.yaml").write_text("server: {ssh: box, address: box.local}\n")
    with HostPool(load_config(file).fleet) as pool:
        results, _ = add.add_devices(pool, file, add.Newcomers(["pi@zero"], None, {"data": "/data"}, False))
    plans = make_plans(
        load_config(file).fleet, {"server": Survey(machine(PC), engine()), "zero": Survey(board, engine())}
    )
    assert (results["zero"].details["role"], plans["zero"].recipe.kind) == (role, image)
    assert any("role: evaluate" in line for line in results["zero"].lines) == (role == "evaluate")


@pytest.mark.parametrize("ours, address", [("10.0.0.2", "10.0.0.2"), ("fe80::1%eth0", None), ("2001:db8::7", None)])
def test_only_an_address_that_lasts_becomes_the_servers(tmp_path, monkeypatch, ours, address):
    monkeypatch.setattr(add, "look_at_machine", lambda *_: machine(PI, connection=f"{ours} 50000 board 22"))
    (file := tmp_path / "fleet.yaml").write_text("name: orchard\n")
    with HostPool(load_config(file).fleet) as pool:
        assert add.add_devices(pool, file, add.Newcomers(["pi@pi"], None, {"data": "/data"}, False))[1] == address


def test_ssh_tries_ipv4_first_and_then_ipv6(monkeypatch):
    found = [(socket.AF_INET6, 1, 6, "", ("::1", 22, 0, 0)), (socket.AF_INET, 1, 6, "", ("127.0.0.1", 22))]
    tried = []

    def dial(address, limit):
        tried.append(address[0])
        raise ConnectionRefusedError

    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)  # in a Mac's order
    monkeypatch.setattr(socket, "create_connection", dial)
    with pytest.raises(ConnectionRefusedError):
        connect._dial(SimpleNamespace(host="pi.local", port=22, connect_limit=1))
    assert tried == ["127.0.0.1", "::1"]


def test_a_small_board_is_pointed_to_light_and_gets_the_image_without_a_framework(tmp_path, monkeypatch):
    board = machine(PI, memory="MemTotal: 427072 kB")
    monkeypatch.setattr(add, "look_at_machine", lambda *_: board)
    (file := tmp_path / "fleet.yaml").write_text("server: {ssh: box, address: box.local}\n")
    said = {}
    for role in ("train", "light", None):
        keys = {"data": "/data"} | ({"role": role} if role else {})
        with HostPool(load_config(file).fleet) as pool:
            [said[role]] = add.add_devices(pool, file, add.Newcomers([f"pi@{role}"], None, keys, False))[0].values()
    assert "role: light" in said["train"].error.hint and "role: light" in said[None].lines[-1]
    surveys = {"server": Survey(machine(PC), engine()), "light": Survey(board, engine())}
    plan = make_plans(load_config(file).fleet, surveys)["light"]
    assert (plan.recipe.kind, plan.spec.environment["MEADOW_ROLE"]) == ("evaluate", "light")
    for change, words in (("signed_jobs=true", "signed_jobs allows none"), ("devices.light.image=cpu", "of its own")):
        with pytest.raises(InputError, match=words):
            check_deployable(load_config(file, [change]))
