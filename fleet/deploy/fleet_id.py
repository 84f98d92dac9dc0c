"""The fleet's identity, which every signature covers. The devices hold it, and the server is never asked."""

import secrets
from collections import Counter
from functools import lru_cache

from fleet.config.sections import Fleet
from fleet.facts.pin_state import PinState, PinStates, read_pin_states
from fleet.hosts.pool import HostPool
from meadow.errors import InputError, MeadowError


def new_fleet_id(fleet: Fleet) -> str:
    return f"{fleet.slug}-{secrets.token_hex(16)}"


def held_fleet_id(states: PinStates) -> str | None:
    """Return the identity that most devices hold. In a tie, one of them may be another fleet's, so return None."""
    held = Counter(each.signed.fleet for each in states.values() if isinstance(each, PinState) and each.signed)
    ranked = held.most_common(2)
    return ranked[0][0] if len(ranked) == 1 or (ranked and ranked[0][1] > ranked[1][1]) else None


@lru_cache(maxsize=1)  # an offline device makes each reading wait
def states_at_start(pool: HostPool) -> PinStates:
    """Return the devices' pins, for a command that does not change them."""
    return read_pin_states(pool)


def pinned_fleet(pool: HostPool) -> str:
    """Return the identity to sign for. Raise MeadowError if the devices do not tell."""
    if found := held_fleet_id(states := states_at_start(pool)):
        return found
    reached = [each for each in states.values() if isinstance(each, PinState)]
    if not reached and states:
        name, error = next(iter(states.items()))
        assert isinstance(error, MeadowError)
        problem = f"the fleet's identity is on the devices, and none answers over SSH. {name}: {error.message}"
        raise MeadowError(problem, error.hint, "no_device")
    if any(each.signed for each in reached):
        raise InputError("the devices disagree on the fleet's identity", "Run fleet deploy, which gives them one.")
    raise InputError("signed_jobs is on, and no device that answers has pinned it", "Run fleet deploy.")
