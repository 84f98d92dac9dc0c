"""The node's side of a delivery. It takes the steps that `fleet publish` takes over SSH, in its own container."""

import hashlib
import io
import logging
import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from meadow.delivery import checks
from meadow.delivery.archive import MANIFEST, unpack
from meadow.delivery.checks import CHECK_FAILED, NOT_CONVERTED
from meadow.delivery.device_runtimes import frameworks_served_here
from meadow.delivery.fallback import formats_for
from meadow.delivery.messages import DELIVER, MOST_VERSIONS, Deliver, FolderName, Install, Kept, Report
from meadow.delivery.model_folder import OVERTAKEN, Contents, ModelFolder, Version, overtaken
from meadow.delivery.programs import python_to_check, run_program, run_script
from meadow.delivery.scripts import WITHDRAWN
from meadow.delivery.signed_build import checked_job, write_sources
from meadow.errors import MeadowError
from meadow.export.personal_weights import PRIVATE
from meadow.pins import Pins
from meadow.protocol.requests import UPGRADE
from meadow.signing.job import Job
from meadow.trainer.wire import Packet

STAGING = ".incoming-node"  # `fleet publish` has another, so both can prepare a model at once
MODEL = "model"  # in the staging folder
NO_FOLDER = "Run fleet deploy, and see any warning about the models folder. Without Docker, set MEADOW_MODELS."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Receiver:
    models: Path | None
    runs: Path | None  # the device's store, which has its personal weights
    role: str
    free_memory: Callable[[], None]  # ends the warm trainer: a small board has no room for two of them
    pins: Pins = field(default_factory=Pins)

    def answer(self, packet: Packet) -> Packet:
        """Return the reply. A failure comes back under `error`, and leaves the current model as it was."""
        try:
            install, folder = Deliver.model_validate(packet.header[DELIVER]).install, self._open()
            status = self._install(folder, install, packet.blobs) if install else "unchanged"
            return Packet({DELIVER: self._report(folder.read(), status).model_dump()}, {})
        except (ValidationError, KeyError):
            error = MeadowError("its Meadow does not understand the request", UPGRADE, "version")
        except OSError as caught:
            error = MeadowError.from_os_error(caught)
        except subprocess.TimeoutExpired as late:
            error = MeadowError(f"a step on the device took over {late.timeout:g} s", "Check its disk.", "slow_device")
        except MeadowError as caught:
            error = caught
        return Packet({"error": error.to_json()}, {})

    def _open(self) -> ModelFolder:
        if self.models is None or not self.models.is_dir():
            raise MeadowError("its node has no models folder", NO_FOLDER, "no_models_folder")
        return ModelFolder(str(self.models), run_script)

    def _install(self, folder: ModelFolder, install: Install, blobs: dict[str, bytes]) -> str:
        contents, staging = folder.read(), Path(folder.folder, STAGING)
        if _is_wanted(current := contents.current, install):  # the node has restarted, and got its request again
            return "unchanged"
        try:
            _require_still_wanted(contents, install)
            # With signed jobs, an earlier version may be a graph that the server made before the device was pinned.
            may_go_back = current and install.leaves_withdrawn and not self.pins.signed_jobs
            if current and may_go_back and _is_wanted(contents.versions.get(current.before), install):
                folder.follow_withdrawal(contents.listing)
            else:
                self._stage(staging, install, blobs)
                _check(staging / MODEL, install.facts["model_format"])
                before = current.before if current and install.leaves_withdrawn else "current"
                folder.adopt(f"{STAGING}/{MODEL}", install.published, contents.listing, before)
        except MeadowError as error:
            if error.code in (CHECK_FAILED, NOT_CONVERTED) and self._is_private(install):
                log.warning("The model was not installed: %s. %s", error.message, error.hint)  # it may hold figures
                raise MeadowError("its own model did not pass there", "Its log says why.", error.code) from None
            if error.code != OVERTAKEN:
                raise
            return OVERTAKEN
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        log.info("Now serving round %(round)s of %(run)s, as %(model_format)s", install.facts)
        return "changed"

    def _is_private(self, install: Install) -> bool:
        """Whether the weights to install are some that the server must learn nothing of."""
        return bool(install.personal_of and self.runs and (self.runs / str(install.facts["run"]) / PRIVATE).exists())

    def _stage(self, staging: Path, install: Install, blobs: dict[str, bytes]) -> None:
        job = checked_job(install, blobs, self.pins, self.role) if self.pins.signed_jobs else None
        self.free_memory()
        shutil.rmtree(staging, ignore_errors=True)  # left by a crash
        staging.mkdir()
        if job:
            self._build(staging, job, install, blobs)
            return
        if not install.personal_of:
            _require_space(staging, install.size)
            unpack(io.BytesIO(blobs["archive"]), staging / MODEL)
            return
        checks.require_convertible(install.facts)
        template, converted = staging / MANIFEST, staging / "converted.tar"
        template.write_bytes(blobs["manifest"])
        _require_space(staging, 2 * install.size)
        run = (self.runs or staging) / TypeAdapter(FolderName).validate_python(install.facts["run"])
        arguments: list[str | Path] = [run, install.personal_of, template, converted]
        done = run_program("on_device.py", arguments, checks.CONVERT_LIMIT)
        checks.read_conversion(done, install.facts["model_format"])
        with converted.open("rb") as archive:
            unpack(archive, staging / MODEL)

    def _build(self, staging: Path, job: Job, install: Install, blobs: dict[str, bytes]) -> None:
        sources, converted = staging / "sources", staging / "converted.tar"
        _require_space(staging, 3 * sum(map(len, blobs.values())))
        staging.chmod(0o700)  # it may hold personal weights
        write_sources(sources, job, install, blobs, self.runs or staging)
        checks.read_build(run_program("from_sources.py", [sources, converted], checks.CONVERT_LIMIT))
        with converted.open("rb") as archive:
            unpack(archive, staging / MODEL)

    def _report(self, contents: Contents, status: str) -> Report:
        kept = {}
        for number, version in contents.versions.items():
            with suppress(ValidationError):  # a folder of the user's own
                kept[number] = Kept.of(version)
        has_gpu = "NVIDIA_VISIBLE_DEVICES" in os.environ  # set for a container that has NVIDIA's runtime
        fields = {
            "token": _token(contents),
            "formats": [form for each in frameworks_served_here() for form in formats_for(self.role, has_gpu, each)],
            "trains": self.role != "evaluate",
            "current": kept.get(contents.current.number) if contents.current else None,
            "versions": list(kept.values())[-MOST_VERSIONS:],
            "signed_jobs": self.pins.signed_jobs or None,
        }
        return Report.model_validate(fields | {"status": status})


def _check(model: Path, model_format: str) -> None:
    done = run_program("check.py", [model], checks.CHECK_LIMIT, python_to_check(model_format))
    checks.read_check(done, model_format)


def _token(contents: Contents) -> str:
    return hashlib.sha256(contents.listing.encode()).hexdigest()


def _require_still_wanted(contents: Contents, install: Install) -> None:
    if _token(contents) != install.expected:
        raise overtaken()
    alike = [each for each in contents.versions.values() if each.is_of_model(install.facts)]
    if not install.republished and any(each.marked_at(WITHDRAWN) for each in alike):
        raise MeadowError("that model was withdrawn from it", "fleet publish puts it back.", "withdrawn")


def _is_wanted(version: Version | None, install: Install) -> bool:
    own = {"device": install.personal_of, "personal": True} if install.personal_of else {}
    return version is not None and version.is_export(install.facts | own)


def _require_space(folder: Path, needed: int) -> None:
    """Refuse before the disk is full, which would also hurt the board's other programs."""
    if (free := shutil.disk_usage(folder).free) < needed:
        problem = f"the model needs {needed / 1e6:.1f} MB in its models folder, which has {free / 1e6:.1f} MB free"
        raise MeadowError(problem, "Free some space there.", "disk")
