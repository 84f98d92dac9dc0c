"""The released name of `meadow.data.preparation`."""

from meadow.data.preparation import Preparation

__all__ = ["Preparation"]
