from pathlib import Path

import numpy as np
import torch


def write_sample(model, raw, x, path="sample.npz"):
    """The snippet in docs/import.md."""
    arrays = {"raw": raw, "input": x.numpy()}

    def recorder(name):
        def record(layer, inputs, output):
            if torch.is_tensor(output):
                arrays.setdefault("layers/" + name, output.numpy().copy())

        return record

    hooks = [layer.register_forward_hook(recorder(name)) for name, layer in model.named_modules() if name]
    with torch.no_grad():
        arrays["output"] = model.eval()(x).numpy()
    for hook in hooks:
        hook.remove()
    np.savez(path, **arrays)


def save_source(model, shape):
    """Write source.pt and sample.npz, with statistics as after training. `shape` has its channels last."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(*((0.01, 0.1) if name.endswith("var") else (-0.5, 0.5)))
    raw = torch.randint(256, (3, *shape)).float()
    raw, x = (raw, raw / 255) if len(shape) == 3 else (raw / 255, raw / 255)
    write_sample(model, raw.numpy(), x.movedim(-1, 1))
    torch.save(model.state_dict(), "source.pt")
    return ["source.pt", "--input-shape", ",".join(map(str, shape)), "--classes", 3]


def keras_task(shape, layers):
    lines = [
        "import keras",
        "from keras.layers import *",
        f"def build_model(): return keras.Sequential([Input({shape}), {layers}])",
    ]
    return task("\n".join(lines))


def task(text):
    Path("task.py").write_text(text)
    return "task.py"


def edited(file, old, new):
    text = Path(file).read_text()
    assert old in text
    return task(text.replace(old, new))


def without(*names):
    with np.load("sample.npz") as sample:
        arrays = {name: sample[name] for name in sample if not name.startswith(names)}
    np.savez("sample.npz", **arrays)


def worst(report):
    return max(row["difference"] for row in [*report["layers"], report["output"]])
