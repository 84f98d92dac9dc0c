"""We have no GPU: a recording `tf.config` stands in for one, and logical devices prove the order."""

import subprocess
import sys
from unittest import mock

import pytest
import tensorflow as tf

from meadow.trainer import service
from meadow.trainer.errors import Refusal
from meadow.trainer.tensorflow.gpu import configure_gpus, describe_gpus
from meadow.trainer.wire import Packet


def calls(gpus, gpu="auto", memory_mb=None, xla=False, chosen="all"):
    config = mock.Mock(LogicalDeviceConfiguration=dict, list_physical_devices=lambda kind: gpus)
    configure_gpus(config, gpu, memory_mb, xla, chosen)
    return [call for call in config.mock_calls if call != mock.call.set_visible_devices(gpus, "GPU")]


@pytest.mark.parametrize("chosen, visible", [(None, "a"), ([2, 0], "ca"), ("all", "abc")])
def test_only_the_chosen_gpus_are_used(chosen, visible):
    config = mock.Mock(list_physical_devices=lambda kind: list("abc"))
    assert configure_gpus(config, "auto", None, False, chosen) == ["/GPU:0", "/GPU:1", "/GPU:2"][: len(visible)]
    config.set_visible_devices.assert_called_once_with(list(visible), "GPU")


def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(Refusal, match="names GPU 2, but TensorFlow sees 2"):
        calls(["a", "b"], chosen=[0, 2])


def test_every_gpu_grows_and_xla_is_off_by_default():
    grow = mock.call.experimental.set_memory_growth
    assert calls(["a", "b"]) == [mock.call.optimizer.set_jit(False), grow("a", True), grow("b", True)]


def test_a_cap_takes_the_place_of_growth():
    cap = mock.call.set_logical_device_configuration
    assert calls(["a", "b"], memory_mb=512)[1:] == [cap(gpu, [{"memory_limit": 512}]) for gpu in "ab"]


def test_the_set_up_is_read_back_from_tensorflow():
    config = mock.Mock(get_visible_devices=lambda kind: [mock.Mock()], get_logical_device_configuration=lambda _: None)
    config.experimental.get_device_details.return_value = {"device_name": "Orin", "compute_capability": (8, 7)}
    config.experimental.get_memory_growth.return_value = None  # as TensorFlow answers when it was never set
    assert describe_gpus(config) == [{"name": "Orin", "memory_growth": False, "memory_limit_mb": None}]
    assert describe_gpus(tf.config) == []


def test_off_hides_the_gpus():
    assert calls(["a"], gpu="off")[1:] == [mock.call.set_visible_devices([], "GPU")]


def test_auto_does_without_a_gpu():
    assert calls([], xla=True) == [mock.call.optimizer.set_jit(True)]


def test_required_takes_a_gpu_and_fails_without_one():
    assert calls(["a"], gpu="required") == calls(["a"])
    with pytest.raises(Refusal, match="sees no GPU"):
        calls([], gpu="required")


def test_a_missing_gpu_fails_every_request(monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    trainer = service.Service({"gpu": "required", "memory_mb": None, "xla": False})
    assert [trainer.answer(Packet({"op": "nothing"}, {})).header["error"]["code"] for _ in "12"] == ["no_gpu"] * 2


# TensorFlow refuses to divide a device once it has run any operation, so this fails if anything runs one earlier.
IN_A_NEW_PROCESS = """
import tensorflow as tf
from meadow.trainer import service
from meadow.trainer.tensorflow import backend
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.wire import Packet

def divide_the_cpu(config, **options):
    config.set_logical_device_configuration(
        config.list_physical_devices("CPU")[0], [config.LogicalDeviceConfiguration()] * 2
    )
    return []

backend.configure_gpus = divide_the_cpu
schema = {"input_shape": [2], "classes": [0, 1], "one_hot": False}
definition = dict.fromkeys(["code", "loss", "metrics", "optimizer", "learning_rate"])
definition.update(model="logistic", schema=schema)
reply = service.Service({}).answer(Packet(dict(op="initialise", definition=definition, seed=0, start=None), {}))
with tf.device("CPU:1"):
    print(reply.header.get("error"), len(tf.config.list_logical_devices("CPU")), Learner(definition).computed_on)
"""


def test_set_up_comes_before_the_first_operation_and_the_device_used_is_reported():
    assert subprocess.check_output([sys.executable, "-c", IN_A_NEW_PROCESS]).split() == [b"None", b"2", b"CPU:1"]
