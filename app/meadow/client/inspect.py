"""Reads data for its counts and labels, outside any run."""

from contextlib import closing
from pathlib import Path

from meadow.data.dataset import Dataset
from meadow.data.decoding import OnProgress
from meadow.data.options import Reading
from meadow.data.prepare import prepare
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.settings import Training

THUMBNAIL = (1, 1, 1)  # every image is still decoded, which finds those that are damaged


def inspect_data(
    path: Path,
    scratch: Path,
    settings: Training,
    loader_file: Path | None,
    on_progress: OnProgress,
    sides: Path | None = None,
    on_a_device: bool = False,
) -> Dataset:
    with closing(Trainer(CPU_ONLY, scratch / "trainer.log", framework=settings.framework)) as trainer:
        loader = (
            trainer.loader(loader_file, settings.seed, "", settings.prepare_limit, on_a_device) if loader_file else None
        )
        return prepare(path, scratch, Reading.of(settings).changed(image_shape=THUMBNAIL), loader, on_progress, sides)
