"""Refuses requests that are too large, deep, slow or frequent before a route sees them."""

import asyncio
import ipaddress
import re
import time
from collections import Counter, OrderedDict
from collections.abc import Mapping
from itertools import accumulate

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradmint_network.limits import BLOBS_PATH, MAX_HEADER_BYTES, MAX_JSON_DEPTH, MAX_TRACKED_CLIENTS, Limits, Patience

LOOPBACK = "loopback"
RETRY_SOON = {"Retry-After": "1"}
NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
DEPTH_CHANGE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    line = "".join(c if c.isprintable() else " " for c in detail[:500])
    return JSONResponse({"detail": line}, status, headers)


def json_depth(body: bytes) -> int:
    """In linear time, without building the document."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, NOT_STRUCTURE)
    brackets = re.sub(rb'"[^"]*"?', b"", marks.replace(b'""', b""))
    return max(accumulate(memoryview(brackets.translate(DEPTH_CHANGE)).cast("b")), default=0)


def client_of(host: str) -> str:
    """Whose allowance a request uses. One IPv6 subscriber holds a whole /64."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return LOOPBACK
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    return LOOPBACK if address.is_loopback else address.packed[:8].hex()


class Guard:
    """Runs on the event loop alone, so its counts need no lock."""

    def __init__(self, app: ASGIApp, limits: Limits, larger_bodies: Mapping[str, int]) -> None:
        self._app, self._limits = app, limits
        self._larger_bodies = sorted(larger_bodies.items(), reverse=True)  # the longest prefix first
        self._paid_until: OrderedDict[str, float] = OrderedDict()
        self._active: Counter[str] = Counter()
        self._buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        client = client_of(scope["client"][0] if scope.get("client") else "")
        body = bytearray()
        self._active[client] += 1
        try:
            self._admit(client)
            await self._read(scope, receive, body)
        except HTTPException as refusal:
            await problem(refusal.status_code, refusal.detail, refusal.headers)(scope, receive, send)
        else:
            unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, replay, send)
        finally:
            self._buffered_bytes -= len(body)
            self._active[client] -= 1
            if not self._active[client]:
                del self._active[client]

    def _admit(self, client: str) -> None:
        limits, now = self._limits, time.monotonic()
        rate = limits.loopback_requests_per_s if client == LOOPBACK else limits.requests_per_s
        paid_until = max(now, self._paid_until.get(client, now)) + 1 / rate
        if paid_until > now + limits.burst_s:
            raise HTTPException(429, f"too many requests; send at most {rate:g} a second", RETRY_SOON)
        self._paid_until[client] = paid_until
        self._paid_until.move_to_end(client)
        if len(self._paid_until) > MAX_TRACKED_CLIENTS:
            self._paid_until.popitem(last=False)
        if client != LOOPBACK and self._active[client] > limits.at_once_per_client:
            raise HTTPException(429, f"too many requests at once; the limit is {limits.at_once_per_client}", RETRY_SOON)
        if self._active.total() > limits.at_once:
            raise HTTPException(503, "the server is busy", RETRY_SOON)

    async def _read(self, scope: Scope, receive: Receive, body: bytearray) -> None:
        path, headers = scope["path"], Headers(scope=scope)
        limit = next((size for prefix, size in self._larger_bodies if path.startswith(prefix)), self._limits.body_bytes)
        oversized = HTTPException(413, f"the body is over the limit of {limit} bytes")
        head = [path, scope["query_string"], *(part for header in scope["headers"] for part in header)]
        if sum(map(len, head)) > MAX_HEADER_BYTES:
            raise HTTPException(431, f"the URL and headers are over the limit of {MAX_HEADER_BYTES} bytes")
        if any(encoding.lower() != "identity" for encoding in headers.getlist("content-encoding")):
            raise HTTPException(415, "compressed bodies are not accepted; send it as it is")
        if int(headers.get("content-length", 0)) > limit:
            raise oversized
        patience, more = Patience(self._limits.stall_s), True
        while more:
            chunk, more = await _next_chunk(receive, patience)
            if len(body) + len(chunk) > limit:
                raise oversized
            # Small bodies always fit, so bulk uploads can't crowd out commitments.
            large = len(body) + len(chunk) > self._limits.body_bytes
            if large and self._buffered_bytes + len(chunk) > self._limits.buffered_bytes:
                raise HTTPException(503, "the server is busy with other uploads", RETRY_SOON)
            body += chunk
            self._buffered_bytes += len(chunk)
        is_json = not path.startswith(BLOBS_PATH) and re.match(rb"(\xef\xbb\xbf)?\s*[\[{]", body)
        if is_json and json_depth(bytes(body)) > MAX_JSON_DEPTH:
            raise HTTPException(400, f"the JSON is nested deeper than {MAX_JSON_DEPTH} levels")


async def _next_chunk(receive: Receive, patience: Patience) -> tuple[bytes, bool]:
    started = time.monotonic()
    try:
        async with asyncio.timeout(patience.left_s):
            message = await receive()
    except TimeoutError:
        raise HTTPException(408, "the body stalled", {"Connection": "close"}) from None
    if message["type"] == "http.disconnect":
        raise HTTPException(400, "the body was cut short")
    chunk = message.get("body", b"")
    patience.spend(time.monotonic() - started)
    patience.earn(len(chunk))
    return chunk, message.get("more_body", False)
