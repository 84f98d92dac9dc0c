"""A Flower or Ray that has moved something which Meadow replaces or uses is refused at start-up, by name."""

import importlib.util
import os
import pkgutil
import runpy
import sys
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import flwr
import pytest
import uvicorn
from fastapi import FastAPI
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES

from meadow.errors import DependencyError, checked_flower_imports
from meadow.flower import serving, simulation, superlink
from meadow.flower.field_encoding import KEEP_ALIVE
from meadow.flower.long_poll import LongPoll
from meadow.flower.node_api import NodeApi
from meadow.keys import Certificates, device_key
from meadow.process.children import Child, supervised_command
from meadow.process.offline import SWITCHES
from meadow.server import preloaded_loop

STATE = "flwr.server.superlink.linkstate.in_memory_linkstate:InMemoryLinkState"


def load(module):
    """Return a function that runs a module of meadow/flower/ afresh, as its first import does."""
    return lambda _: runpy.run_path(importlib.util.find_spec(f"meadow.flower.{module}").origin)


def start_superlink(_):
    superlink.main()


def start_node(folder):
    (certificates := Certificates(folder)).issue([])
    NodeApi("127.0.0.1:1", certificates.ca, device_key(folder / "key"))


def start_round_loop(_):
    preloaded_loop.main()


def start_ray(folder):
    with simulation.ray_started(None, 1, folder):
        pass


def start_simulation(_):
    simulation.simulate(None, None, 1, 1)


TARGETS = [
    ("flwr.superlink.extensions", "get_middleware", start_superlink),
    ("flwr.superlink.routers.fleet.node_auth", "bytes_to_public_key", start_superlink),
    ("flwr.superlink.routers.fleet.node_auth", "verify_signature", start_superlink),
    ("uvicorn", "run", start_superlink),
    *((STATE, name, start_superlink) for name in superlink.STATE_MEMBERS),
    *(
        ("flwr.superlink.servicer.fleet.fleet_handlers", name, start_superlink)
        for name in ("send_node_heartbeat", "pull_object")
    ),
    *(
        ("flwr.superlink.servicer.runtime.runtime_handlers", name, start_superlink)
        for name in ("get_nodes", "push_messages", "push_object", "pull_object")
    ),
    ("flwr.supercore.protobuf.translation:ProtobufTranslationMiddleware", "_parse_request", load("middleware_bypass")),
    ("flwr.supercore.protobuf.client:ProtobufClient", "_unary_unary", load("bundles")),
    ("flwr.supernode.fleet_http_client:FleetHttpClient", "_client", start_node),
    ("flwr.app.metadata:Metadata", "_message_id", load("objects")),
    ("flwr.superlink.grid.http_grid:HttpGrid", "_runtime_client", load("runtime_link")),
    ("flwr.superlink.cli", "flwr_serverapp", start_round_loop),
    ("flwr.simulation.ray_transport.utils", "TF", start_simulation),
    ("flwr.simulation.run_simulation", "_run_simulation", start_simulation),
    ("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", start_ray),
    ("ray._private.node", "Node", start_ray),
    ("ray._private.node:Node", "start_api_server", start_ray),
]


@pytest.fixture(autouse=True)
def nothing_starts(monkeypatch):
    """Keep a SuperLink and Ray from starting, and undo the patches that were made before a check failed."""
    monkeypatch.setitem(sys.modules, "tensorflow", None)  # `import_simulation` deletes this entry
    monkeypatch.setattr("ray.init", mock.Mock(side_effect=AssertionError("Ray was started")))
    monkeypatch.setattr("resource.setrlimit", mock.Mock())
    monkeypatch.setattr(superlink, "flower_superlink", mock.Mock())
    for owner, name in (
        (superlink.extensions, "get_middleware"),
        (superlink.node_auth, "bytes_to_public_key"),
        (superlink.node_auth, "verify_signature"),
        *((superlink.State, name) for name in ("delete_node", "activate_node", "acknowledge_node_heartbeat")),
        (uvicorn, "run"),
    ):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    with mock.patch.dict(os.environ):
        yield


