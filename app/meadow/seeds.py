"""Seeds that depend only on what they are for, so that a resumed run draws what an undisturbed one would."""

import hashlib
import json


def derive_seed(seed: int, *purpose: int | str) -> int:
    digest = hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1
