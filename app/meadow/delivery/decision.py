"""Decides from a device's report whether it gets a publication. An operator's later choice over SSH always stands."""

from meadow.delivery.choice import ModelChoice
from meadow.delivery.fallback import FORMATS_OF
from meadow.delivery.messages import Kept, Report
from meadow.frameworks import FRAMEWORKS
from meadow.live.publications import LiveRecord, Publication
from meadow.live.state import ModelId


def model_of(version: Kept) -> ModelId:
    return ModelId(version.run, version.round)


def serves_model(report: Report, wanted: Publication) -> bool:
    return report.current is not None and model_of(report.current) == wanted.model


def was_published_otherwise(record: LiveRecord, wanted: Publication) -> bool:
    """Whether the model was also published with other options, so that a device may have it in another form."""
    others = [each for each in record.publications if each.model == wanted.model]
    return wanted.by != "found" and any(_options(each) != _options(wanted) or each.by == "found" for each in others)


def serves_export(record: LiveRecord, report: Report, wanted: Publication, choice: ModelChoice, framework: str) -> bool:
    """Whether a device that serves the model has the format, quantization and own parts that it would get now."""
    current = report.current
    assert current
    if not (formats := formats_of(wanted, report, framework)):
        return True  # its image is now for another framework, so it keeps the export that it has
    named = {each.format for each in record.publications if each.model == wanted.model}
    # A later format counts as a fallback, unless an operator had asked for it.
    is_suited = current.model_format == formats[0] or current.model_format in set(formats) - named
    own = choice.is_personal, choice.is_personal or choice.has_own_threshold
    return is_suited and current.quantize == wanted.quantize and (current.personal, current.has_own) == own


def formats_of(wanted: Publication, report: Report, framework: str) -> list[str]:
    """Return the formats to try for a model of `framework`. There are none if the device's image is for another."""
    form = FRAMEWORKS[framework].device_format if wanted.quantize else wanted.format
    runnable: list[str] = [each for each in report.formats if each in FORMATS_OF[framework]]
    return [form] if form and runnable else runnable


def is_republished(record: LiveRecord, device: str, report: Report, wanted: Publication) -> bool:
    """Whether an operator published the model again after a withdrawal that the server knows of."""
    marks = _withdrawals(report, wanted)
    is_known = any(each.model == wanted.model and _is_withdrawn(each, device) for each in record.publications)
    return bool(marks) and is_known and wanted.by == "publish" and wanted.time > max(marks)


def has_withdrawn(record: LiveRecord, device: str, report: Report, wanted: Publication) -> bool:
    """Whether `--back` has taken the publication from this device."""
    return bool(_withdrawals(report, wanted)) and not is_republished(record, device, report, wanted)


def serves_withdrawn(record: LiveRecord, device: str, report: Report) -> bool:
    """Whether the device has missed a `--back`."""
    served = report.current and model_of(report.current)
    own = [each for each in record.publications if each.model == served and (not each.only or device in each.only)]
    return bool(own) and _is_withdrawn(own[-1], device)


def why_left_alone(record: LiveRecord, device: str, report: Report, wanted: Publication) -> str | None:
    """Return why a device that lacks the publication must not get it, or None if it should."""
    if has_withdrawn(record, device, report, wanted):
        return withdrawn_reason(wanted.model)
    if (current := report.current) is None:
        return None
    served = model_of(current)
    if not record.knows(served):
        # The node's own doing, as before a restore from an older backup, holds only until the next publication.
        is_outdated = current.published is None and current.delivered is not None and current.delivered < wanted.time
        return None if is_outdated else f"it serves {served}, of which the server has no publication"
    return f"an operator has since published {served} to it" if was_replaced(record, report, wanted) else None


def was_replaced(record: LiveRecord, report: Report, wanted: Publication) -> bool:
    """Whether an operator has put an earlier published model in this one's place, without telling the server."""
    if (current := report.current) is None or serves_model(report, wanted) or not record.knows(model_of(current)):
        return False
    # The operator's clock may differ from the server's, so it never keeps a new model from a device.
    has_had_it = any(model_of(each) == wanted.model for each in report.versions)
    withdrawals = (each.withdrawn or 0 for each in record.publications if each.model == model_of(current))
    return has_had_it and (current.published or 0) > max([wanted.time, *withdrawals])


def withdrawn_reason(model: ModelId) -> str:
    return f"{model} was withdrawn from it"


def _options(publication: Publication) -> tuple[object, ...]:
    return publication.format, publication.quantize, publication.shared


def _withdrawals(report: Report, wanted: Publication) -> list[float]:
    return [each.withdrawn for each in report.versions if each.withdrawn and model_of(each) == wanted.model]


def _is_withdrawn(publication: Publication, device: str) -> bool:
    return publication.withdrawn is not None or device in publication.withdrawn_from
