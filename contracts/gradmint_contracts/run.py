"""One run on the chain. Methods that send a transaction return once it is mined."""

import time
from collections.abc import Iterable
from typing import Any, TypeVar, cast

from eth_account.signers.local import LocalAccount
from web3.types import TxReceipt

from gradmint_contracts import signing
from gradmint_contracts.chain import address_of
from gradmint_contracts.contract import Contract
from gradmint_contracts.events import FACT_EVENTS, Challenged, Refunded, RunEvent, facts_of
from gradmint_contracts.signing import Relayed
from gradmint_contracts.stakes import Stakes
from gradmint_contracts.state import Position, RoundRecord, RunState
from gradmint_protocol.chain import MAX_ORDERS, Facts, PayProof, RunId, Settlement
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.hashing import ZERO_HASH, Hash

SIGNATURE_LIFE_S = 3600
MAX_PROOF_HASHES = 32

Kind = TypeVar("Kind", bound=RunEvent)


def _unless_zero(value: Hash) -> Hash | None:
    return None if value == ZERO_HASH else value


def _leaf_and_proof(pay: PayProof) -> tuple[tuple[str, int, int], tuple[Hash, ...]]:
    if len(pay.proof) > MAX_PROOF_HASHES:
        raise BadInput(f"a pay proof has at most {MAX_PROOF_HASHES} hashes")
    return (pay.pay.wallet, pay.pay.released, pay.pay.retained), pay.proof


