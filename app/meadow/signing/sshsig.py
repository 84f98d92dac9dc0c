"""Signatures in OpenSSH's SSHSIG format (PROTOCOL.sshsig), which `ssh-keygen -Y` makes and checks too."""

import base64
import hashlib
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_key

NAMESPACE = b"meadow-job"  # so that no signature that was made for Git or for a login can pass for a job's
MAGIC, VERSION = b"SSHSIG", (1).to_bytes(4)
BEGIN, END = "-----BEGIN SSH SIGNATURE-----", "-----END SSH SIGNATURE-----"
HARDWARE = ("sk-ssh-ed25519@openssh.com", "sk-ecdsa-sha2-nistp256@openssh.com")
KEY_TYPES = ("ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521", "ssh-rsa", *HARDWARE)
RSA_HASHES = {b"rsa-sha2-256": hashes.SHA256(), b"rsa-sha2-512": hashes.SHA512()}
CURVE_HASHES = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}
FEWEST_RSA_BITS = 2048


class Signer(NamedTuple):
    public: str  # as "TYPE BASE64"
    sign: Callable[[bytes], bytes]  # returns a signature in SSH's wire format, as an agent does

    @classmethod
    def of(cls, key: Any) -> "Signer":
        """Return the signer of one of `cryptography`'s private keys."""
        public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        kind = public.split()[0].encode()

        def sign(data: bytes) -> bytes:
            if isinstance(key, rsa.RSAPrivateKey):
                return _strings(b"rsa-sha2-512", key.sign(data, padding.PKCS1v15(), hashes.SHA512()))
            if isinstance(key, ec.EllipticCurvePrivateKey):
                pair = decode_dss_signature(key.sign(data, ec.ECDSA(CURVE_HASHES[key.curve.key_size])))
                return _strings(kind, _strings(*(each.to_bytes(each.bit_length() // 8 + 1) for each in pair)))
            return _strings(kind, key.sign(data))

        return cls(public, sign)


def public_key(line: str) -> Any:
    """Return the key in a line of OpenSSH's. Raise ValueError unless it is of a kind that may sign."""
    if next(iter(line.split()), "") not in KEY_TYPES:
        raise ValueError("it is not an Ed25519, ECDSA or RSA public key")
    try:
        key = load_ssh_public_key(line.encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        raise ValueError("it is a damaged key") from None
    if isinstance(key, rsa.RSAPublicKey) and key.key_size < FEWEST_RSA_BITS:
        raise ValueError(f"it is an RSA key of fewer than {FEWEST_RSA_BITS} bits")
    return key


def without_comment(line: str) -> str:
    return " ".join(line.split()[:2])


def fingerprint(line: str) -> str:
    """Return what `ssh-keygen -l` shows of a public key."""
    digest = hashlib.sha256(base64.b64decode(line.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def sign(message: bytes, signer: Signer) -> str:
    signature = signer.sign(_signed_data(message, b"sha512"))
    key = base64.b64decode(signer.public.split()[1])
    blob = MAGIC + VERSION + _strings(key, NAMESPACE, b"", b"sha512", signature)
    return "\n".join([BEGIN, *textwrap.wrap(base64.b64encode(blob).decode(), 70), END, ""])


def verify(message: bytes, armored: str) -> str:
    """Return the public key that signed the message. Raise ValueError if the signature is not valid."""
    text = armored.strip()
    blob = base64.b64decode("".join(text.removeprefix(BEGIN).removesuffix(END).split()), validate=True)
    if not (text.startswith(BEGIN) and text.endswith(END) and blob.startswith(MAGIC + VERSION)):
        raise ValueError("it is not an SSH signature")
    key, namespace, _, hash_name, signature, rest = _split(blob[len(MAGIC + VERSION) :], 5)
    if rest or namespace != NAMESPACE or hash_name not in (b"sha256", b"sha512"):
        raise ValueError("it was not made for a job")
    line = f"{_split(key, 1)[0].decode()} {base64.b64encode(key).decode()}"
    try:
        _verify(line, key, signature, _signed_data(message, hash_name))
    except InvalidSignature:
        raise ValueError("it does not match the job") from None
    return line


def _verify(line: str, key_blob: bytes, signature: bytes, data: bytes) -> None:
    key, kind = public_key(line), line.split()[0]
    algorithm, value, rest = _split(signature, 2)
    if algorithm not in (RSA_HASHES if kind == "ssh-rsa" else [kind.encode()]) or len(rest) != 5 * (kind in HARDWARE):
        raise InvalidSignature
    if kind in HARDWARE:  # PROTOCOL.u2f: the token also signs the key's application, its flags and a counter
        application = _split(key_blob, 3 if kind == HARDWARE[0] else 4)[-2]
        data = hashlib.sha256(application).digest() + rest + hashlib.sha256(data).digest()
    if isinstance(key, rsa.RSAPublicKey):
        key.verify(value.rjust(-(-key.key_size // 8), b"\0"), data, padding.PKCS1v15(), RSA_HASHES[algorithm])
    elif isinstance(key, ed25519.Ed25519PublicKey):
        key.verify(value, data)
    else:
        r, s, extra = _split(value, 2)
        if extra:
            raise InvalidSignature
        encoded = encode_dss_signature(int.from_bytes(r), int.from_bytes(s))
        key.verify(encoded, data, ec.ECDSA(CURVE_HASHES[key.curve.key_size]))


def _signed_data(message: bytes, hash_name: bytes) -> bytes:
    return MAGIC + _strings(NAMESPACE, b"", hash_name, hashlib.new(hash_name.decode(), message).digest())


def _strings(*values: bytes) -> bytes:
    return b"".join(len(value).to_bytes(4) + value for value in values)


def _split(data: bytes, count: int) -> list[bytes]:
    """Return the first `count` of SSH's length-prefixed strings, and then whatever follows them."""
    found = []
    for _ in range(count):
        if len(data) < (end := 4 + int.from_bytes(data[:4])):
            raise ValueError("it is cut short")
        found.append(data[4:end])
        data = data[end:]
    return [*found, data]
