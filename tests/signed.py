"""Signs a run with a key of the test's own, and makes the identities of devices that have pinned that key."""

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from meadow.keys import public_line
from meadow.pins import Identity, Pins
from meadow.runs.origin import reading_of
from meadow.runs.signed_job import job_of
from meadow.signing.sshsig import Signer

FLEET = "test-fleet"
OPERATOR = Signer.of(Ed25519PrivateKey.generate())


def sign_run(run, signer=OPERATOR, fleet=FLEET, **fields):
    """Sign the run as it is now, store that in its record, and return the signature."""
    run.update(signature=job_of(run, fleet, reading_of(run).split, **fields).signed_by(signer))
    return run.read()["signature"]


def pinned_identities(records, names, **pins):
    """Return each device's Identity, with a key of its own and everyone's in its roster."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in names}
    roster = {name: public_line(key).decode().strip() for name, key in keys.items()}
    shared = {"fleet": FLEET, "signed_jobs": True, "operators": [OPERATOR.public], "roster": roster} | pins
    return {name: Identity(records / name, Pins(device=name, **shared), key) for name, key in keys.items()}


def signed_identities(run, names, **pins):
    sign_run(run)
    return pinned_identities(run.device_records, names, **pins)
