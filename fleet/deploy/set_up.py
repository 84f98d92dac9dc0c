"""The steps that need root: Docker, its group and NVIDIA's runtime."""

import json
import time
from collections.abc import Callable

from fleet.config.sections import Fleet
from fleet.deploy.findings import CUDA_PACKAGES
from fleet.deploy.plan import SET_UP, Plan, Step
from fleet.facts.docker_state import EngineFacts
from fleet.facts.survey import look_at_engine
from fleet.hosts.host import Host
from fleet.hosts.watcher import Watcher
from meadow.errors import MeadowError

APT_LIMIT = 1800
DOCKER_LIMIT = 90
DAEMON_JSON = "/etc/docker/daemon.json"
NVIDIA = {"path": "nvidia-container-runtime", "runtimeArgs": []}

# This script survives a lost connection, since an interrupted dpkg blocks every later one. So it logs to a file.
APT = """
trap '' HUP PIPE
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l
get() { apt-get -qq -y -o DPkg::Lock::Timeout=600 -o Acquire::Check-Date=false "$@"; }
log=$(mktemp)
{ dpkg --configure -a; get update; %s; } >"$log" 2>&1
status=$?; tail -n 15 "$log"; rm -f "$log"; exit $status
"""
# Debian 13 has the docker command in a package of its own. $1 is set on the host that builds.
INSTALL_DOCKER = """get install --fix-broken docker.io && { command -v docker || get install docker-cli; } &&
{ [ -z "$1" ] || get install docker-buildx || true; }"""
START_DOCKER = "if [ -d /run/systemd/system ]; then systemctl enable --now docker; else service docker start; fi"


def set_up(host: Host, fleet: Fleet, plan: Plan, watcher: Watcher) -> None:
    steps = [step for step in plan.steps if step in SET_UP]
    for step in steps:
        watcher.say(host.name, plan.wording(step))
        if step is Step.INSTALL_DOCKER:
            done = host.sudo(APT % INSTALL_DOCKER, "buildx" * (host.name == fleet.build.host), limit=APT_LIMIT)
            done.or_fail("Docker did not install", "Check its internet access, or install Docker yourself.")
        elif step is Step.INSTALL_RUNTIME:
            done = host.sudo(APT % "get install nvidia-container-toolkit", limit=APT_LIMIT)
            done.or_fail("NVIDIA's container toolkit did not install", "Add NVIDIA's apt source, or set `image: cpu`.")
        elif step is Step.INSTALL_CUDA:
            done = host.sudo(APT % f"get install {CUDA_PACKAGES}", limit=APT_LIMIT)
            done.or_fail("CUDA and cuDNN did not install", "Check NVIDIA's apt source and the disk, or set `gpu: off`.")
        elif step is Step.START_DOCKER:
            host.sudo(START_DOCKER).or_fail("Docker did not start", "See `journalctl -u docker` there.")
        elif step is Step.JOIN_GROUP:
            user = host.run("id -un").output.strip()
            host.sudo('usermod -aG docker "$1"', user).or_fail("the user could not join the docker group", "Add it.")
            host.disconnect()  # a new group needs a new login
        elif "nvidia" not in _wait_for_docker(host, fleet, "does not answer", lambda _: True).runtimes:
            _register_runtime(host)
            _wait_for_docker(host, fleet, "lacks the nvidia runtime", lambda engine: "nvidia" in engine.runtimes)
    _wait_for_docker(host, fleet, "does not answer", lambda _: True)


def with_nvidia_runtime(daemon_json: str) -> str:
    """Return daemon.json with NVIDIA's runtime added. Other settings, such as data-root, are kept."""
    try:
        settings = json.loads(daemon_json.strip() or "{}")
        settings.setdefault("runtimes", {}).setdefault("nvidia", NVIDIA)
    except (ValueError, AttributeError) as error:
        raise MeadowError(f"{DAEMON_JSON} is not valid: {error}", "Mend it. It was left as it is.", "host") from None
    return json.dumps(settings, indent=4) + "\n"


def _register_runtime(host: Host) -> None:
    what, hint = "the NVIDIA runtime could not be registered", f"Check {DAEMON_JSON}."
    merged = with_nvidia_runtime(host.sudo('[ ! -e "$1" ] || cat "$1"', DAEMON_JSON).or_fail(what, hint))
    draft = host.run('file=$(mktemp) && cat >"$file" && echo "$file"', feed=[merged.encode()]).or_fail(what, hint)
    # SIGHUP reloads the runtimes, and leaves running containers alone.
    script = """mkdir -p /etc/docker; [ ! -e "$2" ] || cp -p "$2" "$2.new"
    cat "$1" >"$2.new" && sync && mv "$2.new" "$2" && rm "$1" && kill -HUP "$(cat /var/run/docker.pid)" """
    host.sudo(script, draft.strip(), DAEMON_JSON).or_fail(what, hint)


def _wait_for_docker(host: Host, fleet: Fleet, problem: str, is_ready: Callable[[EngineFacts], bool]) -> EngineFacts:
    ends = time.monotonic() + DOCKER_LIMIT
    while not ((engine := look_at_engine(host, fleet)) and is_ready(engine)):
        if time.monotonic() > ends:
            raise MeadowError(f"Docker {problem}", "See `docker info` and `journalctl -u docker` there.", "docker")
        time.sleep(0.5)
    return engine
