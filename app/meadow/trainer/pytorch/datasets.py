"""Reads the Datasets, DataLoaders or tensors that a user's `load_data` returns, and streams them to disk."""

import hashlib
import json
import random
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Dict, Optional, Tuple

import numpy as np
import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.example_writer import Arrays, Forms, Targets, Unfit
from meadow.trainer.packed_targets import pack
from meadow.trainer.pytorch.dataset_items import input_arrays, plain_target
from meadow.trainer.pytorch.dataset_sources import Rows, Source, class_names, columns_of, is_dataset, is_random_split
from meadow.trainer.user_task import DATA_SETS, FROM_DATASET, MOST_BYTES_UNCOUNTED, MOST_EXAMPLES, Streamed, by_name

# How many examples are read again to find random transforms: few, unless reading drew from a global generator.
READ_AGAIN, READ_AGAIN_IF_DRAWN = 32, 1000
DIGEST_SIZE = 8
USE_AUGMENT = "Move the random transforms into augment(inputs, targets), which runs anew on every training batch"
PARTS = {1: [""], 2: ["_train", "_test"]}


def read_datasets(loaded: Any, place: str) -> Any:
    """Return what saves the user's Datasets or tensors. Anything else, such as NumPy's arrays, is returned as it is."""
    if isinstance(loaded, Mapping) and set(loaded) == {"train", "test"}:
        loaded = loaded["train"], loaded["test"]
    if is_dataset(loaded):
        return Datasets({"": loaded}, place)
    if isinstance(loaded, (tuple, list)) and any(map(is_dataset, loaded)):
        parts = [each for each in loaded if each is not None]
        if len(loaded) > 2 or loaded[0] is None or not all(map(is_dataset, parts)):
            hint = "Return one Dataset, or (train, test). Join others with ConcatDataset."
            raise Refusal(f"{place}: load_data returned a Dataset among {len(loaded)} things", hint)
        return Datasets(dict(zip(PARTS[len(parts)], parts)), place)
    if isinstance(loaded, list) and len(loaded) > 2:
        return Datasets({"": loaded}, place)
    return _tensors(by_name(loaded), place) or loaded


def _tensors(named: Dict[str, Any], place: str) -> Optional["Datasets"]:
    inputs = [column for name, each in named.items() if str(name).startswith("x") for column in columns_of(each)]
    firsts = [each[0] if isinstance(each, list) and each else each for each in inputs]
    if not any(map(torch.is_tensor, firsts)) or {name for name in named if named[name] is not None} not in DATA_SETS:
        return None
    parts = {name[1:]: Rows(named[name], named.get("y" + name[1:])) for name in named if name.startswith("x")}
    if any(len(each.lengths) > 1 for each in parts.values()):
        hint = "Give each tensor a row for each example. A pair means (x, y), and never (x_train, x_test)."
        raise Refusal(f"{place}: the tensors that load_data returned differ in length", hint)
    return Datasets(parts, place)


