"""The HTTP server that validators, the ledger and the devnet's chain share."""

import asyncio
import errno
import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.h11_impl import H11Protocol

from gradmint_network.guards import Guard, problem
from gradmint_network.limits import BLOBS_PATH, FLOOR_BYTES_PER_S, MAX_HEADER_BYTES, MAX_PIECE_BYTES, Limits
from gradmint_protocol.errors import BadInput, CheckFailed, GradmintError, Unreachable

STATUSES = {BadInput: 400, CheckFailed: 422, Unreachable: 503}
SHUTDOWN_S = 2


class Problem(BaseModel):
    detail: str


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, str(error.detail), error.headers)
    if isinstance(error, RequestValidationError):
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        return problem(400, f"{'.'.join(map(str, first['loc']))[:200]}: {first['msg']}")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return problem(507, "the server's disk is full")
    for kind, status in STATUSES.items():
        if isinstance(error, kind):
            return problem(status, str(error))
    raise error


def make_app(title: str, larger_bodies: Mapping[str, int] | None = None, limits: Limits | None = None) -> FastAPI:
    """`larger_bodies` maps a path prefix to the most bytes that a body under it may have."""
    refusal: dict[str, Any] = {"model": Problem, "description": "One line that names the cause."}
    app = FastAPI(
        title=title,
        version="1",
        docs_url=None,  # both pages load scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": refusal, "5XX": refusal},
    )
    app.state.limits = limits = limits or Limits()
    app.add_middleware(Guard, limits=limits, larger_bodies={BLOBS_PATH: MAX_PIECE_BYTES, **(larger_bodies or {})})
    for kind in (GradmintError, HTTPException, RequestValidationError, OSError):
        app.add_exception_handler(kind, _explain)
    return app


class Connection(H11Protocol):
    """Adds what uvicorn lacks: deadlines for sending headers and for reading an answer, and a cap on connections."""

    limits: Limits
    _alarm: asyncio.TimerHandle | None = None
    _waiting_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait(self.limits.header_s)
        if len(self.connections) > self.limits.connections:
            # The one waited on longest makes way, so slow clients can't lock out a prompt one.
            slow = (other for other in self.connections if isinstance(other, Connection) and other._awaits_client())
            longest = min(slow, key=lambda other: other._waiting_since)
            self.connections.discard(longest)
            longest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._alarm:
            self._alarm.cancel()

    def on_response_complete(self) -> None:
        self._wait(self.limits.header_s)
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._wait(self.limits.stall_s)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wait(self.limits.header_s)

    def shutdown(self) -> None:
        """Answers under way get a moment to finish. Transfers are cut at once, and their clients resume them."""
        if self.flow.write_paused or (not self._is_idle() and self.cycle.more_body):
            self.transport.abort()
            return
        super().shutdown()
        self.loop.call_later(SHUTDOWN_S / 2, self.transport.abort)

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _awaits_client(self) -> bool:
        return self._is_idle() or self.cycle.more_body or self.flow.write_paused

    def _wait(self, seconds: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._waiting_since = self.loop.time()
        unsent_s = self.transport.get_write_buffer_size() / FLOOR_BYTES_PER_S
        self._alarm = self.loop.call_later(seconds + unsent_s, self._give_up)

    def _give_up(self) -> None:
        if self._is_idle() or self.flow.write_paused:
            self.transport.abort()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OverflowError:
        raise BadInput(f"{port} is not a port; choose one up to 65535") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise BadInput(f"port {port} on {host} is taken; stop what uses it or choose another port") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise BadInput(f"can't listen on {host} port {port} ({cause}); choose another host or port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # inherited; without it each answer waits 40 ms
    return listener


@contextmanager
def serving(app: FastAPI, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Serves in a thread, and gives a URL that works on this machine. Port 0 takes a free one."""
    limits = getattr(app.state, "limits", Limits())
    config = uvicorn.Config(
        app,
        http=type("LimitedConnection", (Connection,), {"limits": limits}),
        ws="none",
        log_config=None,
        log_level="error",  # strangers must not be able to fill the log
        access_log=False,
        proxy_headers=False,  # an onion's clients come from loopback, and could claim any address
        server_header=False,
        date_header=False,  # a clock's skew can identify the machine behind an onion
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        timeout_keep_alive=int(limits.header_s) + 1,
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
    server = uvicorn.Server(config)
    with _listen(host, port) as listener:
        local = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{local}]' if ':' in local else local}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise Unreachable(f"the server at {url} did not start; see the error above")
                time.sleep(0.005)
            yield url
        finally:
            server.should_exit = True
            thread.join()
