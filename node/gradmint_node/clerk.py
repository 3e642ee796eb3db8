"""Collects a node's verdicts and claims its pay, beside the mining so that neither waits for the other."""

import logging
from dataclasses import dataclass
from pathlib import Path

from eth_account.signers.local import LocalAccount

from gradmint_contracts.saved_proof import SavedProof, proof_path
from gradmint_contracts.state import RunState
from gradmint_network.files import write_atomically
from gradmint_network.run_view import RunView
from gradmint_node.history import History
from gradmint_protocol.chain import PayProof
from gradmint_protocol.messages import Delegation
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
    owed = f": {pay} tokens" if verdict.pay and verdict.outcome is not Outcome.FRAUD else ""
    return f"job {verdict.outcome}{reason}{owed}"


@dataclass(frozen=True)
class Clerk:
    """With no `account`, the wallet is elsewhere and its owner claims."""

    view: RunView
    history: History
    folder: Path
    delegation: Delegation
    account: LocalAccount | None
    payout: str | None

    def update(self, state: RunState, is_last: bool = False) -> None:
        verdicts = self.history.collect(self.view, self.delegation.miner, state.round)
        for verdict in verdicts:
            log.info("round %d: %s", verdict.round, describe(verdict))
        if any(verdict.outcome is Outcome.VESTED for verdict in verdicts):
            self.history.set("unsaved", 1)
        if not (is_last or self.history.number("unsaved")):
            return
        if pay := self.view.pay(state, self.delegation.wallet):
            # With this the pay can be claimed even if every validator is gone.
            saved = SavedProof(invite=self.view.invite, pay=pay)
            write_atomically(proof_path(self.folder, self.view.run.id, self.delegation.wallet), saved.encode())
            if self.account and (is_last or state.round >= self.history.number("next_claim")):
                self._claim(state, self.account, pay)
        self.history.set("unsaved", 0)

    def _claim(self, state: RunState, account: LocalAccount, pay: PayProof) -> None:
        if amount := self.view.run.claimable(pay):
            self.view.relay(self.view.run.sign_claim(account, pay, self.payout))
            self.history.set("next_claim", state.round + CLAIM_ROUNDS)
            retained = 0 if state.closed else pay.pay.retained
            kept = f"; {format_tokens(retained)} are kept as bond" if retained else ""
            log.info("claimed %s tokens for %s%s", format_tokens(amount), self.payout or account.address, kept)
