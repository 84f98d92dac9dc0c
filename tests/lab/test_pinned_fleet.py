"""An old Jetson and two PCs with signed jobs, privacy and secure aggregation, from the first deploy to a revocation."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.lab.practice import statuses
from tests.support import wait_for

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3600)]
MODELS = "/home/lab/meadow-models/orchard"
DEVICES = ("nano-1", "pc-1", "pc-2")
TRAINING = {"model": "logistic", "rounds": 2, "gpu": "auto", "privacy": {"epsilon": 3}, "secure_aggregation": True}


def configure(lab, **keys):
    file = lab.folder / "fleet.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | keys))


def stored(lab, name, file):
    """Read as root, and not through `fleet`."""
    return lab.on(name, f"cat /var/lib/docker/volumes/meadow.orchard.{name}/_data/{file}")


def serves(lab, name):
    return json.loads(lab.on(name, f"cat {MODELS}/current/meadow.json", check=False) or "{}")


def codes(result):
    return [each["code"] for each in result["warnings"] if each["code"].startswith(("pins", "ledger"))]


@pytest.fixture(scope="module")
def lab(lab_up, base_image, tmp_path_factory):
    bases = {"debian": base_image("MEADOW_BASE", "debian:trixie-slim")}
    bases["r32"] = base_image("MEADOW_TEST_R32", "tensorflow/tensorflow:2.6.1")
    lab = lab_up(f"r32={bases['r32']}", "pc", "pc")
    lab.describe(tmp_path_factory.mktemp("orchard"), bases)
    home = tmp_path_factory.mktemp("bob")
    (home / ".ssh").mkdir()
    for key in (home / ".ssh/id_ed25519", lab.folder / "ann"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (lab.folder / "ann").unlink()  # or it would sign in place of Bob's
    shutil.copy(home / ".ssh/id_ed25519.pub", lab.folder / "bob.pub")
    lab.as_bob = {"HOME": str(home), "SSH_AUTH_SOCK": ""}
    floor = {"privacy_budget": 20, "require": ["privacy", "secure_aggregation"]}
    devices = {name: {"ssh": name, "data": "/data", **floor} for name in DEVICES}
    configure(lab, signed_jobs=True, operators=["ann.pub", "bob.pub"], devices=devices, training=TRAINING)
    lab.fleet("deploy")
    print(lab.said)
    return lab


def test_each_device_pins_the_keys_that_the_devices_hold(lab):
    keys = {name: stored(lab, name, "key.pub") for name in DEVICES}
    pins = {name: json.loads(stored(lab, name, "pins.json")) for name in DEVICES}
    assert all(
        (each["device"], each["roster"], len(each["operators"])) == (name, keys, 2) for name, each in pins.items()
    )
    assert len({each["fleet"] for each in pins.values()}) == 1
    assert set(statuses(lab.fleet("deploy")).values()) == {"unchanged"}
    assert lab.fleet("deploy", "--set=build.host=server", status=2)["error"]["code"] == "input"
    assert not any("export" in each for each in lab.fleet("selftest")["devices"].values())
    assert "not tried" in lab.said
    assert not any(json.loads(stored(lab, name, "records/privacy-ledger.json"))["accounts"]["runs"] for name in DEVICES)


def test_a_signed_run_is_published_and_a_device_that_missed_it_builds_it(lab):
    assert set(statuses(lab.fleet("train", "--check", **lab.as_bob)).values()) == {"ok"}
    record = lab.fleet("train", **lab.as_bob)
    print(lab.said)
    assert record["metrics"]["accuracy"] > 0.5
    assert record["privacy"]["devices"].keys() == set(DEVICES)

    lab.power("nano-1", False)
    assert statuses(lab.fleet("publish", status=3)) == {"nano-1": "offline", "pc-1": "changed", "pc-2": "changed"}
    lab.power("nano-1", True)
    wait_for(lab.all_online, 300, every=2)
    lab.fleet("schedule", "--set=schedule.cron=0 0 29 2 *", **lab.as_bob)
    wait_for(lambda: serves(lab, "nano-1"), 600, every=2)
    lab.fleet("schedule", "--off", **lab.as_bob)
    assert all(stored(lab, name, "records/schedule-notice.json") for name in DEVICES)
    assert {serves(lab, name)["run"] for name in DEVICES} == {record["id"]}
    assert serves(lab, "nano-1")["inputs"][0]["preprocessing"] == serves(lab, "pc-1")["inputs"][0]["preprocessing"]
    assert not lab.on(
        "server", "find /var/lib/docker/volumes -name '*.tflite' -o -name saved_model.pb -o -name '*.tar'"
    )


def test_a_deploy_revokes_an_operator_and_names_the_device_that_it_missed(lab):
    shutil.copy(lab.folder / "fleet.yaml", lab.folder / "old.yaml")
    configure(lab, operators=["ann.pub"])
    bob = subprocess.check_output(["ssh-keygen", "-lf", lab.folder / "bob.pub"], text=True).split()[1]
    assert lab.fleet("plan")["devices"]["pc-1"]["pins"] == [f"revoke the operator {bob}"]
    started = lab.inspected("pc-1", ".State.StartedAt")
    lab.power("pc-2", False)
    assert bob in lab.fleet("deploy", status=3)["devices"]["pc-2"]["warnings"][0]["message"]
    print(lab.said)
    assert lab.inspected("pc-1", ".State.StartedAt") == started
    lab.power("pc-2", True)
    wait_for(lab.all_online, 300, every=2)
    assert bob in lab.fleet("status")["devices"]["pc-2"]["pins"][0]["message"]
    assert "pins_outdated" in {
        each["code"] for each in lab.fleet("doctor", "--only=pc-2", status=1)["devices"]["pc-2"]["findings"]
    }
    assert [name for name, status in statuses(lab.fleet("deploy")).items() if status == "changed"] == ["pc-2"]

    refused = lab.fleet("train", "--config=old.yaml", "--set=training.wait_limit=20", status=1, **lab.as_bob)
    print(lab.said)
    assert "its pins are out of date" in lab.said
    assert {each["left_out"] for each in refused["error"]["devices"].values()} == {"unknown_operator"}
    assert lab.fleet("publish", "live", status=1)["error"]["code"] == "unknown_operator"


def test_a_wiped_volume_gets_no_fresh_budget_and_the_others_pin_its_new_key(lab):
    lab.on("pc-2", "docker rm -f meadow.orchard.pc-2 && docker volume rm meadow.orchard.pc-2")
    results = lab.fleet("deploy")["devices"]
    print(lab.said)
    assert (results["pc-1"]["pins"], codes(results["pc-2"])) == (["pin the new key of pc-2"], ["ledger_lost"])
    assert codes(lab.fleet("deploy")["devices"]["pc-2"]) == ["ledger_lost"]
    lab.fleet("ledger", "pc-2", "--spent=3.5")
    print(lab.said)
    assert not codes(lab.fleet("plan")["devices"]["pc-2"])

    assert statuses(lab.fleet("remove", "pc-2")) == {"pc-2": "removed", "nano-1": "changed", "pc-1": "changed"}
    assert json.loads(stored(lab, "pc-1", "pins.json"))["roster"].keys() == {"nano-1", "pc-1"}
    assert lab.on("pc-2", "docker volume ls -q") == "meadow-ledger.orchard.pc-2"
