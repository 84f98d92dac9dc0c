"""Facts about a host: one shell script, and a pure parser of its output."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from meadow.errors import MeadowError

# $1 is the data's path and $2 the server's name. Either may be empty.
SCRIPT = r"""
exec 2>/dev/null
fact() { printf '\n@@%s\n' "$1"; }
free() { df -Pk "$1" | awk 'NR == 2 {print $(NF-2)}'; }
cd
tree=/sys/firmware/devicetree/base
fact system; uname -s
fact machine; uname -m
fact bits; getconf LONG_BIT
fact model; tr '\0' '\n' <$tree/model
fact compatible; tr '\0' '\n' <$tree/compatible
fact tegra; head -n 1 /etc/nv_tegra_release || dpkg-query -W -f '${Version}' nvidia-l4t-core
fact cards; [ -e /etc/nv_tegra_release ] || nvidia-smi -L
fact memory; grep MemTotal /proc/meminfo
fact throttled; vcgencmd get_throttled
fact identity; cat /proc/sys/kernel/random/boot_id; readlink /proc/self/ns/net
fact ids; id -u; id -g; id -G
fact gpu_groups; getent group video render
fact programs; for name in docker apt-get nvidia-container-runtime; do command -v $name >/dev/null && echo $name; done
fact package; dpkg-query -W -f '${db:Status-Status}' docker.io
fact socket; [ -S /var/run/docker.sock ] && [ ! -w /var/run/docker.sock ] && echo denied
fact at_boot; systemctl is-enabled docker
fact docker_kind
case $(command -v docker) in /snap/* | /var/lib/snapd/*) echo snap ;; esac
units=.config/systemd/user
[ -e $units/docker.service ] && echo rootless
[ -e $units/default.target.wants/docker.service ] && [ -e "/var/lib/systemd/linger/$(id -un)" ] && echo lingers
fact host_libraries; ls /etc/nvidia-container-runtime/host-files-for-container.d
fact home; pwd -P
fact home_free; free .
fact connection; echo "$SSH_CONNECTION"
fact server; [ "$2" ] && timeout 5 getent ahostsv4 "$2"
fact data
path=${1#\~/}; [ "$1" = '~' ] && path=.
case $path in /* | '') ;; *) path=$PWD/$path ;; esac
if [ -d "$path" ] && [ -r "$path" ] && [ -x "$path" ]; then
  [ "$(ls -A "$path" | head -n 1)" ] && echo folder || echo empty
elif [ -f "$path" ] && [ -r "$path" ]; then echo file
elif ls -d "$path" 2>&1 >/dev/null | grep -q 'No such'; then echo missing
else echo unreadable; fi
readlink -f "$path" || printf '%s\n' "$path"
fact data_keys
[ -f "$path" ] && folder=$(dirname "$(readlink -f "$path")") || folder=$path
[ -e "$folder/.ssh" ] && echo found
fact data_owner; [ "$(id -u)" = 0 ] && stat -Lc '%u %g' "$path" && find -L "$path" -maxdepth 2 ! -perm -o=r -print -quit
fact time; date +%s
"""

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
DataState = Literal["folder", "file", "empty", "missing", "unreadable"]


class Release(NamedTuple):
    """A release of Linux for Tegra (L4T)."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"r{self.major}.{self.minor}"


@dataclass(frozen=True)
class Machine:
    system: str
    architecture: str  # as Docker names it
    bits: int
    model: str
    chip: str | None  # a Jetson's chip, such as tegra210
    l4t: Release | None
    cards: tuple[str, ...]  # a PC's NVIDIA cards
    memory: int | None
    throttled: int
    identity: str  # cloned SD cards share a hostname and a machine id, but never this
    uid: int
    gid: int
    groups: tuple[int, ...]
    gpu_groups: tuple[int, ...]
    programs: frozenset[str]
    docker_half_installed: bool
    socket_denied: bool
    docker_at_boot: bool
    home_free: int | None
    connection: tuple[str, ...]  # SSH_CONNECTION: our address and port, then the host's
    server_ip: str | None
    data: DataState
    data_path: str
    data_owner: tuple[int, int] | None  # set only if we log in as root, and not everyone may read the data
    clock_ahead: float  # seconds ahead of this machine's clock
    home: str = ""
    data_has_keys: bool = False  # the data's folder has a .ssh folder in it
    docker_is_snap: bool = False
    docker_is_rootless: bool = False  # the user has a Docker service of their own
    rootless_at_boot: bool = False
    host_libraries: frozenset[str] | None = None  # the lists of files that NVIDIA's runtime mounts in a container

    @property
    def is_jetson(self) -> bool:
        return self.chip is not None or self.l4t is not None

    @property
    def description(self) -> str:
        name = self.model or ("Jetson" if self.is_jetson else "PC" if self.architecture == "amd64" else "Board")
        memory = f"{self.memory / 2**30:.1f} GB" if self.memory else None
        return ", ".join(filter(None, [name, self.l4t and f"L4T {self.l4t}", *self.cards, self.architecture, memory]))


def parse_machine(output: str, now: float) -> Machine:
    try:
        return _parse(output.replace("\r\n", "\n"), now)
    except (LookupError, ValueError):
        hint = "Try again. If it lasts, check that its login starts an ordinary Linux shell."
        raise MeadowError("what it says about itself is cut off or garbled", hint, "host") from None


def _parse(output: str, now: float) -> Machine:
    parts = re.split(r"^@@(\w+)$", output, flags=re.MULTILINE)
    fact = {name: text.strip("\n") for name, text in zip(parts[1::2], parts[2::2], strict=True)}

    def number(name: str, pattern: str = r"\b\d{1,20}\b", unit: int = 1, base: int = 10) -> int | None:
        found = re.search(pattern, fact[name])
        return int(found[0], base) * unit if found else None

    release = re.search(r"R(\d+) \(release\), REVISION: (\d+)", fact["tegra"]) or re.match(
        r"(\d+)\.(\d+)", fact["tegra"]
    )
    chip = re.search(r"tegra\d+", fact["compatible"])
    uid, gid, *groups = map(int, fact["ids"].split())
    owner = re.match(r"(\d+) (\d+)\n.", fact["data_owner"])
    data, _, data_path = fact["data"].partition("\n")
    # The time comes last: only its newline shows that the output is whole. A logout script may print after it.
    time = re.match(r"\n(-?\d{1,20})\n", parts[-1])
    if time is None or parts[-2] != "time" or data not in get_args(DataState):
        raise ValueError
    docker_kind, libraries = fact.get("docker_kind", "").split(), fact.get("host_libraries")
    return Machine(
        system=fact["system"],
        architecture=ARCHITECTURES.get(fact["machine"], fact["machine"]),
        bits=number("bits") or (64 if "64" in fact["machine"] else 32),
        model=fact["model"].strip(),
        chip=chip[0] if chip else None,
        l4t=Release(int(release[1]), int(release[2])) if release else None,
        cards=tuple(re.findall(r"^GPU \d+: (.+?) \(UUID", fact["cards"], re.MULTILINE)),
        memory=number("memory", unit=1024),
        throttled=number("throttled", r"0x[0-9a-f]+", base=16) or 0,
        identity=fact["identity"],
        uid=uid,
        gid=gid,
        groups=tuple(sorted(set(groups))),
        gpu_groups=tuple(int(line.split(":")[2]) for line in fact["gpu_groups"].splitlines()),
        programs=frozenset(fact["programs"].split()),
        docker_half_installed=fact["package"].startswith(("half-", "unpacked")),
        socket_denied=fact["socket"] == "denied",
        docker_at_boot=fact["at_boot"] != "disabled",
        home_free=number("home_free", unit=1024),
        connection=tuple(fact["connection"].split()),
        server_ip=next(iter(fact["server"].split()), None),
        data=data,  # type: ignore[arg-type]
        data_path=data_path,
        data_owner=(int(owner[1]), int(owner[2])) if owner else None,
        clock_ahead=int(time[1]) - now,
        home=fact.get("home", ""),
        data_has_keys=fact.get("data_keys") == "found",
        docker_is_snap="snap" in docker_kind,
        docker_is_rootless="rootless" in docker_kind,
        rootless_at_boot="lingers" in docker_kind,
        host_libraries=None if libraries is None else frozenset(libraries.split()),
    )
