"""GPU set-up. TensorFlow ignores or refuses all of it after its first operation."""

from typing import Any, Optional

from meadow.trainer.errors import Refusal


def configure_gpus(config: Any, gpu: str, memory_mb: Optional[int], xla: bool) -> None:
    """`config` is `tf.config`."""
    config.optimizer.set_jit(xla)
    if gpu == "off":
        config.set_visible_devices([], "GPU")
        return
    gpus = config.list_physical_devices("GPU")
    if gpu == "required" and not gpus:
        raise Refusal(
            "training.gpu is 'required', but TensorFlow sees no GPU",
            "Check the driver and that this TensorFlow is a GPU build, or set training.gpu to 'auto'.",
            code="no_gpu",
        )
    # Left alone, TensorFlow takes nearly all GPU memory, which on a Jetson is the system's too.
    for device in gpus:
        if memory_mb is None:
            config.experimental.set_memory_growth(device, True)
        else:
            config.set_logical_device_configuration(device, [config.LogicalDeviceConfiguration(memory_limit=memory_mb)])
