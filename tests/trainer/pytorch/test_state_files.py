"""A file of starting weights is read right, or refused with the fix."""

import argparse
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.start_weights import load_state
from meadow.trainer.pytorch.state_files import read_state


def model(tied=False):
    made = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8))
    if tied:
        made[2].weight = made[0].weight
    made(torch.randn(4, 8))
    return made


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def changed(name, change):
    return lambda saved: {**saved.state_dict(), name: change(saved.state_dict()[name])}


def assert_same(loaded, saved):
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "form",
    [
        lambda saved: saved.state_dict(),
        lambda saved: saved.state_dict(keep_vars=True),
        lambda saved: saved.double().state_dict(),
        lambda saved: nn.DataParallel(saved).state_dict(),
        lambda saved: prefixed("module._orig_mod.", saved.state_dict()),
        lambda saved: {"epoch": 3, "state_dict": prefixed("model.", saved.state_dict())},
        lambda saved: {
            "model_state_dict": saved.state_dict(),
            "optimizer": torch.optim.Adam(saved.parameters()).state_dict(),
            "loss": torch.tensor(0.5),
        },
    ],
)
@pytest.mark.parametrize("is_zip", [True, False])
def test_the_usual_ways_to_save_are_read(form, is_zip, tmp_path):
    saved, loaded = model(), model()
    torch.save(form(saved), path := str(tmp_path / "start.pt"), _use_new_zipfile_serialization=is_zip)
    load_state(loaded, read_state(path))
    assert_same(loaded, saved.float())


def test_a_prefix_that_the_model_has_itself_is_kept():
    saved, loaded = (nn.ModuleDict({"model": model()}) for _ in range(2))
    load_state(loaded, prefixed("module.", saved.state_dict()))
    assert_same(loaded, saved)


def test_safetensors_may_hold_tied_weights_once_but_they_may_not_differ(tmp_path):
    saved, loaded = model(tied=True), model(tied=True)
    save_model(saved, path := str(tmp_path / "start.safetensors"))
    load_state(loaded, read_state(path))
    assert_same(loaded, saved)
    with pytest.raises(Refusal, match=r"ties 0\.weight to 2\.weight"):
        load_state(loaded, model().state_dict())


@pytest.mark.parametrize(
    "form, problem, fix",
    [
        (lambda saved: saved, "pickled torch.nn.modules.container.Sequential", "model.state_dict()"),
        (lambda saved: {"args": argparse.Namespace(), "model": saved.state_dict()}, "Namespace", "weights alone"),
        (lambda saved: {"model": saved.state_dict(), "ema": saved.state_dict()}, "'model', 'ema'", "['model']"),
        (lambda saved: list(saved.parameters()), "no state dictionary", "model.state_dict()"),
        (lambda saved: saved[:2].state_dict(), "lack '2.weight', '2.bias'", "same model"),
        (lambda saved: prefixed("net.", saved.state_dict()), "have 'net.0.weight'", "fleet import"),
        (changed("2.bias", lambda bias: bias[:1]), r"2\.bias is \[8\], but \[1\]", "same model"),
        (changed("2.weight", lambda weight: weight.to(torch.int8)), "torch.int8", "quantization"),
        (changed("2.bias", lambda bias: bias * torch.nan), "NaN", "diverged"),
        (changed("2.bias", lambda bias: bias.to("meta")), "meta", "dense"),
    ],
)
def test_anything_else_is_refused_and_changes_nothing(form, problem, fix, tmp_path):
    torch.save(form(model()), path := str(tmp_path / "start.pt"))
    loaded = model()
    before = loaded[0].weight.clone()
    with pytest.raises(Refusal, match=problem) as refused:
        load_state(loaded, read_state(path))
    assert fix in refused.value.hint
    assert torch.equal(loaded[0].weight, before)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(nn.Linear(2, 2), torch.zeros(1, 2)).save(path := str(tmp_path / "start.pt"))
    with pytest.raises(Refusal, match="TorchScript"):
        read_state(path)


@pytest.mark.parametrize("name, save", [("start.pt", torch.save), ("start.safetensors", save_file)])
def test_a_file_that_is_cut_short_is_refused(name, save, tmp_path):
    save(model().state_dict(), path := str(tmp_path / name))
    whole = Path(path).read_bytes()
    for content in (b"", whole[:100], whole[:-20], b"version 1\noid sha256:0\n"):
        Path(path).write_bytes(content)
        with pytest.raises(Refusal, match="damaged"):
            read_state(path)


def test_a_changed_byte_of_a_weight_is_refused(tmp_path):
    torch.save(state := model().state_dict(), path := tmp_path / "start.pt")
    content = bytearray(path.read_bytes())
    content[content.index(state["0.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(Refusal, match="damaged"):
        read_state(str(path))
