"""A device does all of a request, or none of it."""

from unittest.mock import Mock

import pytest

from meadow.client.device import Device
from meadow.client.light import LightDevice
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.protocol.records import from_records, to_records
from meadow.protocol.requests import Request, Train
from meadow.trainer.wire import Packet

CONTEXT = {"run": "1", "inputs": {}, "gpu": CPU_ONLY, "limit": 9, "data": {"load_data_in": None, "reading": {}}}
TRAIN = {"epochs": 1, "batch_size": 8, "learning_rate": None, "seed": 0}


def test_every_part_of_a_request_is_answered(tmp_path):
    assert Request.model_fields.keys() - Device(tmp_path).parts == {"stages", "blobs", "pieces"}
    assert "pieces" in LightDevice(tmp_path).parts


@pytest.mark.parametrize(
    "asked, problem",
    [
        ({"train": TRAIN, "needs": ["train", "masking"]}, "lacks masking, which the run needs"),
        ({"describe": {"wait": 1}, "needs": ["describe", "masking"]}, "lacks masking"),
        ({"train": TRAIN, "masking": {"bits": 3}}, "lacks masking"),
        ({"train": TRAIN | {"clip": 1}}, "does not understand the request's train.clip"),
        ({"train": TRAIN | {"epochs": "many"}}, "does not understand the request's train.epochs"),
    ],
)
def test_anything_unknown_is_refused_before_a_trainer_starts(tmp_path, monkeypatch, asked, problem):
    monkeypatch.setattr(Trainer, "start", lambda _: pytest.fail("a trainer started"))
    request = from_records(to_records(Packet(CONTEXT | asked, {"weights": bytes(16)})))
    header, blobs = Device(tmp_path).answer(request, tmp_path / "data")
    assert (list(header), blobs, header["error"]["code"]) == (["error"], {}, "version")
    assert problem in header["error"]["message"]
    assert "fleet deploy" in header["error"]["hint"]


def test_a_private_run_gets_a_trainer_without_onednn(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("meadow.process.forking.Child", child := Mock(return_value=Mock(status=lambda: None)))
    device = Device(tmp_path)
    for private in ({}, {}, {"privacy": {"epsilon": 3}}, {}):
        device.answer(Packet(CONTEXT | private, {}), tmp_path / "data")
    device.close()
    assert [call.args[2]["TF_ENABLE_ONEDNN_OPTS"] for call in child.call_args_list] == ["1", "0", "1"]


@pytest.mark.parametrize("given, sent", [(None, False), (0.5, True), (1, True)])
def test_a_strategy_may_ask_for_the_loss_with_any_true_value(given, sent):
    assert Train(**TRAIN, loss_before=given).loss_before is sent
