"""examples/flower_pytorch runs on stock Flower and in Meadow."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.common import wait_for
from benchmarks.peers.stock import stock
from meadow.files import is_whole_zip
from meadow.process.offline import SWITCHES
from tests.support import ROOT, record_of

pytestmark = [pytest.mark.processes, pytest.mark.slow]


def accuracy_of(weights, shares):
    import torch

    from examples.flower_pytorch.task import build_model

    (model := build_model()).load_state_dict(torch.load(weights, weights_only=True))
    x, y = (np.concatenate([np.load(share)[key] for share in shares]) for key in ("x_test", "y_test"))
    return np.mean(model(torch.tensor(x)[:, None] / 255).argmax(1).numpy() == y)


def test_the_flower_app_and_the_same_job_in_meadow_learn_alike(fleet_local, launch, tmp_path, monkeypatch):
    for name, value in SWITCHES.items():
        monkeypatch.setenv(name, value)
    shutil.copytree(ROOT / "examples/flower_pytorch", tmp_path, dirs_exist_ok=True)
    launch(tmp_path, Path(sys.executable).with_name("fleet"), "data", "split", "sample", "--devices=2").ends_with(0)
    shares, out = sorted(tmp_path.glob("shares/*/data.npz")), tmp_path / "flower.pt"
    (home := tmp_path / "flower").mkdir()
    with stock(home) as flower:
        for share in shares:
            flower.add_device(share.parent.name, share)
        flower.submit(ROOT / "examples/flower_pytorch", f'out="{out}"')
        wait_for(lambda: is_whole_zip(out), flower.server, 400)
    fleet_local(tmp_path, "--devices=2", "--out=run").ends_with(0)
    theirs, ours = accuracy_of(out, shares), accuracy_of(tmp_path / "run/model.pt", shares)
    assert theirs > 0.7
    assert ours == pytest.approx(theirs, abs=0.05)
    assert record_of(tmp_path / "run")["metrics"]["accuracy"] == pytest.approx(ours, abs=0.03)