class Run:
    def __init__(self, runs: Contract, stakes: Stakes, number: int) -> None:
        self._runs, self._stakes = runs, stakes
        self.id = RunId(chain=runs.chain.chain_id, contract=runs.address, number=number)

    def _read(self, function: str, *arguments: Any, block: int | None = None) -> Any:
        return self._runs.read(function, self.id.number, *arguments, block=block)

    def _write(self, account: LocalAccount, function: str, *arguments: Any) -> TxReceipt:
        return self._runs.write(account, function, self.id.number, *arguments)

    # Reading

    def state(self, block: int | None = None) -> RunState:
        run, seal, last = self._read("state", block=block)
        return RunState(
            **run,
            seal=_unless_zero(seal),
            summary=last["summary"] if run["round"] else None,
            settled_block=last["settled_block"] or run["created_block"],
        )

    def round(self, number: int, block: int | None = None) -> RoundRecord:
        found = self._read("rounds", number, block=block)
        settled_block = found["settled_block"] or None
        return RoundRecord(_unless_zero(found["seal"]), found["summary"] if settled_block else None, settled_block)

    def position(self, wallet: str, block: int | None = None) -> Position:
        return Position(**self._read("position", wallet, block=block))

    def claimable(self, pay: PayProof, block: int | None = None) -> int:
        """What a claim would pay. Reverted if the proof fits none of the run's settlements."""
        return self._read("claimable", *_leaf_and_proof(pay), block=block)

    def vote_of(self, validator: str, block: int | None = None) -> int:
        return self._read("votes", validator, block=block)

    def facts(self, after_block: int, block: int) -> Facts:
        state = self.state(block)
        found = self._fact_events(after_block + 1, state.facts_block)
        return facts_of(found, block, self._stakes.committee(block), state.funds)

    def _fact_events(self, first: int, last: int) -> list[RunEvent]:
        """`last` is known to hold one."""
        if last < first or last == 0:
            return []
        found: list[RunEvent] = self.events(FACT_EVENTS, first, last)
        if not found or found[-1].block != last:
            raise Unreachable(f"the chain's RPC lacks the logs of block {last}; wait, or try another --rpc")
        return found

    def events(self, kinds: Iterable[type[Kind]], first: int, last: int) -> list[Kind]:
        """This run's events of those kinds, both ends included."""
        names = ["0x" + self._runs.artifact.topics[kind.__name__].hex() for kind in kinds]
        logs = self._runs.chain.logs([self._runs.address], [names, f"0x{self.id.number:064x}"], first, last)
        return [cast(Kind, self._runs.event(log)) for log in logs]

    def open_deposits(self, challenger: str) -> dict[int, int]:
        """Amounts by challenge number."""
        state = self.state()
        made = self.events([Challenged], state.created_block, state.facts_block)
        numbers = [event.number for event in made if event.challenger == challenger.lower()]
        return {number: amount for number in numbers if (amount := self._read("deposits", number)["amount"])}

    # Rounds

    def sign_seal(self, account: LocalAccount, round: int, seal: Hash) -> bytes:
        return signing.sign(account, signing.seal_digest(self.id, round, seal))

    def seal_signer(self, round: int, seal: Hash, signature: bytes) -> str:
        return signing.signer(signing.seal_digest(self.id, round, seal), signature)

    def sign_settlement(self, account: LocalAccount, seal: Hash | None, settlement: Settlement) -> bytes:
        return signing.sign(account, signing.settlement_digest(self.id, seal, settlement))

    def settlement_signer(self, seal: Hash | None, settlement: Settlement, signature: bytes) -> str:
        return signing.signer(signing.settlement_digest(self.id, seal, settlement), signature)

    def seal(self, account: LocalAccount, round: int, seal: Hash, signatures: Iterable[bytes]) -> TxReceipt:
        ordered = signing.in_signer_order(signing.seal_digest(self.id, round, seal), signatures)
        return self._write(account, "seal", round, seal, ordered)

    def settle(self, account: LocalAccount, settlement: Settlement, signatures: Iterable[bytes]) -> TxReceipt:
        if len(settlement.orders) > MAX_ORDERS:
            raise BadInput(f"a settlement carries at most {MAX_ORDERS} orders")
        digest = signing.settlement_digest(self.id, self.round(settlement.round).seal, settlement)
        fields = settlement.model_dump()
        orders = [tuple(order.values()) for order in fields.pop("orders")]
        return self._write(
            account, "settle", tuple(fields.values()), orders, signing.in_signer_order(digest, signatures)
        )

    def abandon(self, account: LocalAccount) -> TxReceipt:
        return self._write(account, "abandon")

    # Funds

    def fund(self, account: LocalAccount, amount: int) -> TxReceipt:
        return self._write(account, "fund", amount)

    def approve(self, account: LocalAccount, amount: int) -> TxReceipt:
        """Vote that the run may draw `amount` from the emission in all, earlier approvals included."""
        return self._write(account, "approve", amount)

    def refund(self, account: LocalAccount, funder: str | None = None) -> int:
        receipt = self._write(account, "refund", funder or address_of(account))
        return next(e.amount for e in self._runs.events_in(receipt) if isinstance(e, Refunded))

    # Bonds, challenges and pay

    def bond(self, account: LocalAccount, amount: int) -> TxReceipt:
        return self._write(account, "bond", amount)

    def grant(self, account: LocalAccount, wallet: str, amount: int) -> TxReceipt:
        return self._write(account, "grant", wallet, amount)

    def request_unbond(self, account: LocalAccount) -> TxReceipt:
        return self._write(account, "request_unbond")

    def withdraw_bond(self, account: LocalAccount, wallet: str | None = None) -> TxReceipt:
        return self._write(account, "withdraw_bond", wallet or address_of(account))

    def challenge(self, account: LocalAccount, mining_key: bytes, round: int, deposit: int) -> int:
        receipt = self._write(account, "challenge", mining_key, round, deposit)
        return next(e.number for e in self._runs.events_in(receipt) if isinstance(e, Challenged))

    def withdraw_deposit(self, account: LocalAccount, number: int) -> TxReceipt:
        return self._write(account, "withdraw_deposit", number)

    def claim(self, account: LocalAccount, pay: PayProof, to: str | None = None) -> TxReceipt:
        return self._write(account, "claim", *_leaf_and_proof(pay), to or pay.pay.wallet)

    # The same without gas

    def sign_bond(self, account: LocalAccount, amount: int) -> Relayed:
        return self._sign(account, action="bond", amount=amount)

    def sign_unbond(self, account: LocalAccount) -> Relayed:
        return self._sign(account, action="unbond")

    def sign_claim(self, account: LocalAccount, pay: PayProof, to: str | None = None) -> Relayed:
        if pay.pay.wallet != address_of(account):
            raise BadInput(f"that pay belongs to {pay.pay.wallet}, not to this wallet")
        return self._sign(account, action="claim", pay=pay, to=(to or pay.pay.wallet).lower())

    def _sign(self, account: LocalAccount, **fields: Any) -> Relayed:
        wallet = address_of(account)
        now = max(int(time.time()), self._runs.chain.header().timestamp)  # an idle chain's last block may be old
        message = Relayed(
            run=self.id, wallet=wallet, nonce=self.position(wallet).nonce, deadline=now + SIGNATURE_LIFE_S, **fields
        )
        return message.but(signature=signing.sign(account, message.digest()))

    def relay(self, account: LocalAccount, relayed: Relayed) -> TxReceipt:
        """A forged message is refused before the chain is asked, and a doomed one before any gas is spent."""
        if relayed.run != self.id:
            raise BadInput("the message is for another run")
        if signing.signer(relayed.digest(), relayed.signature) != relayed.wallet:
            raise BadInput("the message is not signed by its wallet")
        signed = (relayed.deadline, relayed.signature)
        if relayed.pay is not None:
            return self._write(account, "claim_for", *_leaf_and_proof(relayed.pay), relayed.to, *signed)
        if relayed.amount is not None:
            return self._write(account, "bond_for", relayed.wallet, relayed.amount, *signed)
        return self._write(account, "request_unbond_for", relayed.wallet, *signed)
