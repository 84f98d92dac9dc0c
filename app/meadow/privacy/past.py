"""Empty files among a device's records, which show what its ledger's total leaves out."""

from pathlib import Path

from meadow.files import write_bytes

WITHOUT_PRIVACY = "trained-without-privacy"
UNKNOWN_PAST = "unknown-past"  # the device is older than its records


def start_records(records: Path, is_new_device: bool) -> None:
    """Make the folder of records of a device that outlasts its runs."""
    if not records.exists():
        draft = records.with_name(f".draft-{records.name}")
        draft.mkdir(parents=True, exist_ok=True)
        if not is_new_device:
            write_bytes(draft / UNKNOWN_PAST, b"")
        draft.rename(records)


def note_training_without_privacy(records: Path) -> None:
    """A device of a one-machine run has no folder of records, since it ends with its run."""
    if records.is_dir() and not (records / WITHOUT_PRIVACY).exists():
        write_bytes(records / WITHOUT_PRIVACY, b"")
