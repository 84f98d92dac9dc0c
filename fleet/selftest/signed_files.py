"""With signed jobs, keeps the server's graph and definition out of the self-test."""

import json
from collections.abc import Mapping

from meadow.data.schema import Schema
from meadow.errors import MeadowError
from meadow.runs.definition import shared_definition
from meadow.selftest.job import Job

NO_EXPORT = "Exported model: not tried, since with signed_jobs a device runs no graph that the server has made"


def only_data(job: Job, files: Mapping[str, bytes | None]) -> dict[str, bytes | None]:
    """Return the reference's weights, and a definition that names the self-test's own model in the device's image."""
    try:
        theirs = json.loads(files[job.stored_definition.name] or b"")
        ours = shared_definition(job.settings, Schema(**theirs["schema"])) | {"manifest": theirs["manifest"]}
        data = {file.name: files[file.name] for file in (job.data, job.frozen, job.initial, job.expected)}
    except (ValueError, KeyError, TypeError):
        raise MeadowError("its reference cannot be read", "Run fleet deploy.", "host") from None
    return data | {job.stored_definition.name: json.dumps(ours).encode()}
