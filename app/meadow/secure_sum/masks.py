"""Masks, and the cipher for shares. Both are ChaCha20, with keys of 256 bits from X25519 and HKDF."""

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from meadow.secure_sum.shamir import SIZE

AT_ONCE = 1 << 13  # words, so that a large model needs no second vector
ZEROS = memoryview(bytes(8 * AT_ONCE))

Words = NDArray[np.uint64]


def private_key(secret: int) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(secret.to_bytes(SIZE))


def public_key(secret: int) -> str:
    return private_key(secret).public_key().public_bytes_raw().hex()


def agree(own: X25519PrivateKey, theirs: str) -> bytes:
    """Return the secret that two devices share. Raise ValueError if `theirs` is no usable key."""
    return own.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(theirs)))


def add_mask(vector: Words, secret: bytes, context: bytes, subtract: bool = False) -> None:
    """Add the secret's mask to the vector in place, modulo 2**64."""
    stream = Cipher(algorithms.ChaCha20(_derive(secret, context, "mask"), bytes(16)), None).encryptor()
    mask = np.empty(AT_ONCE, "<u8")
    for start in range(0, len(vector), AT_ONCE):
        part = vector[start : start + AT_ONCE]
        stream.update_into(ZEROS[: part.nbytes], mask.data.cast("B"))
        (np.subtract if subtract else np.add)(part, mask[: len(part)], out=part)


def seal(secret: bytes, context: bytes, sender: str, plain: bytes) -> str:
    """Encrypt the one message that `sender` has for a peer. Each key is used once, so the nonce is fixed."""
    return ChaCha20Poly1305(_derive(secret, context, f"shares of {sender}")).encrypt(bytes(12), plain, None).hex()


def unseal(secret: bytes, context: bytes, sender: str, sealed: str) -> bytes:
    """Raise InvalidTag unless `sender` sealed it, in the same context."""
    cipher = ChaCha20Poly1305(_derive(secret, context, f"shares of {sender}"))
    return cipher.decrypt(bytes(12), bytes.fromhex(sealed), None)


def _derive(secret: bytes, context: bytes, use: str) -> bytes:
    return HKDF(SHA256(), 32, context, f"meadow secure sum: {use}".encode()).derive(secret)
