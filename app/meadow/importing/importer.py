"""The steps of an import: match the layers, fill the model, compare it with the source, and write its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meadow.errors import InputError, MeadowError
from meadow.importing.causes import likely_cause, scaling_cause
from meadow.importing.comparison import Compared, compare
from meadow.importing.conversion import remarks, tensors_for
from meadow.importing.differences import Difference, differences, output_scaling, scaling
from meadow.importing.layer_map import LayerMap
from meadow.importing.layers import SourceLayer
from meadow.importing.matching import Matching, match
from meadow.importing.model import JobModel
from meadow.importing.obstacles import obstacles
from meadow.importing.sample import Sample
from meadow.text import list_names

UNCHECKED = "Nothing was compared with the source. To be sure of the result, give --sample."


@dataclass
class Import:
    model: JobModel
    sources: list[SourceLayer]
    chosen: LayerMap
    sample: Sample | None
    tolerance: float
    report: dict[str, Any]  # grows with each step, so an error leaves what is known

    def run(self, out: Path) -> None:
        """Write the weights to `out`. Raise MeadowError, and write nothing, if anything is left open or differs."""
        matching = match(self.model.layers, self._in_order(), self.chosen)
        new = {layer.name for layer in matching.new}
        known = differences([each for each in self.model.layers if each.name not in new], self.sources[0].origin)
        earlier = self.report["warnings"]
        self.report |= _what_goes_where(matching) | {"scaling": scaling(self.model.schema)}
        self.report["warnings"] = [*earlier, *map(str, known), *output_scaling(self.model.name, self.model.schema)]
        # Only the final output shows that layers which run side by side are the right way round.
        self._require_settled(
            matching, accepts_guesses=bool(self.sample and self.sample.output is not None and not new)
        )
        self.model.fill(
            {(pair.layer.name, role): each for pair in matching.pairs for role, each in tensors_for(pair).items()}
        )
        if self.sample:
            compared = self._check(self.sample, matching, known)
            self.report["warnings"] = [*earlier, *self._still_open(self.sample, matching, compared, known)]
            self._require_settled(matching, accepts_guesses=compared[-1].pair is None)
        else:
            self.report["warnings"].append(UNCHECKED)
        self.model.write(out)
        self.report["file"] = str(out)

    def _in_order(self) -> list[SourceLayer]:
        """Return the source's layers in the order in which they ran, if the sample shows it."""
        ran = list(self.sample.layers) if self.sample else []
        return sorted(self.sources, key=lambda each: ran.index(each.name) if each.name in ran else len(ran))

    def _require_settled(self, matching: Matching, accepts_guesses: bool) -> None:
        if problems := obstacles(matching, accepts_guesses):
            self.report |= {"problems": problems, "map": matching.proposed_map()}
            hint = "Nothing was written. Correct the model, or check the map above, save it, and give it with --map."
            raise InputError(f"the weights and the model leave {len(problems)} question(s) open", hint)
        if not matching.pairs:
            raise InputError("every layer is new, so there is nothing to import", "Name fewer layers as new.")

    def _check(self, sample: Sample, matching: Matching, known: list[Difference]) -> list[Compared]:
        trace = self.model.trace(sample.raw or sample.inputs, is_raw=bool(sample.raw))
        if not (compared := list(compare(matching, sample, trace, self.tolerance))):
            names = list_names([pair.source.name for pair in matching.pairs])
            hint = f"Give it `layers/NAME` for layers that run before any new one. The names are {names}."
            raise InputError("the sample has no output that can be compared", hint)
        by_layer = {each.name: each for each in compared if each.pair}
        for row in self.report["layers"]:
            if each := by_layer.get(row["layer"]):
                row |= {"difference": each.figure(), "agrees": each.difference <= self.tolerance}
        if (last := compared[-1]).pair is None:
            self.report["output"] = {"difference": last.figure(), "agrees": last.difference <= self.tolerance}
            self.report["output"]["remarks"] = [last.remark] if last.remark else []
        self.report["tolerance"] = self.tolerance
        at = next((at for at, each in enumerate(compared) if each.difference > self.tolerance), None)
        if at is None:
            return compared
        first, before = compared[at], compared[at - 1] if at else None
        cause = None if before else scaling_cause(first, sample, trace, self.model.schema)
        cause = cause or likely_cause(first, before, self.model.layers, known, trace, self.tolerance)
        self.report |= {"first_differing": first.name, "cause": cause}
        if matching.guesses:
            self.report["map"] = matching.proposed_map()
        size = f" by {first.difference:.2g} of its largest output" if first.figure() else ""
        problem = f"the first layer to differ from the source is {first.name}," if first.pair else "the output differs"
        raise MeadowError(f"{problem}{size}".rstrip(","), f"{cause}\nNothing was written.", "parity")

    def _still_open(
        self, sample: Sample, matching: Matching, compared: list[Compared], known: list[Difference]
    ) -> list[str]:
        """Return the warnings that remain once every comparison agrees."""
        last, names = compared[-1], [layer.name for layer in self.model.layers if layer.is_called]
        shown_right = set(names[: names.index(last.name) + 1] if last.pair else names)
        warnings = [
            str(Difference(rest, each.text))
            for each in known
            if (rest := [name for name in each.layers if name not in shown_right])
        ]
        if unchecked := [pair.layer.name for pair in matching.pairs if pair.layer.name not in shown_right]:
            warnings.append(f"The sample does not check {list_names(unchecked)}.")
        if last.pair:
            warnings += output_scaling(self.model.name, self.model.schema)
        if not sample.raw:
            took = f"from {sample.inputs[0].min():.3g} to {sample.inputs[0].max():.3g}"
            warnings.append(
                f"The sample has no `raw`, so it does not check the scaling. The source took values {took}."
            )
        return warnings


def _what_goes_where(matching: Matching) -> dict[str, Any]:
    rows = [
        {
            "layer": pair.layer.name,
            "type": pair.layer.type,
            "source": pair.source.name,
            "shape": list(pair.source.shape),
            "matched_by": pair.matched_by,
            "reordered": pair.reorders,
            "remarks": remarks(pair),
        }
        for pair in matching.pairs
    ]
    return {
        "layers": rows,
        "new": [layer.name for layer in matching.new],
        "kept": [layer.name for layer in matching.kept],
        "skipped": [source.name for source in matching.skipped],
        "unfilled": [layer.name for layer in matching.unfilled],
        "left_over": [source.name for source in matching.left_over],
    }
