"""A Cortex-A53 with 512 MB and `role: light` fine-tunes a frozen ResNet-18. Its server is a lab host."""

import os
import subprocess

import pytest

from meadow.runs.checkpoints import Checkpoints, load_checkpoint
from tests.lab.light_job import ROUNDS, LightJob
from tests.support import lines_of
from tests.virtual.machine import SERVER

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(14400)]
# Emulated arithmetic is slow, and 224 pixels would take 49 times as long. The weights are the same at any size.
IMAGE_SIZE = int(os.environ.get("MEADOW_TEST_IMAGE_SIZE", 32))


def test_it_reaches_the_weights_of_keras(lab_up, join, tmp_path):
    job, lab = LightJob(tmp_path, IMAGE_SIZE), lab_up("pc")
    to_server = f"guestfwd=tcp:{SERVER}:8443-cmd:socat STDIO TCP:{lab.on('server', 'hostname -i')}:8443"
    board = join(lab, "board", 512, [to_server])
    board.run("mkdir meadow-data")
    subprocess.run(["scp", "-F", board.ssh_config, job.data, "board:meadow-data/"], check=True)

    lab.fleet("init", "--name=orchard", "--server=server", f"--address={SERVER}", f"--ssh-config={board.ssh_config}")
    lab.edit("build", "network", "host")
    lab.edit("build", "bases", lab.bases)
    lab.edit("deploy", "gate", "20m")
    print(lab.fleet("add", "board", "--role=light")["devices"]["board"]["board"])
    lab.fleet("deploy")
    settings = [f"--set=training.{key}={value}" for key, value in job.settings.items()]
    lab.fleet("train", f"--from={job.start}", "--out=run", *settings)

    print(f"Images of {IMAGE_SIZE} pixels", board.run("free -m"), sep="\n")
    assert board.run("tail -n +2 /proc/swaps; grep oom_kill /proc/vmstat") == "oom_kill 0"
    final = load_checkpoint(Checkpoints(lab.folder / "run/checkpoints").path(ROUNDS))
    job.check("board", final.weights, lines_of(lab.folder / "run"))
