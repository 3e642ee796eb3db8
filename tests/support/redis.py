"""A real Redis that keeps nothing on disk."""

import tempfile
from contextlib import contextmanager

from support.ports import free_port, server_process


@contextmanager
def redis_server(port=None):
    """Gives its URL. Enter it again with the same port for a restart that has lost everything."""
    port = port or free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
        with server_process(command, port):
            yield f"redis://127.0.0.1:{port}/0"
