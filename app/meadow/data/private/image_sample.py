"""Chooses the images whose size, colours and depth a private run goes by: some of the held-out ones."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from meadow.data.decoding import Decoding
from meadow.data.private.record import PrivateRecord
from meadow.data.readers.example_files import Examples
from meadow.data.readers.pixels import decode_with_digest


def held_out_images(parts: Examples, decoding: Decoding, most: int) -> tuple[list[Path], bool]:
    """Return the first held-out files by name, and whether any of them has 16 bits."""
    record, share = PrivateRecord(decoding.sides), 1 if "_test" in parts else decoding.reading.holdout
    examples = parts["_test"] if "_test" in parts else [each for found in parts.values() for each in found]
    files, has_16_bits = list[Path](), False
    # By name before folder, so that the sample is not all of one class.
    for file in sorted((each.file for each in examples if each.label is not None), key=lambda file: (file.name, file)):
        decoding.on_progress(0)
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # the reader reports an unreadable file
            pixels, key = decode_with_digest(file, (1, 1, 1), True)
            if record.holds_out(np.array([key]), share)[0]:
                files.append(file)
                has_16_bits |= pixels.dtype == np.uint16
        if len(files) == most:
            break
    return files, has_16_bits
