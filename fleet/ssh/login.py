"""Logs in as ssh would: the agent, then key files, then a password."""

import os
import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH

from fleet.ssh.prompts import Prompts
from fleet.ssh.resolve import Target
from meadow.errors import MeadowError


class Agent(AgentSSH):
    """An SSH agent on a given socket. Paramiko's own class knows only SSH_AUTH_SOCK, not IdentityAgent."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]


def log_in(transport: paramiko.Transport, target: Target, prompts: Prompts, is_jump: bool) -> None:
    try:
        transport.auth_none(target.user)
        return
    except paramiko.BadAuthenticationType as refusal:
        methods = refusal.allowed_types
    for key in _keys(target, prompts) if "publickey" in methods else ():
        with suppress(paramiko.AuthenticationException):
            methods = transport.auth_publickey(target.user, key)
        if transport.is_authenticated():
            return
        if not transport.is_active():
            hint = "Name the right one with IdentityFile and `IdentitiesOnly yes` in SSH's config."
            raise MeadowError(f"{target} hung up after too many keys were offered", hint, "login")

    def fits(password: str) -> bool:
        with suppress(paramiko.AuthenticationException):
            transport.auth_password(target.user, password)
        return transport.is_authenticated()

    if {"password", "keyboard-interactive"} & set(methods):
        # Boards usually share a password, so it is reused. A jump host is never sent the boards' password.
        kind = f"login {target if is_jump else target.user}"
        if password := prompts.unlock(kind, f"Password of {target}", fits):
            if not is_jump:
                prompts.offer(f"sudo {target.user}", password)
            return
    hint = "Check the user's name, and add your key: fleet add --install-key, or ssh-copy-id."
    hint += " A PKCS#8 or hardware key must be in ssh-agent"
    hint += "." if prompts.possible else ", and without a terminal, so must one with a passphrase."
    raise MeadowError(f"{target} refuses the login", hint, "login")


def public_key(target: Target) -> str | None:
    """Return the first public key that a login would offer, as a line of authorized_keys."""
    for file in target.identities:
        if (public := Path(f"{file}.pub")).is_file():
            return public.read_text().strip()
    return next(map(line_of, _agent_keys(target)), None)


def _keys(target: Target, prompts: Prompts) -> Iterator[paramiko.PKey]:
    """Yield the keys to try, lazily, so that the user is asked for a passphrase only if it is needed."""
    named = {file: _public_blob(file) for file in target.identities}
    offered = set()
    for key in _agent_keys(target, first=set(named.values())):
        if key.get_base64() in named.values() or not target.identities_only:
            offered.add(key.get_base64())
            yield key
    files = [file for file, blob in named.items() if blob not in offered and file.is_file()]
    locked = []
    for file in files:
        try:
            if plain := _load(file, None):
                yield plain
        except TypeError:
            locked.append(file)
    for file in locked:
        passphrase = prompts.unlock("passphrase", f"Passphrase of {file} (Enter to skip)", partial(_opens, file))
        if passphrase and (opened := _load(file, passphrase)):
            yield opened


def agent_keys(place: str, first: Collection[str] = ()) -> Iterator[paramiko.AgentKey]:
    """Yield the keys of the agent at this socket, if one answers. They can sign until the last is taken."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(str(Path(place).expanduser()))
            keys = Agent(connection).get_keys()
        except (OSError, paramiko.SSHException):
            return
        yield from sorted(keys, key=lambda key: key.get_base64() not in first)


def line_of(key: paramiko.PKey) -> str:
    return f"{key.get_name()} {key.get_base64()}"


def _agent_keys(target: Target, first: Collection[str] = ()) -> Iterator[paramiko.PKey]:
    return agent_keys(os.environ.get(target.agent.removeprefix("$"), target.agent), first)


def _public_blob(file: Path) -> str:
    with suppress(OSError, IndexError):
        return Path(f"{str(file).removesuffix('.pub')}.pub").read_text().split()[1]
    return ""


def _opens(file: Path, passphrase: str) -> bool:
    return _load(file, passphrase) is not None


@lru_cache  # a passphrase is slow to check, by design
def _load(file: Path, passphrase: str | None) -> paramiko.PKey | None:
    """Load a private key, or return None if that fails. Raise TypeError if it needs a passphrase and has none."""
    with suppress(ValueError, UnsupportedAlgorithm, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
        return paramiko.PKey.from_path(file, passphrase.encode() if passphrase else None)  # type: ignore[arg-type]
    return None
