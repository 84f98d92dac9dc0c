import pytest

from fleet.config.load import load_config
from fleet.deploy import enlist
from fleet.deploy.plan import make_plans
from fleet.facts.survey import Survey
from fleet.hosts.crew import Crew
from tests.fleet.boards import PC, PI, engine, machine


@pytest.mark.parametrize("kilobytes, role, image", [(427072, "evaluate", "evaluate"), (930000, "train", "cpu")])
def test_a_board_under_a_gigabyte_is_added_to_evaluate(tmp_path, monkeypatch, kilobytes, role, image):
    board = machine(PI, memory=f"MemTotal: {kilobytes} kB")
    monkeypatch.setattr(enlist, "look_at_machine", lambda *_: board)
    (file := tmp_path / "fleet.yaml").write_text("server: {ssh: box, address: box.local}\n")
    with Crew(load_config(file).fleet) as crew:
        results, _ = enlist.add_devices(crew, file, enlist.Newcomers(["pi@zero"], None, {"data": "/data"}, False))
    plans = make_plans(
        load_config(file).fleet, {"server": Survey(machine(PC), engine()), "zero": Survey(board, engine())}
    )
    assert (results["zero"].details["role"], plans["zero"].recipe.kind) == (role, image)
    assert any("role: evaluate" in line for line in results["zero"].lines) == (role == "evaluate")