class Datasets(Streamed):
    def __init__(self, parts: Dict[str, Any], place: str) -> None:
        """`parts` are named by the suffixes of their files: "", or _train and _test."""
        self._notes: Dict[str, None] = {}
        self._sources = {part: Source(each, self._note) for part, each in parts.items()}
        self._place = place
        self._inputs: Optional[Forms] = None
        self._targets = Targets()

    def save(self, out: Path) -> None:
        with ExitStack() as stack:
            spools = {part: stack.enter_context(TemporaryFile(dir=str(out))) for part in self._sources}
            counts = {part: self._read(part, out / f"x{part}.npy", spool) for part, spool in spools.items()}
            self._targets.vary |= any(source.lists_targets for source in self._sources.values())
            for part, spool in spools.items():
                try:
                    if spool.tell():
                        self._targets.write(spool, counts[part], out / f"y{part}.npy")
                except Unfit as unfit:
                    raise Refusal(f"{self._place}: a target in {self._named(part)} {unfit}", unfit.hint) from None
        if len(self._sources) == 2 and is_random_split(*(source.dataset for source in self._sources.values())):
            self._note(
                "Warning: a random split changes with the seed and with each new example, so a later run may test "
                "on what this one trains on. Return the whole Dataset, and Meadow holds out a test part that stays"
            )
        (out / FROM_DATASET).write_text(json.dumps({"form": self._form(), "notes": list(self._notes)}))

    def _form(self) -> Dict[str, Any]:
        targets = self._targets.forms.described() if self._targets.forms and not self._targets.vary else []
        is_index = len(targets) == 1 and "int" in targets[0]["dtype"] and not targets[0]["shape"]
        names = {pair for source in self._sources.values() for pair in class_names(source.dataset)}
        return {
            "inputs": self._inputs and self._inputs.described(),
            "targets": targets,
            "varying_targets": self._targets.vary,
            "class_names": sorted(names) if is_index else [],
        }

    def _read(self, part: str, path: Path, spool: IO[bytes]) -> int:
        """Write the part's inputs, put its targets in `spool`, and return their number."""
        source, what = self._sources[part], f"{self._place}: {self._named(part)}"
        length, before, digests, count = source.length, _generators(), bytearray(), 0
        if length is None and not source.is_iterable:
            raise Refusal(f"{what} has no length", "Give it a __len__, or make it an IterableDataset.")
        try:
            with path.open("wb") as file:
                for example in source.examples():
                    inputs, target = _plain(*example)
                    forms = self._require_alike(inputs)
                    if count and (target is not None) != bool(spool.tell()):
                        hint = "Give every example a target. For an image without objects, give empty tensors."
                        raise Unfit("has a target where the first has none, or the reverse", hint)
                    row = forms.row(inputs)
                    file.write(row if count else forms.header(0) + row)
                    digests += _digest(row, b"" if target is None else self._targets.add(target, spool))
                    count += 1
                    size = file.tell() + spool.tell()
                    if count > MOST_EXAMPLES or (count > (length or 0) and size > MOST_BYTES_UNCOUNTED):
                        problem = f"{what} has not ended after {count:,} examples and {size >> 20:,} MiB"
                        raise Refusal(f"{problem}, which is Meadow's limit", "Make it finite, and give it a __len__.")
                if not count:
                    raise Refusal(f"{what} is empty", "Add examples, or leave an empty test part out.")
                file.seek(0)
                file.write(forms.header(count))
        except Unfit as unfit:
            raise Refusal(f"{self._place}: example {count} of {self._named(part)} {unfit}", unfit.hint) from None
        self._require_repeatable(part, forms, digests, has_drawn=_generators() != before)
        return count

    def _require_alike(self, inputs: Arrays) -> Forms:
        forms = self._inputs = self._inputs or Forms(inputs)
        if not forms.has_shapes_of(inputs) or any(each.dtype != forms.dtypes[name] for name, each in inputs.items()):
            found, first = (" and ".join(map(_shown, each.described())) for each in (Forms(inputs), forms))
            raise Unfit(
                f"has the inputs {found}, but the first example has {first}",
                "Give all inputs one shape and type. Resize or pad images, with their boxes, and convert them to RGB. "
                "Pad sequences to one length.",
            )
        return forms

    def _require_repeatable(self, part: str, forms: Forms, digests: bytearray, has_drawn: bool) -> None:
        """Read some examples again, and look for each among the `digests`. An IterableDataset may shuffle them."""
        examples = self._sources[part].examples(READ_AGAIN_IF_DRAWN if has_drawn else READ_AGAIN)
        again = np.frombuffer(b"".join(_digest_again(forms, *each) for each in examples), "u8")
        if has_drawn and not len(again):
            self._note(f"Warning: {self._named(part)} draws random numbers, and can be read only once. {USE_AUGMENT}")
        if np.isin(again, np.frombuffer(digests, "u8")).all():
            return
        problem = f"{self._named(part)} gives other values each time that it is read, and Meadow reads it once"
        if "_test" not in self._sources:
            why = "Its test examples could not be recognised in a later run, and would be trained on"
            hint = f"{USE_AUGMENT}. If the examples themselves are drawn at random, return (train, test)."
            raise Refusal(f"{self._place}: {problem}. {why}", hint)
        self._note(f"Warning: {problem}, so every round sees the same draw. {USE_AUGMENT}")

    def _named(self, part: str) -> str:
        return {"_train": "the training Dataset", "_test": "the test Dataset"}.get(part, "the Dataset")

    def _note(self, text: str) -> None:
        self._notes[text] = None


def _plain(inputs: Any, target: Any) -> Tuple[Arrays, Any]:
    arrays = input_arrays(inputs)
    return arrays, arrays[""] if target is inputs and "" in arrays else plain_target(target)


def _digest_again(forms: Forms, inputs: Any, target: Any) -> bytes:
    with suppress(Unfit):
        arrays, target = _plain(inputs, target)
        if forms.has_shapes_of(arrays):
            return _digest(forms.row(arrays), b"" if target is None else pack(target))
    return bytes(DIGEST_SIZE)


def _digest(inputs: bytes, target: bytes) -> bytes:
    digest = hashlib.blake2b(inputs, digest_size=DIGEST_SIZE)
    digest.update(target)
    return digest.digest()


def _generators() -> Any:
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2], torch.get_rng_state().numpy().tobytes()


def _shown(form: Dict[str, Any]) -> str:
    return f"{form['dtype']} {form['shape']}"
