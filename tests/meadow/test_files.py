"""Replacing a file, while another process begins to replace it too."""

import pytest

from meadow import files


def test_a_finished_write_leaves_the_next_writer_s_draft(tmp_path, monkeypatch):
    path, second = tmp_path / "run.json", files.replacing(tmp_path / "run.json")

    def begin_second(synced):
        if synced == tmp_path and path.read_text() == "completed":
            second.__enter__().write_text("queued")

    monkeypatch.setattr(files, "sync", begin_second)
    files.write_bytes(path, b"completed")
    second.__exit__(None, None, None)
    assert path.read_text() == "queued"


def test_a_failed_write_leaves_the_file_and_no_draft(tmp_path):
    files.write_bytes(path := tmp_path / "run.json", b"old")
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as draft:
        draft.write_text("new")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
