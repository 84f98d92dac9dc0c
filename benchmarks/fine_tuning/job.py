"""The job of fine-tuning a head: a frozen, pretrained ResNet-18, on enlarged images of Fashion-MNIST."""

import subprocess
from pathlib import Path

import numpy as np
import requests
from PIL import Image

from benchmarks.common import PROGRAMS, full_fashion_mnist
from benchmarks.versions import ROOT
from meadow.files import write_bytes

WEIGHTS = "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors"
DOWNLOADED = Path("~/.cache/meadow/benchmarks/resnet18.a1_in1k.safetensors").expanduser()
SETTINGS = {"batch_size": 32, "optimizer": "sgd", "learning_rate": 0.05}
FREEZE = """

SHAPE = ({size}, {size}, 3)
build_whole = build_model


def build_model(schema):
    model = build_whole(schema)
    for layer in model.layers:
        layer.trainable = layer.name == "fc"
    return model
"""
FREEZE_IN_PYTORCH = """

class Scaled(ResNet18):
    def forward(self, x):
        mean, deviation = x.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        return super().forward((x - mean) / deviation)


def build_model(schema):
    model = Scaled().requires_grad_(False)
    for part in model.children():
        part.eval()
    model.fc = nn.Linear(512, len(schema["classes"]))
    return model
"""


def pretrained() -> Path:
    """Return timm's weights, which are downloaded once."""
    if not DOWNLOADED.exists():
        (reply := requests.get(WEIGHTS, timeout=(10, 300))).raise_for_status()
        DOWNLOADED.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(DOWNLOADED, reply.content)
    return DOWNLOADED


def write_task(folder: Path, size: int = 224) -> Path:
    """Write examples/resnet18's task.py for images of this size, with every layer frozen but the last."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.py").write_text((ROOT / "examples/resnet18/task.py").read_text() + FREEZE.format(size=size))
    return folder / "task.py"


def write_pytorch_task(folder: Path) -> Path:
    """Write the same model as a PyTorch module, which takes images of any size."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.py").write_text((ROOT / "tests/jobs/importing/resnet.py").read_text() + FREEZE_IN_PYTORCH)
    return folder / "task.py"


def import_weights(task: Path, out: Path, size: int = 224) -> Path:
    """Run `fleet import`, and return the file for `--from`. `out` ends in .weights.h5, or for PyTorch in .pt."""
    options = [f"--set=training.model={task}", f"--input-shape={size},{size},3", "--classes=10", f"--out={out}"]
    options += ["--set=framework=pytorch"] * (out.suffix == ".pt")
    command = [PROGRAMS / "fleet", "import", pretrained(), "--new=fc", *options]
    subprocess.run(command, cwd=out.parent, check=True, stdout=subprocess.DEVNULL)
    return out


def write_images(path: Path, size: int = 224, train: int = 2000, test: int = 400, share: int = 0) -> Path:
    """Write an NPZ file of 8-bit colour images. Each `share` has other images."""
    whole, arrays = full_fashion_mnist(), {}
    for part, count in (("train", train), ("test", test)):
        chosen = slice(share * count, (share + 1) * count)
        grey = [
            Image.fromarray(each).resize((size, size), Image.Resampling.BILINEAR) for each in whole[f"x_{part}"][chosen]
        ]
        arrays[f"x_{part}"] = np.stack([np.asarray(each.convert("RGB")) for each in grey])
        arrays[f"y_{part}"] = whole[f"y_{part}"][chosen]
    np.savez(path, **arrays)
    return path
