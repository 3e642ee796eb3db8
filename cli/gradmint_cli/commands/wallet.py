"""`gradmint wallet`: keys and tokens. Amounts are whole tokens, and base units in JSON."""

import re
import sys
from pathlib import Path
from typing import Any

import click

from gradmint_cli.asking import confirm, password_of, unlock, yes_option
from gradmint_cli.options import ADDRESS, INVITE, MINING_KEY, TOKENS, Route, wallet_option
from gradmint_cli.output import json_option, report
from gradmint_cli.spending import chain_options, purse_of
from gradmint_network import keys
from gradmint_protocol.errors import BadInput
from gradmint_protocol.invite import Invite
from gradmint_protocol.text import read_text
from gradmint_protocol.units import checksummed, format_tokens


def _create(wallet: Path, private_key: bytes | str | None, as_json: bool) -> None:
    path = keys.wallet_file(wallet)
    if path.exists():
        raise BadInput(f"{path} already exists, and a key is never overwritten; choose another path with --wallet")
    address = keys.create_wallet(path, password_of(path, is_new=True), private_key).address
    lines = [address, f"Saved in {path}. Back up that file and its password: nothing else can recover the tokens."]
    report(as_json, {"address": address, "path": str(path)}, lines)


@click.group("wallet")
def command() -> None:
    """Keys and tokens. Amounts are whole tokens, as in 12.5."""


@command.command()
@wallet_option
@json_option
def new(wallet: Path, as_json: bool) -> None:
    """Make a wallet: a keystore that other Ethereum tools open too."""
    _create(wallet, None, as_json)


