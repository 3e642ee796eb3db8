"""Collects a node's verdicts and claims its pay, beside the mining so that neither waits for the other."""

import logging

from eth_account.signers.local import LocalAccount

from gradmint_contracts.chain import address_of
from gradmint_contracts.state import RunState
from gradmint_network.run_view import RunView
from gradmint_node.history import History
from gradmint_protocol.units import format_tokens
from gradmint_protocol.verdicts import Outcome, Verdict

log = logging.getLogger(__name__)
CLAIM_ROUNDS = 100  # a validator pays the gas of each claim


def describe(verdict: Verdict) -> str:
    pay, reason = format_tokens(verdict.pay), f" ({verdict.reason})" if verdict.reason else ""
    stint = f"the stint from round {verdict.first_round}"
    if verdict.outcome is Outcome.VESTED:
        return f"{pay} tokens vested for {stint}"
    if verdict.outcome is Outcome.SLASHED:
        return (
            f"{stint} lost {pay} tokens of pay and {format_tokens(verdict.lost)} of bond{reason}; run 'gradmint doctor'"
        )
    if verdict.outcome is Outcome.REPLAYING:
        return f"{stint} is being replayed{reason}"
    return f"job {verdict.outcome}{reason}: {pay} tokens"


class Clerk:
    """With no `account`, the wallet is elsewhere and its owner claims."""

    def __init__(
        self, view: RunView, history: History, miner: bytes, account: LocalAccount | None, payout: str | None
    ) -> None:
        self._view, self._history, self._miner, self._account, self._payout = view, history, miner, account, payout

    def update(self, state: RunState) -> None:
        for verdict in self._history.collect(self._view, self._miner, state.round):
            log.info("round %d: %s", verdict.round, describe(verdict))
        if self._account and (state.closed or state.round >= self._history.number("next_claim")):
            self._claim(state, self._account)

    def _claim(self, state: RunState, account: LocalAccount) -> None:
        run = self._view.run
        pay = self._view.pay(state, address_of(account))
        if pay and (amount := run.claimable(pay)):
            self._view.relay(run.sign_claim(account, pay, self._payout))
            self._history.set("next_claim", state.round + CLAIM_ROUNDS)
            log.info("claimed %s tokens for %s", format_tokens(amount), self._payout or account.address)
