"""A wallet's dealings with one run, behind the `wallet` commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from eth_account.signers.local import LocalAccount
from web3.types import TxReceipt

from gradmint_cli.asking import unlock
from gradmint_cli.hiding import require_cover
from gradmint_cli.options import Route
from gradmint_cli.output import say
from gradmint_contracts import Relayed
from gradmint_contracts.saved_proof import PROOF_FILE, SavedProof, proof_path
from gradmint_contracts.sending import NoGas
from gradmint_network.files import write_atomically
from gradmint_network.keys import wallet_file
from gradmint_network.run_view import RunView
from gradmint_node.profile import read_profiles
from gradmint_protocol.chain import PayProof
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.invite import Invite
from gradmint_protocol.units import checksummed, format_tokens


class Purse:
    """The keystore is unlocked only when something must be signed."""

    def __init__(self, view: RunView, wallet: Path, address: str) -> None:
        self.view, self.network, self.run, self.address = view, view.network, view.run, address
        self._wallet = wallet
        self.proof_path = proof_path(wallet_file(wallet).parent, view.run.id, address)

    @cached_property
    def account(self) -> LocalAccount:
        return unlock(self._wallet)

    def require_tokens(self, amount: int) -> None:
        if amount == 0:
            raise BadInput("the amount is zero; give whole tokens, as in 12.5")
        if amount > (balance := self.network.token.balance_of(self.address)):
            raise BadInput(f"the wallet holds only {format_tokens(balance)} tokens; send it more, or give less")

    def require_receiver(self, address: str) -> None:
        network = self.network
        if int(address, 16) == 0 or address in (network.address, network.token.address, network.stakes.address):
            raise BadInput(f"tokens sent to {checksummed(address)} would be lost for good; give a wallet's address")

    def pay(self) -> PayProof | None:
        """The validators' newest proof, which is then saved; or, without them, the one saved last."""
        try:
            pay = self.view.pay(self.view.state(), self.address)
        except Unreachable as error:
            if not self.proof_path.exists():
                raise
            say(f"Using the saved proof, since {error}")
            return SavedProof.read(self.proof_path, PROOF_FILE).pay
        if pay:
            try:
                write_atomically(self.proof_path, SavedProof(invite=self.view.invite, pay=pay).encode(), private=True)
            except OSError as error:  # a keystore on read-only media can still claim
                say(f"The proof could not be saved at {self.proof_path}: {error.strerror}")
        return pay

    def figures(self) -> dict[str, Any]:
        """Amounts are ints, and None where only the validators could say."""
        block = self.network.chain.head()
        position = self.run.position(self.address, block)
        retained = claimable = None
        try:
            pay = self.pay()
        except Unreachable as error:
            say(f"Pay is unknown, since {error}")
        else:
            claimable = self.run.claimable(pay) if pay else 0
            retained = pay.pay.retained if pay and not self.run.state(block).closed else 0
        return {
            "balance": self.network.token.balance_of(self.address, block),
            "bonded": position.own,
            "granted": position.granted,
            "retained": retained,
            "claimable": claimable,
            "claimed": position.claimed,
            "staked": self.network.stakes.status(self.address, block).stake,
        }

    def send(self, direct: Callable[[], TxReceipt], signed: Callable[[], Relayed]) -> str | None:
        """The transaction's hash, or None if the wallet had no gas and a validator relayed it."""
        try:
            return direct()["transactionHash"].to_0x_hex()
        except NoGas:
            say("The wallet has no gas, so a validator is asked to pay it.")
        self.view.relay(signed())
        return None

    def is_dead(self) -> bool:
        state = self.run.state()
        return (
            not state.closed and self.network.chain.header().timestamp >= state.active_at + self.network.dead_timeout_s
        )

    def request_unbond(self) -> str | None:
        return self.send(lambda: self.run.request_unbond(self.account), lambda: self.run.sign_unbond(self.account))

    def withdraw(self) -> int:
        """From a closed run: the bond and any open deposits. Gives what came back."""
        position, deposits = self.run.position(self.address), self.run.open_deposits(self.address)
        if position.own or position.granted:
            self.send(lambda: self.run.withdraw_bond(self.account), lambda: self.run.sign_unbond(self.account))
        for number in deposits:
            self.run.withdraw_deposit(self.account, number)
        return position.own + sum(deposits.values())


@contextmanager
def open_purse(invite: Invite, wallet: Path, address: str, route: Route) -> Iterator[Purse]:
    require_cover(wallet, route)
    mined = read_profiles(wallet_file(wallet).parent)
    nodes_urls = next((each.rpc_urls for each in mined if each.invite.run == invite.run), ())
    rpc_urls = route.rpc_urls or nodes_urls or invite.rpc_urls
    with route.open(address, rpc_urls) as transport:
        yield Purse(RunView(transport, invite, rpc_urls), wallet, address)
