"""`gradmint node`: mine, and see what each job paid."""

from pathlib import Path
from typing import Any

import click

from gradmint_cli.daemons import BYTES, start_logging, stop_on_signals
from gradmint_cli.options import (
    ADDRESS,
    HOME,
    Parsed,
    Route,
    device_option,
    folder_option,
    mirror_option,
    route_options,
)
from gradmint_cli.output import json_option, report, say, table
from gradmint_node.hours import Hours
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.units import checksummed, format_tokens

node_folder = folder_option(HOME / "node", "Keys, cache and history. One folder for each running node.")
SHOWN_JOBS = 20


@click.group("node")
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
    start_logging()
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
            routed=route.is_hidden,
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


@command.command()
@node_folder
@click.option("--all", "every_job", is_flag=True, help=f"List every job, not only the last {SHOWN_JOBS}.")
@route_options
@json_option
def status(folder: Path, every_job: bool, route: Route, as_json: bool) -> None:
    """Explain each job's pay: how much, when it vests, or why there is none."""
    from gradmint_network.run_view import RunView
    from gradmint_node.history import TRAFFIC, History, run_folder
    from gradmint_node.profile import read_profile

    profile = read_profile(folder)
    history, state = History(run_folder(folder, profile.invite.run)), None
    rpc_urls = route.rpc_urls or profile.rpc_urls or profile.invite.rpc_urls
    if profile.routed and not route.is_hidden:
        say("Showing what the node last saw: it mines through a proxy, so add --tor or --proxy to ask the network.")
    else:
        try:
            with route.open(profile.miner.hex(), rpc_urls) as transport:
                view = RunView(transport, profile.invite, rpc_urls)
                history.collect(view, profile.miner, (latest := view.state()).round)
            state = latest
        except Unreachable as error:
            say(f"Showing what the node last saw: {error}")

    jobs = history.jobs(closed=bool(state and state.closed))
    totals = {kind: sum(job.pay for job in jobs if job.state == kind) for kind in ("paid", "vesting")}
    rows = [
        {"round": each.job.round, "verdict": each.job.outcome, "tokens": each.job.tokens}
        | {"pay": str(each.pay), "state": each.state, "why": each.why}
        for each in jobs
    ]
    document = {
        "address": checksummed(profile.wallet),
        "key": profile.miner.hex(),
        "current": state is not None,
        "earned": str(totals["paid"]),
        "vesting": str(totals["vesting"]),
        "bytes": {name: history.number(name) for name in TRAFFIC},
        "jobs": rows,
    }
    shown = jobs if every_job else jobs[-SHOWN_JOBS:]
    lines = [
        f"wallet   {checksummed(profile.wallet)}",
        f"earned   {format_tokens(totals['paid'])} tokens, and {format_tokens(totals['vesting'])} vesting",
        "",
        *table(
            ["round", "verdict", "trained", "pay", "state", "why"],
            [[e.job.round, e.job.outcome, f"{e.job.tokens:,}", format_tokens(e.pay), e.state, e.why] for e in shown],
        ),
    ]
    report(as_json, document, lines)
