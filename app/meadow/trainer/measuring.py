"""Scores a model for a comparison. What it returns for single examples goes to the node, and no further."""

from typing import Any, Dict, Iterator, List, Optional

import numpy as np

from meadow.trainer.backend import BaseLearner
from meadow.trainer.batches import WHITE_MASK, Encoder, Examples
from meadow.trainer.formulas import Formula, dense, sparse
from meadow.trainer.measures import Choices, Reconstructions, Values
from meadow.trainer.predictions import chosen_classes, probabilities
from meadow.trainer.wire import Packet

LARGEST = 1e30  # stands for a prediction that is not a number


def measure(
    learner: BaseLearner,
    examples: Examples,
    targets: List[Dict[str, Any]],
    metrics: Dict[str, Any],
    tested: str,
    batch_size: int,
    threshold: Optional[float] = None,
    around: Optional[List[List[float]]] = None,
) -> Packet:
    """Return each metric's sums, and in the blob `values` each example's part in the `tested` metric.

    A metric that is no plain mean is linearised `around` those means of its sums, or else around these examples' own.
    The blob `counted` has a row for each measure that rests on some examples alone, and marks those.
    """
    formulas = {name: Formula(terms, targets) for name, terms in metrics.items()}
    sums = {name: np.zeros(formula.size) for name, formula in formulas.items()}
    formula, values, counted = formulas[tested], [], []

    def parts(batch: List[Any], slopes: Any) -> Any:
        return sum((slopes[places] * amounts).sum(1) for places, amounts in formula.additions(batch))

    is_known = formula.is_mean or around is not None
    slopes = formula.slopes(dense(around or (), formula.size))
    for batch in _batches(learner, examples, targets, batch_size, threshold):
        for name, each in formulas.items():
            for places, amounts in each.additions(batch):
                sums[name] += np.bincount(places.ravel(), amounts.ravel(), each.size)
        values += [parts(batch, slopes)] if is_known else []
        counted.append(formula.counted(batch))
    if not is_known:  # predict again, since the predictions may not fit in memory
        slopes = formula.slopes(sums[tested] / len(examples.rows))
        values = [parts(batch, slopes) for batch in _batches(learner, examples, targets, batch_size, threshold)]
    blobs = {
        "values": np.concatenate(values).astype("<f8").tobytes(),
        "counted": b"".join(np.concatenate(each).astype(bool).tobytes() for each in zip(*counted)),
    }
    return Packet({"sums": {name: sparse(each) for name, each in sums.items()}}, blobs)


def _batches(
    learner: BaseLearner, examples: Examples, targets: List[Dict[str, Any]], size: int, threshold: Optional[float]
) -> Iterator[List[Any]]:
    """Yield the predictions and the truth, with an entry for each of the `targets`."""
    schema, encoder = learner.definition["schema"], learner.encoder
    forms = schema.get("targets") or [schema]
    names = [form.get("name") for form in forms]
    for x, stored in encoder.input_batches(examples, examples.rows, size):
        outputs = encoder.by_target(learner.predict(x))
        batch: List[Any] = []
        for target in targets:
            at = names.index(target["name"])
            output, y = np.asarray(outputs[at], "float64"), stored[target["name"]] if target["name"] else stored
            if target["kind"] == "anomalies":
                (given,) = x.values() if isinstance(x, dict) else [x]
                errors = _numbers(output) - given.reshape(len(y), -1)
                batch.append(Reconstructions(errors, y.reshape(-1), threshold))
            elif target["kind"] == "values":
                said = output if output.size == y.size else output.argmax(-1)
                batch.append(Values(_numbers(said), np.asarray(y, "float64").reshape(len(y), -1)))
            elif target["kind"] == "classes":
                batch.append(_classes(output, y, forms[at], encoder.parts[at], target["classes"]))
            else:
                choices = _places(output, y, forms[at], encoder.parts[at], target["classes"])
                if "ignored" in target:
                    choices = choices._replace(is_labelled=~np.isin(y, target["ignored"]).reshape(len(y), -1))
                batch.append(choices)
        yield batch


