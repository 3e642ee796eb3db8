"""A run as anyone outside can see it: the chain's confirmed word, and validators' data checked against that."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from gradmint_contracts.chain import Chain
from gradmint_contracts.network import Network
from gradmint_contracts.signing import Relayed
from gradmint_contracts.state import RunState
from gradmint_network.blobs import BlobStore
from gradmint_network.calls import Fault
from gradmint_network.peers import Peer, ask_all
from gradmint_network.rpc import rpc_post
from gradmint_network.sources import Sources
from gradmint_network.transport import Transport
from gradmint_protocol.book import BOOK_LIMIT_BYTES, SUMMARY_LIMIT_BYTES, Book, Summary, first_book
from gradmint_protocol.chain import Member, PayProof
from gradmint_protocol.draws import is_quorum
from gradmint_protocol.errors import BadInput, CheckFailed, GradmintError, Unreachable
from gradmint_protocol.hashing import ZERO_HASH, Hash
from gradmint_protocol.invite import Invite
from gradmint_protocol.merkle import proves
from gradmint_protocol.messages import Seal, Seat
from gradmint_protocol.spec import SPEC_LIMIT_BYTES, Spec
from gradmint_protocol.verdicts import Outcome, Verdict, Verdicts

Answer = TypeVar("Answer")


class RunView:
    """Safe to share between threads. `without` leaves out one validator: the caller itself."""

    def __init__(
        self,
        transport: Transport,
        invite: Invite,
        rpc_urls: Sequence[str] = (),
        store: BlobStore | None = None,
        scratch: Path | None = None,
        mirrors: Sequence[str] = (),
        without: str = "",
        rpc_transport: Transport | None = None,
    ) -> None:
        self.transport, self.invite, self.mirrors, self._without = transport, invite, tuple(mirrors), without
        self.network = Network.of(Chain(rpc_post(rpc_transport or transport, rpc_urls or invite.rpc_urls)), invite.run)
        if invite.run.number >= self.network.run_count():
            raise BadInput(f"the network has no run {invite.run.number}; check the invite")
        self.run = self.network.run(invite.run.number)
        self.sources = Sources(transport, self.blob_urls, store, scratch)
        self.fetch = self.sources.fetch
        self._seen: tuple[int, RunState, tuple[Member, ...]] | None = None

    def look(self) -> tuple[int, RunState, tuple[Member, ...]]:
        """The newest confirmed block, with the run and the validators as of it."""
        block = self.network.confirmed()
        seen = self._seen
        # With confirmations to wait for, a reorganisation can change a block and keep its number.
        if seen is None or seen[0] != block or self.network.confirmations:
            if self.network.first_block > block or self.run.id.number >= self.network.run_count(block):
                raise Unreachable(f"the run's creation is not confirmed yet; wait {self.network.confirmations} blocks")
            seen = self._seen = block, self.run.state(block), self.network.stakes.committee(block)
        return seen

    def state(self) -> RunState:
        return self.look()[1]

    def last_state(self) -> RunState:
        return (self._seen or self.look())[1]

    def committee(self) -> tuple[Member, ...]:
        """As last seen."""
        return (self._seen or self.look())[2]

    def peers(self) -> list[Peer]:
        others = [member for member in self.committee() if member.address != self._without]
        return [Peer(self.transport, member, self.run.id.number) for member in random.sample(others, len(others))]

    def blob_urls(self) -> list[str]:
        return [*self.mirrors, *(peer.url for peer in self.peers())]

    @cached_property
    def spec(self) -> Spec:
        state = self.state()
        try:
            spec = Spec.load(self.fetch, state.spec, SPEC_LIMIT_BYTES)
        except Unreachable as error:
            where = "its validators are down, or none has what 'run create --publish' wrote"
            raise type(error)(f"the run's spec can't be had, so {where} ({error})") from None
        if spec.terms != state.terms or spec.hash() != state.spec:
            raise CheckFailed("the run's spec is not the one whose terms the contract checked; don't join this run")
        return spec

    def summary(self, address: Hash) -> Summary:
        return Summary.load(self.fetch, address, SUMMARY_LIMIT_BYTES)

    def summary_of(self, round: int) -> Summary:
        block, state, _ = self.look()
        address = self.run.round(round, block).summary if 0 <= round < state.round else None
        if address is None:
            raise BadInput(f"round {round} is not settled; the run has settled {state.round} rounds, from round 0")
        return self.summary(address)

    def book(self, state: RunState) -> Book:
        if state.summary is None:
            return first_book(self.run.id, self.spec, state.created_block)
        return Book.load(self.fetch, self.summary(state.summary).book, BOOK_LIMIT_BYTES)

    def seal(self, address: Hash) -> Seal | None:
        return None if address == ZERO_HASH else Seal.load(self.fetch, address)

    def all_verdicts(self, summary: Summary) -> tuple[Verdict, ...]:
        return Verdicts.load(self.fetch, summary.verdicts).verdicts

    def _answers(self, call: Callable[[Peer], Answer | None], what: str) -> Iterator[Answer]:
        """Ends once a quorum has answered, and so an honest validator. Silence about a leaf can't be proven."""
        committee, heard, fault = self.committee(), set(), "there are none"
        for peer, answer in ask_all(self.peers(), call):
            if isinstance(answer, Fault):
                fault = str(answer)
                continue
            if answer is not None:
                yield answer
            heard.add(peer.member.address)
            if is_quorum(committee, heard):
                return
        raise Unreachable(f"too few validators answered about {what}: {fault}")

    def seat(self, state: RunState, miner: bytes) -> Seat | None:
        if state.roster_root != ZERO_HASH:
            for found in self._answers(lambda peer: peer.seat(state.round, miner), "the roster"):
                if found.seat.miner == miner and proves(state.roster_root, found.seat.encode(), found.proof):
                    return found.seat
        return None

    def pay(self, state: RunState, wallet: str) -> PayProof | None:
        """The wallet's vested pay as of `state`, or None if it has none."""
        if state.pay_root != ZERO_HASH:
            for found in self._answers(lambda peer: peer.pay(state.round - 1, wallet), "pay"):
                if found.pay.wallet == wallet and proves(state.pay_root, found.pay.leaf(), found.proof):
                    return found
        return None

    def verdicts(self, summary: Summary, miner: bytes) -> list[Verdict]:
        proven = {
            each.verdict
            for found in self._answers(lambda peer: peer.verdicts(summary.round, miner), "verdicts")
            for each in found.verdicts
            if each.verdict.miner == miner and proves(summary.verdicts_root, each.verdict.encode(), each.proof)
        }
        return sorted(proven, key=lambda verdict: (list(Outcome).index(verdict.outcome), verdict.first_round))

    def relay(self, relayed: Relayed) -> None:
        """Has some validator pay the gas, and returns once the chain shows the message as used."""
        fault: GradmintError = Unreachable("no validator relayed the message; send it yourself, with gas")
        for peer in self.peers():
            try:
                peer.relay(relayed)
            except GradmintError as error:
                fault = error
            if self.run.position(relayed.wallet).nonce > relayed.nonce:
                return
        raise fault
