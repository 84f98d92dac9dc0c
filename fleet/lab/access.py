"""The lab's own SSH key, config and known hosts, so that nothing prompts and ~/.ssh is left alone."""

from collections.abc import Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from meadow.files import write_bytes

USER = "lab"


def new_key_pair() -> tuple[bytes, bytes]:
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()), public + b"\n"


def write_access(folder: Path, ports: Mapping[str, int]) -> dict[str, dict[str, bytes]]:
    """Write the lab's SSH files into the folder, and return the files that each host needs."""

    def quoted(name: str) -> str:
        return '"' + str(folder.absolute() / name).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

    private, public = new_key_pair()
    host_keys = {name: new_key_pair() for name in ports}
    write_bytes(folder / "key", private, 0o600)
    write_bytes(folder / "key.pub", public)
    write_bytes(folder / "known_hosts", b"".join(f"{name} ".encode() + pair[1] for name, pair in host_keys.items()))
    shared = [
        *("HostName 127.0.0.1", f"User {USER}", f"IdentityFile {quoted('key')}", "IdentitiesOnly yes"),
        *("IdentityAgent none", f"UserKnownHostsFile {quoted('known_hosts')}", "GlobalKnownHostsFile /dev/null"),
    ]
    blocks = [f"Host {name}\n  Port {port}\n  HostKeyAlias {name}\n" for name, port in ports.items()]
    blocks.append(f"Host {' '.join(ports)}\n" + "".join(f"  {line}\n" for line in shared))
    write_bytes(folder / "ssh_config", "\n".join(blocks).encode())
    return {name: {"host_key": pair[0], "authorized_keys": public} for name, pair in host_keys.items()}
