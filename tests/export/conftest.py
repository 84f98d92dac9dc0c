import json

import pytest
from typer.testing import CliRunner

from fleet.cli.main import app
from tests.export.training import keep_in_this_process, train_example, train_in
from tests.support import colour_folders


@pytest.fixture(autouse=True)
def in_this_process(request, monkeypatch):
    if not request.node.get_closest_marker("processes"):
        keep_in_this_process(monkeypatch)


@pytest.fixture(scope="session")
def cnn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cnn")
    colour_folders(folder / "photos", ["blue", "green", "red"])
    return train_in(folder, data="photos", image_size="[12, 12]", rounds=3, epochs=5, learning_rate=0.005)


@pytest.fixture(scope="session")
def sensors(tmp_path_factory):
    return train_example("sensors", tmp_path_factory.mktemp("sensors"), rounds=2)


@pytest.fixture
def fleet(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run
