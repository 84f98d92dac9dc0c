import json
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from fleet.config.sections import Fleet
from fleet.deploy.findings import certificate_findings
from fleet.deploy.plan import Step, make_plans
from fleet.deploy.rollout import Rollout
from fleet.deploy.set_up import with_nvidia_runtime
from fleet.deploy.switch import Switch
from fleet.errors import Offline
from fleet.facts.docker_state import parse_engine
from fleet.facts.survey import Survey
from fleet.hosts.outcome import Outcome, exit_status
from fleet.hosts.pool import HostPool
from fleet.images.context import image_name, is_image_of
from fleet.images.recipe import named_recipe
from meadow.errors import InputError, MeadowError
from tests.fleet.boards import NANO, PC, PI, container, engine, machine

SERVER = Survey(machine(PC, identity="server"), engine(architecture="amd64"), ca=b"ca", keys={"a": b"key"})


def fleet(*names, **keys):
    devices = {name: {"ssh": name, "data": "/data/cam"} for name in names or "a"}
    server = {"ssh": "box", "address": "box.local"}
    return Fleet.model_validate({"name": "orchard", "server": server, "devices": devices} | keys)


def plan_of(found, config=None, **others):
    return make_plans(config or fleet(), {"server": SERVER, "a": found, **others})["a"]


def deployed(*beside, state="running"):
    spec = plan_of(Survey(machine(PI), engine())).spec
    current = container("a", spec.digest, state)
    return Survey(machine(PI), engine(current, *beside, images=[spec.image]), current, b"ca", {"a": b"key"})


NEW = [Step.SEND, Step.CREATE]


@pytest.mark.parametrize(
    "found, steps",
    [
        (Survey(machine(PI, programs="apt-get")), [Step.INSTALL_DOCKER, Step.START_DOCKER, Step.JOIN_GROUP, *NEW]),
        (Survey(machine(PI, package="unpacked", ids="0 0 0")), [Step.INSTALL_DOCKER, Step.START_DOCKER, *NEW]),
        (Survey(machine(PI, socket="denied")), [Step.JOIN_GROUP, *NEW]),
        (Survey(machine(PI, ids="0 0 0")), [Step.START_DOCKER, *NEW]),
        (Survey(machine(PI, at_boot="disabled"), engine()), [Step.START_DOCKER, *NEW]),
        (Survey(machine(PI), engine(version=(19, 3, 6))), NEW),  # a working Docker is never upgraded
        (Survey(machine(NANO), engine(runtimes=["nvidia"])), NEW),
        (Survey(machine(NANO), engine()), [Step.REGISTER_RUNTIME, *NEW]),
        (
            Survey(machine(NANO, programs="docker apt-get"), engine()),
            [Step.INSTALL_RUNTIME, Step.REGISTER_RUNTIME, *NEW],
        ),
        (deployed(), []),
        (deployed(container("a", state="exited", prefix="meadow-previous")), []),
        (deployed(state="exited"), [Step.START]),
        (deployed(container("a", prefix="meadow-next")), [Step.START]),
        (deployed(container("a", prefix="meadow-previous")), [Step.START]),
        (replace(deployed(), ca=b"of an earlier server"), [Step.START]),
        (replace(deployed(), keys={"a": b"not in the roster"}), [Step.START]),
        (replace(deployed(), machine=machine(PI, data="folder\n/elsewhere")), [Step.REPLACE]),
        (replace(deployed(), machine=machine(PI, server="10.0.0.7 STREAM box.local")), [Step.REPLACE]),
    ],
)
def test_the_plan_holds_only_what_is_missing(found, steps):
    assert plan_of(found).steps == steps


def test_a_change_of_model_or_settings_needs_no_deploy():
    devices = {"a": {"ssh": "a", "data": "/data/cam", "training": {"batch_size": 4}}}
    assert plan_of(deployed(), fleet(training={"model": "mlp", "gpu": "off"}, devices=devices)).steps == []


def test_a_cloned_card_loses_the_others_container_but_two_devices_may_share_a_machine():
    found, config = deployed(container("b"), container("gone"), container("server")), fleet("a", "b")
    assert plan_of(found, config, b=Survey(machine(PI, identity="other"), engine())).strays == ["b", "gone"]
    assert plan_of(found, config, b=found).strays == ["gone"]
    assert plan_of(found, config, b=Offline("down")).strays == ["gone"]


def test_a_key_that_the_config_no_longer_lists_is_revoked():
    assert make_plans(fleet("b"), {"server": SERVER})["server"].revoked == ["a"]


def test_a_jetsons_container_gets_the_gpu_and_must_use_it():
    spec = plan_of(Survey(machine(NANO, server="10.0.0.7 STREAM box.local"), engine(version=(20, 10, 7)))).spec
    assert (spec.runtime, spec.environment["MEADOW_GPU"]) == ("nvidia", "required")
    assert (spec.uid, spec.groups) == (1000, [4, 27, 44, 104, 999, 1000])
    assert spec.hosts == {"box.local": "10.0.0.7"}
    assert "seccomp=unconfined" in spec.security
    plain = plan_of(Survey(machine(PI), engine())).spec
    assert (plain.runtime, plain.security, plain.groups) == (None, ["no-new-privileges"], [4, 27, 999, 1000])


def test_a_host_without_docker_or_apt_is_refused():
    assert "no apt-get" in plan_of(Survey(machine(PC, programs=""))).message


