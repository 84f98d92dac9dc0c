"""What the fleet's commands do before any connection."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fleet.cli.main import app
from fleet.config.fleet_checks import select
from fleet.config.load import load_config
from fleet.config.sections import Fleet
from meadow.user_code import read_user_code

DEVICE = "devices:\n  a: {ssh: a, data: /d}\n"


@pytest.fixture
def fleet(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail(f"it reached out: {arguments}")

    monkeypatch.setattr(socket, "create_connection", refuse)
    monkeypatch.setattr(subprocess, "Popen", refuse)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, status, config=None):
        if config is not None:
            Path("fleet.yaml").write_text(config)
        result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    return run


@pytest.mark.parametrize("command", ["plan", "deploy", "doctor", "train", "status"])
@pytest.mark.parametrize(
    "address",
    [
        "0.0.0.0",
        "0.0.0.0:9092",
        "[::]",
        "::",
        "[::1]:8443",
        "localhost",
        "LocalHost.",
        "127.1",
        "0",
        "::ffff:127.0.0.1",
    ],
)
def test_an_address_that_means_the_device_itself_is_refused(fleet, command, address):
    error = fleet(command, status=2, config=f"server:\n  address: '{address}'\n{DEVICE}")["error"]
    assert error["message"].startswith("fleet.yaml:2: server.address cannot be")


@pytest.mark.parametrize(
    "config, message",
    [
        ("server:\n  address: [::]\n", "fleet.yaml:2:"),
        ("server: {address: 'https://box'}", "fleet.yaml:1: server.address cannot be"),
        ("server: {address: 'box:99999'}", "fleet.yaml:1: server.address cannot be"),
        (DEVICE, "server.address is missing"),
        ("server: {address: box}", "the fleet has no devices"),
        ("devices:\n  a.b: {data: /d}", "fleet.yaml:2: a.b has no ssh"),
        ("server: {address: box}\ndevices:\n  a: {ssh: a}", "fleet.yaml:3: a has no data"),
        ("devices:\n  a: {ssh: -oProxyCommand=x}", "fleet.yaml:2: devices.a.ssh cannot be"),
        ("devices:\n  server: {ssh: a}", "fleet.yaml:2: a device cannot be named server"),
        ("devices:\n  a: {training: {rounds: 2}}", "fleet.yaml:2: devices.a.training cannot be"),
        ("build: {host: b}\n" + DEVICE, "fleet.yaml:1: build.host cannot be 'b'"),
        ("build: {bases: {r33: x}}", "fleet.yaml:1: build.bases.r33 cannot be"),
        ("deploy: {bandwidth: fast}", "fleet.yaml:1: deploy.bandwidth cannot be"),
        ("ssh_config: none", "fleet.yaml:1: "),
        (None, "there is no fleet.yaml"),
    ],
)
def test_a_mistake_in_the_fleet_has_its_line(fleet, config, message):
    error = fleet("deploy", status=2, config=config)["error"]
    assert error["message"].startswith(message)
    assert error["hint"]


def test_init_writes_a_config_and_a_model_and_overwrites_nothing(fleet):
    fleet("init", "--address=localhost", status=2)
    assert not list(Path().iterdir())
    fleet("init", "--name=My $(fleet): #1", "--server=ops@box", "--address=box.local:9443", status=0)
    config = load_config(None).fleet
    assert (config.name, config.server.ssh, config.server.address) == ("My $(fleet): #1", "ops@box", "box.local:9443")
    assert list(read_user_code(Path(config.training.model)).files) == ["task.py"]

    fleet("init", status=2)
    assert load_config(None).fleet == config
    Path("task.py").write_text("mine")
    assert fleet("init", "--config=other.yaml", status=0)["files"] == ["other.yaml"]
    assert Path("task.py").read_text() == "mine"


def test_the_lab_never_writes_over_the_users_config(fleet):
    assert "exists" in fleet("lab", "up", status=2, config="name: mine")["error"]["message"]
    assert Path("fleet.yaml").read_text() == "name: mine"


def test_only_takes_names_and_tags(fleet):
    config = Fleet.model_validate({"devices": {"a": {"tags": "north"}, "b": {"tags": [2]}, "c": {"tags": ["north"]}}})
    assert select(config, []) == ["server", "a", "b", "c"]
    assert select(config, ["north"]) == ["a", "c"]
    assert select(config, ["2,server", "a"]) == ["server", "a", "b"]
    assert fleet("status", "--only=z", status=2, config=DEVICE)["error"]["hint"] == "Use a, server."


def test_different_names_never_share_containers():
    slugs = [Fleet(name=name).slug for name in ("orchard", "Orchard", "or chard", "or-chard", "果园", "x" * 99)]
    assert slugs[0] == "orchard"
    assert len(set(slugs)) == len(slugs)
    assert all(slug[0].isalnum() and slug.isascii() and len(slug) < 50 for slug in slugs)


@pytest.mark.parametrize("written, rate", [("2MB", 2_000_000), ("8 Mbit/s", 1_000_000), (50000, 50000)])
def test_bandwidth_is_written_as_people_say_it(written, rate):
    assert Fleet.model_validate({"deploy": {"bandwidth": written}}).deploy.bandwidth == rate
