"""The tests in this folder also run on Python 3.6 with torch 1.9."""

from functools import partial

import pytest


@pytest.fixture
def bench(bench):
    """A trainer's service with the PyTorch backend. A `source` follows `import torch` and `from torch import nn`."""
    return partial(bench, framework="pytorch")
