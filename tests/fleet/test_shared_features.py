"""Where a one-machine run's devices keep their cached features."""

import os

from fleet.cache import feature_cache
from meadow.client.device_data import DeviceData
from meadow.trainer.front.options import FOLDER_VARIABLE


def folder_of_a_device(tmp_path):
    with feature_cache(tmp_path / "spare"):
        return DeviceData(tmp_path / "own", True).features


def test_devices_share_the_users_cache_unless_another_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(FOLDER_VARIABLE, raising=False)
    assert folder_of_a_device(tmp_path) == tmp_path / "meadow/features"
    assert FOLDER_VARIABLE not in os.environ
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "named"))
    assert folder_of_a_device(tmp_path) == tmp_path / "named"
