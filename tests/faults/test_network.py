"""Slow, lossy and broken links."""

import ipaddress
import time

import pytest

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(1500)]


def test_a_run_finishes_at_one_megabit_with_a_tenth_of_the_packets_lost(field, train, measured):
    for machine in (field.server, *field.devices.values()):
        machine.limit_rate("1mbit")
        machine.sh("ip link set eth0 gso_max_segs 1")  # so that what is lost is one packet, as on a wire
        machine.filter("numgen random mod 10 == 0 drop")
    (run := train(rounds=3, min_devices=2)).finish(limit=1200)
    measured("a round of 0.6 MB at 1 Mbit/s with 10% loss", run.lines()[1]["seconds"])
    assert run.parts("a") == run.parts("b") == ["trained"] * 3


def test_a_run_outlasts_a_partition_of_two_minutes(field, train, measured):
    (run := train(rounds=20, min_devices=2)).advance(2)
    field.server.filter("drop")
    time.sleep(120)
    assert "Waiting for a, b: it is offline" in run.notices()
    field.server.clear_faults()
    measured("the partition ends, to the next round", run.advance())
    run.finish()


@pytest.mark.parametrize("how", ["drop", "reject with tcp reset"])
def test_a_run_finishes_where_idle_connections_are_cut(field, train, how, measured):
    """They are cut after 2 s of silence, which is less than a round's training or the time between heartbeats."""
    field.server.sh(
        "nft 'table inet faults { set live { type ipv4_addr . inet_service; flags dynamic; timeout 2s; }; }'"
    )
    peer = "ip saddr . tcp sport"
    field.server.filter(f"tcp dport 8443 tcp flags != syn {peer} != @live {how}; update @live {{ {peer} }}")
    field.devices["a"].put("slow", b"0.5")
    (run := train(rounds=4, min_devices=2)).finish(limit=1200)
    measured(f"a round of 3 s, where idle connections {how}", run.lines()[2]["seconds"])
    assert run.parts("a") == ["trained"] * 4


def test_a_device_whose_address_changes_needs_nothing(field, train, measured):
    (run := train(min_devices=2)).advance()
    old = ipaddress.ip_interface((a := field.devices["a"]).sh("ip -4 -brief address show eth0").split()[-1])
    new = f"{old.ip + 100}/{old.network.prefixlen}"
    a.sh(f"ip address del {old} dev eth0 && ip address add {new} dev eth0")
    measured("a device's address changes, to the round after next", run.advance(2))
    assert set(run.parts("a")) == {"trained"}
