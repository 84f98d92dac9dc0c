"""A plain round stays short enough to read, and the architecture page follows it."""

import re
import sys
from pathlib import Path

import meadow
from tests.meadow.rounds.scripted import Board
from tests.support import ROOT

SOURCE = Path(meadow.__file__).parent


def files_of_a_round(run):
    """Return our files that run between a device's answers in rounds 3 and 4."""
    called = set()

    def watch(request, reply):
        is_watched = len(board.asked_to("train")) == 3
        sys.setprofile((lambda frame, *_: called.add(Path(frame.f_code.co_filename))) if is_watched else None)
        return reply

    board = Board(fault=watch)
    try:
        assert run.train({"a": board, "b": Board()}).weight() == 6
    finally:
        sys.setprofile(None)
    return {file for file in called if SOURCE in file.parents}


def test_a_plain_round_runs_at_most_twelve_short_files(new_run):
    lengths = {file.name: len(file.read_text().splitlines()) for file in files_of_a_round(new_run(rounds=6))}
    assert "loop.py" in lengths
    assert len(lengths) <= 12 and max(lengths.values()) <= 200, lengths


def test_the_architecture_page_names_each_of_them(new_run):
    named = set(re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()))
    assert {str(file.relative_to(SOURCE)) for file in files_of_a_round(new_run(rounds=6))} - named == set()
