"""The server loses its power, its processes or its disk."""

import random
import time

import pytest

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(1500)]
JOB = {"rounds": 40, "strategy": "fedadam"}


@pytest.fixture(scope="module")
def undisturbed(field):
    return field.train(**JOB).finish()


def test_after_power_cuts_it_resumes_by_itself_to_the_same_weights(field, train, undisturbed, measured):
    run, dice = train(**JOB), random.Random(0)
    for _ in range(3):
        run.advance(2)
        time.sleep(dice.random() / 3)
        field.server.do("kill")
        lines = run.lines()
        field.server.do("start")
        measured("power is back, to the next round", run.advance())
        assert run.lines()[: len(lines)] == lines
    assert run.finish() == undisturbed


def test_a_cut_in_mid_checkpoint_costs_one_round(field, train, undisturbed):
    (run := train(**JOB)).advance(2)
    field.devices["a"].hold()
    number = run.done() + 3
    draft = f"{run.folder}/checkpoints/.draft-round-{number:06}.npz"
    field.server.sh(f"mkfifo -m 666 {draft}")  # the write stands still once we stop reading
    field.devices["a"].release()
    field.server.sh(f"exec 3<{draft}; head -c 300000 <&3 >{draft}.half; sleep 30 <&3 >/dev/null 2>&1 &")
    field.server.do("kill")
    field.server.sh(f"mv {draft}.half {draft}; chown 10001 {draft}")
    assert run.done() == number - 1
    field.server.do("start")
    assert run.finish() == undisturbed
    assert ".draft" not in field.server.sh(f"ls -A {run.folder}/checkpoints")


def test_a_damaged_checkpoint_and_half_a_line_fall_back_and_say_so(field, train, undisturbed, measured):
    (run := train(**JOB)).advance(4)
    field.devices["a"].hold()
    field.server.do("kill")
    field.server.sh(f"cd {run.folder}; truncate -s -9 rounds.jsonl $(ls checkpoints/round* | tail -n 2)")
    whole = len(run.lines())
    field.devices["a"].release()
    field.server.do("start")
    measured("damaged files, to the next round", run.wait(lambda: len(run.lines()) > whole))
    assert run.finish() == undisturbed
    assert f"checkpoint of round {whole + 1} is damaged: going back to round {whole}" in run.notices()
    assert f"The line of round {whole + 1} is cut short" in run.notices()


def test_the_death_of_any_of_its_processes_is_survived(field, train, undisturbed, measured):
    run = train(**JOB)
    for process in ("round loop", "SuperLink", "nginx", "trainer"):
        run.advance(2)
        assert field.server.kill(process)
        measured(f"the server's {process} is killed, to the round after next", run.advance(2))
    assert run.finish() == undisturbed
    assert "round loop was ended by SIGKILL, and starts again" in run.notices()


def test_a_server_that_sleeps_carries_on(field, train, measured):
    (run := train(rounds=15)).advance(2)
    field.server.do("pause")
    time.sleep(75)  # past the minute after which Flower gives a run up
    field.server.do("unpause")
    measured("the server wakes, to the round after next", run.advance(2))
    run.finish()


def test_a_full_disk_is_named_damages_nothing_and_is_waited_out(field, train, undisturbed, measured):
    def is_paused():
        return "the disk is full" in "".join(field.ask("follow", run_id=run.id, position=[None, None])["notices"])

    (run := train(**JOB)).advance(2)
    field.devices["a"].hold()
    field.server.fill_disk()
    field.devices["a"].release()
    run.wait(lambda: "disk is full" in field.server.log())
    assert is_paused()
    field.server.do("kill")
    field.server.do("start")
    field.wait_until_online()
    assert field.ask("status")["now"]["activity"] == "Paused: the server's disk is full"
    lines = run.lines()
    field.server.clear_faults()
    measured("the server's disk has room, to the next round", run.advance())
    assert run.finish() == undisturbed
    assert run.lines()[: len(lines)] == lines
