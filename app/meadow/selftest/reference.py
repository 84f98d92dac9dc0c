"""The server's part of the self-test: the result that each device must reach, and a model for each to run."""

from contextlib import closing
from pathlib import Path
from typing import Any

from meadow import formats
from meadow.data.description import describe
from meadow.data.schema import merge
from meadow.export.exporter import Worker
from meadow.export.parity import TOLERANCES
from meadow.files import write_json
from meadow.frameworks import FRAMEWORKS, TENSORFLOW, require_installed, version_in
from meadow.runs.definition import shared_definition
from meadow.selftest.job import Job


def make_reference(folder: str, framework: str = TENSORFLOW, light: bool = False) -> dict[str, Any]:
    """Train and export the job. `folder` holds the data, and gets every other file that a device needs."""
    require_installed(framework, "the self-test")
    job, form = Job(Path(folder), framework, light), FRAMEWORKS[framework].device_format
    schema = merge({"sample": describe(job.dataset(), job.settings.target)}, job.settings)
    definition = shared_definition(job.settings, schema)
    with closing(Worker(None, framework)) as worker:
        built = worker.request("initialise", definition=job.with_files(definition), seed=0, start=None)
        definition["manifest"] = built.header["manifest"]
        write_json(job.stored_definition, definition)
        job.frozen.write_bytes(built.blobs["frozen"])
        job.initial.write_bytes(built.blobs["weights"])
        trained = job.train(worker)
        job.expected.write_bytes(trained.blobs["weights"])
        if light:
            made = worker.request("light_model", built.blobs["weights"], definition=job.with_files(definition))
            job.description.write_bytes(made.blobs["description"])
            job.front.write_bytes(made.blobs["front"])
        job.export.mkdir()
        worker.request(
            "export",
            trained.blobs["weights"],
            definition=job.with_files(definition),
            about={"format": formats.EXPORT, "model_format": form, "quantize": None, "run": "selftest", "round": 1},
            folder=str(job.export),
            examples=None,
            tolerance=TOLERANCES[None],
            layers=False,
        )
    return {**version_in(built.header), "loss": trained.header["metrics"]["loss"]}
