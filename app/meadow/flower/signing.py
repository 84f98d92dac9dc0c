"""Signs a node's requests by the server's clock. Flower refuses a signature made 5 s ahead or 5 minutes behind."""

import math
import time
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.common.constant import TIMESTAMP_HEADER
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext

REUSE = 120.0  # seconds for which a signature is sent again, which saves both ends the arithmetic
# Flower checks the age once the whole body has come, so a long upload needs most of the 5 minutes.
LONG_UPLOAD, REUSE_IN_LONG_UPLOAD = 500_000, 30.0  # bytes, and seconds


class Signer:
    def __init__(self, key: ec.EllipticCurvePrivateKey) -> None:
        self._key = key
        self.public_key = public_key_to_bytes(key.public_key())
        self._offset = time.time() - time.monotonic()  # our own clock, until the server has answered once
        self._signed: tuple[float, dict[str, str]] = (-math.inf, {})  # the time, and the headers

    def server_time(self) -> float:
        return time.monotonic() + self._offset

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        offset = self._offset
        response = self._send(context, call_next)
        if response.status_code == httpx.codes.UNAUTHORIZED and abs(self._offset - offset) > 2:
            response = self._send(context, call_next)  # the refusal told us the time
        return response

    def _send(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        is_long = len(context.request.content) >= LONG_UPLOAD
        context.request.headers.update(self._headers(REUSE_IN_LONG_UPLOAD if is_long else REUSE))
        response = call_next(context)
        with suppress(KeyError, ValueError):
            self._offset = parsedate_to_datetime(response.headers["date"]).timestamp() - time.monotonic()
        return response

    def _headers(self, reuse: float = REUSE) -> dict[str, str]:
        now, (signed_at, headers) = self.server_time(), self._signed
        if not -1 <= now - signed_at < reuse:  # the server's Date header has whole seconds
            timestamp = datetime.fromtimestamp(now, UTC).isoformat()
            headers = {
                FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(self.public_key).decode(),
                FLEET_HTTP_SIGNATURE_HEADER: b64encode(sign_message(self._key, timestamp.encode())).decode(),
                TIMESTAMP_HEADER: timestamp,
            }
            self._signed = now, headers
        return headers
