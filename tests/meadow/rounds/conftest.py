import pytest

from meadow.settings import Training
from tests.meadow.rounds.scripted import FourWeights, Run


@pytest.fixture
def new_run(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("meadow.rounds.run.ServerModel", FourWeights)

    def make(**settings):
        run = Run(tmp_path_factory.mktemp("run"))
        run.create("run", Training(**{"rounds": 3, "grace": 0.1, "wait_limit": 30, **settings}))
        return run

    return make
