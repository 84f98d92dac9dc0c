"""The pins of `plan` and `deploy`, on boards that are only facts. tests/lab/test_pinned_fleet.py has real ones."""

from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from fleet.config.sections import Fleet
from fleet.deploy import pinning
from fleet.deploy.fleet_id import held_fleet_id
from fleet.deploy.pin_findings import pin_findings
from fleet.deploy.plan import Step, make_plans
from fleet.deploy.rollback import require_same_pins
from fleet.errors import Offline
from fleet.facts.pin_state import PinState
from fleet.facts.survey import Survey
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from meadow.errors import MeadowError
from meadow.keys import public_line
from meadow.signing.sshsig import fingerprint
from tests.fleet.boards import PC, PI, container, engine, machine


def new_key():
    return public_line(ec.generate_private_key(ec.SECP256R1())).decode().strip()


ANN, BOB = new_key(), new_key()


def config(names="abc", operators=(ANN, BOB), **device):
    devices = {name: {"ssh": name, "data": "/data/cam", **device} for name in names}
    signed = {"signed_jobs": True, "operators": list(operators)} if operators else {}
    server = {"ssh": "box", "address": "box.local"}
    return Fleet.model_validate({"name": "orchard", "server": server, "devices": devices} | signed)


class Boards(dict):
    """Each board's PinState. A deploy gives a board its container and key, and enrols that key, as the rollout does."""

    def __init__(self):
        self.offline, self.enrolled, self.writes = set(), {}, 0

    def read(self, pool, names):
        return {name: Offline("no answer") if name in self.offline else self.get(name, PinState()) for name in names}

    def change(self, name, **facts):
        self[name], self.writes = replace(self.get(name, PinState()), **facts), self.writes + 1

    def run(self, fleet, only=None, deploys=True):
        states = self.read(None, only or fleet.devices)
        surveys = {
            name: Survey(machine(PI), current=each.container) if isinstance(each, PinState) else each
            for name, each in states.items()
        }
        server = Survey(machine(PC, identity="server"), keys={n: key.encode() for n, key in self.enrolled.items()})
        pins = pinning.Pinning(HostPool(fleet), {"server": server, **surveys})
        results = outcomes({n: Outcome("unchanged", "") if isinstance(e, PinState) else e for n, e in states.items()})
        if not deploys:
            return pins.planned(results)
        pins.apply()
        for name in states.keys() - self.offline:
            kind = {"is_pinned": fleet.is_pinned(name), "takes_signed_jobs": fleet.signed_jobs}
            self.enrolled[name] = key = states[name].key or new_key()
            started = {"container": replace(container(name), **kind), "key": key, "has_volume": True}
            self[name] = replace(self.get(name, PinState()), **started)
        pins.apply()
        return pins.reported(results)

    def plan(self, fleet, only=None):
        return self.run(fleet, only, deploys=False)


@pytest.fixture
def boards(monkeypatch):
    boards = Boards()
    monkeypatch.setattr(pinning, "read_pin_states", boards.read)
    monkeypatch.setattr(pinning, "write_pins", lambda host, _, pins: boards.change(host.name, stored=pins))
    monkeypatch.setattr(pinning, "start_ledger", lambda host, _: boards.change(host.name, has_ledger=True))
    monkeypatch.setattr(pinning, "mark_ledger", lambda host, _: boards.change(host.name, ledgers={host.name}))
    return boards


def said(result):
    return "\n".join(result.lines)


def test_a_first_deploy_pins_the_keys_that_the_devices_make_and_a_second_changes_nothing(boards):
    fleet = config(privacy_budget=10, require="privacy")
    planned = boards.plan(fleet)["a"].lines
    assert {"- add a, b, c to its roster", f"- trust the operator {fingerprint(ANN)}"} < set(planned)
    assert boards.writes == 0
    assert boards.run(fleet)["a"].lines == planned
    for name, board in boards.items():
        assert board.pins.roster == {each: boards[each].key for each in "abc"}
        assert (board.pins.device, board.pins.privacy_budget, board.pins.require) == (name, 10, ["privacy"])
        assert (board.pins.fleet, board.has_ledger) == (boards["a"].pins.fleet, True)

    boards.writes, on_another_laptop = 0, config("cba", [f"{BOB} bob@home", ANN], privacy_budget=10, require="privacy")
    for results in (boards.plan(on_another_laptop), boards.run(on_another_laptop)):
        assert {(each.status, said(each)) for each in results.values()} == {("unchanged", "")}
    assert boards.writes == 0


def test_no_key_comes_from_the_server(boards):
    boards.run(config("ab"))
    boards.enrolled |= {"a": new_key(), "b": new_key(), "c": new_key()}
    boards.offline = {"b", "c"}
    boards.run(config("abcd"))
    assert boards["a"].pins.roster == boards["d"].pins.roster == {name: boards[name].key for name in "abd"}


