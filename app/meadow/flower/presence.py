"""How long a node may be silent before the SuperLink counts it as offline: the larger the fleet, the longer.

Flower goes by the interval that the node itself names. A node that has just started cannot know the fleet's size, and
names the shortest. In a large fleet's first rush it can wait for longer than that, and would count as offline.
"""

from collections.abc import Callable
from typing import Any

from flwr.common.constant import HEARTBEAT_PATIENCE
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState as State

from meadow.protocol.pacing import Pace

Renewal = Callable[[State, int, float], bool]


def fleet_size(state: Any) -> int:
    return len(state.node_public_key_to_node_id)


def allow_silence_by_fleet_size() -> None:
    for name in ("activate_node", "acknowledge_node_heartbeat"):
        setattr(State, name, _lengthened(getattr(State, name)))


def _lengthened(renew: Renewal) -> Renewal:
    def renew_for_longer(state: State, node_id: int, heartbeat_interval: float) -> bool:
        with state.lock:
            if is_online := renew(state, node_id, heartbeat_interval):
                shortfall = Pace.for_fleet(fleet_size(state)).heartbeat - heartbeat_interval
                state.nodes[node_id].online_until += HEARTBEAT_PATIENCE * max(0, shortfall)
            return is_online

    return renew_for_longer
