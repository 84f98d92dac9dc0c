"""Makes the job that an operator signs, from a run's folder on the operator's own machine."""

import hashlib
import json
from contextlib import closing
from typing import Any

from meadow.data.options import SplitOrigin
from meadow.files import file_digest
from meadow.frameworks import require_installed
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.runs.definition import describe_saved_model, model_file, saved_model
from meadow.runs.folder import RunFolder
from meadow.runs.record import RunRecord
from meadow.signing.job import Job
from meadow.user_code import read_user_code


def job_of(run: RunFolder, fleet: str, split: SplitOrigin, **more: Any) -> Job:
    """Return the run's job. A saved model is described here, since a description is as good as code."""
    record, settings = run.read(), run.settings()
    code = read_user_code(file) if (file := model_file(run, settings)) else None
    if (saved := saved_model(run, settings)) and not run.blueprint.exists():
        require_installed(settings.framework, f"signing the layers of {saved.name}")
        with closing(Trainer(CPU_ONLY, framework=settings.framework)) as trainer:
            describe_saved_model(trainer, run, settings)
    return Job(
        fleet=fleet,
        run=record["id"],
        code=hashlib.sha256(code.zipped()).hexdigest() if code else None,
        loads_data=bool(code and code.loads_data),
        blueprint=file_digest(run.blueprint) if saved else None,
        split=split.model_dump(mode="json", exclude={"columns", "unknown_before"}),
        check=record.get("check", False),
        **changeable_fields(record),
        **more,
    )


def changeable_fields(record: RunRecord) -> dict[str, Any]:
    """Return the fields of a job that a resume may change."""
    return {
        "settings": record["settings"],
        "overrides": record["overrides"],
        "limits": record.get("limits", {}),
        "only": record.get("only"),
        "config_file": config_digest(record),
    }


def config_digest(record: RunRecord) -> str:
    values = record["fleet"]["config_file"] if "fleet" in record else {}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
