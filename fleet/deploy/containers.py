"""Creates, starts, renames and removes the containers of one device, or of the server."""

from contextlib import suppress

from docker.types import LogConfig, Mount

from fleet.config.address import DEFAULT_PORT
from fleet.deploy.models_mount import prepare_folder
from fleet.deploy.pin_files import mark_ledger
from fleet.deploy.spec import METRICS_PORT, READS_PINS, Spec
from fleet.facts.models_folder import mounted_models_folder
from fleet.facts.pin_state import LEDGER
from fleet.hosts.engine import NotFound, Refusal
from fleet.hosts.host import Host
from fleet.hosts.names import (
    DEPLOYED_LABEL,
    DEVICE_LABEL,
    FLEET_LABEL,
    FORMAT_LABEL,
    HOST_FILES,
    MODELS,
    PINS,
    SIGNED_LABEL,
    SPEC_LABEL,
    STATE,
    Names,
)
from meadow import formats
from meadow.errors import MeadowError

LOGS = LogConfig(type="json-file", config={"max-size": "5m", "max-file": "2"})


class Containers:
    def __init__(self, host: Host, fleet: str, device: str | None = None) -> None:
        self.host = host
        self.names = Names(fleet, device or host.name)

    def create_candidate(self, spec: Spec, deployed: str) -> None:
        engine, names = self.host.docker, self.names
        labels = {FLEET_LABEL: names.fleet, DEVICE_LABEL: names.host, FORMAT_LABEL: str(formats.HOST)}
        engine.create_volume(names.volume, labels=labels)
        if READS_PINS in spec.command:
            labels |= {FORMAT_LABEL: str(formats.PINNED_HOST)} | ({SIGNED_LABEL: ""} if spec.signed_jobs else {})
        mounts = [Mount(STATE, names.volume, no_copy=True)]
        if spec.data:
            mounts.append(Mount(HOST_FILES + spec.data, spec.data, type="bind", read_only=True))
        if spec.models:
            mounts.append(Mount(MODELS, spec.models, type="bind"))
        ports = {DEFAULT_PORT: spec.port, METRICS_PORT: spec.metrics_port}
        published = {inner: outer for inner, outer in ports.items() if outer}
        host_config = engine.create_host_config(
            mounts=mounts,
            tmpfs={"/tmp": "exec,mode=1777"},
            group_add=spec.groups,
            cap_drop=["ALL"],
            read_only=True,
            security_opt=spec.security,
            runtime=spec.runtime,
            network_mode="bridge" if spec.port else "host",
            port_bindings=published or None,
            extra_hosts=spec.hosts,
            restart_policy={"Name": "unless-stopped"},
            log_config=LOGS,
        )
        engine.create_container(
            spec.image,
            spec.command,
            name=names.candidate,
            ports=list(published) or None,
            user=f"{spec.uid}:{spec.gid}",
            environment=spec.environment | ({"MEADOW_MODELS": MODELS} if spec.models else {}),
            labels=labels | {SPEC_LABEL: spec.digest, DEPLOYED_LABEL: deployed},
            host_config=host_config,
            use_config_proxy=False,
        )

    def start(self, name: str, ca: bytes | None = None) -> None:
        """Start the named container, after stopping the others: they share one key and one port."""
        engine = self.host.docker
        self.stop()
        container = engine.inspect_container(name)
        with suppress(Refusal):  # on a full disk, the container that served before can still start
            self._chown_state(container["Config"]["User"], container["Image"])
        if models := mounted_models_folder(container):  # Docker starts no container whose folder has been deleted
            prepare_folder(self.host, models, int(container["Config"]["User"].partition(":")[0]))
        if ca:
            engine.write_files(name, STATE, {"ca.crt": ca})
        engine.start(name)

    def stop(self) -> None:
        for name in self.names.containers:
            with suppress(NotFound):
                self.host.docker.stop(name, timeout=20)

    def promote(self) -> None:
        """Make the candidate the current container, and keep the old current one for a rollback."""
        engine, names = self.host.docker, self.names
        if engine.find(names.current):
            self.remove(names.previous)
            engine.rename(names.current, names.previous)
        engine.rename(names.candidate, names.current)

    def exchange(self) -> None:
        """Swap the current container and the previous one."""
        self.host.docker.rename(self.names.previous, self.names.candidate)
        self.promote()

    def log(self, name: str) -> str:
        with suppress(Refusal):
            return bytes(self.host.docker.logs(name, tail=20)).decode(errors="replace")
        return ""

    def remove(self, *names: str) -> None:
        for name in names:
            with suppress(NotFound):
                self.host.docker.remove_container(name, force=True)

    def remove_with_key(self) -> bool:
        """Return whether a privacy ledger went with it."""
        if had_ledger := bool(self.host.docker.read_files(self.names.current, LEDGER)):
            mark_ledger(self.host, self.names)
        self.remove(*self.names.containers)
        with suppress(NotFound):
            self.host.docker.remove_volume(self.names.volume)
        return had_ledger

    def can_write_models(self, spec: Spec) -> bool:
        """Try the models folder from a container. SELinux, a network disk or remapped users can keep one out."""
        mounts = [Mount(MODELS, spec.models, type="bind")]
        script, user = f'rmdir "$(mktemp -d {MODELS}/.meadow-XXXXXX)"', f"{spec.uid}:{spec.gid}"
        with suppress(Refusal):
            options = {"mounts": mounts, "group_add": spec.groups, "security_opt": spec.security}
            return self._run_helper(spec.image, user, [script], **options) == 0
        return False

    def clear_unsigned_code(self, spec: Spec) -> None:
        """Before the first container for signed jobs starts, delete the code and pins that the server could write."""
        current = self.host.docker.find(self.names.current)
        if not spec.signed_jobs or (current and SIGNED_LABEL in current["Config"]["Labels"]):
            return
        self.stop()
        script = f"cd {STATE} && rm -rf cache/inputs cuda-cache runs/*/.model {PINS}"
        mounts = [Mount(STATE, self.names.volume, no_copy=True)]
        if self._run_helper(spec.image, "0", [script], mounts=mounts, cap_add=["DAC_OVERRIDE", "FOWNER"]):
            raise MeadowError("the code of its unsigned runs could not be deleted", "Check its disk.", "host")

    def _chown_state(self, owner: str, image: str) -> None:
        """Give the state volume to `owner`. A new volume is root's, and another operator may log in as another user."""
        script = f'[ "$(stat -c %u:%g {STATE})" = "$0" ] || chown -hR "$0" {STATE}'
        mounts = [Mount(STATE, self.names.volume, no_copy=True)]
        self._run_helper(image, "0", [script, owner], mounts=mounts, cap_add=["CHOWN", "DAC_OVERRIDE"])

    def _run_helper(self, image: str, user: str, command: list[str], **options: object) -> int:
        """Run a shell script in a temporary container that has no network, and return its exit status."""
        engine, name = self.host.docker, self.names.helper
        self.remove(name)
        config = engine.create_host_config(network_mode="none", read_only=True, cap_drop=["ALL"], **options)
        engine.create_container(image, command, name=name, entrypoint=["sh", "-c"], user=user, host_config=config)
        engine.start(name)
        status = int(engine.wait(name, timeout=engine.timeout)["StatusCode"])
        self.remove(name)
        return status
