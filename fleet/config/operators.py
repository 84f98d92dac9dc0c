"""Reads the operators' public keys. No message quotes a key, since it may be a private one."""

import codecs
import re
from pathlib import Path

from fleet.config.sections import Fleet
from meadow.errors import InputError
from meadow.signing import sshsig

LARGEST_FILE = 1 << 20
KEY_TYPE = r"(?:ssh|ecdsa|sk)-[\w@.-]+"
PRIVATE = re.compile(
    r"PRIVATE KEY|PuTTY-User-Key-File|b3BlbnNzaC1rZXktdjE"
)  # the last is OpenSSH's, without its armour
PUBLIC_HALF = "Give the public key, such as ~/.ssh/id_ed25519.pub, or the line that is in that file."
CONVERT = "ssh-keygen -i -f FILE converts PuTTY's form, and with -m PKCS8 a PEM file."


def is_key_text(entry: str) -> bool:
    """Whether an entry of `operators` is a key itself, and not a path."""
    return bool(
        PRIVATE.search(entry) or re.search(rf"{KEY_TYPE}\s+AAAA|-----?\s?BEGIN|^[A-Za-z0-9+][\w+/=\s]{{63,}}$", entry)
    )


def operator_keys(fleet: Fleet) -> list[str]:
    """Return the keys as sorted lines of OpenSSH's without comments, so that every laptop pins the same."""
    if not fleet.operators:
        hint = "List their public SSH keys, as in operators: [~/.ssh/id_ed25519.pub]."
        raise InputError("signed_jobs needs operators, who sign the jobs", hint)
    keys: set[str] = set()
    for number, entry in enumerate(fleet.operators, 1):
        if is_key_text(entry):
            keys.update(_keys_in(entry, f"entry {number} of operators"))
        else:
            keys.update(_keys_in(_read(Path(entry)), f"operators: {entry}"))
    return sorted(keys)


def _read(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            content = opened.read(LARGEST_FILE)
    except OSError as error:
        raise InputError(f"operators: {file} cannot be read: {error.strerror}", PUBLIC_HALF) from None
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell's > writes
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def _keys_in(text: str, place: str) -> list[str]:
    if PRIVATE.search(text):
        raise InputError(f"{place} is a private key", PUBLIC_HALF)
    if re.search(r"BEGIN [A-Z0-9 ]*PUBLIC KEY", text):
        raise InputError(f"{place} is not in OpenSSH's form", CONVERT)
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1)}
    lines = {number: line for number, line in lines.items() if line and not line.startswith("#")}
    if not lines:
        raise InputError(f"{place} holds no key", PUBLIC_HALF)
    return [_key(line, place + f", line {number}," * (len(lines) > 1)) for number, line in lines.items()]


def _key(line: str, place: str) -> str:
    if not re.match(KEY_TYPE, line) and re.search(rf"\s{KEY_TYPE}\s+AAAA", line):
        hint = "Keep only the key's type and what follows it. A device would not apply options such as from=."
        raise InputError(f"{place} has something before the key", hint)
    if len(re.findall(rf"{KEY_TYPE}\s+AAAA", line)) > 1:
        raise InputError(f"{place} has several keys on one line", "Give each key a line or an entry of its own.")
    key = sshsig.without_comment(line)
    try:
        sshsig.public_key(key)
    except ValueError as error:
        raise InputError(f"{place} cannot be used: {error}", f"{PUBLIC_HALF} A key is one line.") from None
    return key
