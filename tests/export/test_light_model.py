"""The server makes a run's light model once, and again only when the run's settings change."""

import json
from contextlib import closing
from unittest import mock

import pytest

from meadow.export.exporter import Exporter
from meadow.export.light_model import light_model
from tests.export.training import train_in
from tests.support import colour_folders


@pytest.mark.slow
def test_it_is_kept_until_a_resume_changes_the_learning_rate(tmp_path):
    colour_folders(tmp_path / "photos", ["blue", "red"])
    run = train_in(tmp_path, data="photos", image_size="[4, 4]", model="logistic", rounds=1, learning_rate=0.25)
    with closing(Exporter(run)) as exporter:
        with mock.patch.object(exporter, "for_light_devices", wraps=exporter.for_light_devices) as making:
            first = light_model(run, exporter)
            assert (light_model(run, exporter), making.call_count) == (first, 1)
        run.update(settings=run.read()["settings"] | {"learning_rate": 0.5})
        second = light_model(run, exporter)
    assert [json.loads(each.description)["optimizer"]["learning_rate"] for each in (first, second)] == [0.25, 0.5]
    assert (first.front, len(list((run.path / "light").glob("*.json")))) == (b"", 1)
