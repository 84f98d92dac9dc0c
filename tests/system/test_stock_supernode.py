import os
import shutil
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from meadow.keys import device_key, public_line
from meadow.process.children import Child, free_port, supervised_command
from meadow.runs.folder import RunFolder
from meadow.server.launcher import Launcher
from meadow.server.roster import Roster
from meadow.settings import Training
from tests.support import small_images, wait_for

pytestmark = [pytest.mark.processes, pytest.mark.slow]


def test_a_stock_supernode_trains_in_the_same_run_as_our_node(tmp_path):
    data, roster = small_images(tmp_path / "data.npz"), Roster(tmp_path)
    for name in ("ours", "stock"):
        roster.path(name).write_bytes(public_line(device_key(tmp_path / name / "key")))
    (run := RunFolder(tmp_path / "run")).code.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("chunked_model.py"), run.code / "model.py")
    run.create("run", Training(model="model.py", rounds=1, learning_rate=0.05, min_devices=2, min_evaluate_devices=2))
    with ExitStack() as stack:
        launcher = stack.enter_context(closing(Launcher(tmp_path / "server", tmp_path, roster, None, run.logs)))
        launcher.start()
        ca = launcher.certificates.ca
        ours = ["--server", launcher.address, "--ca", ca, "--state", tmp_path / "ours", "--data", data]
        stock = [
            *("--superlink", launcher.address, "--root-certificates", ca, "--port", str(free_port())),
            *("--auth-supernode-private-key", tmp_path / "stock/key", "--node-config", f'data="{data}"'),
        ]
        programs = Path(sys.executable).parent
        environment = {"HOME": str(tmp_path / "stock"), "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        stack.callback(Child(supervised_command("meadow.client.__main__:main", *ours)).kill)
        stack.callback(Child([programs / "flower-supernode", *stock], environment=environment).kill)
        launcher.submit(run)
        wait_for(lambda: not launcher.tend(), limit=400)
    assert run.read()["status"] == "completed", run.read()["error"]
    devices = run.read_rounds()[0]["devices"]
    assert devices["stock"]["train"]["examples"] + devices["stock"]["evaluate"]["examples"] == 240
    assert devices["stock"]["evaluate"]["metrics"] == pytest.approx(devices["ours"]["evaluate"]["metrics"])
    assert run.read()["metrics"]["accuracy"] > 0.9
