"""Deletes the compression files of a one-machine run's devices that even a longer run would not need."""

from meadow.aggregation.device_files import FOLDER
from meadow.aggregation.recent_changes import RecentChanges
from meadow.runs.checkpoints import Checkpoints
from meadow.runs.folder import RunFolder


def delete_spare_files(run: RunFolder) -> None:
    """Keep only the residual of each device's last update that counted."""
    if (folders := list(run.device_records.glob(f"*/{FOLDER}"))) and (last := Checkpoints(run.checkpoints).newest()[0]):
        counted = RecentChanges.restore(last.stage_state.get("compression", {}), "", "").counted
        for folder in folders:
            for path in list(folder.rglob("*")):
                if path.is_file() and path.name != counted.get(folder.parent.name):
                    path.unlink()
