"""`gradmint node status`: where a miner stands, and what each job paid."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gradmint_cli.hiding import would_reveal
from gradmint_cli.options import HOME, INVITE, Route, folder_option, route_options
from gradmint_cli.output import json_option, report, say, table
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.invite import Invite
from gradmint_protocol.units import checksummed, format_tokens

if TYPE_CHECKING:
    from gradmint_node.history import History
    from gradmint_node.profile import Profile

node_folder = folder_option(HOME / "node", "Keys, cache and history. One folder for each running node.")
SHOWN_JOBS = 20
HOLDINGS = ("bond", "minimum_bond", "retained", "claimable", "claimed")


@click.command()
@click.argument("invite", type=INVITE, required=False)
@node_folder
@click.option("--all", "every_job", is_flag=True, help=f"List every job, not only the last {SHOWN_JOBS}.")
@route_options
@json_option
def status(invite: Invite | None, folder: Path, every_job: bool, route: Route, as_json: bool) -> None:
    """Explain each job's pay: how much, when it vests, or why there is none. By default, in the run last mined."""
    from gradmint_node.history import TRAFFIC, History, run_folder
    from gradmint_node.profile import read_profiles

    profiles = read_profiles(folder)
    if not (profile := next((each for each in profiles if not invite or each.invite.run == invite.run), None)):
        where = f"{folder} for that run" if invite else folder
        raise BadInput(f"no node has run in {where}; start one with 'gradmint node run', or give its --dir")
    history = History(run_folder(folder, profile.invite.run))
    standing = _standing(profile, history, folder, route)
    jobs = history.jobs(closed=standing.get("closed", False))
    earned, vesting = (sum(job.pay for job in jobs if job.state == kind) for kind in ("paid", "vesting"))
    others = [each.invite.text() for each in profiles if each is not profile]
    document = {
        "address": checksummed(profile.wallet),
        "key": profile.miner.hex(),
        "run": profile.invite.run.number,
        "current": bool(standing),
        "earned": str(earned),
        "vesting": str(vesting),
        **{name: str(standing[name]) if standing else None for name in HOLDINGS},
        "bytes": {name: history.number(name) for name in TRAFFIC},
        "jobs": [
            {"round": each.job.round, "verdict": each.job.outcome, "tokens": each.job.tokens}
            | {"pay": str(each.pay), "state": each.state, "why": each.why}
            for each in jobs
        ],
        "other_runs": others,
    }
    shown = jobs if every_job else jobs[-SHOWN_JOBS:]
    rows = [[e.job.round, e.job.outcome, f"{e.job.tokens:,}", format_tokens(e.pay), e.state, e.why] for e in shown]
    lines = [
        f"run      {profile.invite.run.number}" + (f", {standing['where']}" if standing else ""),
        f"wallet   {checksummed(profile.wallet)}",
        f"earned   {format_tokens(earned)} tokens, and {format_tokens(vesting)} vesting",
        *(_holding_lines(standing) if standing else []),
        "",
        *table(["round", "verdict", "trained", "pay", "state", "why"], rows),
        *(f"This folder has mined another run too: gradmint node status {each}" for each in others),
    ]
    report(as_json, document, lines)


def _standing(profile: "Profile", history: "History", folder: Path, route: Route) -> dict[str, Any]:
    """Brings the history up to date too. Empty if the network can't be asked."""
    if would_reveal(folder, route):
        say("Showing what the node last saw: it mines through a proxy, so add --tor or --proxy to ask the network.")
        return {}
    from gradmint_network.run_view import RunView

    rpc_urls = route.rpc_urls or profile.rpc_urls or profile.invite.rpc_urls
    try:
        with route.open(profile.miner.hex(), rpc_urls) as transport:
            view = RunView(transport, profile.invite, rpc_urls)
            state, spec, position = view.state(), view.spec, view.run.position(profile.wallet)
            history.collect(view, profile.miner, state.round)
            pay, seat = view.pay(state, profile.wallet), view.seat(state, profile.miner)
            claimable = view.run.claimable(pay) if pay else 0
    except Unreachable as error:
        say(f"Showing what the node last saw: {error}")
        return {}
    retained = pay.pay.retained if pay and not state.closed else 0
    place = f"in round {state.round}, where this machine has " + (f"a job of size {seat.size}" if seat else "no job")
    return {
        "where": f"{spec.name!r}, " + ("which has closed" if state.closed else place),
        "closed": state.closed,
        "bond": position.own + position.granted + retained,
        "minimum_bond": spec.pay.bond_per_size,
        "job_pay": spec.job_pay(1),
        "retained": retained,
        "claimable": claimable,
        "claimed": position.claimed,
    }


def _holding_lines(standing: dict[str, Any]) -> list[str]:
    bond, minimum, retained, claimable, claimed = (format_tokens(standing[name]) for name in HOLDINGS)
    lacking = 0 if standing["closed"] else max(0, standing["minimum_bond"] - standing["bond"])
    outlook = f", of the {minimum} that a newcomer needs: the pay of {-(-lacking // standing['job_pay']):,} more jobs"
    return [
        f"pay      of the wallet's, {claimed} is claimed, {claimable} is claimable and {retained} is kept as bond",
        f"bond     {bond} tokens" + outlook * bool(lacking),
    ]
