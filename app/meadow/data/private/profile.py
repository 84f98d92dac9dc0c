"""A private device's digest and profile, by which later runs find new data and drift. Both are of held-out examples."""

import hashlib

import numpy as np

from meadow.data.dataset import Dataset, Part
from meadow.data.drift.profiling import variables_of
from meadow.data.options import Declarations
from meadow.data.private.targets import RARE
from meadow.data.profile import BUCKETS, FEWEST, Profile, Variable
from meadow.data.row_hashes import own_hashes


def digest_and_profile(held: Dataset, test: Part, target: str, declared: Declarations) -> tuple[str, Profile]:
    """The digest is of all of `test`. The profile is of `held`, which lacks any examples that are anomalies."""
    part = held.parts["train"]
    hashes = own_hashes(test, held.layout)
    buckets = np.bincount((hashes[np.isin(test.rows, part.rows)] % BUCKETS).astype(int), minlength=BUCKETS).tolist()
    found = variables_of(held, part, target) if len(part.rows) >= FEWEST else []
    variables = [_without_rare_names(each) for each in found if not _is_declared(each, declared)]
    profile = Profile(examples=len(part.rows), buckets=buckets, variables=variables)
    return hashlib.sha256(np.sort(hashes).tobytes()).hexdigest(), profile


def _is_declared(variable: Variable, declared: Declarations) -> bool:
    return bool(declared.column(variable.name) or (variable.role == "target" and declared.classes_of(variable.name)))


def _without_rare_names(variable: Variable) -> Variable:
    """Also sort the names, since a column's own order is that in which any row first had them."""
    if variable.counts:
        variable.counts = sorted(pair for pair in variable.counts if isinstance(pair[0], int) or pair[1] > RARE)
    return variable
