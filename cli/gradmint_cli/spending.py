"""What the commands that move tokens share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradmint_cli.options import Route, route_options, wallet_option
from gradmint_cli.output import json_option
from gradmint_network import keys
from gradmint_protocol.invite import Invite

if TYPE_CHECKING:
    from gradmint_cli.purse import Purse


def chain_options(function: Callable[..., Any]) -> Callable[..., Any]:
    return wallet_option(route_options(json_option(function)))


def purse_of(invite: Invite, wallet: Path, route: Route, address: str | None = None) -> AbstractContextManager["Purse"]:
    address = address or keys.wallet_address(wallet)
    from gradmint_cli.purse import open_purse

    return open_purse(invite, wallet, address, route)
