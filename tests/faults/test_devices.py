"""Devices crash, freeze, fill up, come and go."""

import time

import pytest

from tests.faults.field import docker

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(1500)]


@pytest.fixture
def a(field):
    return field.devices["a"]


@pytest.fixture
def b(field):
    return field.devices["b"]


def test_a_trainer_that_is_killed_crashes_or_hangs_is_reported_and_restarted(train, a, measured):
    (run := train(deadline=30)).advance()
    faults = {
        "hog": ("trainer_died", "a: the trainer was killed, most likely for lack of memory. Lower training.batch_size"),
        "crash": ("trainer_died", "a: the trainer was ended by SIGSEGV. Its log says why."),
        "hold": ("trainer_late", "a: the trainer did not finish in time. Raise training.deadline"),
    }
    for fault, (code, words) in faults.items():
        after = run.done()
        a.put(fault)
        measured(f"{fault}, to its report", run.wait_for_notice(words))
        a.clear_faults()
        measured(f"{fault}, from its report to a round with the device", run.wait_until_trained("a"))
        run.advance(2)
        assert set(run.parts("a", after)) == {code, "trained"}
    assert set(run.parts("b")) == {"trained"}


@pytest.mark.parametrize("doing", ["receiving", "training", "uploading"])
def test_a_node_that_restarts_is_back_in_the_same_round(field, train, a, b, doing, measured):
    (run := train()).advance()
    if doing == "receiving":
        b.hold()
        run.wait(lambda: b'"a": "done"' in run.read("logs/progress.json"))
        field.server.limit_rate("1mbit")
        b.release()
        a.wait_for_traffic("rx")
    else:
        a.hold()
    if doing == "uploading":
        a.limit_rate("500kbit")
        a.release()
        a.wait_for_traffic("tx")
    a.do("kill")
    joins, started = a.log().count("Connected"), time.monotonic()
    field.server.clear_faults()
    a.clear_faults()
    run.wait(lambda: a.log().count("Connected") > joins)
    measured(f"restarted while {doing}, to being online", time.monotonic() - started)
    run.advance()
    measured(f"restarted while {doing}, to the round's end", time.monotonic() - started)
    run.advance(2)
    assert set(run.parts("a")) == {"trained"}


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_device_that_vanishes_or_freezes_in_mid_upload_is_left_out(train, a, fault, measured):
    (run := train()).advance()
    a.hold()
    a.limit_rate("500kbit")
    a.release()
    a.wait_for_traffic("tx")
    a.do(fault)
    measured(f"{fault} in mid-upload, to the round's end", run.advance())
    run.advance(3)
    a.clear_faults()
    run.wait_until_trained("a")
    assert set(run.parts("a")) == {"trained", "offline"}
    assert set(run.parts("b")) == {"trained"}


def test_a_slow_device_is_left_out_on_time_and_builds_no_backlog(train, a, measured):
    (run := train(deadline=15)).advance(2)
    a.put("slow", b"5")
    after = run.done() + 2
    run.wait(lambda: run.done() >= after + 3)
    assert set(run.parts("a", after)) <= {"late", "trainer_late"}
    measured("the longest round with a slow device and a 15 s deadline", max(x["seconds"] for x in run.lines()[after:]))
    a.clear_faults()
    after = run.done()
    run.wait_until_trained("a")
    assert run.parts("a", after).index("trained") <= 3


def test_too_few_devices_pause_the_run_until_they_return(train, a, measured):
    (run := train(min_devices=2)).advance()
    a.do("stop")
    run.wait_for_notice("needs 2 device(s) to train. Waiting for a: it is offline")
    assert b"paused" in run.read("logs/progress.json")
    a.do("start")
    measured("the missing device starts, to the next round", run.advance())
    assert set(run.parts("a")) == {"trained"}


def test_a_device_is_added_removed_and_added_again_in_mid_run(field, train, b, measured):
    (run := train()).advance()
    b.hold()
    after, c = run.done(), field.add("c")
    try:
        field.wait_until_online()
        b.release()
        measured("a device is added, to the end of its first round", run.wait(lambda: "trained" in run.parts("c")))
        assert run.parts("c", after).index("trained") == 2  # it joined with one round trained and one in progress
        c.hold()
        field.ask("revoke", name="c")
        measured("a device is removed, to the round's end", run.advance())
        c.release()
        run.wait(lambda: "has not accepted this device's key" in c.log().splitlines()[-1])
        run.advance(3)
        assert run.parts("c")[-1] == "unknown"
        field.enrol(c)
        run.wait_until_trained("c")
    finally:
        field.ask("revoke", name="c")
        field.devices.pop("c").do("kill")
    assert "starts again" not in run.notices()


def test_a_device_with_a_full_disk_says_so_and_joins_once_it_has_room(train, a, measured):
    a.sh("rm -rf /state/cache")
    a.fill_disk()
    a.do("restart")
    run = train(min_devices=2)
    run.wait(lambda: "and 0 MB are free. Free some space" in run.notices())
    a.clear_faults()
    measured("a device's disk has room, to the first round", run.advance())
    a.fill_disk()
    a.do("restart")
    run.advance(3)
    assert set(run.parts("a")) == {"trained"}


@pytest.mark.parametrize("clock", ["+60", "-1d", "@2000-01-01 00:00:00"])
def test_a_device_with_a_wrong_clock_trains(field, train, a, clock):
    a.sh("cp /usr/lib/*/faketime/libfaketimeMT.so.1 /state/faketime.so")
    wrong = [f"--env=FAKETIME={clock}", "--env=LD_PRELOAD=/state/faketime.so", "--env=FAKETIME_DONT_FAKE_MONOTONIC=1"]
    field.install(a, *wrong)
    try:
        assert abs(float(a.python("import time; print(time.time())")) - time.time()) > 50
        (run := train(rounds=3, min_devices=2)).finish()
    finally:
        field.install(a)
    assert run.parts("a") == ["trained"] * 3


def test_nan_from_a_real_trainer_is_rejected_by_name_and_changes_nothing(field, train, a):
    a.put("nan")
    poisoned = (run := train(rounds=3)).finish()
    assert (run.parts("a"), "a: its loss is NaN" in run.notices()) == (["rejected"] * 3, True)
    a.do("stop")
    assert train(rounds=3, grace=1).finish() == poisoned


def test_a_compressed_run_outlasts_restarts_on_both_sides(field, train, a):
    (run := train(rounds=16, min_devices=2, compression="int8")).advance(3)
    for machine in (a, field.server):
        machine.do("kill")
        machine.do("start")
        run.advance(3)
    run.finish()
    assert run.parts("a") == ["trained"] * 16
    costs = [line["devices"]["a"]["telemetry"] for line in run.lines()]
    assert costs[-2]["bytes_received"] + costs[-2]["bytes_sent"] < 0.27 * 2 * 4 * len(run.finish())


def test_after_a_run_the_trainer_ends_and_the_next_run_starts_another(train, a, measured):
    (run := train(rounds=2)).finish()
    measured("a run ends, to its trainer's end", run.wait(lambda: b"trainer/" not in docker("top", a.container)))
    (run := train(rounds=2)).finish()
    assert run.parts("a") == ["trained"] * 2
