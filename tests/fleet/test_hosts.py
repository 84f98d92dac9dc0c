"""The scripts that run on hosts, on this machine's shell."""

import io
import os
import time
import uuid
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from fleet import exec_rpc
from fleet.config.sections import Fleet
from fleet.deploy.guard import changing, refuse_during_run
from fleet.facts.data_mount import exposure
from fleet.facts.survey import look_at_machine
from fleet.hosts import throttle
from fleet.hosts.lock import fleet_lock
from fleet.hosts.pool import HostPool
from meadow.errors import MeadowError
from tests.fleet.boards import container, engine

AWKWARD = 'it\'s "a" $(touch ran) `touch ran` *; \\ & -x é'


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return HostPool(Fleet()).this_machine


def test_arguments_reach_a_script_unchanged(here):
    assert here.run('printf "%s|" "$@"', AWKWARD, "", "a\nb").output == f"{AWKWARD}||a\nb|"
    assert not Path("ran").exists()


def test_a_script_gets_its_input_and_gives_its_status(here):
    assert here.run("wc -c | tr -d ' '; echo no >&2; exit 7", feed=[bytes(3_000_000)]) == (7, "3000000\n", "no\n")
    assert here.run("exit 4", feed=[bytes(3_000_000)]).status == 4


def test_silence_has_a_limit(here):
    with pytest.raises(MeadowError, match="stopped answering"):
        here.run("exec sleep 600", limit=0.05)


def test_data_is_found_however_its_path_is_written(here, tmp_path):
    (folder := tmp_path.resolve() / AWKWARD).mkdir()
    assert look_at_machine(here, str(folder)).data == "empty"
    (folder / "a.npz").touch()
    for given in (str(folder), f"~/{AWKWARD}/", AWKWARD):
        found = look_at_machine(here, given)
        assert (found.data, found.data_path, found.uid) == ("folder", str(folder), os.getuid())
    assert [look_at_machine(here, f"{folder}/{name}").data for name in ("a.npz", "b/c")] == ["file", "missing"]
    assert not Path("ran").exists()


def test_any_folder_with_ssh_keys_in_it_is_too_much_to_mount(here, tmp_path):
    (folder := tmp_path / "service").mkdir()
    (folder / "a.npz").touch()
    (tmp_path / "link.npz").symlink_to(folder / "a.npz")
    spellings = ("service", "service/a.npz", "~/link.npz")
    assert not any(exposure(look_at_machine(here, data)) for data in spellings)
    (folder / ".ssh").mkdir()
    assert all(exposure(look_at_machine(here, data)) for data in spellings)


def test_a_lock_names_its_holder_and_expires(here):
    lock = Path("/tmp/meadow-locks", slug := f"test-{uuid.uuid4().hex}")
    with fleet_lock(here, slug, "deploy"):
        holder = rf"locked by \S+@\S+, for deploy since .*process {os.getpid()}"
        with pytest.raises(MeadowError, match=holder), fleet_lock(here, slug, "down"):
            pass
        os.utime(lock, (0, time.time() - 600))
        with fleet_lock(here, slug, "rollback"):
            assert "for rollback" in lock.read_text()
    assert not lock.exists()


def test_a_lost_lock_stops_the_work_and_fails_the_command():
    pool, touched = HostPool(Fleet(name=f"test-{uuid.uuid4().hex}")), []
    lock = Path("/tmp/meadow-locks", pool.fleet.slug)
    with pytest.raises(MeadowError, match="lock on the fleet was lost"), changing(pool, "deploy"):
        pool.each(["server"], lambda _: touched.append("before"))
        lock.write_text("another operator, since ours expired")
        after = pool.each(["server"], lambda _: touched.append("after"))
    assert (touched, after["server"].code) == (["before"], "lock_lost")
    assert "another operator" in lock.read_text()
    lock.unlink()


@pytest.mark.parametrize(
    "state, prefix, answer, refusal",
    [
        ("running", "meadow", {"run": {"id": "a", "status": "completed"}}, None),
        ("running", "meadow", {"run": {"id": "a", "status": "running"}}, "the run a is training"),
        ("running", "meadow-next", {"run": {"id": "a", "status": "running"}}, "the run a is training"),
        ("running", "meadow", None, "cannot say whether a run is training"),
        ("restarting", "meadow", None, None),
        ("exited", "meadow", None, None),
    ],
)
def test_only_a_server_that_is_stopped_or_says_so_is_not_training(monkeypatch, state, prefix, answer, refusal):
    def ask(*_):
        if answer is None:
            raise MeadowError("it gave no answer", "", "host")
        return answer

    monkeypatch.setattr(exec_rpc, "look_at_engine", lambda *_: engine(container("server", state=state, prefix=prefix)))
    monkeypatch.setattr(exec_rpc.Program, "ask", ask)
    with pytest.raises(MeadowError, match=refusal) if refusal else nullcontext():
        refuse_during_run(HostPool(Fleet()))


def test_a_users_own_docker_service_is_seen(here, tmp_path):
    assert not look_at_machine(here).docker_is_rootless
    (unit := tmp_path / ".config/systemd/user/docker.service").parent.mkdir(parents=True)
    unit.touch()
    found = look_at_machine(here)
    assert (found.docker_is_rootless, found.rootless_at_boot, found.home) == (True, False, str(tmp_path.resolve()))


def test_the_bandwidth_cap_is_for_all_transfers_together(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    fake = SimpleNamespace(monotonic=lambda: clock.now, sleep=lambda span: setattr(clock, "now", clock.now + span))
    monkeypatch.setattr(throttle, "time", fake)
    cap, sent = throttle.Throttle(1000), []
    list(zip(*(cap.pieces(io.BytesIO(bytes(3000)), sent.append) for _ in range(2)), strict=True))
    assert (sum(sent), clock.now) == (6000, pytest.approx(106))
