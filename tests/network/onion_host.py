"""Serves blobs as an onion service, over a link that keeps breaking, until its input ends."""

import sys
from pathlib import Path

from gradmint_network.blob_routes import blob_routes
from gradmint_network.blobs import BlobStore
from gradmint_network.server import make_app, serving
from gradmint_network.tor import onion_service
from support.links import cutting_link

folder, app = Path(sys.argv[1]), make_app("onion")
app.include_router(blob_routes(BlobStore(folder / "blobs"), lambda _: 1 << 20, folder / "uploads"))
app.get("/cuts")(lambda: link.cuts)
with (
    serving(app) as url,
    cutting_link(int(url.rpartition(":")[2]), 400_000) as link,
    onion_service(folder, link.port) as onion,
):
    print(onion, flush=True)
    sys.stdin.read()
