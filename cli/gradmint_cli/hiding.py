"""Once a node or a validator has hidden its address, one forgotten option must not reveal it."""

from pathlib import Path

from gradmint_cli.options import Route
from gradmint_network.files import write_atomically
from gradmint_protocol.errors import BadInput

MARK = "stay-hidden"
NOTE = b"While this file exists, commands that use this folder or its wallet refuse to run without Tor or a proxy.\n"


def _mark(folder_or_wallet: Path) -> Path:
    return (folder_or_wallet if folder_or_wallet.is_dir() else folder_or_wallet.parent) / MARK


def would_reveal(folder_or_wallet: Path, route: Route) -> bool:
    return not route.is_hidden and _mark(folder_or_wallet).exists()


def require_cover(folder_or_wallet: Path, route: Route) -> None:
    if would_reveal(folder_or_wallet, route):
        mark = _mark(folder_or_wallet)
        raise BadInput(
            f"{mark.parent} has been used through Tor or a proxy, and this would reveal its address; "
            f"add --tor or --proxy, or delete {mark} to connect directly"
        )


def keep_cover(folder: Path, route: Route) -> None:
    """For a daemon that is about to connect."""
    require_cover(folder, route)
    if route.is_hidden:
        write_atomically(folder / MARK, NOTE)
