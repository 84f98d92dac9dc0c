"""NPZ files, as `numpy.savez` writes them."""

import shutil
import zipfile
import zlib
from pathlib import Path

from meadow.errors import InputError

NAME_SETS = (("x_train", "y_train", "x_test", "y_test"), ("x_train", "y_train"), ("x", "y"))
HOW_TO_SAVE = "Save it with numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...), or just x and y."


def decode_npz(path: Path, out: Path) -> None:
    """Copies the arrays out without loading them, so their size does not matter."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.lower().removesuffix(".npy"): member for member in archive.namelist()}
            for name in _names_to_read(path, set(members)):
                with archive.open(members[name]) as source, (out / f"{name}.npy").open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        hint = f"If it was cut short, copy it again. {HOW_TO_SAVE}"
        raise InputError(f"{path} is not a whole NPZ file ({error})", hint) from None


def _names_to_read(path: Path, found: set[str]) -> tuple[str, ...]:
    for names in NAME_SETS:
        # Half a test part is a mistake, and so is one beside plain x and y.
        if set(names) <= found and not found & ({"x_test", "y_test"} - set(names)):
            return names
    raise InputError(f"{path} holds the arrays {', '.join(sorted(found)) or '(none)'}", HOW_TO_SAVE)
