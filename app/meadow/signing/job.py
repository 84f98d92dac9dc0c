"""What an operator signs, and the check of who signed it and for which fleet."""

import hashlib
import re
import time
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from meadow import formats
from meadow.errors import MeadowError
from meadow.pins import Pins
from meadow.settings import Training
from meadow.signing import sshsig

Signature = dict[str, str]  # `job`, the JSON text that was signed, and `sshsig`

RUN_ID = re.compile(r"\w[\w-]{0,63}", re.ASCII)  # it names a folder
NOT_THE_OPERATORS = "No operator signed that. Find out who has changed the server, or run fleet deploy if it is older."
SIGN_ANEW = "With signed_jobs: true in fleet.yaml, start a run with fleet train. --from keeps a model's weights."


class Job(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = Field(formats.SIGNED_JOB, le=formats.SIGNED_JOB)
    fleet: str
    run: str  # a run's id, or the name of a schedule's job
    signed_at: int = Field(default_factory=lambda: time.time_ns() // 1000)  # only ever compared with another job's
    settings: dict[str, Any]
    overrides: dict[str, dict[str, Any]] = {}
    limits: dict[str, dict[str, Any]] = {}
    only: list[str] | None = None
    check: bool = False
    code: str | None = None  # the SHA-256 of the zipped code
    loads_data: bool = False
    blueprint: str | None = None  # the SHA-256 of a saved model's description
    split: dict[str, Any]  # a SplitOrigin, without what the devices' data decides
    config_file: str = ""  # the SHA-256 of the values by which a resume finds later edits
    schedule: dict[str, Any] | None = None
    now: bool = False  # whether the schedule's first night may be at any time

    @cached_property
    def training(self) -> Training:
        return Training.model_validate(self.settings)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def model_file(self) -> str:
        return Path(self.training.model).name

    def training_of(self, device: str) -> Training:
        return _overridden(self, device) if device in self.overrides else self.training

    def after(self, earlier: "Job") -> "Job":
        """Return this job as one that supersedes the other, even if this machine's clock is behind."""
        return Job(**self.model_dump() | {"signed_at": max(self.signed_at, earlier.signed_at + 1)})

    def __hash__(self) -> int:
        return hash(self.digest)

    def covers(self, run: str) -> bool:
        """Whether this may be the job of that run. The server names a schedule's runs."""
        return (self.schedule is not None or run == self.run) and bool(RUN_ID.fullmatch(run))

    def signed_by(self, signer: sshsig.Signer) -> Signature:
        text = self.model_dump_json()
        return {"job": text, "sshsig": sshsig.sign(text.encode(), signer)}


def verified_job(signature: Signature | None, pins: Pins, what: str = "the job") -> Job:
    """Return the job. Raise MeadowError unless one of the pinned operators has signed it for the pinned fleet."""
    if not signature:
        raise MeadowError(f"{what} has no signature, and the fleet takes only signed jobs", SIGN_ANEW, "unsigned")
    try:
        operator, job = _opened(signature["job"], signature["sshsig"])
    except ValidationError:
        raise MeadowError(f"{what} was signed by a newer Meadow", "Run fleet deploy.", "version") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = error if isinstance(error, ValueError) else "it is damaged"
        problem = f"the signature of {what} is not valid: {reason}"
        raise MeadowError(problem, NOT_THE_OPERATORS, "bad_signature") from None
    if operator not in map(sshsig.without_comment, pins.operators):
        problem = f"{what} was signed with the key {sshsig.fingerprint(operator)}, which is not an operator's now"
        hint = "To add that key, list it under operators and run fleet deploy. If it was revoked, sign a new job: "
        raise MeadowError(problem, hint + "fleet train --from keeps a model's weights.", "unknown_operator")
    if job.fleet != pins.fleet:
        raise MeadowError(f"{what} was signed for another fleet", SIGN_ANEW, "other_fleet")
    return job


def unverified_job(signature: Signature) -> Job:
    """Return the job without a check, for a server, which relies on nothing in it."""
    return Job.model_validate_json(signature["job"])


def changed(key: str, asked: Any, signed: Any, hint: str = NOT_THE_OPERATORS) -> MeadowError:
    """Return the refusal of a request that does not follow from the signed settings."""
    problem = f"the server asks for {key} = {asked!r:.80}, and the signed job has {signed!r:.80}"
    return MeadowError(problem, hint, "changed_settings")


def require_same(key: str, asked: Any, signed: Any) -> None:
    """Raise MeadowError, naming the innermost key, if two values differ."""
    if isinstance(asked, dict) and isinstance(signed, dict):
        for inner in sorted(asked.keys() | signed.keys()):
            require_same(f"{key}.{inner:.40}".lstrip("."), asked.get(inner), signed.get(inner))
    elif asked != signed:
        raise changed(key, asked, signed)


@lru_cache(maxsize=8)
def _overridden(job: Job, device: str) -> Training:
    return job.training.overridden(job.overrides[device])


@lru_cache(maxsize=8)  # every request carries the signature
def _opened(text: str, armored: str) -> tuple[str, Job]:
    operator = sshsig.verify(text.encode(), armored)
    job = Job.model_validate_json(text)
    _ = job.training  # refuses a setting that this Meadow does not know
    return operator, job
