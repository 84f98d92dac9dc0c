"""When a roster's files are read again."""

import os

import pytest

from meadow.keys import device_key, public_line
from meadow.server import roster as module
from meadow.server.roster import FEW, Roster


@pytest.fixture
def roster_of(tmp_path):
    def make(count):
        (roster := Roster(tmp_path / "roster")).folder.mkdir()
        line = public_line(device_key(tmp_path / "key"))
        for number in range(count):
            roster.path(str(number)).write_bytes(line)
        os.utime(roster.folder, (1000, 1000))
        assert len(roster.keys_if_due()) == count
        return roster

    return make


def test_a_small_roster_is_read_every_time(roster_of):
    (roster := roster_of(FEW)).path("0").write_bytes(b"")
    assert roster.keys_if_due()["0"] is None


def test_a_large_roster_is_read_at_once_after_a_removal_and_later_after_an_edit(roster_of, monkeypatch):
    monkeypatch.setattr(module, "READS_A_SECOND", 1e-3)
    (roster := roster_of(FEW + 5)).path("0").write_bytes(b"")
    assert roster.keys_if_due() is None
    monkeypatch.setattr(module, "READS_A_SECOND", 1e12)
    assert roster.keys_if_due()["0"] is None
    monkeypatch.setattr(module, "READS_A_SECOND", 1e-3)
    monkeypatch.setattr(module, "SETTLING", 600)
    roster.path("1").unlink()
    assert "1" not in roster.keys_if_due()
    changed = roster.folder.stat().st_mtime_ns
    roster.path("2").unlink()
    os.utime(roster.folder, ns=(changed, changed))  # as on a file system with a coarse clock
    assert "2" not in roster.keys_if_due()
