"""Forces the validators to replay a stint, with a deposit."""

from collections.abc import Sequence
from pathlib import Path

from gradmint_cli.hiding import require_cover
from gradmint_cli.options import Route
from gradmint_cli.purse import Purse
from gradmint_network.keys import wallet_address
from gradmint_network.run_view import RunView
from gradmint_protocol.errors import BadInput
from gradmint_protocol.fees import challenge_deposit
from gradmint_protocol.messages import Commitment
from gradmint_protocol.units import format_tokens


class Challenger:
    """Made before a replay, so that a wrong password or an empty wallet isn't found hours later."""

    def __init__(self, view: RunView, wallet: Path, route: Route, jobs: Sequence[Commitment]) -> None:
        require_cover(wallet, route)
        self._view, purse = view, Purse(view, wallet, wallet_address(wallet))
        if not (deposits := self.deposits(jobs)):
            raise BadInput(
                "the job can't be challenged: its stint has vested, been slashed, or is being replayed already; "
                "leave out --challenge to recompute it"
            )
        if (needed := min(deposits.values())) > view.network.token.balance_of(purse.address):
            raise BadInput(f"a challenge takes a deposit of {format_tokens(needed)} tokens, more than the wallet holds")
        if not view.network.chain.gas_balance(purse.address):
            raise BadInput("the wallet has none of the chain's coin to pay for a challenge's gas; send it some")
        self._account = purse.account

    def deposits(self, jobs: Sequence[Commitment]) -> dict[Commitment, int]:
        """For those of the jobs whose challenge a settlement would take up now."""
        view = self._view
        state = view.state()
        stints = {} if state.closed else {stint.key: stint for stint in view.book(state).stints}
        return {
            job: challenge_deposit(view.spec, stint)
            for job in jobs
            if (stint := stints.get((job.miner, job.job.seat.first_round))) and stint.is_challengeable(view.committee())
        }

    def send(self, job: Commitment, deposit: int) -> int:
        return self._view.run.challenge(self._account, job.miner, job.job.round, deposit)
