"""Scores models on data that is on this machine: on all of it, but for what one of them trained on."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from meadow.comparison.device_side import measure_together, read_test_part, require_fit
from meadow.comparison.evaluation import Evaluation
from meadow.comparison.metrics import Metrics
from meadow.comparison.scores import Answer, Scores, Version
from meadow.comparison.stored_model import StoredModel
from meadow.data.held_out import HeldOut, in_common
from meadow.data.sides import Sides
from meadow.errors import InputError
from meadow.frameworks import TENSORFLOW, require_installed
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.protocol.measure_reply import Measured
from meadow.runs.definition import server_definition
from meadow.runs.folder import RunFolder
from meadow.runs.origin import place_of
from meadow.trainer.wire import Packet
from meadow.user_code import read_user_code

HERE = "this machine"


class _Trainers:
    """One trainer at a time. Another framework or other code needs a new process, since an import cannot be undone."""

    def __init__(self, log: Path) -> None:
        self._log, self._trainer, self._code = log, Trainer(CPU_ONLY, log), b""
        self._framework: str = TENSORFLOW

    def of(self, model: StoredModel) -> Trainer:
        code = bytes(model.code_file or b"")
        if model.framework != self._framework or (code and self._code not in (code, b"")):
            self._trainer.close()
            self._trainer = Trainer(CPU_ONLY, self._log, framework=model.framework)
            self._framework, self._code = model.framework, b""
        self._code = code or self._code
        self._trainer.wait_until_ready()
        return self._trainer

    def close(self) -> None:
        self._trainer.close()


def evaluate_here(
    models: Sequence[tuple[RunFolder, int]],
    data: Path,
    metric: str | None,
    cache: Path,
    say: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """Return what the operation `evaluate` does, with one device. `cache` is a folder for scratch files."""
    stored = [StoredModel(run, number) for run, number in models]
    for model in stored:
        require_installed(model.framework, f"scoring {model}")
    metrics, read = Metrics(stored, metric), dict[str, HeldOut]()
    with closing(_Trainers(cache / "trainer.log")) as trainers:
        say("Reading the data")
        whole = [_read(model, data, cache, trainers, read) for model in stored]
        held = in_common(
            [each.without_trained(Sides(model.run.sides)) for each, model in zip(whole, stored, strict=True)]
        )
        if not len(held[0].rows):
            problem = f"{data} has no example that all the models can read and that none has trained on"
            raise InputError(problem, "Give --data the runs' whole data, or new data.")
        say("Scoring")
        found = measure_together(held, [partial(_ask, each, metrics, trainers, cache) for each in stored], cache)
    versions = [Version(at) for at in range(len(stored))]
    evaluation = Evaluation(stored, Scores(metrics, {HERE: Answer(versions, Measured(**found))}), {})
    evaluation.unknown = [f"{model} {why}" for model in stored if (why := _why_unknown(model))]
    if (count := max(len(each.rows) for each in whole)) > found["examples"]:
        evaluation.notes.append(f"Of {count:,} examples, {found['examples']:,} were held out by every model.")
    evaluation.notes += whole[0].dataset.findings.shortened(3).lines()
    shared = evaluation.shared
    differences = {(at, 0): evaluation.scores.difference(shared(at), shared(0)) for at in range(1, len(stored))}
    return evaluation.to_json(None, differences)


def _read(model: StoredModel, data: Path, cache: Path, trainers: _Trainers, read: dict[str, HeldOut]) -> HeldOut:
    """Return all the examples, or the data's own test part. Models that read alike share a decoding in `read`."""
    code = model.code_file and read_user_code(model.code_file)
    options = model.data_options(bool(code and code.loads_data))
    # Meadow 0.2 kept no record, but its split can be repeated as long as its data has not changed.
    if not (model.reading.is_0_2 and Path(model.settings.data).resolve() == data.resolve()):
        options = options.model_copy(update={"reading": options.reading | {"holdout": 1}})
    key = options.model_dump_json() + str(options.load_data_in and model.code_file)
    if key not in read:
        loader = None
        if model.code_file and options.load_data_in:
            loader = trainers.of(model).loader(model.code_file, model.reading.seed, model.id, options.limit)
        read[key] = read_test_part(data, cache / f"data-{len(read)}", options, loader, None)
    require_fit(read[key], model.schema, options.target, str(model))
    return read[key]


def _ask(model: StoredModel, metrics: Metrics, trainers: _Trainers, cache: Path, files: dict[str, str]) -> Packet:
    trainer, frozen = trainers.of(model), cache / f"frozen-{id(model)}.npz"
    frozen.write_bytes(model.weights.frozen)
    own = {"manifest": model.weights.manifest, "frozen": str(frozen)}
    return trainer.ask(
        "measure",
        model.settings.prepare_limit + model.settings.deadline,
        model.weights.flat,
        definition=server_definition(trainer, model.run, model.settings, model.schema) | own,
        data=files,
        targets=metrics.targets,
        metrics=metrics.terms,
        tested=metrics.tested,
        batch_size=model.batch_size(HERE),
        threshold=model.threshold(None),
    )


def _why_unknown(model: StoredModel) -> str | None:
    if (place := place_of(model.record)) != "one machine":
        return "was trained on the devices, which keep the record of that" if place else "was trained by Meadow 0.2"
    if model.reading.split and model.reading.split.unknown_before:
        return "began from weights that may have trained on these examples"
    return None if len(Sides(model.run.sides)) else f"has lost its {model.run.sides.name}"
