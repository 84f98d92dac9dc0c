"""The protocol of secure aggregation by itself, with no transport and no model."""

import itertools
import json
import random

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from meadow.errors import MeadowError
from meadow.keys import public_line
from meadow.pins import Identity, Pins
from meadow.secure_sum import graph, masks, shamir
from meadow.secure_sum.aggregator import Aggregator, BadReply, BadShares, TooFewDevices
from meadow.secure_sum.participant import Participant
from meadow.secure_sum.session import Session, model_digest, phases

MODEL = model_digest(b"weights", {})
SESSION = Session(run="run", round=1, purpose="train", attempt="a", model=MODEL, min_devices=3)
LENGTH = 5


class Sum:
    def __init__(self, folder, count, signed=True):
        keys = {f"d{number}": ec.generate_private_key(ec.SECP256R1()) for number in range(count)}
        roster = {name: public_line(key).decode() for name, key in keys.items()}
        self.identities = {
            name: Identity(folder / name, Pins(device=name, signed_jobs=signed, roster=roster), key)
            for name, key in keys.items()
        }
        self.vectors = dict(zip(keys, np.random.default_rng(0).integers(0, 2**64, (count, LENGTH), "u8"), strict=True))
        self.signed = signed
        self.begin(SESSION)

    def begin(self, session, names=None):
        self.devices = {name: Participant(session, self.identities[name], name) for name in names or self.identities}
        self.server = Aggregator(session, self.devices, LENGTH, self.signed)

    def ask(self, name, **changes):
        message, device = json.loads(json.dumps(self.server.message_for(name))) | changes, self.devices[name]
        if self.server.phase == "mask":
            return device.mask(message, self.vectors[name], MODEL)
        return getattr(device, self.server.phase)(message), None

    def run(self, until=None, leaving=(), reload=False):
        while self.server.phase != until:
            for name in self.server.asked:
                if dict(leaving).get(name) != self.server.phase:
                    self.server.receive(name, *self.ask(name))
                if reload:
                    self.devices[name] = Participant.load(self.devices[name].dump(), self.identities[name])
            self.server.close_phase()
        return self

    def is_right(self):
        return (self.server.total() == np.sum([self.vectors[name] for name in self.server.survivors], 0)).all()


def refused(code, step, *arguments, **changes):
    with pytest.raises(MeadowError) as caught:
        step(*arguments, **changes)
    assert caught.value.code == code, caught.value.message


def test_shamir_gives_the_shares_of_rfc_9591():
    """The vectors are those of FROST(P-256, SHA-256)."""
    secret = 0x8BA9BBA2E0FD8C4767154D35A0B7562244A4AAF6F36C8FB8735FA48B301BD8DE
    coefficient = 0x80F25E6C0709353E46BFBE882A11BDBB1F8097E46340EB8673B7E14556E6C3A4
    shares = {
        1: 0x0C9C1A0FE806C184ADD50BBDCAC913DDA73E482DAF95DCB9F35DBB0D8A9F7731,
        2: 0x8D8E787BEF0FF6C2F494CA45F4DAD198C6BEE01212D6C84067159C52E1863AD5,
        3: 0x0E80D6E8F6192C003B5488CE1EEC8F5429587D48CF001541E713B2D53C09D928,
    }
    assert shamir.shares_of([secret, coefficient], shares) == shares
    assert {shamir.combine(dict(pair)) for pair in itertools.combinations(shares.items(), 2)} == {secret}


def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not():
    shares = shamir.split(42, 4, range(1, 8)).items()
    assert {shamir.combine(dict(some)) for some in itertools.combinations(shares, 4)} == {42}
    assert 42 not in {shamir.combine(dict(some)) for some in itertools.combinations(shares, 3)}


def test_a_mask_depends_on_every_byte_of_its_secret_and_never_repeats():
    made = []
    for secret in (bytes(32), *(bytes(at) + b"\1" + bytes(31 - at) for at in range(32))):
        made.append(np.zeros(4 if made else 2 * masks.AT_ONCE + 1, "u8"))
        masks.add_mask(made[-1], secret, b"")
    assert len(np.unique(words := np.concatenate(made))) == len(words)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_the_sum_is_exact_when_a_third_drop_out_in_any_phase(tmp_path, signed, seed):
    total, chance = Sum(tmp_path, 9, signed), random.Random(seed)
    leaving = {name: chance.choice(phases(signed)) for name in chance.sample(sorted(total.devices), 3)}
    assert total.run(leaving=leaving, reload=seed % 2).is_right()
    too_early = {name for name, phase in leaving.items() if phase in ("advertise", "share", "mask")}
    assert set(total.server.survivors) == total.devices.keys() - too_early


def test_a_large_fleet_masks_with_its_neighbours_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "REACH", 4)
    total = Sum(tmp_path, 20).run("mask", leaving={"d1": "share"})
    assert len(total.server.message_for("d0")["sealed"]) <= 8
    assert total.run(leaving={"d2": "mask", "d3": "confirm", "d4": "unmask"}).is_right()


def test_a_ring_that_falls_apart_hides_nothing(monkeypatch):
    monkeypatch.setattr(graph, "REACH", 3)
    ring = graph.Graph(SESSION, {str(number): "" for number in range(30)})

    def without(*points):
        return {name for name, point in ring.points.items() if point not in points}

    assert ring.hides(without(1, 2, 3))
    assert not ring.hides(without(1, 2, 3, 15, 16, 17))
    assert not ring.hides(without(1, 2, 3, 5, 6))  # the fourth has one neighbour left


