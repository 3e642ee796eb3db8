"""Collects a quorum's signatures on one draft."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from gradmint_network.api import Motion, Subject, Vote
from gradmint_protocol.draws import is_quorum
from gradmint_protocol.errors import BadInput
from gradmint_protocol.messages import Seal
from gradmint_protocol.reports import Proposal
from gradmint_validator.context import Context
from gradmint_validator.errands import Errands


class Canvass:
    """`signer` says who made a signature on this draft."""

    def __init__(self, context: Context, round: int, draft: Seal | Proposal, signer: Callable[[bytes], str]) -> None:
        self._context, self.draft, self._signer = context, draft, signer
        self.encoded, self.began = draft.encode(), time.monotonic()
        subject = Subject.SEAL if isinstance(draft, Seal) else Subject.SETTLEMENT
        self.motion = Motion(run=context.view.run.id, round=round, subject=subject, draft=draft.hash())
        self.motion = self.motion.signed(context.secret)
        self.signatures: dict[str, bytes] = {}
        self.reasons: dict[str, str] = {}
        self._errands = Errands()

    def count(self, validator: str, vote: Vote) -> None:
        try:
            if vote.signature and self._signer(vote.signature) == validator:
                self.signatures[validator] = vote.signature
                self.reasons.pop(validator, None)
                return
        except BadInput:
            pass
        self.reasons[validator] = vote.reason[:200] or "its signature is false"

    def ask(self) -> Iterator[tuple[str, Vote]]:
        """The refusals that have come in since the last call."""

        def wake_for_signature(answer: object) -> None:
            if isinstance(answer, Vote) and answer.signature:
                self._context.wake.set()

        for peer in self._context.view.peers():
            address = peer.member.address
            if address not in self.signatures:
                answer = self._errands.poll(address, partial(peer.move, self.motion), wake_for_signature)
                if answer is not None:
                    vote = answer if isinstance(answer, Vote) else Vote(reason=str(answer))
                    self.count(address, vote)
                    if address not in self.signatures:
                        yield address, vote

    def quorum(self) -> list[bytes] | None:
        committee = self._context.view.committee()
        if not is_quorum(committee, self.signatures):
            return None
        return [self.signatures[member.address] for member in committee if member.address in self.signatures]
