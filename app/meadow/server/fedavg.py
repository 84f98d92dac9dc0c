"""FedAvg, from McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data"."""

from collections.abc import Iterable, Mapping

import numpy as np

from meadow.server.checkpoints import Flat


def average_weights(updates: Mapping[str, tuple[Flat, int]]) -> Flat:
    """Takes each device's weights and examples. Sums by name, so the order of arrival cannot matter."""
    total = np.zeros(len(next(iter(updates.values()))[0]), np.float64)
    for _, (weights, examples) in sorted(updates.items()):
        total += weights * np.float64(examples)
    return (total / sum(examples for _, examples in updates.values())).astype(np.float32)


def average_metrics(reports: Iterable[tuple[Mapping[str, float], int]]) -> dict[str, float]:
    """Each metric over the devices that report it, weighted by their examples."""
    by_name: dict[str, list[tuple[float, int]]] = {}
    for metrics, examples in reports:
        for name, value in metrics.items():
            by_name.setdefault(name, []).append((value, examples))
    return {
        name: float(np.average([v for v, _ in pairs], weights=[n for _, n in pairs])) for name, pairs in by_name.items()
    }