def test_devices_that_a_revocation_misses_are_named(boards):
    boards.run(config())
    fleet, boards.offline = config(operators=[ANN]), {"b"}
    assert boards.plan(fleet)["a"].lines == [f"- revoke the operator {fingerprint(BOB)}"]
    results = boards.run(fleet, only="ab")
    assert [BOB in boards[name].pins.operators for name in "abc"] == [False, True, True]
    assert [results[name].status for name in "abc"] == ["changed", "offline", "warning"]
    assert all("still trusts" in said(results[name]) and fingerprint(BOB) in said(results[name]) for name in "bc")
    found = pin_findings(fleet, boards.read(None, "abc"), "abc")
    assert {name: each.level for name, (each,) in found.items()} == {"c": "error"}


def test_a_replaced_board_joins_the_same_fleet_with_a_new_key_and_no_fresh_budget(boards):
    boards.run(fleet := config(privacy_budget=3))
    identity = boards.pop("b").pins.fleet
    assert "fleet ledger b --spent" in said(boards.plan(fleet)["b"])
    results = boards.run(fleet)
    assert results["a"].lines == ["- pin the new key of b"]
    assert (boards["b"].pins.fleet, boards["c"].pins.roster["b"]) == (identity, boards["b"].key)
    assert "fleet ledger b --spent" in said(boards.run(fleet)["b"])  # though every roster now has its new key
    assert not boards["b"].has_ledger


@pytest.mark.parametrize("name", ["a", "renamed"])
def test_a_device_that_is_removed_and_added_gets_no_fresh_budget(boards, name):
    boards.run(config("a", operators=(), privacy_budget=3))
    boards[name] = PinState(ledgers=boards.pop("a").ledgers)
    boards.enrolled.clear()
    assert "declines to train" in said(boards.run(config([name], operators=(), privacy_budget=3))[name])
    assert not boards[name].has_ledger


def test_pins_that_the_server_could_have_planted_are_not_believed(boards):
    boards.run(config("a"))
    planted = boards["a"].pins.model_copy(update={"roster": {"b": new_key()}})
    boards.run(config("a", operators=(), require="privacy"))
    boards.change("a", stored=planted)
    boards.offline = {"b"}
    boards.run(config("ab"))
    assert boards["a"].pins.fleet != planted.fleet
    assert list(boards["a"].pins.roster) == ["a"]


def test_the_identity_is_that_of_most_devices(boards):
    boards.run(config())
    identity = boards["a"].pins.fleet
    boards.change("c", stored=boards["c"].pins.model_copy(update={"fleet": "another"}))
    assert (held_fleet_id(boards), held_fleet_id(boards.read(None, "ac"))) == (identity, None)
    assert "replace the fleet's identity" in said(boards.run(config())["c"])
    assert boards["c"].pins.fleet == identity


def test_lifting_and_damage_are_never_silent(boards):
    boards.run(fleet := config(privacy_budget=3))
    boards.change("b", stored=None)
    assert [each.code for each in pin_findings(fleet, boards, "abc")["b"]] == ["pins_damaged"]
    assert "missing or damaged" in said(boards.run(fleet)["b"])
    assert boards.plan(config(privacy_budget=30))["a"].lines == ["- raise its privacy_budget from 3 to 30"]
    lifted = ["- lift signed_jobs: the server can run any code", "- lift its privacy_budget of 3"]
    assert boards.plan(config(operators=()))["a"].lines == boards.run(config(operators=()))["a"].lines == lifted


def test_a_fleet_without_pins_is_asked_nothing_more(boards, monkeypatch):
    monkeypatch.delattr(pinning, "read_pin_states")
    assert boards.run(config(operators=())) == dict.fromkeys("abc", Outcome("unchanged", ""))


def test_signed_jobs_take_a_new_container_and_no_image_from_before():
    def plan(fleet, found):
        return make_plans(fleet, {"server": Survey(machine(PC), engine()), "a": found})["a"]

    plain = plan(config("a", operators=()), Survey(machine(PI), engine())).spec
    current = container("a", plain.digest)
    signed = plan(config("a"), Survey(machine(PI), engine(current, images=[plain.image]), current))
    assert signed.steps == [Step.SEND, Step.REPLACE]
    assert signed.spec.command == [*plain.command, "--pins=/state/pins.json"]


def test_a_rollback_lifts_no_pin_even_with_a_config_that_has_none():
    plain = container("a")
    floor = replace(plain, is_pinned=True)
    signed = replace(floor, takes_signed_jobs=True)
    for current, previous in [(signed, plain), (signed, floor), (floor, plain)]:
        with pytest.raises(MeadowError, match="would lift"):
            require_same_pins(config(operators=()), "a", current, previous)
    with pytest.raises(MeadowError, match="may have changed its pins"):
        require_same_pins(config(), "a", plain, signed)
    require_same_pins(config(), "a", signed, signed)
