"""`gradmint network`: put the contracts on a chain."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gradmint_cli.asking import confirm, unlock, yes_option
from gradmint_cli.hiding import require_cover
from gradmint_cli.options import Route, route_options, wallet_option
from gradmint_cli.output import json_option, report, say
from gradmint_network.urls import parse_url
from gradmint_protocol.errors import BadInput
from gradmint_protocol.units import checksummed, format_tokens

if TYPE_CHECKING:
    from gradmint_contracts import Genesis


@click.group("network")
def command() -> None:
    """Deploy the contracts."""


@command.command()
@click.argument("genesis_file", metavar="GENESIS", type=click.Path(dir_okay=False, path_type=Path))
@yes_option
@wallet_option
@route_options
@json_option
def deploy(genesis_file: Path, yes: bool, wallet: Path, route: Route, as_json: bool) -> None:
    """Start a network from a TOML genesis file, on the EVM chain at --rpc.

    The wallet pays for three transactions and keeps no power over the network. Nothing in the genesis can be changed
    afterwards. The least that the file needs:

    \b
        [[validators]]
        address = "0x..."
        stake = 240_000_000    # whole tokens
        url = "https://validator.example"
    """
    import gradmint_contracts as contracts
    from gradmint_cli.connecting import open_chain

    genesis = contracts.Genesis.from_toml(genesis_file)
    for founder in genesis.validators:
        if parse_url(founder.url).host in ("0.0.0.0", "::"):
            raise BadInput(f"{genesis_file}: {founder.url} is where a service listens; give the URL that others reach")
    require_cover(wallet, route)
    with open_chain(route) as (chain, _):
        account = unlock(wallet)
        if sys.stdin.isatty():  # a script needn't say --yes, since no token is at risk yet
            _describe(genesis)
            confirm(f"Deploy on chain {chain.chain_id}, paid for by {account.address}?", yes)
        network = contracts.deploy(chain, account, genesis)
    addresses = {"network": network.address, "token": network.token.address, "stakes": network.stakes.address}
    addresses = {name: checksummed(address) for name, address in addresses.items()}
    amounts = {"cap": genesis.cap, "staked": genesis.staked, "allocated": genesis.free}
    report(
        as_json,
        {"chain": chain.chain_id, **addresses, **{name: str(amount) for name, amount in amounts.items()}},
        [
            *(f"{name:<10} {address}" for name, address in addresses.items()),
            *(f"{name:<10} {format_tokens(amount)} tokens" for name, amount in amounts.items()),
            "Keep the network's address: validators and runs find everything else from it.",
        ],
    )


def _describe(genesis: "Genesis") -> None:
    for founder in genesis.validators:
        say(f"{checksummed(founder.address)} stakes {format_tokens(founder.stake)} tokens, at {founder.url}")
    for entry in genesis.allocations:
        say(f"{checksummed(entry.address)} gets {format_tokens(entry.amount)} tokens")
