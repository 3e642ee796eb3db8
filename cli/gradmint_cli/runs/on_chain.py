"""Finds, describes and winds up runs on a chain."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from gradmint_cli.output import say
from gradmint_cli.purse import Purse
from gradmint_contracts.events import Bonded
from gradmint_contracts.state import RunState
from gradmint_network.run_view import RunView
from gradmint_network.urls import parse_url
from gradmint_protocol.chain import RunId
from gradmint_protocol.errors import BadInput, GradmintError
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import explain
from gradmint_protocol.spec import SPEC_LIMIT_BYTES, Spec
from gradmint_protocol.units import checksummed

# Providers put a key in the login, in the query, or as a long part of the path.
LOOKS_LIKE_KEY = re.compile(r"\?|[\w-]{20,}", re.ASCII)


def invite_to(run: RunId, rpc_urls: Sequence[str]) -> Invite:
    try:
        return Invite(run=run, rpc_urls=tuple(rpc_urls))
    except ValidationError as error:
        raise BadInput(f"an invite can't carry these URLs ({explain(error)}); give others with --invite-rpc") from None


def warn_of_keys(invite: Invite) -> None:
    for target in map(parse_url, invite.rpc_urls):
        if target.login or LOOKS_LIKE_KEY.search(target.path):
            say(
                f"Warning: the URL at {target.origin} seems to hold an API key, and anyone with the invite can read "
                "it. Name a public RPC with --invite-rpc."
            )


def spec_if_served(view: RunView, state: RunState) -> Spec | None:
    """Anyone can create a run, with any hash for a spec."""
    try:
        return Spec.load(view.fetch, state.spec, SPEC_LIMIT_BYTES)
    except GradmintError:
        return None


def describe(number: int, state: RunState, spec: Spec | None) -> dict[str, Any]:
    return {
        "number": number,
        "name": spec.name if spec else None,
        "state": "closed" if state.closed else "unfunded" if not state.funds else "open",
        "creator": checksummed(state.creator),
        "settlements": state.round,
        "funds": str(state.funds),
        "paid": str(state.pay_total),
        "spec_hash": state.spec.hex(),
    }


def take_back_grants(purse: Purse) -> int:
    """From a closed run. Each wallet's own bond goes back to it in the same transaction."""
    run, state, returned = purse.run, purse.run.state(), 0
    if state.creator == purse.address:
        bonded = run.events([Bonded], state.created_block, state.facts_block)
        for wallet in dict.fromkeys(event.wallet for event in bonded if event.granted):
            if granted := run.position(wallet).granted:
                run.withdraw_bond(purse.account, wallet)
                returned += granted
    return returned
