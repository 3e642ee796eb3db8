"""Opens the run that a command's SOURCE names: an invite, or the folder of a devnet, running or not."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from gradmint_cli.devnet.chain import ChainServer
from gradmint_cli.devnet.layout import Layout
from gradmint_cli.options import Route
from gradmint_network.blobs import BlobCache, BlobStore
from gradmint_network.files import lock_folder
from gradmint_network.run_view import RunView
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import Hash
from gradmint_protocol.invite import PREFIX, Invite

CACHE_BYTES = 2 << 30


class _ReadThrough(BlobCache):
    """A scratch cache in front of validators' folders."""

    def __init__(self, scratch: Path, folders: Sequence[Path]) -> None:
        super().__init__(scratch, CACHE_BYTES)
        self._stores = [BlobStore(folder) for folder in folders]

    def get(self, address: Hash) -> bytes | None:
        return next(filter(None, (store.get(address) for store in self._stores)), None) or super().get(address)


@contextmanager
def _chain_of_stopped(layout: Layout) -> Iterator[tuple[str, ...]]:
    """Serves the chain for the length of one command, unless the devnet is running and does so itself."""
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_folder(layout.folder))
        except BadInput:
            yield ()
            return
        from gradmint_cli.devnet.chain_rpc import EmbeddedChain

        server = stack.enter_context(ChainServer(EmbeddedChain(layout.chain, [])))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(server.shutdown)
        yield (server.url,)


@contextmanager
def open_source(source: str, route: Route, mirrors: Sequence[str] = ()) -> Iterator[RunView]:
    with ExitStack() as stack:
        rpc_urls, folders = route.rpc_urls, list[Path]()
        if source.strip().startswith(PREFIX):
            invite = Invite.parse(source)
        else:
            layout = Layout(Path(source).expanduser())
            plan = layout.read_plan()
            if plan is None:
                raise BadInput(f"{source[:200]} is neither an invite nor a devnet's folder")
            invite, folders = plan.invite, [layout.validator(index) / "blobs" for index in range(len(plan.validators))]
            if plan.chain_port and not rpc_urls:
                rpc_urls = stack.enter_context(_chain_of_stopped(layout))
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="gradmint-")))
        transport = stack.enter_context(route.open(rpc_urls=invite.rpc_urls))
        yield RunView(transport, invite, rpc_urls, _ReadThrough(scratch, folders), mirrors=mirrors)
