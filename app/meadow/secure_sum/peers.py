"""Signs a device's statements, and checks those of its peers against the roster that the operator pinned."""

from collections.abc import Iterable
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from meadow.errors import MeadowError
from meadow.pins import Identity
from meadow.text import list_names, printable

UNKNOWN_PEER = "unknown_peer"
NEW_DEVICE = "If the device is new or was replaced, run fleet deploy. If not, find out who controls the server."


class Peers:
    """Without signed jobs there is no roster to check against, and nothing is signed."""

    def __init__(self, identity: Identity) -> None:
        self.is_signed, self._roster, self._key = identity.pins.signed_jobs, identity.pins.roster, identity.key

    def sign(self, statement: bytes) -> str:
        if not self.is_signed:
            return ""
        if self._key is None:
            raise MeadowError("its node has no key to sign with", "Run Meadow's own node on it.", "no_key")
        return self._key.sign(statement, ec.ECDSA(SHA256())).hex()

    def require_known(self, names: Iterable[str]) -> None:
        if self.is_signed and (unknown := sorted(set(names) - self._roster.keys())):
            problem = f"the server names peers that are not on its pinned roster: {list_names(unknown)}"
            raise MeadowError(printable(problem), NEW_DEVICE, UNKNOWN_PEER)

    def has_signed(self, name: str, statement: bytes, signature: str) -> bool:
        try:
            if self.is_signed:
                _public_key(self._roster[name]).verify(bytes.fromhex(signature), statement, ec.ECDSA(SHA256()))
        except (InvalidSignature, KeyError):
            return False
        return True


@lru_cache(maxsize=1024)
def _public_key(line: str) -> ec.EllipticCurvePublicKey:
    key = load_ssh_public_key(line.encode())
    assert isinstance(key, ec.EllipticCurvePublicKey)
    return key
