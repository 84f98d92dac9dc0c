import json
import signal
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from fleet.cli.main import app
from meadow.data.description import describe
from meadow.data.options import Reading
from meadow.data.prepare import prepare
from tests.support import ROOT, colour_folders

SYNTHETIC = ROOT.parent / "shared/data/leaf/synthetic_1_1.json"  # FedProx's, which is not ours to ship


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, ["data", *map(str, arguments), "--json"], catch_exceptions=False)
        assert result.exit_code == status, result.output
        run.said = result.stderr
        return json.loads(result.stdout)

    return run


def test_inspect_gives_the_populations_figures(data):
    users = {
        name: {"x": [[0]] * size, "y": ([1, 1, 1, 7] * 2)[:size]} for name, size in (("a", 1), ("b", 1), ("\x1b[2J", 4))
    }
    Path("d.json").write_text(json.dumps({"user_data": users}))
    counted = data("inspect", "d.json")
    assert [counted[key] for key in ("users", "samples", "mean", "std", "skewness")] == pytest.approx(
        [3, 6, 2, 2**0.5, 2**-0.5]
    )
    assert [bar["users"] for bar in counted["histogram"]] == [2, 0, 0, 1]
    assert "1 75%, 7 25%" in data.said
    assert "\x1b" not in data.said


@pytest.mark.skipif(not SYNTHETIC.exists(), reason="FedProx's Synthetic(1,1) is not beside the checkout")
def test_inspect_on_a_real_leaf_file(data):
    data("inspect", SYNTHETIC)
    assert (
        "30 user(s), 1,084 samples\nSamples for each: mean 36.13, standard deviation 116.84, skewness 5.11" in data.said
    )


def test_inspect_previews_a_partition(data):
    counted = data("inspect", "--devices=5", "--set=training.partition=shards")
    assert (counted["samples"], [len(each["labels"]) for each in counted["devices"].values()]) == (7000, [2] * 5)


def test_split_keeps_images_as_they_were(data):
    photos = colour_folders(Path("photos"), ["red", "blue"])
    Path("fleet.yaml").write_text("devices:\n  north: {ssh: a}\n  south: {ssh: b}\n")
    data("split", photos, "--out=parts")
    copies = sorted((file.parent.name, file.read_bytes()) for file in Path("parts").glob("*/t*/*/*"))
    assert copies == sorted((file.parent.name, file.read_bytes()) for file in photos.glob("*/*"))
    assert data("inspect", "parts/north")["samples"] + data("inspect", "parts/south")["samples"] == 24
    assert "not an empty folder" in data("split", photos, "--out=parts", status=2)["error"]["message"]
    assert "inside the data" in data("split", photos, "--out=photos/parts", status=2)["error"]["message"]


def test_split_keeps_a_tables_columns_and_windows(data):
    Path("d.csv").write_text(
        "n,site,user,label\n" + "".join(f"{n},s{n % 2},{'ab'[n // 50]},{n % 3}\n" for n in range(100))
    )
    counted = data(
        "split", "d.csv", "--set=training.window=3", "--set=training.partition={scheme: natural, column: user}"
    )
    share = prepare(Path("shares/device-2"), Path("cache"), Reading(window=3))
    described = describe(share, "auto")
    assert (counted["users"], described.train) == (2, counted["devices"]["device-2"]["train"])
    assert (described.input_shape, [column.name for column in described.columns]) == ([3, 2], ["n", "site"])
    assert np.load(share.parts["train"].x)[0].tolist() == [[50, 0], [51, 1], [52, 0]]
