"""The programs in examples/published, on the ONNX exports of PyTorch runs."""

import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.export.test_predict_jobs import following
from tests.export.training import train_in
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def published(fleet, tmp_path, monkeypatch):
    """Return a function that trains an example with PyTorch, and returns the folder `current` of its export."""

    def publish(name):
        shutil.copytree(ROOT / "examples" / name, tmp_path, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)
        runpy.run_path("make_data.py")
        (config := tmp_path / "fleet.yaml").write_text(f"framework: pytorch\n{config.read_text()}")
        fleet("export", train_in(tmp_path).path, "--out", current := tmp_path / "models/current")
        return current

    return publish


@pytest.mark.parametrize("name, words, key", [("anomalies", 1, "score"), ("forecast", 2, "output")])
def test_a_log_is_followed_as_predict_reads_it(fleet, published, name, words, key):
    with following(current := published(name), "today.csv") as read:
        expected = [np.ravel(each[key]) for each in fleet("predict", current, "today.csv", "--json")["predictions"]]
        found = [[float(word.partition("=")[2]) for word in line[1 : 1 + words]] for line in read(len(expected))]
    np.testing.assert_allclose(found, expected, 1e-3)


def test_sound_is_classified(published):
    kinds = ["hum", "knock", "whine"]
    listen = [sys.executable, ROOT / "examples/published/listen.py", published("sound").parent]
    said = subprocess.check_output([*listen, *(f"data/{kind}/0.wav" for kind in kinds)], text=True)
    assert said.split()[1::2] == kinds
