"""Opens a deployed network's contracts."""

from collections.abc import Iterator
from contextlib import contextmanager

from gradmint_cli.options import Route
from gradmint_contracts import Chain, Network
from gradmint_network.rpc import rpc_post
from gradmint_network.transport import Transport
from gradmint_protocol.errors import BadInput
from gradmint_protocol.invite import Invite


@contextmanager
def open_chain(route: Route, invite: Invite | None = None) -> Iterator[tuple[Chain, Transport]]:
    if not (rpc_urls := route.rpc_urls or (invite.rpc_urls if invite else ())):
        raise BadInput("no chain was named; give its JSON-RPC URL with --rpc")
    with route.open(rpc_urls=rpc_urls) as transport:
        yield Chain(rpc_post(transport, rpc_urls)), transport


@contextmanager
def open_network(named_by: str | Invite, route: Route) -> Iterator[tuple[Network, Transport]]:
    """By its address, or by any of its invites."""
    with open_chain(route, None if isinstance(named_by, str) else named_by) as (chain, transport):
        yield Network(chain, named_by) if isinstance(named_by, str) else Network.of(chain, named_by.run), transport
