"""Refuses the settings that a kind of data cannot follow, so that none is ignored."""

from meadow.data.options import Reading
from meadow.errors import InputError

USERS_BY = {
    "images": ("folder",),
    "sound": ("folder",),
    "NPZ": ("file", "folder"),
    "HDF5": ("file", "folder"),
}


def require_suited(kind: str, reading: Reading) -> None:
    """Check the settings for any data but a table. An NPZ file may be a share of a table, so its reader checks more."""
    if kind != "NPZ":
        require_no_horizon(kind, reading)
    if kind not in ("NPZ", "HDF5"):
        require_one_label(kind, reading)
    if reading.user_by and reading.user_by not in USERS_BY.get(kind, ()):
        hint = "Remove it. Use it with tables, images, sound, NPZ or HDF5."
        if kind in USERS_BY:
            hint = "Each file is one example. Set by: folder, and arrange the files as USER/CLASS/FILE."
        elif kind == "LEAF":
            hint = "Remove it: the files name their users, and partition: natural divides by those."
        raise InputError(f"training.partition: by: {reading.user_by} does not apply to data from {kind}", hint)


def require_no_horizon(kind: str, reading: Reading) -> None:
    if reading.horizon:
        raise InputError(
            f"training.horizon does not apply to data from {kind}",
            "Remove it, or give the readings as a table (CSV or JSON Lines) with a row for each moment.",
        )


def require_one_label(kind: str, reading: Reading) -> None:
    if reading.labels:
        raise InputError(
            f"training.label names several targets, which does not apply to data from {kind}",
            "Remove it. It names a table's columns or an HDF5 file's arrays. load_data can return a dictionary as y.",
        )
