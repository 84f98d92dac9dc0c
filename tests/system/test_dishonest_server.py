"""Real nodes with privacy, secure aggregation and signed jobs, against a dishonest server on loopback."""

import json
from contextlib import ExitStack, closing

import numpy as np
import pytest

from fleet.config.run_request import Request
from fleet.local.new_run import new_run
from fleet.local.pins import write_pins
from fleet.local.session import _start_node
from fleet.local.shares import share_out
from meadow.keys import device_key, public_line
from meadow.pins import Pins
from meadow.privacy.ledger import Ledger
from meadow.rounds.run import execute_run
from meadow.server.launcher import Launcher
from meadow.server.roster import Roster
from tests.meadow.flower.in_process import link_to
from tests.signed import FLEET, OPERATOR, sign_run
from tests.system.dishonest_server import VICTIM, DishonestLink

pytestmark = pytest.mark.processes

TASK = "import torch\n\ndef build_model(schema):\n    return torch.nn.Linear(4, 2)\n"
TRAINING = {"model": "task.py", "data": "data.npz", "rounds": 3, "keep_checkpoints": 2}
TRAINING |= {"privacy": {"epsilon": 3}, "secure_aggregation": True}
REFUSALS = {
    "other code": ("other_code", "code"),
    "a higher epsilon": ("changed_settings", "privacy.epsilon"),
    "no privacy": ("changed_settings", "privacy"),
    "noise for a shorter run": ("changed_settings", "train.later_rounds"),
    "no masks": ("changed_settings", "secure_aggregation"),
    "no signature": ("unsigned", "sign"),
    "the job for another run": ("replayed", "replayed"),
    "another fleet's job": ("other_fleet", "fleet"),
    "an old round": ("replayed", "round 1"),
    "an invented peer": ("unknown_peer", "device-9"),
    "its own keys for a peer": ("unknown_peer", "device-2"),
    "both shares": ("both_shares", "both shares"),
}


@pytest.fixture(scope="module")
def cheated(tmp_path_factory):
    """Return the run, and the link that has the victim's replies."""
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).chdir(work := tmp_path_factory.mktemp("dishonest"))
        x = np.random.default_rng(0).normal(size=(600, 4)).astype("float32")
        np.savez("data.npz", x=x, y=(x[:, 0] > 0).astype(int))
        (work / "task.py").write_text(TASK)
        (work / "fleet.yaml").write_text(json.dumps({"framework": "pytorch", "training": TRAINING}))
        (roster := Roster(work / "roster")).folder.mkdir()
        run = stack.enter_context(new_run(Request(out=work / "run")))
        launcher = stack.enter_context(closing(Launcher(work / "server", work, roster, None, run.logs)))
        share_out(run, work / "data", work / "decoded", lambda: None, launcher.start)

        keys = {name: public_line(device_key(work / name / "key")).decode() for name in run.local_devices()}
        for name, key in keys.items():
            pins = Pins(device=name, fleet=FLEET, signed_jobs=True, operators=[OPERATOR.public], roster=keys)
            write_pins(work / name / "pins.json", pins)
            roster.path(name).write_text(key)
        launcher.tend()
        for name in keys:
            stack.callback(_start_node(name, work, launcher, run).kill)
        foreign = sign_run(run, fleet="another fleet")
        sign_run(run)
        link = DishonestLink(stack.enter_context(link_to(launcher)), work / "marker", foreign)
        execute_run(run, link, work / "cache")
    return run, link


@pytest.mark.parametrize("trick", REFUSALS)
def test_each_trick_is_refused_by_name_and_gets_nothing(cheated, trick):
    (code, words), (header, blobs) = REFUSALS[trick], cheated[1].replies[trick]
    assert header["error"]["code"] == code and words in header["error"]["message"], header["error"]
    assert not blobs and header.keys() <= {"error", "telemetry", "privacy"}


def test_the_other_code_never_runs(cheated):
    assert not (cheated[0].path.parent / "marker").exists()


def test_honest_rounds_go_on_and_one_with_different_weights_is_never_summed(cheated):
    record = cheated[0].read()
    assert record["status"] == "failed" and "other weights" in json.dumps(record["error"])
    assert [entry["round"] for entry in map(json.loads, cheated[0].sums.read_text().splitlines())] == [0, 1]


def test_the_tricks_cost_the_victim_no_privacy(cheated):
    totals = [Ledger(cheated[0].device_records / name).summary()["epsilon"] for name in (VICTIM, "device-2")]
    assert totals[0] == totals[1] and 2.9 < totals[0] <= 3
