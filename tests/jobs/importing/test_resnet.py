"""The real timm/resnet18.a1_in1k, imported into examples/resnet18."""

import runpy
import shutil

import numpy as np
import pytest
import requests
import torch
from safetensors.torch import load_file

from fleet.config.run_request import data_path
from tests.jobs.importing.resnet import ResNet18
from tests.jobs.importing.samples import worst, write_sample
from tests.support import ROOT

WEIGHTS = "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors"


@pytest.fixture
def resnet(fleet_import, tmp_path):
    try:
        (reply := requests.get(WEIGHTS, timeout=(10, 120))).raise_for_status()
    except requests.RequestException as error:
        pytest.skip(f"the weights cannot be fetched: {error}")
    (tmp_path / "model.safetensors").write_bytes(reply.content)
    shutil.copytree(ROOT / "examples/resnet18", tmp_path, dirs_exist_ok=True)
    (reference := ResNet18()).load_state_dict(load_file("model.safetensors"))
    grey = np.load(data_path("sample"))["x_train"][:6].reshape(2, 3, 28, 28)  # a picture in each channel
    pixels = torch.nn.functional.interpolate(torch.tensor(grey).float(), 224, mode="bilinear").round()
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 3, 1, 1)
    write_sample(reference, pixels.movedim(1, -1).numpy(), (pixels / 255 - mean) / deviation)


def test_every_layer_is_within_1e_4_of_its_largest_output(fleet_import, resnet):
    report = fleet_import("model.safetensors", "--sample=sample.npz", "--input-shape=224,224,3", "--classes=1000")
    assert len(report["layers"]) == 41 and worst(report) < 1e-4
    assert {row["matched_by"] for row in report["layers"]} == {"name"}
    assert report["warnings"] == [] and not any(row["reordered"] for row in report["layers"])


@pytest.mark.slow
def test_it_is_fine_tuned_with_a_new_head(fleet_import, resnet, train):
    runpy.run_path(str(ROOT / "examples/mobilenet/make_data.py"))
    assert fleet_import("model.safetensors", exits=2)["unfilled"] == ["fc"]
    report = fleet_import("model.safetensors", "--new=fc", "--sample=sample.npz")
    assert (report["new"], report["skipped"]) == (["fc"], ["fc"])
    run = train(1, start_from=report["file"], rounds=1)
    assert run.result["metrics"]["accuracy"] > 0.7
