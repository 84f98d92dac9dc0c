"""Resolves a destination through the user's SSH config. OpenSSH does the work, since paramiko ignores Include."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from meadow.errors import InputError

MOST_HOPS = 8


@dataclass(frozen=True)
class Target:
    host: str
    port: int
    user: str
    known_as: str  # the host's name in known_hosts
    known_hosts: tuple[Path, ...]  # new keys go into the first file
    accepts_new_keys: bool
    identities: tuple[Path, ...]
    identities_only: bool
    agent: str  # a socket, `none` or the name of a variable
    connect_limit: float
    proxy_command: str | None
    jump: "Target | None"

    def __str__(self) -> str:
        return f"{self.user}@{self.host}" + ("" if self.port == 22 else f":{self.port}")


def resolve(destination: str, ssh_config: str | None, via: str = "", hops: int = 0) -> Target:
    if hops > MOST_HOPS:
        raise InputError(f"the jump hosts on the way to {destination} form a loop", "Check ProxyJump in SSH's config.")
    found = _ask_ssh(destination, [*(["-F", ssh_config] if ssh_config else []), *(["-J", via] if via else [])])
    option = {key: values[0] for key, values in found.items()}
    host, port = option["hostname"], int(option["port"])
    tokens = {"%": "%", "d": str(Path.home()), "h": host, "p": str(port), "r": option["user"]}
    tokens |= {"n": (typed := option.get("host", host)), "k": option.get("hostkeyalias", typed)}

    def expand(text: str) -> str:
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    earlier_hops, _, last_hop = option.get("proxyjump", "").rpartition(",")
    lists = " ".join(option.get(f"{kind}knownhostsfile", "") for kind in ("user", "global"))
    return Target(
        host=host,
        port=port,
        user=option["user"],
        known_as=option.get("hostkeyalias") or (host if port == 22 else f"[{host}]:{port}"),
        known_hosts=tuple(Path(file.strip()).expanduser() for file in re.split(r" (?=[/~])", lists)),
        accepts_new_keys=option["stricthostkeychecking"] in ("accept-new", "false"),
        identities=tuple(Path(expand(file)).expanduser() for file in found.get("identityfile", [])),
        identities_only=option["identitiesonly"] == "yes",
        agent=expand(option.get("identityagent", "SSH_AUTH_SOCK")),
        connect_limit=float(limit) if (limit := option.get("connecttimeout", "")).isdigit() and int(limit) else 10.0,
        proxy_command=expand(option["proxycommand"]) if "proxycommand" in option else None,
        jump=resolve(last_hop, ssh_config, earlier_hops, hops + 1) if last_hop else None,
    )


def _ask_ssh(destination: str, options: list[str]) -> dict[str, list[str]]:
    has_port = re.fullmatch(r"([^:]+|.*\]):\d+", destination)
    if not has_port:
        destination = re.sub(r"\[(.+)\]$", r"\1", destination)  # as ssh itself writes a jump host's IP address
    command = ["ssh", "-G", "-T", *options, "--", f"ssh://{destination}" if has_port else destination]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        raise InputError("the ssh program is missing", "Install it: sudo apt-get install openssh-client.") from None
    if done.returncode:
        raise InputError(f"ssh cannot use {destination!r}: {done.stderr.strip()}", "Check it, and SSH's config.")
    found: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        key, _, value = line.partition(" ")
        found.setdefault(key, []).append(value)
    return found
