"""Li et al., "Federated Optimization in Heterogeneous Networks"."""

from dataclasses import dataclass
from typing import Any

from meadow.strategies.arguments import AtLeastZero
from meadow.strategies.fedavg import FedAvg


@dataclass
class FedProx(FedAvg):
    mu: AtLeastZero = 0.01

    def device_options(self) -> dict[str, Any]:
        return {"mu": self.mu}
