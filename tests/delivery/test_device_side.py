"""The models folder under crashes and a full disk, archives, and the weights that a device keeps."""

import io
import itertools
import shutil
import subprocess
import sys
import tarfile
import threading
from contextlib import suppress

import numpy as np
import psutil
import pytest

from meadow.client.device_store import KEPT_RUNS, DeviceStore
from meadow.delivery.archive import unpack
from meadow.delivery.checks import Finished
from meadow.delivery.programs import run_program
from meadow.errors import MeadowError
from meadow.export.personal_weights import read_personal_weights
from meadow.files import locked
from tests.delivery.boards import Board, reading
from tests.support import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="devices run Linux")


@pytest.mark.processes
@pytest.mark.parametrize("fault", ["kill -9 $PPID", "echo No space left on device >&2; exit 1"])
def test_current_stays_whole_whichever_step_of_the_switch_is_killed_or_fails(fleet, commands, fault):
    a, left = fleet.add("a"), commands / "left"
    a.publish("zero")
    fleet.publish("zero")
    for name in ("sync", "ln", "mv"):
        real = "true" if name == "sync" else shutil.which(name)
        count = f"read n <{left}; echo $((n - 1)) >{left}"
        (commands / name).write_text(f'#!/bin/sh\n{count}; [ $n != 0 ] || {{ {fault}; exit; }}\nexec {real} "$@"')
        (commands / name).chmod(0o755)
    with reading(a.models):
        for step in itertools.count():
            before = a.serves
            fleet.publish(run := f"run-{step}")
            left.write_text(str(step))
            if fleet.deliver() == {"a": "changed"}:
                break
            assert a.serves in (before, run)
            fleet.deliver()
            assert (a.serves, a.folder.read().versions[a.folder.current().before].facts["run"]) == (run, before)
    assert step == 5


def test_a_switch_waits_for_the_folders_lock(tmp_path):
    board = Board(tmp_path / "models")
    with locked(board.models):
        (publishing := threading.Thread(target=board.publish, args=["one"])).start()
        publishing.join(0.2)
        assert not (board.models / "current").exists()
    publishing.join()
    assert board.serves == "one"


def test_a_check_that_hangs_is_ended(commands, monkeypatch):
    (python := commands / "python").write_text(f"#!/bin/sh\necho $$ >{commands}/pid; exec sleep 600")
    python.chmod(0o755)
    monkeypatch.setenv("MEADOW_TRAINER_PYTHON", str(python))
    with pytest.raises(subprocess.TimeoutExpired):
        run_program("check.py", [], 0.2)
    with suppress(psutil.NoSuchProcess, FileNotFoundError, ValueError):  # it has gone, or had not yet begun
        check = psutil.Process(int((commands / "pid").read_text()))
        wait_for(lambda: check.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    "name, kind",
    [
        ("../outside", tarfile.REGTYPE),
        ("ABSOLUTE", tarfile.REGTYPE),
        ("./.before", tarfile.REGTYPE),
        ("link", tarfile.SYMTYPE),
        ("link", tarfile.LNKTYPE),
        ("pipe", tarfile.FIFOTYPE),
    ],
)
def test_an_archive_may_hold_only_plain_files_inside_its_folder(tmp_path, name, kind):
    member = tarfile.TarInfo(name.replace("ABSOLUTE", str(tmp_path / "outside")))
    member.type, member.linkname = kind, ".."
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as packed:
        packed.addfile(member)
    with pytest.raises(MeadowError, match="no part of an export"):
        unpack(io.BytesIO(archive.getvalue()), tmp_path / "model")
    assert not [*(tmp_path / "model").iterdir(), *tmp_path.glob("outside")]


def test_under_privacy_a_failed_conversion_tells_the_server_no_figure(fleet, monkeypatch, caplog):
    board, error = fleet.add("a"), {"code": "parity", "message": "it differs from the trainer by 0.4321"}
    DeviceStore(board.models.parent / "runs").mark_private("new")
    monkeypatch.setattr("meadow.delivery.receiver.run_program", lambda *_: Finished(1, {"error": error}, ""))
    fleet.publish("new", {"personal": {"a": {"withheld": "privacy"}}})
    assert fleet.deliver() == {"a": "failed"} and fleet.result["devices"]["a"]["error"]["code"] == "not_converted"
    assert "0.4321" in caplog.text and "0.4321" not in str(fleet.result)


def test_the_weights_of_a_published_personal_model_outlive_later_runs_and_a_resume(tmp_path):
    board = Board(tmp_path / "models")
    store, weights = DeviceStore(tmp_path / "runs", models=board.models), np.arange(3, dtype="<f4").tobytes()
    store.save_personal("00", "a", 1, weights, {})
    board.publish("00", personal=True)
    for number in (2, 3):
        store.discard_personal("00", "a")
        store.save_personal("00", "a", number, bytes(12), {})
    for run in range(1, KEPT_RUNS + 2):
        store.save_personal(f"{run:02}", "a", 1, bytes(12), {})
    assert [read_personal_weights(store.personal_path("00", "a"), number) for number in (1, 3)] == [weights, bytes(12)]
    assert not (store.folder / "01").exists()
