"""Signs a deployed fleet's jobs. Nothing that the server says goes into a job unless an earlier signature covers it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet.config.load import Config
from fleet.config.operators import operator_keys
from fleet.deploy.fleet_id import pinned_fleet
from fleet.hosts.pool import HostPool
from fleet.local.start_weights import StartWeights
from fleet.remote.live import is_made_here
from fleet.ssh.resolve import resolve
from fleet.ssh.signer import find_signer
from meadow.data.options import SplitOrigin
from meadow.errors import InputError, MeadowError
from meadow.pins import Pins
from meadow.runs.folder import RunFolder
from meadow.runs.record import RunRecord
from meadow.runs.signed_job import changeable_fields, config_digest, job_of
from meadow.signing.job import RUN_ID, Job, Signature, verified_job
from meadow.signing.sshsig import Signer, verify

FROM_ITS_WEIGHTS = "Start a signed run from its weights: fleet train --from {}"


@dataclass(frozen=True)
class Operator:
    signer: Signer
    pins: Pins  # what the devices check a job with

    def sign_new(self, run: RunFolder, earlier: RunRecord | None, **more: Any) -> Job:
        """Sign a run that was just written here. It keeps the split of the `earlier` run, if that was signed."""
        split = SplitOrigin.of(run.settings())
        if earlier and (job := self._job_if_valid(earlier)):
            split = SplitOrigin(**job.split)
        job = job_of(run, self.pins.fleet, split, **more)
        run.update(signature=self._sign(job))
        return job

    def job_to_resume(self, record: RunRecord) -> Job:
        """Return the job of a run on the server. Raise MeadowError unless an operator has signed it for this run."""
        if not RUN_ID.fullmatch(run := record["id"]):
            raise MeadowError(f"the server names a run {run!r:.80}", "Find out who has changed it.", "bad_signature")
        try:
            job = verified_job(record.get("signature"), self.pins, f"the run {run}")
        except MeadowError as error:
            raise MeadowError(error.message, FROM_ITS_WEIGHTS.format(run), error.code) from None
        if job.check or not job.covers(run) or job.config_file != config_digest(record):
            problem = f"the server's record of the run {run} is not what was signed"
            raise MeadowError(problem, FROM_ITS_WEIGHTS.format(run), "bad_signature")
        return job

    def sign_again(self, earlier: Job, record: RunRecord) -> Signature:
        """Sign a resume. The code and the architecture stay those of the earlier job. A night becomes a plain run."""
        kept = earlier.model_dump(include={"fleet", "code", "loads_data", "blueprint", "split"})
        return self._sign(Job(run=record["id"], **kept, **changeable_fields(record)).after(earlier))

    def _job_if_valid(self, record: RunRecord) -> Job | None:
        try:
            job = verified_job(record.get("signature"), self.pins)
        except MeadowError:
            return None
        return job if job.covers(record["id"]) else None

    def _sign(self, job: Job) -> Signature:
        signature = job.signed_by(self.signer)
        try:
            verify(signature["job"].encode(), signature["sshsig"])
        except ValueError:  # an old agent signs with RSA and SHA-1, whatever it is asked
            hint = "Use an Ed25519 key, or a newer agent."
            raise MeadowError("the SSH agent's signature is not valid", hint, "not_signed") from None
        return signature


def operator_of(config: Config, pool: HostPool | None) -> Operator | None:
    """Return who signs, or None without `signed_jobs`. Raise MeadowError if no operator's key is at hand."""
    if not (fleet := config.fleet).signed_jobs:
        return None
    if pool is None:
        with HostPool(fleet) as own:
            return operator_of(config, own)
    keys = operator_keys(fleet)
    files, agents = [Path(each.removesuffix(".pub")) for each in fleet.operators if each.endswith(".pub")], []
    if fleet.server.ssh:
        target = resolve(fleet.server.ssh, fleet.ssh_config)
        files, agents = [*files, *target.identities], [target.agent]
    signer = find_signer(keys, files, agents, pool.prompts)
    return Operator(signer, Pins(fleet=pinned_fleet(pool), signed_jobs=True, operators=keys))


def require_own_model(config: Config) -> None:
    """Refuse to sign code or layers that lie in a copy of a fleet's run, since the server wrote those."""
    model = Path(config.fleet.training.model)
    for run in map(RunFolder, model.parents[:3] if model.is_absolute() else ()):
        if run.record.is_file() and not is_made_here(run):
            problem = f"training.model lies in a run that came from the server, so it is not yours to sign: {model}"
            raise config.mistake("training.model", problem, "Name your own file, and give --from that run.")


def record_of(start: StartWeights | None) -> RunRecord | None:
    """Return the record of the run that `--from` names, if it can be read."""
    try:
        return run.read() if start and (run := start.run()) else None
    except (InputError, FileNotFoundError):
        return None
