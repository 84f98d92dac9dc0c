"""The scripts that `publish` runs on a device, in this machine's own shell."""

import json
import sys
import tarfile
import threading

import pytest

from fleet.config.sections import Fleet
from fleet.hosts.pool import HostPool
from fleet.hosts.throttle import Throttle
from fleet.publish.model_store import KEPT, ModelStore
from meadow.errors import MeadowError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="devices run Linux")


@pytest.fixture
def models(tmp_path):
    return tmp_path / "it's $(my) models"


@pytest.fixture
def store(models):
    with HostPool(fleet := Fleet.model_validate({"devices": {"pi": {"models": str(models)}}})) as pool:
        yield ModelStore(pool.new_host("pi", None), fleet)


@pytest.fixture
def publish(store, tmp_path):
    def put(run, cut=False):
        (folder := tmp_path / "export").mkdir(exist_ok=True)
        (folder / "meadow.json").write_text(json.dumps({"run": run}))
        (folder / "model").write_text(run * 500_000)
        with tarfile.open(archive := tmp_path / "export.tar", "w") as packed:
            packed.add(folder, ".")
        if cut:
            archive.write_bytes(archive.read_bytes()[:300_000])
        store.stage(archive, Throttle(None))
        store.adopt_staged()

    return put


def test_a_reader_sees_whole_models_while_they_are_published_and_taken_back(store, publish, models):
    seen, done = [], threading.Event()

    def read():
        while not done.wait(0.001):
            version = (models / "current").resolve()
            run = json.loads((version / "meadow.json").read_text())["run"]
            seen.append((version / "model").read_text() == run * 500_000)

    publish("a")
    (reader := threading.Thread(target=read)).start()
    publish("b")
    with pytest.raises(MeadowError, match="could not be stored"):
        publish("c", cut=True)
    store.go_back()
    was_reading = reader.is_alive()
    done.set()
    reader.join()
    assert (was_reading, set(seen), store.current().facts) == (True, {True}, {"run": "a"})


def test_going_back_skips_a_version_that_was_taken_back(store, publish):
    for step in (lambda: publish("a"), lambda: publish("b"), store.go_back, lambda: publish("c"), store.go_back):
        step()
    assert (store.current().number, store.current().facts) == ("1", {"run": "a"})
    with pytest.raises(MeadowError, match="no earlier version"):
        store.go_back()


def test_old_versions_go_and_the_users_folders_stay(publish, models):
    (models / "1").mkdir()
    for run in "abcdefg":
        publish(run)
    assert {each.name for each in models.iterdir()} == {"1", *map(str, range(9 - KEPT, 9)), "current"}
