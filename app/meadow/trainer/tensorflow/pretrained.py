"""Stops `build_model` from downloading pretrained weights where the server sends every weight anyway."""

import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator
from unittest import mock

import tensorflow as tf

WEIGHT_FILES = (".h5", ".hdf5")


@contextmanager
def without_fetching() -> Iterator[None]:
    """Skip downloading and loading weights. `weights=None` would not do: some Keras models then leave out a layer."""
    get_file = tf.keras.utils.get_file

    def get_other_files(fname: Any = None, origin: Any = None, *arguments: Any, **options: Any) -> Any:
        name = str(fname or origin)
        return name if name.endswith(WEIGHT_FILES) else get_file(fname, origin, *arguments, **options)

    with ExitStack() as stack:
        for module in (sys.modules[get_file.__module__], tf.keras.utils):
            stack.enter_context(mock.patch.object(module, "get_file", get_other_files))
        stack.enter_context(mock.patch.object(tf.keras.Model, "load_weights", lambda *_, **__: None))
        yield
