"""Opens the run that a command's SOURCE names: an invite, or the folder of a devnet, running or not."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from gradmint_cli.devnet.layout import Layout
from gradmint_cli.options import Route
from gradmint_network.blobs import BlobCache, BlobStore
from gradmint_network.files import lock_folder
from gradmint_network.run_view import RunView
from gradmint_network.sources import Sources
from gradmint_network.transport import Damaged
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.hashing import Hash, digest
from gradmint_protocol.invite import PREFIX, Invite
from gradmint_protocol.records import Fetch

CACHE_BYTES = 2 << 30


def _from_folders(stores: dict[Path, BlobStore], elsewhere: Fetch, address: Hash, limit_bytes: int) -> bytes:
    """Reads in chunks, since a store's `get` would delete a changed blob, and these folders aren't ours."""
    changed = None
    for folder, store in stores.items():
        if (size := store.size(address)) is not None:
            if digest(data := b"".join(store.chunks(address, 0, min(size, limit_bytes)))) == address:
                return data
            changed = changed or folder
    try:
        return elsewhere(address, limit_bytes)
    except Unreachable:
        if changed is None:
            raise
        raise Damaged(f"blob {address.hex()} in {changed} has been changed, and there is no true copy") from None


@contextmanager
def _serve_chain(layout: Layout) -> Iterator[str]:
    from gradmint_cli.devnet.chain import ChainServer
    from gradmint_cli.devnet.chain_rpc import EmbeddedChain

    with closing(EmbeddedChain(layout.chain, [])) as chain, ChainServer(chain) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


def _is_stopped(layout: Layout, stack: ExitStack) -> bool:
    """If so, it stays that way until the stack closes."""
    try:
        stack.enter_context(lock_folder(layout.folder))
    except BadInput:
        return False
    return True


@contextmanager
def open_source(source: str, route: Route, mirrors: Sequence[str] = ()) -> Iterator[RunView]:
    with ExitStack() as stack:
        rpc_urls, folders, is_stopped = route.rpc_urls, list[Path](), False
        if PREFIX in source:
            invite = Invite.parse(source)
        else:
            layout = Layout(Path(source).expanduser())
            plan = layout.read_plan()
            if plan is None:
                raise BadInput(f"{source[:200]} is neither an invite nor a devnet's folder")
            invite, folders = plan.invite, [layout.validator(index) / "blobs" for index in range(len(plan.validators))]
            is_stopped = _is_stopped(layout, stack)
            if is_stopped and plan.chain_port and not rpc_urls:
                rpc_urls = (stack.enter_context(_serve_chain(layout)),)
        cache = BlobCache(Path(stack.enter_context(TemporaryDirectory(prefix="gradmint-"))), CACHE_BYTES)
        transport = stack.enter_context(route.open(rpc_urls=invite.rpc_urls))
        view = RunView(transport, invite, rpc_urls, cache, mirrors=mirrors)
        if is_stopped:  # some other program may have its validators' ports by now
            view.sources = Sources(transport, lambda: mirrors, cache)
        stores = {folder: BlobStore(folder) for folder in folders if folder.is_dir()}
        view.fetch = partial(_from_folders, stores, view.sources.fetch)
        yield view
