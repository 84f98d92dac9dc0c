"""Sets up the GPUs. This must precede TensorFlow's first operation, after which settings are ignored or refused."""

from typing import Any, Dict, List, Optional, Union

from meadow.trainer.gpu_choice import choose_gpus


def configure_gpus(
    config: Any, gpu: str, memory_mb: Optional[int], xla: bool, gpus: Union[str, List[int], None] = None
) -> List[str]:
    """Apply the GPU settings to `config`, which is `tf.config`, and return the devices to train on."""
    config.optimizer.set_jit(xla)
    if gpu == "off":
        config.set_visible_devices([], "GPU")
        return []
    present = config.list_physical_devices("GPU")
    chosen = [present[number] for number in choose_gpus("TensorFlow", len(present), gpu, gpus)]
    if not chosen:
        return []
    config.set_visible_devices(chosen, "GPU")
    # Left alone, TensorFlow takes nearly all GPU memory, which on a Jetson is the system's too.
    for device in chosen:
        if memory_mb is None:
            config.experimental.set_memory_growth(device, True)
        else:
            config.set_logical_device_configuration(device, [config.LogicalDeviceConfiguration(memory_limit=memory_mb)])
    return [f"/GPU:{number}" for number in range(len(chosen))]


def describe_gpus(config: Any) -> List[Dict[str, Any]]:
    """Ask TensorFlow how each GPU in use is set up. `config` is `tf.config`."""
    described = []
    for device in config.get_visible_devices("GPU"):
        limits = config.get_logical_device_configuration(device)
        described.append(
            {
                "name": config.experimental.get_device_details(device).get("device_name", device.name),
                "memory_growth": bool(config.experimental.get_memory_growth(device)),
                "memory_limit_mb": limits[0].memory_limit if limits else None,
            }
        )
    return described
