"""Flower's SuperLink, with our doorman and mailroom: `meadow.flower.superlink:main`."""

import resource
from functools import lru_cache, partial

import uvicorn
from flwr.superlink import extensions
from flwr.superlink.cli import flower_superlink
from flwr.superlink.routers.fleet import node_auth
from flwr.superlink.servicer.fleet import fleet_handlers
from flwr.superlink.servicer.runtime import runtime_handlers
from starlette.middleware import Middleware

from meadow.flower.bundles import FLEET, RUNTIME
from meadow.flower.field_encoding import KEEP_ALIVE, OPEN_FILES
from meadow.flower.long_poll import LongPoll
from meadow.flower.middleware_bypass import Handler, MiddlewareBypass
from meadow.flower.reply_admission import State


def main() -> None:
    handlers = _handlers(LongPoll())
    lane = Middleware(
        MiddlewareBypass, handlers, [path for path in handlers if path.endswith(("-object", "-received"))]
    )
    extensions.get_middleware = lambda: (lane,)
    uvicorn.run = partial(uvicorn.run, timeout_keep_alive=KEEP_ALIVE + 15, proxy_headers=False)
    node_auth.bytes_to_public_key = lru_cache(OPEN_FILES)(node_auth.bytes_to_public_key)  # type: ignore[attr-defined]
    _free_the_keys_of_deleted_nodes()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    flower_superlink()


def _handlers(mailroom: LongPoll) -> dict[str, Handler]:
    doorman = mailroom.doorman
    return {
        f"{FLEET}activate-node": doorman.activate_node,
        f"{FLEET}send-node-heartbeat": fleet_handlers.send_node_heartbeat,
        f"{FLEET}pull-messages": mailroom.hand_to_node,
        f"{FLEET}pull-object": fleet_handlers.pull_object,
        f"{FLEET}confirm-message-received": doorman.confirm_message_received,
        f"{FLEET}push-messages": doorman.push_messages,
        f"{FLEET}push-object": doorman.push_object,
        f"{RUNTIME}get-nodes": runtime_handlers.get_nodes,
        f"{RUNTIME}push-messages": runtime_handlers.push_messages,
        f"{RUNTIME}push-object": mailroom.post,
        f"{RUNTIME}pull-messages": mailroom.hand_to_run,
        f"{RUNTIME}pull-object": runtime_handlers.pull_object,
        f"{RUNTIME}confirm-message-received": mailroom.discard,
    }


def _free_the_keys_of_deleted_nodes() -> None:
    """Flower remembers them, and so a device that was removed could not be added again."""
    delete_node = State.delete_node

    def delete_with_key(state: State, owner_aid: str, node_id: int) -> None:
        delete_node(state, owner_aid, node_id)
        del state.node_public_key_to_node_id[state.nodes[node_id].public_key]

    State.delete_node = delete_with_key  # type: ignore[method-assign, assignment]
