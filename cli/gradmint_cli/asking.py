"""What commands ask of a person: a yes, or a password."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gradmint_cli.output import say
from gradmint_protocol.errors import BadInput

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount

yes_option = click.option("--yes", "-y", is_flag=True, help="Don't ask for confirmation.")


def require_answer(question: str, yes: bool) -> None:
    """For a command that would otherwise find out only after long work."""
    if not (yes or sys.stdin.isatty()):
        raise BadInput(f"{question} There is no terminal to ask in; add --yes")


def confirm(question: str, yes: bool) -> None:
    require_answer(question, yes)
    if not (yes or click.confirm(question, err=True)):
        say("Cancelled.")
        raise click.Abort


def password_of(path: Path, is_new: bool = False) -> str:
    from gradmint_network.keys import PASSWORD_VARIABLE, password_for, wallet_file

    if (password := password_for(path)) is not None:
        return password
    need, prompt = ("a", "Choose a password") if is_new else ("its", f"Password for {wallet_file(path)}")
    if not sys.stdin.isatty():
        raise BadInput(f"{wallet_file(path)} needs {need} password; set {PASSWORD_VARIABLE} or run this in a terminal")
    return click.prompt(prompt, hide_input=True, confirmation_prompt=is_new, err=True)


def unlock(path: Path) -> "LocalAccount":
    from gradmint_network.keys import open_wallet, read_keystore

    read_keystore(path)  # a missing wallet is reported before its password is asked for
    return open_wallet(path, password_of(path))
