"""Opens and splits a data set on this machine, outside any run: for `data inspect`, `split` and `push --split`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fleet.config.run_request import require_extra
from fleet.local.split_record import record_file
from fleet.local.workspace import workspace
from meadow.data.dataset import Dataset
from meadow.data.decoding import OnProgress
from meadow.data.options import SplitOrigin
from meadow.data.partition import divide
from meadow.data.share_files import write_share
from meadow.errors import InputError
from meadow.settings import Training
from meadow.user_code import read_user_code


def loader_file(settings: Training) -> Path | None:
    """Return the model's file if it defines `load_data`."""
    file = Path(settings.model)
    return file if file.suffix == ".py" and file.is_file() and read_user_code(file).loads_data else None


@contextmanager
def opened(source: Path, settings: Training, on_progress: OnProgress, use_loader: bool = True) -> Iterator[Dataset]:
    if not source.exists():
        raise InputError(f"{source} does not exist", "Name a file or a folder on this machine, or `sample`.")
    if file := loader_file(settings) if use_loader else None:
        require_extra("local", settings.framework)
    from meadow.client.inspect import inspect_data  # HDF5 and Pillow would slow every command's start

    with workspace() as work:
        yield inspect_data(
            source, work, settings, file, on_progress, record_file(source, SplitOrigin.of(settings), work)
        )


def write_shares(whole: Dataset, source: Path, folder: Path, names: Sequence[str], settings: Training) -> list[Dataset]:
    """Divide the data set, and write each name's share to `folder/NAME`."""
    shares = divide(whole, [folder / name for name in names], settings.partition, settings.seed)
    for share in shares:
        write_share(share, source, share.folder)
    return shares
