"""`fleet data inspect` across the fleet: each device reads its own data, and sends only counts."""

import base64
from collections.abc import Sequence
from pathlib import Path

from fleet.exec_rpc import probe
from fleet.facts.survey import survey
from fleet.hosts.host import Host
from fleet.hosts.names import HOST_FILES
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from fleet.hosts.watcher import Watcher
from fleet.local.data_files import loader_file
from meadow.data.dataset import Findings
from meadow.errors import MeadowError
from meadow.settings import AS_IN_0_2, Training
from meadow.text import printable
from meadow.user_code import read_user_code


def count_on_devices(crew: HostPool, names: Sequence[str], watcher: Watcher) -> dict[str, Outcome]:
    settings, loader = crew.fleet.training, None
    if file := loader_file(settings):
        loader = [Path(file).name, base64.b64encode(read_user_code(file).zipped()).decode()]

    # A device that has not been upgraded refuses newer keys, so leave out those at their default.
    unset = {key for key in AS_IN_0_2 if getattr(settings, key) == getattr(Training(), key)}
    stated = settings.model_dump(mode="json", exclude=unset)

    def count(host: Host) -> Outcome:
        found = survey(host, crew.fleet)
        if not found.current or found.current.state != "running":
            raise MeadowError("its container is not running", "Start it with fleet deploy.", "container")
        question = {"path": HOST_FILES + found.machine.data_path, "settings": stated}
        for answer in probe(host, found.current.name).listen("census", **question, loader=loader):
            if "done" in answer:
                watcher.say(host.name, f"reading, {answer['done']:.0%}")
        lines = Findings(**answer["findings"]).shortened(10).lines() + list(map(printable, answer.get("warnings", ())))
        return Outcome("ok", f"{answer['samples']:,} samples", answer, lines)

    return outcomes(crew.each(names, count))
