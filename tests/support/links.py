"""A bad link between a client and a server on loopback."""

import selectors
import socket
import threading
from contextlib import contextmanager, suppress


class Link:
    def __init__(self, server_port, port, cut_after_bytes):
        self.server_port, self.port, self.url = server_port, port, f"http://127.0.0.1:{port}"
        self.cut_after_bytes = cut_after_bytes  # on each connection, counting both directions
        self.cuts, self.down_after_cuts = 0, float("inf")

    def carry(self, client):
        with client, socket.socket() as server, selectors.DefaultSelector() as selector, suppress(OSError):
            if self.cuts >= self.down_after_cuts:
                return
            server.connect(("127.0.0.1", self.server_port))
            selector.register(client, selectors.EVENT_READ, server)
            selector.register(server, selectors.EVENT_READ, client)
            left = self.cut_after_bytes
            while left:
                ready = selector.select()[0][0]
                if not (data := ready.fileobj.recv(min(left, 1 << 16))):
                    return
                ready.data.sendall(data)
                left -= len(data)
            self.cuts += 1


@contextmanager
def cutting_link(server_port, cut_after_bytes):
    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=link.carry, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        link = Link(server_port, listener.getsockname()[1], cut_after_bytes)
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield link
        finally:
            listener.shutdown(socket.SHUT_RDWR)
