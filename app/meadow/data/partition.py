"""Divides one data set among devices. Every example goes to exactly one device, and each device gets training data."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array, by_value, mapped
from meadow.data.dataset import Dataset
from meadow.data.from_dataset import varies
from meadow.data.labels import count_labels, label_indices
from meadow.data.overview import Overview
from meadow.errors import InputError
from meadow.seeds import derive_seed
from meadow.settings import Partition

Owners = dict[str, Array]  # by part, the device of each of its rows


def divide(whole: Dataset, folders: Sequence[Path], partition: Partition, seed: int) -> list[Dataset]:
    """Return an unsaved share for each folder. The shares list rows of the same arrays, so nothing is copied."""
    examples, count = len(whole.parts["train"].rows), len(folders)
    if examples < count:
        hint = "Use more data or fewer devices."
        raise InputError(f"{examples} training example(s) cannot be divided among {count} devices", hint)
    if partition.scheme == "natural":
        owners = _by_user(whole, count, seed)
    elif partition.scheme == "iid" and partition.sizes == "equal":
        owners = {
            name: _evenly(len(part.rows), count, derive_seed(seed, "partition", name))
            for name, part in whole.parts.items()
        }
    else:
        owners = _by_label(whole, count, partition, np.random.RandomState(derive_seed(seed, "partition")))
    shares = [Dataset(folder, {}, whole.layout, overview=_label_only(whole)) for folder in folders]
    for name, part in whole.parts.items():
        for share, rows in zip(shares, by_value(part.rows, owners[name], count), strict=True):
            share.parts[name] = replace(part, rows=rows)
    return shares


def each_user(whole: Dataset) -> dict[str, Dataset]:
    shares = {user: Dataset(whole.folder, {}, whole.layout) for user in whole.users}
    for name, part in whole.parts.items() if shares else ():
        for share, rows in zip(
            shares.values(), by_value(part.rows, mapped(part.users)[part.rows], len(shares)), strict=True
        ):
            share.parts[name] = replace(part, rows=rows)
    return shares


def training_users(whole: Dataset) -> Array:
    """Return the indices of the users that have training examples, in the order of their names."""
    if not whole.users:
        hint = (
            "LEAF and TFF files have them. For a table, name a column that it has: {scheme: natural, column: NAME}. "
            "Or give each user a file or a folder, with {scheme: natural, by: file} or {scheme: natural, by: folder}."
        )
        raise InputError("training.partition: the data has no users to divide it by", hint)
    train = whole.parts["train"]
    return np.array(sorted(np.unique(mapped(train.users)[train.rows]).tolist(), key=whole.users.__getitem__))


def _label_only(whole: Dataset) -> Overview:
    """Return an overview of the label alone, whose name helps to tell classes from a quantity.

    The other columns are shown once, for the whole data set.
    """
    return Overview(columns=[column for column in whole.overview.columns if column.role == "label"])


def _evenly(examples: int, count: int, seed: int) -> Array:
    owners = np.empty(examples, np.int64)
    for device, places in enumerate(np.array_split(np.random.RandomState(seed).permutation(examples), count)):
        owners[places] = device
    return owners


def _by_user(whole: Dataset, count: int, seed: int) -> Owners:
    """Assign users to devices. With fewer devices than users, each device gets several whole users."""
    users = training_users(whole)
    if len(users) < count:
        raise InputError(f"{len(users)} user(s) cannot be divided among {count} devices", "Use fewer devices.")
    device_of = np.arange(len(whole.users)) % count  # for users that have only test examples
    device_of[users] = (
        np.arange(count) if len(users) == count else _evenly(len(users), count, derive_seed(seed, "users"))
    )
    return {name: device_of[mapped(part.users)[part.rows]] for name, part in whole.parts.items()}


def _by_label(whole: Dataset, count: int, partition: Partition, random: np.random.RandomState) -> Owners:
    """Assign examples to devices by label. Both parts use the same proportions, so each device is tested on its mix."""
    labels, classes = _label_indices(whole, partition)
    sizes = np.arange(1, count + 1) ** -(partition.exponent if partition.sizes == "power_law" else 0.0)
    mixes = np.ones((classes, count))
    if partition.scheme == "dirichlet":
        mixes = _dirichlet(partition.alpha, classes, count, random)
    elif partition.scheme == "shards":
        mixes = _shards(np.bincount(labels["train"], minlength=classes), count, partition.labels, random)
    owners = {name: np.empty(len(each), np.int64) for name, each in labels.items()}
    for name, each in labels.items():
        for label, places in enumerate(by_value(np.arange(len(each)), each, classes)):
            at_least = mixes[label].astype(int) if name == "train" and partition.scheme == "shards" else 0
            counts = at_least + _apportion(len(places) - np.sum(at_least), mixes[label] * sizes, random)
            owners[name][random.permutation(places)] = np.repeat(np.arange(count), counts)
    held = np.bincount(owners["train"], minlength=count)
    for device in np.flatnonzero(held == 0):
        held[largest := held.argmax()] -= 1
        owners["train"][random.choice(np.flatnonzero(owners["train"] == largest))] = device
    return owners


def _label_indices(whole: Dataset, partition: Partition) -> tuple[dict[str, Array], int]:
    if partition.scheme == "iid":
        return {name: np.zeros(len(part.rows), np.int64) for name, part in whole.parts.items()}, 1
    if whole.layout.horizon or mapped(whole.parts["train"].y).dtype.names:
        why = "a forecast has no classes" if whole.layout.horizon else "there are several targets"
        hint = "Use iid, power_law or natural, such as {scheme: natural, by: file}."
        raise InputError(f"training.partition: {partition.scheme} divides by the class of one label, and {why}", hint)
    if varies(whole.layout.from_dataset):
        problem = f"{partition.scheme} divides by the class of one label, and the targets vary in length"
        raise InputError(f"training.partition: {problem}", "Use iid or power_law.")
    if (counted := count_labels(whole, "classes")[1]) is None:
        hint = "Use iid, power_law or natural for quantities."
        raise InputError(
            f"training.partition: {partition.scheme} divides by class, and the targets are not classes", hint
        )
    known = [label for label, _ in counted]
    return {name: label_indices(part, known) for name, part in whole.parts.items()}, len(known)


def _dirichlet(alpha: float, classes: int, count: int, random: np.random.RandomState) -> Array:
    """Return the devices' shares of each label, not yet normalised."""
    least = 1e-300
    mixes: Array = np.clip(random.gamma(alpha, size=(classes, count)), least, 1 / least)
    # If all of a label's draws underflow, they tie and split it evenly. A tiny alpha should give it to one device.
    for label in np.flatnonzero(mixes.max(axis=1) == least):
        mixes[label, random.randint(count)] = 1
    return mixes


