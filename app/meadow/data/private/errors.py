"""Keeps the errors of reading data on a private device, since they can locate or count training examples."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from meadow.errors import InputError, MeadowError

log = logging.getLogger(__name__)

STAYS = "The reason may tell of a training example, so it stays in the device's log. fleet logs shows it."
BY_CODE = {
    "slow_data": ("preparing the data took too long", "Raise training.prepare_limit."),
    "disk": ("the disk is too full for the decoded data", "Free some space there."),
}


class PublicError(InputError):
    """An error that depends only on the settings, the data's form and held-out examples. It may leave a device."""


@contextmanager
def withholding_reasons(is_private: bool = True) -> Iterator[None]:
    """Log an error of the block, and raise one that says only what kind it was."""
    try:
        yield
    except (MeadowError, OSError) as caught:
        if not is_private or isinstance(caught, PublicError):
            raise
        error = MeadowError.of(caught)
        log.warning("%s. %s", error.message, error.hint)
        if error.code in BY_CODE:
            raise MeadowError(*BY_CODE[error.code], error.code) from None
        raise InputError("its data cannot be read", STAYS) from None
