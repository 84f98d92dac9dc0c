"""Starts Flower's SuperLink with Meadow's handlers and patches: `meadow.flower.superlink:main`."""

import resource
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import uvicorn
from fastapi import FastAPI
from flwr.supercore.logger import FLOWER_LOGGER, console_handler
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.superlink import extensions
from flwr.superlink.cli import flower_superlink
from flwr.superlink.routers.fleet import node_auth
from flwr.superlink.servicer.fleet import fleet_handlers
from flwr.superlink.servicer.runtime import runtime_handlers
from starlette.middleware import Middleware

from meadow.errors import DependencyError
from meadow.flower.bundles import FLEET, RUNTIME
from meadow.flower.field_encoding import OPEN_FILES
from meadow.flower.internals import require
from meadow.flower.long_poll import LongPoll
from meadow.flower.middleware_bypass import Handler, MiddlewareBypass
from meadow.flower.presence import allow_silence_by_fleet_size
from meadow.flower.reply_admission import State
from meadow.flower.serving import serve

# What the handlers and patches use of the SuperLink's state.
STATE_MEMBERS = (
    *("lock", "message_ins_store", "node_public_key_to_node_id", "nodes", "object_store", "run_ids"),
    *("_is_finished_run", "acknowledge_node_heartbeat", "deactivate_node", "delete_messages", "delete_node"),
    *("activate_node", "get_message_res", "get_node_id_by_public_key", "store_message_res"),
)


def main() -> None:
    placeholder: Any = SimpleNamespace()
    require(State(placeholder, placeholder), *STATE_MEMBERS)  # some exist only on an instance
    bypass = _install_handlers(_handlers(LongPoll()))
    _configure_uvicorn(bypass)
    _cache_signature_checks()
    allow_silence_by_fleet_size()
    _free_the_keys_of_deleted_nodes()
    FLOWER_LOGGER.setLevel(console_handler.level)  # or each call makes records that only the handler discards
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    flower_superlink()


def _handlers(long_poll: LongPoll) -> dict[str, Handler]:
    require(fleet_handlers, "send_node_heartbeat", "pull_object")
    require(runtime_handlers, "get_nodes", "push_messages", "push_object", "pull_object")
    admission = long_poll.admission
    return {
        f"{FLEET}activate-node": admission.activate_node,
        f"{FLEET}send-node-heartbeat": fleet_handlers.send_node_heartbeat,
        f"{FLEET}pull-messages": long_poll.hand_to_node,
        f"{FLEET}pull-object": fleet_handlers.pull_object,
        f"{FLEET}confirm-message-received": admission.confirm_message_received,
        f"{FLEET}push-messages": admission.push_messages,
        f"{FLEET}push-object": admission.push_object,
        f"{RUNTIME}get-nodes": runtime_handlers.get_nodes,
        f"{RUNTIME}push-messages": runtime_handlers.push_messages,
        f"{RUNTIME}push-object": long_poll.post,
        f"{RUNTIME}pull-messages": long_poll.hand_to_run,
        f"{RUNTIME}pull-object": runtime_handlers.pull_object,
        f"{RUNTIME}confirm-message-received": long_poll.discard,
    }


def _install_handlers(handlers: dict[str, Handler]) -> Middleware:
    """Have the SuperLink serve these paths with our handlers, and return the middleware that does so."""
    for path in handlers:
        if ("POST", path) not in PROTOBUF_REQUEST_TYPES:
            raise DependencyError("flwr", f"the route POST {path}")
    bundled = [path for path in handlers if path.endswith(("-object", "-received"))]
    bypass = Middleware(MiddlewareBypass, handlers, bundled)
    require(extensions, "get_middleware")
    extensions.get_middleware = lambda: (bypass,)
    return bypass


def _configure_uvicorn(bypass: Middleware) -> None:
    """Serve the app in our own way, and refuse to serve one that lacks our handlers."""
    require(uvicorn, "run")

    def run_configured(app: FastAPI, **options: Any) -> None:
        if bypass not in app.user_middleware:
            raise DependencyError("flwr", "a call of flwr.superlink.extensions.get_middleware")
        serve(app, **options)

    uvicorn.run = run_configured  # type: ignore[assignment]


def _cache_signature_checks() -> None:
    """Parse a key once, and check a signature once, where Flower does both at every call.

    A signature covers only a timestamp. Flower still checks that timestamp's age, and the key's node, at every call.
    """
    require(node_auth, "bytes_to_public_key", "verify_signature")
    module: Any = node_auth
    parse, verify = lru_cache(OPEN_FILES)(module.bytes_to_public_key), module.verify_signature

    @lru_cache(OPEN_FILES)
    def verify_once(key: bytes, timestamp: bytes, signature: bytes) -> bool:
        return bool(verify(parse(key), timestamp, signature))

    module.bytes_to_public_key, module.verify_signature = bytes, verify_once


def _free_the_keys_of_deleted_nodes() -> None:
    """Forget a node's key when the node is deleted. Flower keeps it, so a removed device could not be added again."""
    delete_node = State.delete_node

    def delete_with_key(state: State, owner_aid: str, node_id: int) -> None:
        delete_node(state, owner_aid, node_id)
        del state.node_public_key_to_node_id[state.nodes[node_id].public_key]

    State.delete_node = delete_with_key  # type: ignore[method-assign, assignment]
