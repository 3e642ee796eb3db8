"""The one place where a client opens a socket, and where each wait on one is timed.

It plugs into httpcore, the connection layer of httpx. That library's own SOCKS handshake has no timeout, and its
timeouts restart with each byte, so a trickle could hold a call for ever.
"""

import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import httpcore

from gradmint_network.limits import Patience
from gradmint_network.urls import Target, addresses_of, is_private_host, needs_proxy
from gradmint_protocol.hashing import derive

CONNECT_S = 15.0
WRITE_BYTES = 64 << 10
SOCKS, NO_LOGIN, LOGIN = 5, 0, 2
SOCKS_FAULTS = {2: "not allowed", 3: "network unreachable", 4: "host unreachable", 5: "refused", 6: "timed out"}
T = TypeVar("T")


class Call:
    """What one request may still spend, in waiting and in bytes read, headers and framing included."""

    def __init__(self, stall_s: float, wire_bytes: int) -> None:
        self.patience, self.wire_bytes = Patience(stall_s), wire_bytes


current_call: ContextVar[Call] = ContextVar("current_call")


class Stream(httpcore.NetworkStream):
    def __init__(self, inner: httpcore.NetworkStream, dialler: "Dialler") -> None:
        self._inner, self._dialler = inner, dialler

    def _timed(self, wait: Callable[[float], T]) -> T:
        patience, started = current_call.get().patience, time.monotonic()
        if patience.left_s <= 0:
            raise httpcore.ReadTimeout
        result = wait(patience.left_s)
        patience.spend(time.monotonic() - started)
        return result

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        data, call = self._timed(lambda left_s: self._inner.read(max_bytes, left_s)), current_call.get()
        self._dialler.count(received=len(data))
        call.patience.earn(len(data))
        call.wire_bytes -= len(data)
        if call.wire_bytes < 0:
            raise httpcore.ReadError("the answer does not end")
        return data

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), WRITE_BYTES):
            self._write(buffer[start : start + WRITE_BYTES])

    def _write(self, data: bytes) -> None:
        self._timed(lambda left_s: self._inner.write(data, left_s))
        self._dialler.count(sent=len(data))
        current_call.get().patience.earn(len(data))

    def read_exactly(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self.read(count - len(data))):
                raise httpcore.ProxyError("the proxy hung up")
            data += more
        return data

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> "Stream":
        secured = self._timed(lambda left_s: self._inner.start_tls(ssl_context, server_hostname, left_s))
        return Stream(secured, self._dialler)

    def close(self) -> None:
        self._inner.close()

    def get_extra_info(self, info: str) -> Any:
        return self._inner.get_extra_info(info)


def _counted(text: str) -> bytes:
    return bytes([len(text.encode())]) + text.encode()


def _socks_connect(stream: Stream, login: tuple[str, str], host: str, port: int) -> None:
    """RFC 1928 and 1929. The host always travels as a name, so only the proxy looks it up."""
    stream.write(bytes([SOCKS, 2, LOGIN, NO_LOGIN]))
    version, method = stream.read_exactly(2)
    if version != SOCKS or method not in (LOGIN, NO_LOGIN):
        raise httpcore.ProxyError("the proxy does not speak SOCKS5")
    if method == LOGIN:
        stream.write(b"\x01" + b"".join(map(_counted, login)))
        if stream.read_exactly(2)[1]:
            raise httpcore.ProxyError("the proxy refused the user name and password")
    stream.write(bytes([SOCKS, 1, 0, 3]) + _counted(host) + port.to_bytes(2, "big"))
    _, fault, _, address_kind = stream.read_exactly(4)
    if fault:
        raise httpcore.ProxyError(f"the proxy reports: {SOCKS_FAULTS.get(fault, f'failure {fault}')}")
    stream.read_exactly(({1: 4, 4: 16}.get(address_kind) or stream.read_exactly(1)[0]) + 2)


class Dialler(httpcore.NetworkBackend):
    def __init__(self, proxy: Target | None, identity: str, allow_private: bool) -> None:
        self._proxy, self._allow_private = proxy, allow_private
        # Tor never shares a circuit between logins. The hash keeps the identity itself from the proxy.
        self._login = (proxy and proxy.login) or ("gradmint", derive("circuit", identity).hex())
        self._sockets = httpcore.SyncBackend()
        self._lock = threading.Lock()
        self.sent_bytes = self.received_bytes = 0

    def count(self, sent: int = 0, received: int = 0) -> None:
        with self._lock:
            self.sent_bytes += sent
            self.received_bytes += received

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> Stream:
        self._refuse_private(host)
        return self._through(self._proxy, host, port) if self._proxy else self._directly(host, port)

    def _refuse_private(self, host: str) -> None:
        if not self._allow_private and is_private_host(host):
            raise httpcore.ConnectError(f"{host} is private, and is dialled only when the chain's RPC is private too")

    def _open(self, host: str, port: int) -> Stream:
        return Stream(self._sockets.connect_tcp(host, port, CONNECT_S), self)

    def _through(self, proxy: Target, host: str, port: int) -> Stream:
        try:
            stream = self._open(proxy.host, proxy.port)
        except (httpcore.ConnectError, httpcore.ConnectTimeout):
            raise httpcore.ProxyError(f"the proxy at {proxy.authority} is not running") from None
        try:
            _socks_connect(stream, self._login, host, port)
        except (httpcore.ProxyError, httpcore.NetworkError, httpcore.TimeoutException):
            stream.close()
            raise
        return stream

    def _directly(self, host: str, port: int) -> Stream:
        if needs_proxy(host):
            raise httpcore.ConnectError("this address needs --tor or --proxy")
        try:
            addresses = addresses_of(host)
        except socket.gaierror as error:
            raise httpcore.ConnectError(error.strerror) from None
        # The addresses that were checked are the ones dialled, so a second DNS answer can't redirect the call.
        for address in addresses:
            self._refuse_private(address)
        for address in addresses[:-1][:3]:
            try:
                return self._open(address, port)
            except (httpcore.ConnectError, httpcore.ConnectTimeout):
                continue
        return self._open(addresses[-1], port)
