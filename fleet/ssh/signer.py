"""Finds an operator's key in the SSH agent or in a key file, and signs with it."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_private_key

from fleet.ssh.login import agent_keys, line_of
from fleet.ssh.prompts import Prompts
from meadow.errors import InputError, MeadowError
from meadow.signing.sshsig import Signer, fingerprint, without_comment

USUAL_FILES = ("id_ed25519", "id_ecdsa", "id_rsa")
USUAL_AGENT = "SSH_AUTH_SOCK"


def find_signer(operators: Collection[str], files: Iterable[Path], agents: Iterable[str], prompts: Prompts) -> Signer:
    """Return a signer with one of these public keys. A passphrase is asked for only if nothing else will do."""
    for agent in dict.fromkeys([*agents, USUAL_AGENT]):
        for key in _agent_keys(agent):
            if (public := line_of(key)) in operators:
                return Signer(public, partial(_sign_in_agent, agent, public))
    locked = []
    for file in filter(Path.is_file, dict.fromkeys([*files, *(Path.home() / ".ssh" / name for name in USUAL_FILES)])):
        try:
            if (signer := _load(file, None)) and signer.public in operators:
                return signer
        except TypeError:
            locked += [file] if _public_beside(file) in (None, *operators) else []
    for file in locked:
        passphrase = prompts.unlock("passphrase", f"Passphrase of {file} (Enter to skip)", partial(_opens, file))
        if passphrase and (signer := _load(file, passphrase)) and signer.public in operators:
            return signer
    problem = f"no operator's key is at hand to sign the job with: {', '.join(map(fingerprint, operators))}"
    if locked:
        raise InputError(problem, f"{locked[0]} needs its passphrase. Use a terminal, or add it with ssh-add.")
    hint = "Add one with ssh-add, as a hardware key needs. Or list your own key under operators, and run fleet deploy."
    raise InputError(problem, hint)


def _agent_keys(agent: str) -> Iterator[paramiko.AgentKey]:
    """`agent` is a socket or a variable's name."""
    if agent != "none" and (place := os.environ.get(agent.removeprefix("$"), agent if "/" in agent else "")):
        yield from agent_keys(place)


def _sign_in_agent(agent: str, public: str, data: bytes) -> bytes:
    for key in _agent_keys(agent):
        if line_of(key) == public:
            with suppress(OSError, paramiko.SSHException):
                return bytes(key.sign_ssh_data(data, "rsa-sha2-512" if public.startswith("ssh-rsa") else None))
    hint = "Confirm the request, or touch the hardware key. ssh-add -l lists the agent's keys."
    raise MeadowError(f"the SSH agent would not sign with the key {fingerprint(public)}", hint, "not_signed")


def _public_beside(file: Path) -> str | None:
    with suppress(OSError, ValueError):
        return without_comment(Path(f"{file}.pub").read_text())
    return None


def _opens(file: Path, passphrase: str) -> bool:
    return _load(file, passphrase) is not None


def _load(file: Path, passphrase: str | None) -> Signer | None:
    """Return None if the file is no key that can sign. Raise TypeError if it needs a passphrase and has none."""
    with suppress(OSError, ValueError, UnsupportedAlgorithm):
        content = file.read_bytes()
        load: Any = load_ssh_private_key if b"OPENSSH PRIVATE KEY" in content else load_pem_private_key
        return Signer.of(load(content, passphrase.encode() if passphrase else None))
    return None