@command.command("import")
@click.argument("file", type=click.Path(path_type=Path), required=False)
@wallet_option
@json_option
def import_(file: Path | None, wallet: Path, as_json: bool) -> None:
    """Bring in a key from FILE, a keystore or a private key in hexadecimal. With no FILE, type or pipe in the key."""
    if file is None:
        typed = click.prompt("Private key", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read(4096)
        return _create(wallet, typed, as_json)
    if re.fullmatch("(0x)?[0-9a-fA-F]{60,}", str(file)):
        raise BadInput("a key given as an argument stays in the shell's history; leave it out and type it when asked")
    text = read_text(keys.wallet_file(file), keys.MAX_KEYSTORE_BYTES, "a key")
    return _create(wallet, bytes(unlock(file).key) if text.lstrip().startswith("{") else text, as_json)


@command.command()
@click.argument("invite", type=INVITE, required=False)
@click.option("--address", type=ADDRESS, help="Show this address instead of the wallet's.")
@chain_options
def show(invite: Invite | None, address: str | None, wallet: Path, route: Route, as_json: bool) -> None:
    """The wallet's address and, with an INVITE, its tokens. Also saves the proof that a claim needs."""
    address = address or keys.wallet_address(wallet)
    document: dict[str, Any] = {"address": checksummed(address)}
    lines = [checksummed(address)]
    if invite:
        with purse_of(invite, wallet, route, address) as purse:
            figures, gas = purse.figures(), purse.network.chain.gas_balance(address)
            leaving = purse.run.position(address).leaving
        proof = str(purse.proof_path) if purse.proof_path.exists() else None
        document |= {name: None if amount is None else str(amount) for name, amount in figures.items()}
        document |= {"leaving": leaving, "gas_wei": str(gas), "proof": proof}
        for name, amount in figures.items():
            lines.append(f"{name:<10} {'unknown' if amount is None else format_tokens(amount) + ' tokens'}")
        lines.append(f"{'gas':<10} {format_tokens(gas)} of the chain's coin")
        lines += ["The bond is released once its work has vested."] * leaving
        lines += [f"With {proof} you can claim even if every validator is gone."] * bool(proof)
    report(as_json, document, lines)


@command.command()
@click.argument("invite", type=INVITE)
@click.argument("amount", type=TOKENS)
@yes_option
@chain_options
def bond(invite: Invite, amount: int, yes: bool, wallet: Path, route: Route, as_json: bool) -> None:
    """Add AMOUNT to the wallet's bond in a run. A larger bond means fewer replays, and false work forfeits it."""
    with purse_of(invite, wallet, route) as purse:
        run = purse.run
        purse.require_tokens(amount)
        confirm(f"Put {format_tokens(amount)} tokens at risk as bond in run {run.id.number}?", yes)
        sent = purse.send(lambda: run.bond(purse.account, amount), lambda: run.sign_bond(purse.account, amount))
    report(as_json, {"amount": str(amount), "transaction": sent}, [f"Bonded {format_tokens(amount)} tokens."])


@command.command()
@click.argument("invite", type=INVITE)
@yes_option
@chain_options
def unbond(invite: Invite, yes: bool, wallet: Path, route: Route, as_json: bool) -> None:
    """Ask for the whole bond back. From a run that is closed or long dead, take it and any deposits out at once."""
    with purse_of(invite, wallet, route) as purse:
        number = purse.run.id.number
        if purse.is_dead():
            confirm(f"Run {number} has long had no settlement. Close it for everyone, and take the bond out?", yes)
            purse.run.abandon(purse.account)
        if closed := purse.run.state().closed:
            returned = purse.withdraw()
            line = (
                f"{format_tokens(returned)} tokens are back. Pay that was retained as bond comes with 'wallet claim'."
            )
        else:
            confirm(f"Stop this wallet's mining in run {number}, and ask for its whole bond back?", yes)
            purse.request_unbond()
            returned, line = 0, "Asked. The bond comes back by itself once the wallet's work has vested."
    report(as_json, {"returned": str(returned), "waiting": not closed}, [line])


@command.command()
@click.argument("invite", type=INVITE, required=False)
@click.option("--proof", type=click.Path(path_type=Path), help="A saved proof; no INVITE or validator is then needed.")
@click.option("--to", type=ADDRESS, help="Pay this address instead of the wallet.")
@yes_option
@chain_options
def claim(
    invite: Invite | None, proof: Path | None, to: str | None, yes: bool, wallet: Path, route: Route, as_json: bool
) -> None:
    """Collect vested pay. With another wallet's --proof, this one pays the gas and that one gets the tokens."""
    from gradmint_contracts.saved_proof import PROOF_FILE, SavedProof

    saved = SavedProof.read(proof, PROOF_FILE) if proof else None
    if saved and invite and saved.invite.run != invite.run:
        raise BadInput(f"{proof} is from another run than the invite; give only one of them")
    if not (invite := invite or (saved.invite if saved else None)):
        raise BadInput("no run was named; give its invite, or a saved proof with --proof")
    with purse_of(invite, wallet, route) as purse:
        run, pay = purse.run, saved.pay if saved else purse.pay()
        amount = run.claimable(pay) if pay else 0
        to, sent = to or (pay.pay.wallet if pay else purse.address), None
        if pay and amount:
            if to != pay.pay.wallet:
                purse.require_receiver(to)
                confirm(f"Claim {format_tokens(amount)} tokens for {checksummed(to)}?", yes)
            sent = purse.send(lambda: run.claim(purse.account, pay, to), lambda: run.sign_claim(purse.account, pay, to))
    line = f"Claimed {format_tokens(amount)} tokens for {checksummed(to)}." if amount else "There is nothing to claim."
    report(as_json, {"amount": str(amount), "to": checksummed(to), "transaction": sent}, [line])


@command.command()
@click.argument("invite", type=INVITE)
@click.argument("to", type=ADDRESS)
@click.argument("amount", type=TOKENS)
@yes_option
@chain_options
def send(invite: Invite, to: str, amount: int, yes: bool, wallet: Path, route: Route, as_json: bool) -> None:
    """Send AMOUNT tokens to the address TO. Any INVITE of the network will do. The wallet pays the gas."""
    with purse_of(invite, wallet, route) as purse:
        purse.require_receiver(to)
        purse.require_tokens(amount)
        what = f"{format_tokens(amount)} tokens to {checksummed(to)}"
        confirm(f"Send {what} on chain {invite.run.chain}?", yes)
        sent = purse.network.token.transfer(purse.account, to, amount)["transactionHash"].to_0x_hex()
    report(as_json, {"amount": str(amount), "to": checksummed(to), "transaction": sent}, [f"Sent {what}: {sent}"])


@command.command()
@click.argument("invite", type=INVITE)
@click.argument("key", type=MINING_KEY)
@click.option("--last-round", type=click.IntRange(0, 2**63 - 1), help="Let the delegation end after this round.")
@yes_option
@wallet_option
@json_option
def delegate(invite: Invite, key: bytes, last_round: int | None, yes: bool, wallet: Path, as_json: bool) -> None:
    """Let the mining machine with this public KEY work against the wallet's bond. Works offline.

    The machine can't move funds, but its false work would forfeit the bond, and a delegation can't be taken back.
    """
    from gradmint_protocol import messages

    until = "for good" if last_round is None else f"until round {last_round}"
    confirm(f"Let that machine put the wallet's bond in run {invite.run.number} at risk, {until}?", yes)
    last_round = messages.FOREVER if last_round is None else last_round
    delegation = messages.delegate(invite.run, unlock(wallet).key, key, last_round)
    click.echo(delegation.encode().decode())  # already one JSON document
