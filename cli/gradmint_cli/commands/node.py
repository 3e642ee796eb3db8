"""`gradmint node`: mine."""

from pathlib import Path
from typing import Any

import click

from gradmint_cli.commands.node_status import node_folder, status
from gradmint_cli.daemons import BYTES, stop_on_signals
from gradmint_cli.hiding import keep_cover
from gradmint_cli.options import (
    ADDRESS,
    Parsed,
    Route,
    device_option,
    mirror_option,
    route_options,
)
from gradmint_cli.output import json_option, report
from gradmint_node.hours import Hours
from gradmint_protocol.errors import BadInput


@click.group("node", commands=[status])
def command() -> None:
    """Mine, and see what each job paid."""


@command.command()
@click.argument("invite")
@node_folder
@device_option("One, or several with commas")
@click.option("--max-vram", type=BYTES, help="The most GPU memory to use, such as 8GB.")
@click.option("--max-checkpoints", type=BYTES, help="Keep checkpoints in this much memory, and none on disk.")
@click.option("--size", type=click.IntRange(1, 4096), help="Micro-batches a step.  [default: measured]")
@click.option("--hours", type=Parsed("hh:mm-hh:mm", Hours.parse), help="Mine only then, such as 23:00-07:00.")
@click.option("--payout", type=ADDRESS, help="Claim pay to this address, not the node's own wallet.")
@click.option(
    "--delegation",
    type=click.Path(dir_okay=False, path_type=Path),
    help="From 'wallet delegate': mine for a wallet that is kept elsewhere.",
)
@mirror_option
@route_options
@click.pass_obj
def run(
    miner_kind: Any,
    invite: str,
    folder: Path,
    device: str,
    max_vram: int | None,
    max_checkpoints: int | None,
    size: int | None,
    hours: Hours | None,
    payout: str | None,
    delegation: Path | None,
    mirrors: tuple[str, ...],
    route: Route,
) -> None:
    """Train on the run that INVITE names until it ends. Needs no tokens and no gas."""
    from gradmint_network.files import lock_folder, make_folder
    from gradmint_network.keys import mining_key
    from gradmint_protocol.invite import Invite
    from gradmint_protocol.messages import Delegation

    joined = Invite.parse(invite)
    if payout and delegation:
        raise BadInput("a delegating wallet claims for itself, so --payout would do nothing; leave one of them out")
    delegated = Delegation.read(delegation, "a delegation from 'gradmint wallet delegate'") if delegation else None
    make_folder(folder, private=True)
    keep_cover(folder, route)
    stop = stop_on_signals()
    identity = mining_key(folder).public_key().public_bytes_raw().hex()
    with lock_folder(folder), route.open(identity, joined.rpc_urls) as transport:
        from gradmint_node.daemon import Setup, mine
        from gradmint_node.miner import Miner
        from gradmint_node.rig import Hardware

        setup = Setup(
            invite=joined,
            folder=folder,
            hardware=Hardware(device, max_vram, max_checkpoints, size),
            hours=hours or Hours(),
            rpc_urls=route.rpc_urls,
            mirrors=mirrors,
            payout=payout,
            delegation=delegated,
        )
        mine(setup, transport, stop, miner_kind or Miner)


@command.command()
@node_folder
@json_option
def key(folder: Path, as_json: bool) -> None:
    """Show this machine's mining key, for 'wallet delegate'. Makes it on first use."""
    from gradmint_network.files import make_folder
    from gradmint_network.keys import mining_key

    make_folder(folder, private=True)
    public = mining_key(folder).public_key().public_bytes_raw().hex()
    report(as_json, {"key": public}, [public])