@pytest.mark.parametrize("phase", ["advertise", "share", "mask", "confirm"])
def test_two_devices_are_never_summed(tmp_path, phase):
    with pytest.raises(TooFewDevices):
        Sum(tmp_path, 3).run(leaving={"d0": phase})


def test_a_device_refuses_a_sum_of_too_few(tmp_path):
    total = Sum(tmp_path, 4).run("share")
    refused("too_few_peers", total.ask, "d0", keys=dict([*total.server.message_for("d0")["keys"].items()][:2]))
    refused("too_few_peers", total.run("mask").ask, "d0", sharers=["d0", "d1"])
    refused("too_few_peers", total.run("mask").ask, "d0", sharers=["d0", "d1", "d1"])
    refused("too_few_peers", total.run("confirm").ask, "d0", survivors=["d0", "d1"])


def test_a_request_that_comes_again_never_puts_two_updates_under_one_mask(tmp_path):
    total = Sum(tmp_path, 3).run("mask")
    first = total.ask("d0")[1]
    assert (total.ask("d0")[1] == first).all() and (first != total.vectors["d0"]).all()
    total.vectors["d0"] = total.vectors["d0"] + np.uint64(1)
    refused("mask_used", total.ask, "d0")


@pytest.mark.parametrize("signed", [False, True])
def test_a_device_never_gives_both_shares(tmp_path, signed):
    total = Sum(tmp_path, 4, signed).run("unmask")
    refused("both_shares", total.ask, "d0", dropped=["d3"])
    assert total.ask("d0") == total.ask("d0")
    refused("both_shares", total.ask, "d0", survivors=["d0", "d1", "d2"], dropped=["d3"])


def test_devices_that_were_told_of_different_survivors_unmask_nothing(tmp_path):
    total = Sum(tmp_path, 4).run("confirm")
    for name in total.devices:
        told = {"survivors": ["d0", "d1", "d2"]} if name in ("d0", "d1") else {}
        total.server.receive(name, *total.ask(name, **told))
    total.server.close_phase()
    refused("unconfirmed", total.ask, "d0", survivors=["d0", "d1", "d2"], dropped=["d3"])
    refused("unconfirmed", total.ask, "d3")


def test_a_device_that_masked_with_fewer_peers_is_not_unmasked(tmp_path):
    total = Sum(tmp_path, 4).run("mask")
    for name in total.devices:
        total.server.receive(name, *total.ask(name, **({"sharers": ["d0", "d1", "d2"]} if name == "d0" else {})))
    total.server.close_phase()
    refused("unconfirmed", total.ask, "d1")


def test_a_phase_cannot_be_skipped(tmp_path):
    device = Sum(tmp_path, 3).run("confirm").devices["d0"]
    refused("out_of_order", device.unmask, {"survivors": ["d0", "d1", "d2"], "dropped": [], "signatures": {}})


def test_keys_from_the_server_or_from_another_attempt_are_refused(tmp_path):
    total, invented = Sum(tmp_path, 3).run("share"), Sum(tmp_path, 4).run("share").server.message_for("d0")
    earlier = total.server.message_for("d0")
    total.begin(SESSION.model_copy(update={"attempt": "b"}))
    own = {"d0": total.run("share").server.message_for("d0")["keys"]["d0"]}
    for other in (invented, invented | {"keys": dict([*invented["keys"].items()][:3])}, earlier):
        refused("unknown_peer", total.ask, "d0", **other | {"keys": other["keys"] | own})
    refused("unknown_peer", Participant, SESSION, total.identities["d0"], "d1")


def test_devices_with_different_weights_make_no_sum(tmp_path):
    total, other = Sum(tmp_path, 3).run("share"), model_digest(b"weights", {"frozen": "other"})
    advert = Participant(SESSION.model_copy(update={"model": other}), total.identities["d2"], "d2").advertise({})
    honest = total.server.message_for("d0")
    endorsements = honest["endorsements"] | {"d2": {"model": other, "signature": advert["signature"]}}
    refused("other_weights", total.ask, "d0", keys=honest["keys"] | {"d2": advert["keys"]}, endorsements=endorsements)
    message = total.run("mask").server.message_for("d0")
    refused("other_weights", total.devices["d0"].mask, message, total.vectors["d0"], other)


@pytest.mark.parametrize("signed", [False, True])
def test_a_repeated_round_is_summed_only_over_the_same_devices(tmp_path, signed):
    total = Sum(tmp_path, 4, signed).run()
    total.begin(SESSION.model_copy(update={"attempt": "b"}))
    assert total.run().is_right()
    total.begin(SESSION.model_copy(update={"attempt": "c"}), ["d0", "d1", "d2"])
    refused("other_sum", total.run)


def test_a_wrong_share_gives_no_sum(tmp_path):
    total = Sum(tmp_path, 3).run("unmask")
    total.server.receive("d0", {"shares": total.ask("d0")[0]["shares"] | {"d2": "0" * 64}})
    total.server.receive("d1", *total.ask("d1"))
    with pytest.raises(BadShares):
        total.server.close_phase()


def test_a_malformed_reply_drops_its_device_alone(tmp_path):
    total = Sum(tmp_path, 4)
    for reply in (None, {"keys": 1}, total.ask("d0")[0] | {"keys": "0" * 128}):
        with pytest.raises(BadReply):
            total.server.receive("d0", reply)
    assert total.run(leaving={"d0": "advertise"}).is_right()
