from contextlib import closing
from types import SimpleNamespace

import pytest
from flwr.common.serde import run_from_proto
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from meadow.flower.node_api import NodeApi
from meadow.flower.runtime_link import RuntimeLink
from meadow.keys import device_key, public_line
from meadow.server.launcher import Launcher
from meadow.server.roster import Roster


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "roster").mkdir()
    with closing(Launcher(folder, folder, Roster(folder / "roster"), None, folder)) as launcher:
        launcher.start()
        yield launcher


@pytest.fixture
def fleet(launcher, tmp_path):
    """Yield a Link, set up as in a ServerApp, and the joined device `pi`."""
    key = device_key(tmp_path / "key")
    launcher._roster.path("pi").write_bytes(public_line(key))
    launcher.tend()
    token = launcher._control.start_run()
    grid = HttpGrid(launcher.address, root_certificates=launcher.certificates.ca.read_bytes(), token=token)
    task = grid._runtime_client.PullTaskInput(PullTaskInputRequest())
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = (
        task.task_id,
        task.run.run_id,
        task.context.node_id,
    )
    grid.set_run(run_from_proto(task.run))

    def connect(key=key, ca=launcher.certificates.ca):
        return NodeApi(launcher.address, ca, key)

    api, link = connect(), RuntimeLink(grid, launcher._roster)
    api.join(10)
    assert link.devices().online == {"pi"}

    def add(name):
        launcher._roster.path(name).write_bytes(public_line(key := device_key(tmp_path / name)))
        launcher.tend()
        (other := connect(key)).join(10)
        link.devices()
        return other

    yield SimpleNamespace(link=link, api=api, connect=connect, add=add)
    for name in launcher._roster.names():
        launcher._roster.path(name).unlink()
    launcher._control.stop_run()
