"""Checks that what builds a model is what an operator has signed. Weights and the schema are data."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from meadow.data.schema import Schema
from meadow.errors import MeadowError
from meadow.runs.definition import shared_definition
from meadow.signing.job import NOT_THE_OPERATORS, Job, changed, require_same

INPUTS = ("code", "blueprint", "model", "frozen")


def require_signed_model(job: Job, digests: Mapping[str, str], definition: Any) -> None:
    """Raise MeadowError unless the inputs with these `digests`, and this definition, build the job's model."""
    require_signed_inputs(job, digests)
    require_signed_definition(job, definition)


def require_signed_inputs(job: Job, digests: Mapping[str, str]) -> None:
    """A run has no definition, and no blueprint, until its devices have described their data."""
    if digests.get("code") != job.code:
        raise MeadowError("the server's code is not the code that was signed", NOT_THE_OPERATORS, "other_code")
    if digests.keys() & {"model", "blueprint"} and digests.get("blueprint") != job.blueprint:
        raise _other_architecture("the saved model's layers")
    for name in digests.keys() - set(INPUTS):
        raise changed("inputs", name, INPUTS)


def require_signed_definition(job: Job, definition: Any) -> None:
    try:
        schema = Schema.model_validate(definition["schema"])
    except (ValidationError, KeyError, TypeError):
        raise MeadowError("the model's definition cannot be read", NOT_THE_OPERATORS, "other_architecture") from None
    settings = job.training
    signed = json.loads(json.dumps(shared_definition(settings, schema)))
    for key in ("model", "framework"):
        if definition.get(key) != signed.get(key):
            raise _other_architecture(f"its {key} is {definition.get(key)!r:.80}")
    _require_known("schema", definition["schema"], signed.pop("schema"))
    require_same("", {key: value for key, value in definition.items() if key not in ("schema", "manifest")}, signed)
    require_same("schema.anomalies", schema.anomalies, settings.target == "anomalies")
    require_same("schema.horizon", schema.horizon, settings.horizon)
    if schema.class_weights and not settings.class_weight:
        raise changed("class_weight", schema.class_weights, None)
    if isinstance(named := settings.class_weight, dict) and not {*schema.class_weights} <= {1, *named.values()}:
        raise changed("class_weight", schema.class_weights, named)


def _require_known(key: str, given: Any, known: Any) -> None:
    """Refuse any key that validating the schema has dropped, since the trainer reads the schema as it came."""
    if isinstance(given, dict) and isinstance(known, dict):
        for name, value in given.items():
            _require_known(f"{key}.{name:.40}", value, known.get(name))
    elif isinstance(given, list) and isinstance(known, list) and len(given) == len(known):
        for pair in zip(given, known, strict=True):
            _require_known(key, *pair)
    elif given != known:
        raise changed(key, given, known)


def _other_architecture(how: str) -> MeadowError:
    problem = f"the server's model is not the architecture that was signed: {how}"
    return MeadowError(problem, NOT_THE_OPERATORS, "other_architecture")
