import pytest

from meadow.data.options import Reading
from meadow.data.prepare import prepare


@pytest.fixture
def read(tmp_path):
    def run(path, loader=None, on_progress=lambda done: None, **options):
        return prepare(path, tmp_path / ".cache", Reading(**options), loader, on_progress)

    return run
