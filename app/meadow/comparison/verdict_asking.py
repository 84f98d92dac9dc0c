"""Asks the devices for verdicts on stored models, where they must not send scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from meadow.comparison.asking import SKIPPED, Asker
from meadow.comparison.scores import Version
from meadow.comparison.stored_model import StoredModel
from meadow.protocol.replies import Failure
from meadow.protocol.requests import Request, Verdicts
from meadow.protocol.verdict_reply import VERDICTS_ONLY, DeviceVerdict, Judged, read_judged
from meadow.text import list_names
from meadow.trainer.wire import Packet

Pair = tuple[Version, Version]  # a model, and the one that it is compared with


def why_no_scores(models: Sequence[StoredModel]) -> str | None:
    """Return why the devices are not to be asked for these models' scores, if they are not."""
    for model in models:
        if used := [key for key in ("privacy", "secure_aggregation") if getattr(model.settings, key)]:
            return f"{model} was trained with {' and '.join(used)}"
    return None


def who_refused_scores(failures: Mapping[str, Failure]) -> str | None:
    """Return which devices were asked for scores and give only verdicts, if any. All are then asked for verdicts."""
    names = sorted(name for name, why in failures.items() if why.code == VERDICTS_ONLY)
    return f"{list_names(names)} will send none" if names else None


@dataclass(frozen=True)
class VerdictAnswer:
    versions: list[Version]
    pairs: list[Pair]
    judged: Judged

    def has(self, version: Version) -> bool:
        return version in self.versions and self.versions.index(version) not in self.judged.lacks

    def on(self, new: Version, old: Version) -> DeviceVerdict:
        return self.judged.verdicts[self.pairs.index((new, old))]


class VerdictAsker(Asker):
    needs = frozenset({"verdicts"})

    def ask_for_verdicts(
        self, pairs: Mapping[str, list[Pair]], margin: float = 0
    ) -> tuple[dict[str, VerdictAnswer], dict[str, Failure]]:
        """Return the answers of these devices, and why the others gave none. Each also tries the first model."""
        versions = {name: sorted({Version(0)}.union(*own)) for name, own in pairs.items()}

        def request_for(name: str) -> Request:
            request, place = self._request(name, versions[name], lambda name, version: None), versions[name].index
            assert request.measure
            asked = Verdicts(pairs=[(place(a), place(b)) for a, b in pairs[name]], margin=margin, devices=len(pairs))
            return request.model_copy(update={"measure": request.measure.model_copy(update={"verdicts": asked})})

        def read(name: str, reply: Packet | Failure) -> VerdictAnswer | Failure:
            if isinstance(found := read_judged(reply, len(pairs[name])), Failure):
                return found
            answer = VerdictAnswer(versions[name], pairs[name], found)
            return answer if all(answer.has(each) or each.is_personal for each in answer.versions) else SKIPPED

        return self._ask({*pairs}, request_for, read, "Comparing")
