"""Models reach real nodes from a real server, on loopback."""

import json
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

from meadow.delivery.model_folder import ModelFolder
from meadow.delivery.programs import run_script
from meadow.delivery.receiver import STAGING
from meadow.export.runtimes import open_model
from meadow.live.models import store_model
from meadow.live.publications import Publication, editing_live, read_live
from tests.delivery.boards import reading
from tests.support import small_images, wait_for
from tests.system.standing import StandingFleet

pytestmark = pytest.mark.processes


@pytest.fixture
def fleet(tmp_path):
    with StandingFleet(tmp_path, ["a", "b"]) as fleet:
        small_images(fleet.data("a") / "data.npz", 900)
        small_images(fleet.data("b") / "data.npz")
        yield fleet


def publish(fleet, run, round, **options):
    model = store_model(fleet.state, run, round)
    with editing_live(fleet.state) as record:
        record.publish(Publication(**model._asdict(), **options))


def deliver(fleet):
    return {name: each["error"] or each["status"] for name, each in fleet.operate("deliver")["devices"].items()}


def facts_of(fleet, name):
    return json.loads((fleet.models(name) / "current/meadow.json").read_bytes())


def images_of(fleet, name):
    with np.load(fleet.data(name) / "data.npz") as data:
        return data["x"][..., None].astype("float32") / 255, data["y"]


@pytest.mark.slow
def test_a_canary_goes_first_and_a_device_that_was_offline_catches_up(fleet):
    fleet.start("server", "a")
    run = fleet.train("training.rounds=1", "training.min_devices=1")
    canary = fleet.operate("deliver", canary=store_model(fleet.state, run)._asdict())["canary"]
    assert (canary["passed"], canary["device"]) == (True, "a"), canary
    publish(fleet, run, 1)
    fleet.start("b")
    assert (deliver(fleet), read_live(fleet.state).behind("ab")) == ({"a": "unchanged", "b": "changed"}, [])
    x, _ = images_of(fleet, "b")
    expected = keras.saving.load_model(run.model, compile=False)(x)
    np.testing.assert_allclose(open_model(fleet.models("b") / "current").predict([x]), expected, atol=1e-5)


@pytest.mark.slow
def test_a_reader_never_fails_while_a_node_and_the_server_are_killed_in_mid_delivery(fleet):
    fleet.start()
    run = fleet.train("training.rounds=3")
    publish(fleet, run, 1)
    deliver(fleet)
    folders = [fleet.models(name) for name in "ab"]
    with reading(*folders, is_whole=lambda version, facts: (version / facts["file"]).stat().st_size > 1000):
        for number, victim in ((2, "a"), (3, "server")):
            publish(fleet, run, number)
            with ThreadPoolExecutor() as pool:
                delivered = pool.submit(deliver, fleet)
                wait_for((fleet.models("a") / STAGING).exists)
                fleet.kill(victim)
                fleet.start(victim)
                assert all(each in ("changed", "unchanged") for each in delivered.result().values()), delivered.result()
            assert [facts_of(fleet, name)["round"] for name in "ab"] == [number, number]
        ModelFolder(str(folders[0]), run_script).go_back()
        assert (deliver(fleet), facts_of(fleet, "a")["round"]) == ({"a": "left_alone", "b": "unchanged"}, 2)
    assert {each.name for each in folders[0].iterdir()} == {"1", "2", "3", "current"}


@pytest.mark.slow
def test_a_node_converts_its_personal_model(fleet):
    with np.load(path := fleet.data("b") / "data.npz") as data:
        shifted = {"x": data["x"], "y": (data["y"] + 1) % 3}
    np.savez(path, **shifted)
    fleet.start()
    run = fleet.train("training.rounds=2", "training.personalize=true", "training.learning_rate=0.01")
    assert run.read()["personal"]["b"]["chosen"] == "personal"
    x, y = images_of(fleet, "b")
    chances = []
    for shared in (True, False):
        publish(fleet, run, 2, shared=shared, only=["b"])
        assert deliver(fleet)["b"] == "changed"
        chances.append(open_model(fleet.models("b") / "current").predict([x])[np.arange(len(y)), y].mean())
    assert (facts_of(fleet, "b")["personal"], deliver(fleet)["b"]) == (True, "unchanged")
    assert chances[1] > chances[0]


@pytest.mark.slow
def test_under_privacy_each_node_serves_what_it_chose_and_all_report_alike(fleet):
    small_images(fleet.data("a") / "data.npz", 45)  # too few to choose a tuned model
    fleet.start()
    run = fleet.train("training.rounds=1", "training.personalize=true", "training.privacy={epsilon: 8}")
    assert run.read()["personal"] == {name: {"withheld": "privacy"} for name in "ab"}
    assert "a chose the shared model" in str(fleet.log("a")) and "b chose the personal model" in str(fleet.log("b"))
    publish(fleet, run, 1)
    assert deliver(fleet) == {"a": "changed", "b": "changed"}
    assert (serving := read_live(fleet.state).serving)["a"] == serving["b"]
    x, _ = images_of(fleet, "b")
    shared = keras.saving.load_model(run.model, compile=False)(x)
    served = [open_model(fleet.models(name) / "current").predict([x]) for name in "ab"]
    assert [np.allclose(each, shared, atol=1e-5) for each in served] == [True, False]
    model = store_model(fleet.state, run)
    assert fleet.operate("compare", candidate=model)["differences"][0]["devices"] == {"a": "same", "b": "same"}
