"""What `fleet import` does, from its options to its report."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fleet.config.load import load_config
from fleet.results.import_job import SchemaOptions, job_schema, opened_job
from meadow.errors import InputError
from meadow.frameworks import PYTORCH, TENSORFLOW
from meadow.importing.comparison import TOLERANCE
from meadow.importing.files import read_weights
from meadow.importing.importer import Import
from meadow.importing.layer_map import LayerMap
from meadow.importing.model import JobModel, read_pytorch
from meadow.importing.sample import read_sample
from meadow.importing.source import source_layers

ENDINGS: dict[str, tuple[str, ...]] = {TENSORFLOW: (".weights.h5", ".keras"), PYTORCH: (".pt",)}


@dataclass(frozen=True)
class ImportRequest:
    weights: Path
    out: Path | None
    chosen: LayerMap
    sample: Path | None
    tolerance: float | None
    schema: SchemaOptions
    config: Path | None
    assignments: list[str]


def import_weights(request: ImportRequest, report: dict[str, Any]) -> None:
    """Do the import. `report` gets what is known so far, even if this raises."""
    config = load_config(request.config, request.assignments)
    out = _out(request, config.fleet.framework, Path(config.fleet.training.model))
    tolerance = TOLERANCE if request.tolerance is None else request.tolerance
    if not 0 <= tolerance < 1:
        raise InputError(f"--tolerance {tolerance:g} is not from 0 to 1", "It is a share of a layer's largest output.")
    with opened_job(config) as job:
        tensors = read_weights(request.weights, partial(read_pytorch, worker=job.worker, scratch=job.scratch))
        sources = source_layers(tensors, request.weights)
        schema, schema_from, notices = job_schema(job, config, request.schema, request.config)
        report |= {
            "source": str(request.weights),
            "source_framework": sources[0].origin.lower(),
            "framework": config.fleet.framework,
            "schema_from": schema_from,
            "input_shape": schema.input_shape,
            "output_shape": schema.output_shape,
            "classes": schema.classes,
            "warnings": [notice.removeprefix("Warning: ") for notice in notices],
            "file": None,
        }
        sample = read_sample(request.sample, schema) if request.sample else None
        model = JobModel(job.worker, job.run, schema, job.scratch)
        report["model"] = model.name
        Import(model, sources, request.chosen, sample, tolerance, report).run(out)
    report["status"] = "completed"


def _out(request: ImportRequest, framework: str, model: Path) -> Path:
    endings = ENDINGS[framework]
    out = request.out or Path(f"imported{endings[0]}")
    if not out.name.endswith(endings) or out.is_dir():
        raise InputError(f"--out {out} is no file of this job's weights", f"End its name in {' or '.join(endings)}.")
    if not out.parent.is_dir():
        raise InputError(f"--out {out}: there is no folder {out.parent}", "Make it, or name another.")
    if out.exists() and any(each.exists() and out.samefile(each) for each in (request.weights, model)):
        raise InputError(f"the result would replace {out}, which this command reads", "Give --out another name.")
    return out