def remove(monkeypatch, reference, name):
    """Take an attribute from a module, from a class and its bases, or else from the class's new instances."""
    owner = pkgutil.resolve_name(reference) if ":" in reference else importlib.import_module(reference)
    holders = [each for each in getattr(owner, "__mro__", [owner]) if name in vars(each)]
    for holder in holders:
        monkeypatch.delattr(holder, name)
    if not holders:
        initialise = owner.__init__

        def without_it(self, *arguments, **options):
            initialise(self, *arguments, **options)
            del vars(self)[name]

        monkeypatch.setattr(owner, "__init__", without_it)


def refusal(start, folder, package="flwr"):
    with pytest.raises(DependencyError) as caught:
        start(folder)
    assert caught.value.message.startswith(f"{package} {version(package)} is installed")
    return caught.value.message


@pytest.mark.parametrize(
    "owner, name, start", [pytest.param(*target, id=f"{target[0]}.{target[1]}") for target in TARGETS]
)
def test_a_missing_target_is_named_with_the_installed_version(monkeypatch, tmp_path, owner, name, start):
    remove(monkeypatch, owner, name)
    assert refusal(start, tmp_path, owner.partition(".")[0]).endswith(f"{owner.replace(':', '.')}.{name}")


@pytest.mark.parametrize("path", superlink._handlers(LongPoll()))
def test_a_missing_route_is_named(monkeypatch, path):
    monkeypatch.delitem(PROTOBUF_REQUEST_TYPES, ("POST", path))
    assert refusal(start_superlink, None).endswith(f"the route POST {path}")


def test_a_missing_module_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr.simulation.ray_transport.utils", None)
    assert refusal(start_simulation, None).endswith("flwr.simulation.ray_transport.utils.TF")


def test_authentication_that_looks_elsewhere_for_the_request_is_refused(monkeypatch):
    monkeypatch.setattr(superlink.node_auth, "authenticate_node", lambda request: request.state.parsed)
    assert refusal(load("middleware_bypass"), None).endswith("request.state.protobuf_request")


def test_a_superlink_is_served_only_if_it_has_called_our_hook(monkeypatch):
    monkeypatch.setattr(serving, "Server", server := mock.Mock())
    superlink.main()
    assert refusal(uvicorn.run, FastAPI()).endswith("a call of flwr.superlink.extensions.get_middleware")
    uvicorn.run(app=(app := FastAPI(middleware=superlink.extensions.get_middleware())), port=1)
    (config,) = server.call_args.args
    assert (config.app, config.port, config.timeout_keep_alive, config.proxy_headers) == (
        app,
        1,
        KEEP_ALIVE + 15,
        False,
    )


def test_a_failed_import_of_another_package_is_left_as_it_is():
    with pytest.raises(ModuleNotFoundError), checked_flower_imports():
        importlib.import_module("meadow.no_such_module")


@pytest.mark.processes
@pytest.mark.parametrize(
    "module, command",
    [
        ("flwr.superlink.extensions", supervised_command("meadow.flower.superlink:main")),
        (
            "flwr.supernode.fleet_http_client",
            [sys.executable, "-m", "meadow.client", "--server=127.0.0.1:1", "--ca=.", "--state=.", "--data=."],
        ),
    ],
    ids=["SuperLink", "node"],
)
def test_a_process_ends_at_once_if_a_module_has_moved(tmp_path, monkeypatch, module, command):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    child = Child(command, tmp_path / "log")
    status = child.status(wait=120)
    child.kill()
    last = child.log.read_text().splitlines()[-1]
    assert (status, f"flwr {version('flwr')} is installed" in last, module in last) == (1, True, True)


@pytest.mark.parametrize("switch", SWITCHES)
def test_flower_still_knows_each_switch_that_keeps_it_offline(switch):
    assert any(f'"{switch}"' in file.read_text("utf-8") for file in Path(flwr.__file__).parent.rglob("*.py"))