def test_daemon_json_keeps_what_the_user_had():
    merged = json.loads(with_nvidia_runtime('{"data-root": "/ssd", "runtimes": {"kata": {}}}'))
    assert (merged["data-root"], list(merged["runtimes"])) == ("/ssd", ["kata", "nvidia"])
    assert list(json.loads(with_nvidia_runtime("\n"))) == ["runtimes"]
    for broken in ('{"a": 1,}', "[]"):
        with pytest.raises(MeadowError, match="is not valid"):
            with_nvidia_runtime(broken)


def test_what_a_newer_meadow_deployed_is_left_alone():
    with pytest.raises(InputError, match="newer Meadow"):
        parse_engine({}, [], [{"Names": ["/meadow.orchard.a"], "Labels": {"meadow.format": "3"}}])


def test_fleets_know_their_own_images():
    ours, theirs = fleet(), fleet(name="orchard-2", build={"registry": "registry.example/team"})
    names = [image_name(config, named_recipe("cpu-arm64", config.build)) for config in (ours, theirs)]
    assert [is_image_of(ours, name) for name in (*names, "meadow-orchard/notes:1")] == [True, False, False]
    assert is_image_of(theirs, names[1])
    assert image_name(ours, named_recipe("cpu-arm64", fleet(build={"packages": "scipy"}).build)) != names[0]


@pytest.fixture
def roll_out(monkeypatch):
    """Return a function that gives a rollout's order, with the work on each host left out."""

    def run(boards, fails=None):
        def apply(_, host, plan):
            if host.name in (fails or {}):
                raise fails[host.name]
            return Outcome("changed", "", {"image": plan.spec.image})

        monkeypatch.setattr(Rollout, "_apply", apply)
        monkeypatch.setattr(Switch, "learn_keys", lambda _: None)
        surveys = {name: Survey(machine(board), engine(runtimes=["nvidia"])) for name, board in boards.items()}
        pool = HostPool(fleet(*boards, deploy={"batch": 2}))
        rollout, waves = Rollout(pool, {"server": SERVER, **surveys}, watcher=None), []
        for wave in rollout.waves():
            waves.append(" ".join(wave))
            rollout.carry_out(wave)
        results = rollout.results()
        skipped = " ".join(name for name, result in results.items() if result.status == "skipped")
        return SimpleNamespace(waves=waves, skipped=skipped, status=exit_status(results))

    return run


BOARDS = {"a": PI, "b": PI, "c": NANO, "d": PI, "e": NANO}
BROKEN = MeadowError("broken", "", "gate")


@pytest.mark.parametrize(
    "fails, waves, skipped, status",
    [
        ({}, ["server", "a c", "b d", "e"], "", 0),
        ({"a": Offline("cut")}, ["server", "a c", "b", "d e"], "", 3),
        ({"c": BROKEN}, ["server", "a c"], "b d e", 1),
        ({"d": BROKEN}, ["server", "a c", "b d"], "e", 1),
        ({"server": Offline("cut")}, ["server"], "a b c d e", 1),
        ({"server": BROKEN}, ["server"], "a b c d e", 1),
    ],
)
def test_canaries_go_first_and_a_failure_stops_the_rest(roll_out, fails, waves, skipped, status):
    assert roll_out(BOARDS, fails) == SimpleNamespace(waves=waves, skipped=skipped, status=status)


def test_an_unsupported_board_stops_the_rollout_before_it_begins(roll_out):
    assert roll_out({"a": PI, "b": PI | {"bits": "32"}}) == SimpleNamespace(waves=[], skipped="server a", status=2)


@pytest.mark.parametrize(
    "days, steps, levels",
    [(400, [], []), (300, [Step.RENEW], []), (100, [Step.RENEW], ["warning"]), (-1, [Step.RENEW], ["error"])],
)
def test_a_certificate_near_its_end_is_renewed_and_no_device_is_touched(days, steps, levels):
    current = container("server", make_plans(fleet(), {"server": SERVER})["server"].spec.digest)
    server = replace(SERVER, engine=engine(current, architecture="amd64"), current=current)
    plans = make_plans(fleet(), {"server": replace(server, certificate_left=timedelta(days)), "a": deployed()})
    assert (plans["server"].steps, plans["a"].steps) == (steps, [])
    assert [finding.level for finding in certificate_findings(timedelta(days))] == levels


@pytest.mark.parametrize(
    "owner, uid, warnings", [("", 10001, []), ("0 0", 10001, []), ("7 8\n/data", 7, []), ("0 0\n/data", 0, ["root"])]
)
def test_a_root_login_runs_as_root_only_for_data_that_nobody_else_may_read(owner, uid, warnings):
    plan = plan_of(Survey(machine(PI, ids="0 0 0", data_owner=owner), engine()))
    assert (plan.spec.uid, plan.spec.groups, [finding.code for finding in plan.warnings]) == (uid, [], warnings)


def test_a_devices_limit_on_cached_features_reaches_its_container():
    found, devices = Survey(machine(PI), engine()), {"a": {"ssh": "a", "data": "/data/cam", "feature_cache_mb": 0}}
    assert plan_of(found, fleet(devices=devices)).spec.environment["MEADOW_FEATURE_CACHE_MB"] == "0"
    assert "MEADOW_FEATURE_CACHE_MB" not in plan_of(found).spec.environment
