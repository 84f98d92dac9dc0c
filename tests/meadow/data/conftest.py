import pytest

from meadow.data.options import Reading
from meadow.data.prepare import prepare
from meadow.settings import Training


@pytest.fixture
def read(tmp_path):
    def run(path, loader=None, on_progress=lambda done: None, **options):
        """Read the data as a new run does on a device, which remembers the split."""
        reading = Reading.of(Training(seed=options.get("seed", 0), window=options.get("window"))).changed(**options)
        return prepare(path, tmp_path / ".cache", reading, loader, on_progress, tmp_path / f".{reading.split.name}.npy")

    return run
