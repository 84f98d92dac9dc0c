from contextlib import closing
from types import SimpleNamespace

import pytest

from meadow.flower.node_api import NodeApi
from meadow.keys import device_key, public_line
from meadow.server.launcher import Launcher
from meadow.server.roster import Roster
from tests.meadow.flower.in_process import link_to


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

    def connect(key=key, ca=launcher.certificates.ca):
        return NodeApi(launcher.address, ca, key)

    def add(name):
        launcher._roster.path(name).write_bytes(public_line(key := device_key(tmp_path / name)))
        launcher.tend()
        (other := connect(key)).join(10)
        link.devices()
        return other

    with link_to(launcher) as link:
        (api := connect()).join(10)
        assert link.devices().online == {"pi"}
        yield SimpleNamespace(link=link, api=api, connect=connect, add=add)
        for name in launcher._roster.names():
            launcher._roster.path(name).unlink()
