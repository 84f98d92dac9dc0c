"""Shamir's secret sharing, over the integers modulo a prime of 256 bits."""

import math
import secrets
from collections.abc import Iterable, Mapping, Sequence

PRIME = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551  # RFC 9591 has test vectors for this field
SIZE = 32  # bytes of a secret, and of a share


def new_secret() -> int:
    return secrets.randbelow(PRIME)


def split(secret: int, threshold: int, points: Iterable[int]) -> dict[int, int]:
    """Return a share for each point. Any `threshold` of them give the secret, and fewer say nothing of it."""
    return shares_of([secret, *(new_secret() for _ in range(threshold - 1))], points)


def shares_of(coefficients: Sequence[int], points: Iterable[int]) -> dict[int, int]:
    """Return the polynomial's value at each point. The first coefficient is the secret."""
    shares = {}
    for point in points:
        if not 0 < point < PRIME:
            raise ValueError("the share at 0 would be the secret")
        value = 0
        for coefficient in reversed(coefficients):
            value = value * point + coefficient
        shares[point] = value % PRIME
    return shares


def combine(shares: Mapping[int, int]) -> int:
    """Return the secret, by Lagrange's formula. Too few shares give a wrong number, and no error."""
    secret = 0
    for point, share in shares.items():
        others = [other for other in shares if other != point]
        secret += share * math.prod(others) * pow(math.prod(other - point for other in others), -1, PRIME)
    return secret % PRIME