def _shards(examples: Array, count: int, each: int, random: np.random.RandomState) -> Array:
    """Return a 1 where a device holds a label. The labels with the most examples per holder are given out first."""
    present = int(np.count_nonzero(examples))
    if not each <= present <= each * count:
        raise InputError(
            f"training.partition: {count} device(s) with {each} label(s) each cannot hold the data's {present} labels",
            f"Set its labels to a number from {-(-present // count)} to {present}, or change the number of devices.",
        )
    holds, holders = np.zeros((len(examples), count)), np.zeros(len(examples))
    for device in range(count):
        priority = np.where(examples > holders, examples / (holders + 1e-9) * random.uniform(1, 1.3, len(examples)), 0)
        if not priority[chosen := np.argsort(-priority)[:each]].all():
            hint = "Use more data, fewer devices or fewer labels."
            raise InputError(
                f"training.partition: the data is too small to give {count} devices {each} labels each", hint
            )
        holds[chosen, device] = 1
        holders[chosen] += 1
    holds[examples == 0, 0] = 1e-9  # labels that occur only in the test part
    return holds


def _apportion(total: int, weights: Array, random: np.random.RandomState) -> Array:
    """Return whole numbers that add up to `total`, each within one of its exact share."""
    edges: Array = np.minimum(np.floor(np.cumsum(weights) / np.cumsum(weights)[-1] * total + random.uniform()), total)
    return np.diff(edges, prepend=0).astype(np.int64)