def _numbers(outputs: Any) -> Any:
    return np.where(np.isnan(outputs), LARGEST, outputs).clip(-LARGEST, LARGEST).reshape(len(outputs), -1)


def _classes(output: Any, stored: Any, form: Dict[str, Any], encoder: Encoder, everyones: List[str]) -> Choices:
    """Match the model's classes to the labels by name. The model gives a class that it lacks no chance."""
    own, index = list(map(str, form["classes"])), {name: at for at, name in enumerate(everyones)}
    labels = stored.argmax(-1) if stored.size > len(stored) else stored.reshape(-1)
    labels = np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
    names = labels.tolist() if labels.dtype.kind == "U" else [str(int(x) if x % 1 == 0 else x) for x in labels.tolist()]
    true = np.array([index.get(name, len(everyones)) for name in names])
    output = output.reshape(len(stored), 1, -1)
    if encoder.outputs == "class":
        chances = 1.0 * (chosen_classes(output, "class", len(own)) == np.arange(len(own)))
    else:
        chances = probabilities(output, encoder.outputs == "logits")
    return _choices(chances, true[:, None], [index[name] for name in own], len(everyones))


def _places(output: Any, stored: Any, form: Dict[str, Any], encoder: Encoder, everyones: List[str]) -> Choices:
    """Read a choice at each place of an example: several labels, a mask or a sequence."""
    count, classes = len(stored), len(everyones)
    true = np.asarray(stored, "float64") / (255 if form.get("target_values") == WHITE_MASK else 1)
    if encoder.places == "one_hot" and output.shape[-1] > classes:
        return _each_channel(output.reshape(count, -1, output.shape[-1]), true, encoder.logits)
    if encoder.places == "one_hot":
        true = true.reshape(count, -1, output.shape[-1]).argmax(-1)
    true = np.rint(true).reshape(count, -1).astype(int)
    output = output.reshape(count, true.shape[1], -1)
    if output.shape[-1] > 1 or classes == 2:  # under mse, an output is fitted to 0 or 1, and is no logit
        chances = probabilities(output, encoder.logits and encoder.places != "values").clip(0, 1)
    else:
        chances = 1.0 * (chosen_classes(output, "class", classes) == np.arange(classes))
    true = np.where((true < 0) | (true > classes), classes, true)
    return _choices(chances, true, list(range(classes)), classes)


def _each_channel(output: Any, one_hot: Any, logits: bool) -> Choices:
    """Read a one-hot mask as a yes or no for each channel, which is all that the server can tell from its data.

    A place's channels are all right or all wrong, so that the accuracy is that of the places.
    """
    count, true = len(output), np.rint(one_hot).reshape(output.shape).astype(int)
    chances = probabilities(output, logits).clip(0, 1)
    is_right = np.isfinite(chances).all(-1) & (chances.argmax(-1) == true.argmax(-1))
    read = _choices(probabilities(chances.reshape(count, -1, 1), False), true.reshape(count, -1), [0, 1], 2)
    return read._replace(chosen=np.where(is_right[..., None], true, 1 - true).reshape(count, -1))


def _choices(chances: Any, true: Any, columns: List[int], classes: int) -> Choices:
    """Move the model's outputs to their `columns` among all the models' classes. It may have spare outputs."""
    is_number = np.isfinite(chances).all(-1)
    chances, columns = np.where(is_number[..., None], chances, 0), columns[: chances.shape[-1]]
    placed = np.zeros((*true.shape, classes + 1))
    placed[..., columns] = chances[..., : len(columns)]
    chosen = np.array([*columns, -1])[chances.argmax(-1).clip(max=len(columns))]
    return Choices(placed, true, np.where(is_number, chosen, -1))
