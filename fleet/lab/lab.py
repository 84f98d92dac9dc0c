"""`fleet lab`: a practice fleet of containers on this machine's Docker."""

import hashlib
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from docker.types import Mount

from fleet.config.edit import written
from fleet.config.fleet_checks import load_fleet
from fleet.config.load import SAMPLE
from fleet.config.run_request import data_path
from fleet.config.sections import SERVER, Fleet
from fleet.errors import last_lines
from fleet.facts.survey import look_at_engine
from fleet.hosts.engine import NotFound
from fleet.hosts.host import Host
from fleet.hosts.pool import HostPool
from fleet.hosts.watcher import Watcher
from fleet.images.builder import QUIET_LIMIT, check_buildx
from fleet.images.supply import prune_images
from fleet.lab.access import USER, write_access
from fleet.lab.boards import SERVER_BOARD, Board
from fleet.local.data_files import opened, write_shares
from meadow.data.share_files import SHARE
from meadow.errors import InputError, MeadowError
from meadow.frameworks import TENSORFLOW
from meadow.process.children import free_port
from meadow.settings import Training

LABEL = "meadow.lab"
ADDRESS = "server.local"
START_LIMIT = 120
# What Docker needs inside a container. Less than --privileged: these cannot set the machine's clock.
CAPABILITIES = ["SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE"]


class Lab:
    def __init__(self, file: Path, here: Host) -> None:
        self._file, self._here = file, here
        self._folder = file.with_name(".meadow-lab")
        self._as_written = self._folder / "fleet.yaml"
        self.name = f"meadow-lab-{hashlib.sha256(bytes(self._folder.resolve())).hexdigest()[:8]}"

    def up(
        self,
        boards: Mapping[str, Board],
        bases: dict[str, str],
        network: str,
        watcher: Watcher,
        framework: str = TENSORFLOW,
    ) -> None:
        if self._folder.exists():
            raise InputError(f"there is a lab in {self._folder} already", "Use it, or remove it with fleet lab down.")
        if self._file.exists():
            raise InputError(f"{self._file} exists, and the lab writes its own", "Run this in an empty folder.")
        self._require_docker()
        hosts = {SERVER: SERVER_BOARD, **boards}
        watcher.say("lab", "building the hosts' image")
        images = {has: self._build(has, bases["debian"], network) for has in {b.has_docker for b in hosts.values()}}
        self._folder.mkdir(mode=0o700)
        try:
            (self._folder / ".gitignore").write_text("*\n")
            self._start(hosts, images)
            self._as_written.write_text(_config_text(self._folder.name, boards, bases, network, framework), "utf-8")
            shutil.copyfile(self._as_written, self._file)
            self._wait(hosts)
        except BaseException:
            self.down()
            raise

    def down(self) -> bool:
        """Remove the lab. Return whether its config file was kept, which it is if the user has changed it."""
        self._require_docker()
        engine, ours = self._here.docker, {"label": f"{LABEL}={self.name}"}
        for container in engine.containers(all=True, filters=ours):
            engine.remove_container(container["Id"], force=True, v=True)
        with suppress(NotFound):
            engine.remove_network(self.name)
        with suppress(FileNotFoundError):
            if self._file.read_bytes() == self._as_written.read_bytes():
                self._file.unlink()
        prune_images(self._here, Fleet(name="lab"))
        shutil.rmtree(self._folder, ignore_errors=True)
        return self._file.exists()

    def _require_docker(self) -> None:
        if look_at_engine(self._here, Fleet()) is None:
            raise MeadowError("the lab runs on this machine's Docker, which does not answer", "Start it.", "docker")

    def _build(self, with_docker: bool, base: str, network: str) -> str:
        check_buildx(self._here, set())
        target = "docker" if with_docker else "bare"
        tag = f"meadow-practice-host:{target}-{hashlib.sha256(base.encode()).hexdigest()[:8]}"
        options = [f"--target={target}", f"--tag={tag}", f"--build-arg=BASE={base}", f"--network={network}"]
        built = self._here.run('docker buildx build --load "$@"', *options, Path(__file__).parent, limit=QUIET_LIMIT)
        built.or_fail("the hosts' image did not build", "If a download failed, add --build-network host.")
        return tag

    def _start(self, hosts: Mapping[str, Board], images: Mapping[bool, str]) -> None:
        engine, ports = self._here.docker, {name: free_port() for name in hosts}
        files = write_access(self._folder, ports)
        with opened(data_path(SAMPLE), Training(), lambda _: None) as whole:
            for share in write_shares(whole, data_path(SAMPLE), whole.folder, list(hosts)[1:], Training()):
                files[share.folder.name][SHARE] = (share.folder / SHARE).read_bytes()
        engine.create_network(self.name, labels={LABEL: self.name})
        for name, board in hosts.items():
            config = engine.create_host_config(
                cap_add=CAPABILITIES,
                security_opt=["seccomp=unconfined", "apparmor=unconfined"],
                mounts=[Mount("/var/lib/docker", None)],
                port_bindings={22: ("127.0.0.1", ports[name])},
                network_mode=self.name,
                init=True,
            )
            config["MaskedPaths"] = config["ReadonlyPaths"] = []  # the CLI's systempaths=unconfined
            engine.create_container(
                images[board.has_docker],
                name=(container := f"{self.name}.{name}"),
                hostname=name,
                ports=[22],
                labels={LABEL: self.name},
                host_config=config,
                networking_config={"EndpointsConfig": {self.name: {"Aliases": [name, f"{name}.local"]}}},
                use_config_proxy=False,
            )
            if password := os.environ.get("FLEET_SUDO_PASSWORD"):
                files[name]["password"] = f"{USER}:{password}\n".encode()
            contents = {f"lab/{file}": blob for file, blob in (files[name] | board.files()).items()}
            engine.write_files(container, "/", contents)
            engine.start(container)

    def _wait(self, hosts: Mapping[str, Board]) -> None:
        def is_up(host: Host) -> bool:
            return host.run("docker version" if hosts[host.name].has_docker else "true").status == 0

        ends, engine = time.monotonic() + START_LIMIT, self._here.docker
        with HostPool(load_fleet(self._file).fleet) as pool:
            while waiting := [name for name, answer in pool.each(hosts, is_up).items() if answer is not True]:
                container = f"{self.name}.{waiting[0]}"
                if time.monotonic() > ends or not engine.inspect_container(container)["State"]["Running"]:
                    log = last_lines(engine.logs(container).decode(errors="replace"))
                    raise MeadowError(f"{waiting[0]} did not start{log}", "The lab needs a Docker with root.", "lab")
                time.sleep(0.5)


def _config_text(folder: str, boards: Mapping[str, Board], bases: dict[str, str], network: str, framework: str) -> str:
    lines = [
        "# A practice fleet of containers. `fleet lab down` removes it.",
        *([] if framework == TENSORFLOW else [f"framework: {framework}"]),
        f"name: lab\nssh_config: {folder}/ssh_config\nserver:\n  ssh: {SERVER}\n  address: {ADDRESS}\ndevices:",
    ]
    for name, board in boards.items():
        no_gpu = {"training": {"gpu": "auto"}} if board.release else {}
        role = {"role": "light"} if board.is_light else {}
        lines.append(f"  {name}: {written({'ssh': name, 'data': '/data', **role, **no_gpu})}")
    model = "mlp" if any(board.is_light for board in boards.values()) else "cnn"
    lines.append(f"training:\n  model: {model}\n  rounds: 10")
    lines.append(f"build:\n  network: {network}\n  bases: {written(bases)}\n")
    return "\n".join(lines)
