"""Serves the SuperLink's frequent calls ahead of its eight middlewares, which cost far more than any of the calls.

The paths, the messages, the authentication and the errors stay Flower's own, so a stock SuperNode notices nothing.
"""

from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from typing import Any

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

FLEET, RUNTIME = "/v1/fleet/", "/v1/runtime/"

Handler = Callable[..., Any | Awaitable[Any]]


class FastLane:
    def __init__(self, app: ASGIApp, handlers: Mapping[str, Handler]) -> None:
        """A handler takes the request and the state, and under RUNTIME the task. All run in the one event loop."""
        self._app = app
        self._handlers = handlers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and scope["path"] in self._handlers:
            response = await http_error_translator(Request(scope, receive), self._serve)
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _serve(self, http: Request) -> Response:
        path, state = http.scope["path"], get_linkstate(http)
        request = ProtobufTranslationMiddleware._parse_request(await http.body(), PROTOBUF_REQUEST_TYPES["POST", path])
        if path.startswith(RUNTIME):
            task = authenticate_task(http, http.headers.get(TASK_TOKEN_HEADER), state)
            result = self._handlers[path](request, state, task)
        else:
            http.state.protobuf_request = request
            authenticate_node(http)
            result = self._handlers[path](request, state)
        response = await result if isawaitable(result) else result
        return Response(response.SerializeToString(), media_type=PROTOBUF_MEDIA_TYPE)
