"""Every server here is started by the tests, on loopback."""

import socket
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from gradmint_network.blob_routes import blob_routes
from gradmint_network.blobs import BlobStore
from gradmint_network.server import make_app, serving
from gradmint_network.transport import Transport


@pytest.fixture
def transport():
    with Transport(allow_private=True) as transport:
        yield transport


@pytest.fixture
def raw_server():
    """Starts a server that gives each connection to `handle`, to misbehave as it likes."""

    def start(handle):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        port = listener.getsockname()[1]
        server = SimpleNamespace(port=port, url=f"http://127.0.0.1:{port}", connections=0)

        def serve(connection):
            with connection, suppress(OSError):
                handle(connection)

        def accept():
            with suppress(OSError):
                while True:
                    connection = listener.accept()[0]
                    server.connections += 1
                    threading.Thread(target=serve, args=(connection,), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def canned(raw_server):
    """Starts a server with one answer for everything."""

    def start(status=200, body=b"", headers=""):
        def handle(connection):
            while request := connection.recv(1 << 16):
                if b"HTTP/1.1\r\n" in request:
                    server.requests.append(request)
                    connection.sendall(
                        f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body
                    )

        server = raw_server(handle)
        server.requests = []
        return server

    return start


@pytest.fixture
def blob_server(tmp_path):
    store, expected, app = BlobStore(tmp_path / "blobs"), {}, make_app("blobs")
    app.include_router(blob_routes(store, expected.get, tmp_path / "uploads"))
    with serving(app) as url:
        yield SimpleNamespace(url=url, port=int(url.rpartition(":")[2]), store=store, expected=expected)
