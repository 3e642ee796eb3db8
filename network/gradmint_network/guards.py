"""Refuses requests that are too large, deep, slow or frequent before a route sees them."""

import asyncio
import ipaddress
import re
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from itertools import accumulate

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradmint_network.limits import BLOBS_PATH, MAX_HEADER_BYTES, MAX_JSON_DEPTH, MAX_TRACKED_CLIENTS, Limits, Patience
from gradmint_protocol.text import plain

LOOPBACK = "loopback"
RETRY_SOON = {"Retry-After": "1"}
NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
DEPTH_CHANGE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": plain(detail[:500])}, status, headers)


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


class Buffers:
    """Reads bodies within one budget of memory. Small ones are bounded by the cap on connections, and always fit."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._held_bytes = 0
        self._arriving: dict[asyncio.Timeout, bytearray] = {}  # the oldest first

    @asynccontextmanager
    async def body(self, receive: Receive, limit_bytes: int) -> AsyncIterator[bytes]:
        buffer = bytearray()
        try:
            try:
                async with asyncio.timeout(None) as deadline:
                    self._arriving[deadline] = buffer
                    try:
                        await self._fill(buffer, receive, limit_bytes, deadline)
                    finally:
                        self._arriving.pop(deadline, None)
            except TimeoutError:
                raise HTTPException(408, "the body took too long to arrive", {"Connection": "close"}) from None
            body = bytes(buffer)
        finally:
            self._release(buffer)
        self._held_bytes += len(body)
        try:
            yield body
        finally:
            self._held_bytes -= len(body)

    async def _fill(self, buffer: bytearray, receive: Receive, limit_bytes: int, deadline: asyncio.Timeout) -> None:
        patience, clock, more = Patience(self._limits.stall_s), asyncio.get_running_loop().time, True
        while more:
            started = clock()
            deadline.reschedule(started + patience.left_s)
            message = await receive()
            if deadline not in self._arriving:
                raise TimeoutError
            if message["type"] == "http.disconnect":
                raise HTTPException(400, "the body was cut short")
            chunk, more = message.get("body", b""), message.get("more_body", False)
            if len(buffer) + len(chunk) > limit_bytes:
                raise _oversized(limit_bytes)
            patience.spend(clock() - started)
            patience.earn(len(chunk))
            buffer += chunk
            self._held_bytes += len(chunk)
            if len(buffer) > self._limits.body_bytes and self._held_bytes > self._limits.buffered_bytes:
                self._make_room(deadline)

    def _make_room(self, wanted_by: asyncio.Timeout) -> None:
        """Older bodies make way, so that stalled uploads can't hold the budget against live ones."""
        for deadline, buffer in list(self._arriving.items()):
            if self._held_bytes <= self._limits.buffered_bytes:
                return
            if deadline is not wanted_by and len(buffer) > self._limits.body_bytes and not deadline.expired():
                self._release(self._arriving.pop(deadline))
                deadline.reschedule(0)
        if self._held_bytes > self._limits.buffered_bytes:
            raise HTTPException(503, "the server is busy with other uploads", RETRY_SOON)

    def _release(self, buffer: bytearray) -> None:
        self._held_bytes -= len(buffer)
        buffer.clear()


def _oversized(limit_bytes: int) -> HTTPException:
    return HTTPException(413, f"the body is over the limit of {limit_bytes} bytes")


def _check_head(scope: Scope, limit_bytes: int) -> None:
    headers = Headers(scope=scope)
    head = [scope["path"], scope["query_string"], *(part for header in scope["headers"] for part in header)]
    if sum(map(len, head)) > MAX_HEADER_BYTES:
        raise HTTPException(431, f"the URL and headers are over the limit of {MAX_HEADER_BYTES} bytes")
    if any(encoding.lower() != "identity" for encoding in headers.getlist("content-encoding")):
        raise HTTPException(415, "compressed bodies are not accepted; send it as it is")
    if int(headers.get("content-length", 0)) > limit_bytes:
        raise _oversized(limit_bytes)


def _check_nesting(path: str, body: bytes) -> None:
    is_json = not path.startswith(BLOBS_PATH) and re.match(rb"(\xef\xbb\xbf)?\s*[\[{]", body)
    if is_json and json_depth(body) > MAX_JSON_DEPTH:
        raise HTTPException(400, f"the JSON is nested deeper than {MAX_JSON_DEPTH} levels")


class Guard:
    """Runs on the event loop alone, so its counts need no lock."""

    def __init__(self, app: ASGIApp, limits: Limits, larger_bodies: Mapping[str, int]) -> None:
        self._app, self._limits, self._buffers = app, limits, Buffers(limits)
        self._larger_bodies = sorted(larger_bodies.items(), reverse=True)  # the longest prefix first
        self._paid_until: OrderedDict[str, float] = OrderedDict()
        self._active: Counter[str] = Counter()
        self._working: set[object] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        client, path = client_of(scope["client"][0] if scope.get("client") else ""), scope["path"]
        limit = next((size for prefix, size in self._larger_bodies if path.startswith(prefix)), self._limits.body_bytes)
        self._active[client] += 1
        try:
            self._admit(client)
            _check_head(scope, limit)
            async with self._buffers.body(receive, limit) as body:
                _check_nesting(path, body)
                await self._answer(scope, body, receive, send)
        except HTTPException as refusal:
            await problem(refusal.status_code, refusal.detail, refusal.headers)(scope, receive, send)
        finally:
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

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """A request takes a place only while the server works on it, so slow senders and readers can't fill them."""
        if len(self._working) >= self._limits.at_once:
            raise HTTPException(503, "the server is busy", RETRY_SOON)
        place = object()
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def leave_and_send(message: Message) -> None:
            self._working.discard(place)
            await send(message)

        self._working.add(place)
        try:
            await self._app(scope, replay, leave_and_send)
        finally:
            self._working.discard(place)
