"""The commands of `gradmint validator` that make its wallet and move its stake."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gradmint_cli.asking import confirm, unlock, yes_option
from gradmint_cli.hiding import require_cover
from gradmint_cli.options import HOME, INVITE, TOKENS, URL, Route, folder_option, route_options
from gradmint_cli.output import json_option, report, say
from gradmint_protocol.draws import stake_share
from gradmint_protocol.errors import BadInput, GradmintError
from gradmint_protocol.invite import Invite
from gradmint_protocol.units import format_tokens

if TYPE_CHECKING:
    from gradmint_network.transport import Transport

validator_folder = folder_option(HOME / "validator", "The validator's wallet, journal and blobs.")


@click.command()
@validator_folder
@click.option("--onion", is_flag=True, help="Also show the onion address that 'run --onion' will publish.")
@json_option
def init(folder: Path, onion: bool, as_json: bool) -> None:
    """Make a validator's wallet, and show the address to fund or to name in a genesis file."""
    from gradmint_network.files import make_folder
    from gradmint_network.keys import service_wallet
    from gradmint_network.tor import onion_address

    make_folder(folder, private=True)
    document = {"address": service_wallet(folder).address} | ({"url": onion_address(folder)} if onion else {})
    advice = f"Back up {folder}, and send the address gas. Then name it in a genesis file, or 'validator join'."
    report(as_json, document, [*(f"{name:8}{value}" for name, value in document.items()), advice])


@click.command()
@click.argument("invite", type=INVITE)
@click.option("--stake", type=TOKENS, help="Whole tokens to stake, or to add to a stake.")
@click.option("--url", type=URL, help="Where miners and other validators will reach this one.")
@yes_option
@validator_folder
@route_options
@json_option
def join(
    invite: Invite, stake: int | None, url: str | None, yes: bool, folder: Path, route: Route, as_json: bool
) -> None:
    """Stake on the network that INVITE's run is on. For a validator that has, add stake or change the URL.

    Start the service first: a validator that is absent counts against the quorum.
    """
    from gradmint_cli.connecting import open_network

    require_cover(folder, route)
    account = unlock(folder)
    with open_network(invite, route) as (network, transport):
        stakes, address = network.stakes, account.address.lower()
        is_active, least = stakes.status(address).active, stakes.min_stake()
        if not is_active and not (url and stake and stake + stakes.status(address).stake >= least):
            raise BadInput(f"joining takes --url and a --stake of at least {format_tokens(least)}")
        if url:
            _warn_unless_served(transport, url, address)
        if stake:
            confirm(f"Stake {format_tokens(stake)} tokens, which can be slashed and take days to withdraw?", yes)
        if not is_active and stake and url:
            stakes.join(account, stake, url)
        if is_active and stake:
            stakes.add_stake(account, stake)
        if is_active and url:
            stakes.set_url(account, url)
        seat = stakes.status(address)
    document = {"address": account.address, "stake": str(seat.stake), "url": seat.url}
    report(as_json, document, [f"{account.address} has {format_tokens(seat.stake)} tokens at stake, at {seat.url}"])


@click.command()
@click.argument("invite", type=INVITE)
@yes_option
@validator_folder
@route_options
@json_option
def leave(invite: Invite, yes: bool, folder: Path, route: Route, as_json: bool) -> None:
    """Stop validating. Run it again after the delay, to withdraw the stake."""
    from gradmint_cli.connecting import open_network

    require_cover(folder, route)
    account = unlock(folder)
    with open_network(invite, route) as (network, _):
        stakes, address = network.stakes, account.address.lower()
        before = stakes.status(address)
        if not before.stake:
            raise BadInput(f"{account.address} has no stake on this network")
        if before.active:
            share = float(stake_share(stakes.committee(), {address}))
            confirm(f"Stop validating at once, with {share:.0%} of the active stake? It stays locked for a while.", yes)
            stakes.leave(account)
        elif max(time.time(), network.chain.header().timestamp) >= before.unlocks_at:
            stakes.withdraw(account)
        seat = stakes.status(address)
    line = f"Withdrew {format_tokens(before.stake)} tokens."
    if seat.stake:
        when = datetime.fromtimestamp(seat.unlocks_at, UTC)
        line = f"{format_tokens(seat.stake)} tokens unlock on {when:%Y-%m-%d at %H:%M} UTC; run this again then."
    report(as_json, {"address": account.address, "stake": str(seat.stake), "unlocks_at": seat.unlocks_at}, [line])


def _warn_unless_served(transport: "Transport", url: str, address: str) -> None:
    """Only a warning, since many routers can't reach their own public address from inside."""
    from gradmint_network.status import status_at

    try:
        if status_at(transport, url).address != address:
            say(f"Warning: another validator answers at {url}.")
    except GradmintError as error:
        say(f"Warning: absent stake counts against the quorum, and {error}")
