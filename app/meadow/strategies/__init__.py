"""How a round's updates become the next model. A user's own strategy is a subclass of `FedAvg`."""

from meadow.strategies.fedavg import FedAvg, Update

__all__ = ["FedAvg", "Update"]
