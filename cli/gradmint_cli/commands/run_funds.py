"""The commands of `gradmint run` that move tokens."""

from pathlib import Path

import click

from gradmint_cli.asking import confirm, yes_option
from gradmint_cli.commands.validator_stake import validator_folder
from gradmint_cli.options import ADDRESS, INVITE, TOKENS, Route, route_options
from gradmint_cli.output import json_option, report
from gradmint_cli.spending import chain_options, purse_of
from gradmint_protocol.errors import BadInput
from gradmint_protocol.invite import Invite
from gradmint_protocol.units import checksummed, format_tokens


@click.command()
@click.argument("invite", type=INVITE)
@click.argument("amount", type=TOKENS)
@yes_option
@chain_options
def fund(invite: Invite, amount: int, yes: bool, wallet: Path, route: Route, as_json: bool) -> None:
    """Put AMOUNT of the wallet's tokens into a run's pay. 'run refund' returns what it leaves unspent."""
    with purse_of(invite, wallet, route) as purse:
        purse.require_tokens(amount)
        confirm(f"Lock {format_tokens(amount)} tokens in run {invite.run.number} until it closes?", yes)
        purse.run.fund(purse.account, amount)
        funds = purse.run.state().funds
    report(
        as_json, {"amount": str(amount), "funds": str(funds)}, [f"The run has {format_tokens(funds)} tokens in all."]
    )


@click.command()
@click.argument("invite", type=INVITE)
@click.argument("amount", type=TOKENS)
@yes_option
@validator_folder
@route_options
@json_option
def approve(invite: Invite, amount: int, yes: bool, folder: Path, route: Route, as_json: bool) -> None:
    """As a validator, vote that a run may draw AMOUNT in all from the emission. A quorum's votes reserve it."""
    from gradmint_protocol.draws import stake_share

    with purse_of(invite, folder, route) as purse:
        run = purse.run
        confirm(f"Vote that run {invite.run.number} may draw {format_tokens(amount)} tokens from the emission?", yes)
        run.approve(purse.account, amount)
        committee, reserved = purse.network.stakes.committee(), run.state().reserved
        share = float(stake_share(committee, {m.address for m in committee if run.vote_of(m.address) >= amount}))
    waiting = f"Voted. {share:.0%} of the stake is for this amount, and it takes over two thirds."
    line = f"Voted. {format_tokens(reserved)} tokens are reserved for the run." if reserved >= amount else waiting
    report(as_json, {"amount": str(amount), "share": share, "reserved": str(reserved)}, [line])


@click.command()
@click.argument("invite", type=INVITE)
@click.argument("to", type=ADDRESS)
@click.argument("amount", type=TOKENS)
@yes_option
@chain_options
def grant(invite: Invite, to: str, amount: int, yes: bool, wallet: Path, route: Route, as_json: bool) -> None:
    """As the run's creator, lend the wallet TO a bond of AMOUNT. It can be slashed, but never spent."""
    with purse_of(invite, wallet, route) as purse:
        purse.require_tokens(amount)
        what = f"{format_tokens(amount)} tokens as bond to {checksummed(to)}"
        confirm(f"Lend {what}, whose false work would burn them?", yes)
        purse.run.grant(purse.account, to, amount)
    report(as_json, {"amount": str(amount), "to": checksummed(to)}, [f"Lent {what}."])


@click.command()
@click.argument("invite", type=INVITE)
@yes_option
@chain_options
def refund(invite: Invite, yes: bool, wallet: Path, route: Route, as_json: bool) -> None:
    """From a run that is closed or long dead, take back the wallet's unspent funds and the bonds that it granted."""
    from gradmint_cli.runs.on_chain import take_back_grants

    with purse_of(invite, wallet, route) as purse:
        run, number = purse.run, invite.run.number
        if purse.is_dead():
            confirm(f"Run {number} has long had no settlement. Close it for everyone, and take the funds out?", yes)
            run.abandon(purse.account)
        if not run.state().closed:
            days = purse.network.dead_timeout_s / 86_400
            raise BadInput(
                f"run {number} is open; try again once its last pay has vested, "
                f"or it has settled nothing for {days:g} days"
            )
        funds = run.refund(purse.account) if run.position(purse.address).funded else 0
        grants = take_back_grants(purse)
    line = f"{format_tokens(funds)} tokens of unspent funds and {format_tokens(grants)} of granted bonds are back."
    report(as_json, {"funds": str(funds), "grants": str(grants)}, [line])
