"""Serves the SuperLink's frequent calls ahead of its eight middlewares, which cost far more than any of the calls.

The paths, the messages, the authentication and the errors stay Flower's own, so a stock SuperNode notices nothing.
"""

from collections.abc import Callable, Collection, Mapping
from inspect import isawaitable
from typing import Any, cast

from flwr.proto.recorddict_pb2 import BytesList
from flwr.supercore.constant import TASK_TOKEN_HEADER
from flwr.supercore.dependencies.task import authenticate_task
from flwr.supercore.error import http_error_translator
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES, ProtobufTranslationMiddleware
from flwr.superlink.dependencies.linkstate import get_linkstate
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from meadow.errors import DependencyError
from meadow.flower.bundles import RUNTIME, SUFFIX, bundle
from meadow.flower.field_encoding import FLEET_SIZE_HEADER, HEARTBEAT_CALLS
from meadow.flower.internals import require
from meadow.flower.presence import fleet_size

require(ProtobufTranslationMiddleware, "_parse_request")
if "protobuf_request" not in authenticate_node.__code__.co_names:  # `_call` sets this attribute
    raise DependencyError("flwr", "an authenticate_node that reads request.state.protobuf_request")

Handler = Callable[..., Any]
parse = ProtobufTranslationMiddleware._parse_request


class MiddlewareBypass:
    def __init__(self, app: ASGIApp, handlers: Mapping[str, Handler], bundled: Collection[str]) -> None:
        """`handlers` are by path. Each takes the request, the state and, under RUNTIME, the task.

        All run in the one event loop. The paths in `bundled` can also be called in bundles, so their handlers must be
        synchronous.
        """
        self._app = app
        self._handlers = handlers
        self._paths = {*handlers, *(path + SUFFIX for path in bundled)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and scope["path"] in self._paths:
            response = await http_error_translator(Request(scope, receive), self._serve)
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _serve(self, http: Request) -> Response:
        path, body = http.scope["path"], await http.body()
        if path.endswith(SUFFIX):
            calls = cast(BytesList, parse(body, BytesList)).vals or [b""]  # an empty bundle is authenticated too
            response = bundle(self._call(http, path.removesuffix(SUFFIX), each) for each in calls)
        elif isawaitable(response := self._call(http, path, body)):
            response = await response
        headers = {FLEET_SIZE_HEADER: str(fleet_size(get_linkstate(http)))} if path in HEARTBEAT_CALLS else None
        return Response(response.SerializeToString(), headers=headers, media_type=PROTOBUF_MEDIA_TYPE)

    def _call(self, http: Request, path: str, body: bytes) -> Any:
        request, state = parse(body, PROTOBUF_REQUEST_TYPES["POST", path]), get_linkstate(http)
        if path.startswith(RUNTIME):
            task = authenticate_task(http, http.headers.get(TASK_TOKEN_HEADER), state)
            return self._handlers[path](request, state, task)
        http.state.protobuf_request = request
        authenticate_node(http)
        return self._handlers[path](request, state)
