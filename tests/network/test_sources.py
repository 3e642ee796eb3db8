import socket

import pytest

from gradmint_network import sources
from gradmint_network.blob_routes import blob_routes
from gradmint_network.blobs import BlobStore
from gradmint_network.server import make_app, serving
from gradmint_network.transport import Transport
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import digest


@pytest.fixture
def server(tmp_path):
    store, app = BlobStore(tmp_path / "served"), make_app("blobs")
    store.put(b"the model")
    app.include_router(blob_routes(store, lambda blob: None, tmp_path / "partial"))
    with serving(app) as url:
        yield url


def test_a_server_that_never_answers_holds_up_no_download(server, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PATIENCE_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as mute, Transport(allow_private=True, stall_s=3600) as transport:
        urls = [f"http://127.0.0.1:{mute.getsockname()[1]}", server]
        cache = BlobStore(tmp_path / "cache")
        assert (
            sources.Sources(transport, lambda: urls, cache, tmp_path).fetch(digest(b"the model"), 100) == b"the model"
        )
        assert cache.has(digest(b"the model"))


def test_a_blob_that_nobody_has_or_that_is_too_large_is_unreachable(server):
    with Transport(allow_private=True) as transport:
        fetch = sources.Sources(transport, lambda: [server, server]).fetch
        for address, limit_bytes in ((digest(b"another"), 100), (digest(b"the model"), 3)):
            with pytest.raises(Unreachable, match=address.hex()):
                fetch(address, limit_bytes)
