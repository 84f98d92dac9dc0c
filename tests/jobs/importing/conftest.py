"""`fleet import` as its user runs it, with the child processes' work done in this process."""

import json
import shutil
import signal
from pathlib import Path

import keras
import pytest
from typer.testing import CliRunner

from fleet.cli.main import app
from meadow.importing.model import Worker
from meadow.importing.worker import ImportService
from meadow.trainer.backend import load_backend


@pytest.fixture
def fleet_import(train, monkeypatch):
    """Return the JSON report, with the exit status and the text that was printed. `train` keeps trainers in process."""

    def start(worker):
        keras.backend.clear_session()  # layers get the names that they would in a new process
        worker.service = ImportService(worker._gpu_options, load_backend(worker.framework))

    def ask(worker, *arguments, **options):
        if "service" not in vars(worker):
            start(worker)
        return super(Worker, worker).ask(*arguments, **options)

    monkeypatch.setattr(Worker, "ask", ask)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, model=None, exits=0):
        before = set(Path().iterdir())
        assignments = ["--set", f"training.model={model}"] if model else []
        result = CliRunner().invoke(app, ["import", *map(str, arguments), *assignments, "--json"])
        assert result.exit_code == exits, result.stderr
        assert exits == 0 or set(Path().iterdir()) == before
        return json.loads(result.stdout) | {"said": result.stderr}

    return run


@pytest.fixture
def chainer_files(tmp_path):
    shutil.copytree(Path(__file__).parent / "chainer", tmp_path, dirs_exist_ok=True)
