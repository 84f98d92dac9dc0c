"""The server's side of a delivery to a device that takes only signed jobs. The server exports nothing for it."""

from dataclasses import dataclass
from typing import Any

from meadow.delivery.exports import NOT_EXPORTED
from meadow.delivery.fallback import QUANTIZABLE
from meadow.delivery.sources import read_sources
from meadow.errors import MeadowError
from meadow.export.device_choice import choose_for_device
from meadow.live.publications import Publication
from meadow.runs.folder import RunFolder
from meadow.signing.job import Signature


@dataclass(frozen=True)
class Sources:
    blobs: dict[str, bytes]
    facts: dict[str, Any]
    signature: Signature | None


def sources_of(stored: RunFolder, publication: Publication, form: str, device: str | None) -> Sources:
    """Return the model's sources, with the threshold of `device`, or with None the one that the fleet shares."""
    model = publication.model
    try:
        blobs, schema = read_sources(stored, model.round, stored.settings()), stored.frozen_schema()
        assert schema
        own = choose_for_device(stored, schema, model.round, device).facts()
    except (MeadowError, OSError) as caught:
        error = MeadowError.of(caught)
        raise MeadowError(f"the server cannot read {model}: {error.message}", error.hint, NOT_EXPORTED) from None
    quantize = publication.quantize if form in QUANTIZABLE else None
    facts = {"run": model.run, "round": model.round, "model_format": form, "quantize": quantize, **own}
    return Sources(blobs, facts, stored.read().get("signature"))
