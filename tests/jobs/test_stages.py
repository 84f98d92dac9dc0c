"""The example of docs/stages.md, in whole runs."""

import ast
import re
import sys

import numpy as np
import pytest

import meadow.aggregation
from meadow.aggregation.stages import STAGES
from meadow.runs.checkpoints import Checkpoints, load_checkpoint
from tests.support import ROOT, small_images

FILE, LINE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/stages.md").read_text(), re.DOTALL)


@pytest.fixture
def moves(train, tmp_path):
    """Return how far each round of a run moves the weights."""

    def run(**settings):
        done = train(1, data=str(small_images(tmp_path / "data.npz")), model="mlp", rounds=2, stay_up=True, **settings)
        files = [done.initial, *map(Checkpoints(done.checkpoints).path, (1, 2))]
        return np.linalg.norm(np.diff([load_checkpoint(file).weights for file in files], axis=0), axis=1)

    return run


@pytest.fixture
def example(tmp_path, monkeypatch):
    (tmp_path / "clipping.py").write_text(FILE)
    monkeypatch.setattr(meadow.aggregation, "__path__", [*meadow.aggregation.__path__, str(tmp_path)])
    monkeypatch.setitem(STAGES, *ast.literal_eval(f"{{{LINE}}}").popitem())
    yield
    del sys.modules["meadow.aggregation.clipping"]


def test_the_example_is_ten_lines_and_one_to_register_it():
    assert (len(FILE.splitlines()), len(LINE.splitlines())) == (10, 1)


def test_without_it_the_model_moves_further(moves):
    assert min(moves()) > 0.2


@pytest.mark.parametrize("settings", [{}, {"compression": "int8"}, {"strategy": "median"}, {"compare_local": True}])
def test_it_clips_each_round(example, moves, settings):
    assert moves(**settings) == pytest.approx([0.1, 0.1], rel=0.01)
