"""Verifies SSH host keys. A known host must show its known key, and the user confirms an unknown one."""

import os
import shlex
import subprocess
from typing import NamedTuple

import paramiko

from fleet.ssh.prompts import Prompts
from fleet.ssh.resolve import Target
from meadow.errors import MeadowError


class KnownKey(NamedTuple):
    file: str
    revoked: bool
    kind: str
    blob: str


def known_keys(target: Target) -> list[KnownKey]:
    """Return the target's keys in known_hosts, as ssh-keygen finds them.

    ssh-keygen handles hashed names and patterns, and paramiko's reader fails on a certificate authority's line.
    """
    keys = []
    for file in (str(file) for file in target.known_hosts if file.is_file()):
        found = subprocess.run(["ssh-keygen", "-F", target.known_as, "-f", file], capture_output=True, text=True)
        for fields in map(str.split, found.stdout.splitlines()):
            if len(fields) >= 3 and fields[0] not in ("#", "@cert-authority"):
                revoked = fields[0] == "@revoked"
                keys.append(KnownKey(file, revoked, *fields[1 + revoked : 3 + revoked]))
    return keys


def prefer_known_kinds(transport: paramiko.Transport, known: list[KnownKey]) -> None:
    options, kinds = transport.get_security_options(), {key.kind for key in known}
    options.key_types = sorted(options.key_types, key=lambda kind: ("ssh-rsa" if "rsa" in kind else kind) not in kinds)


def verify(target: Target, shown: paramiko.PKey, known: list[KnownKey], prompts: Prompts) -> None:
    matches = [key for key in known if key.blob == shown.get_base64()]
    if any(key.revoked for key in matches):
        raise MeadowError(f"the host key of {target.known_as} is revoked", "Give the host a new one.", "host_key")
    if matches:
        return
    if earlier := [key for key in known if not key.revoked]:
        forget = shlex.join(["ssh-keygen", "-R", target.known_as, "-f", earlier[0].file])
        hint = f"Another machine may be posing as it. If you have reflashed it, forget the old key: {forget}"
        raise MeadowError(f"the host key of {target.known_as} has changed, to {shown.fingerprint}", hint, "host_key")
    unknown = f"{target.known_as} is not a known host. Its key is {shown.fingerprint}"
    if not target.accepts_new_keys and not prompts.confirm(f"{unknown}. Trust it?"):
        hint = "Confirm it once on a terminal, with this command or with ssh."
        raise MeadowError(unknown, hint, "host_key")
    file = target.known_hosts[0]
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    gap = "\n" if file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n") else ""
    with open(file, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as hosts:
        hosts.write(f"{gap}{target.known_as} {shown.get_name()} {shown.get_base64()}\n")
