"""Votes on a round's seal."""

from collections import Counter

from gradmint_network.api import Vote
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.messages import Seal
from gradmint_validator.context import Context
from gradmint_validator.desk import Desk


def vote_on_seal(context: Context, desk: Desk, seal: Seal, proposer: str) -> Vote:
    """Signs only a seal whose contents are stored here, and that holds all that got a receipt here."""
    if (seal.run, seal.round) != (desk.book.run, desk.book.round):
        raise CheckFailed("the seal is for another run or round")
    if not desk.seats:
        raise CheckFailed("a round with no miners has no seal")
    counts = Counter(commitment.miner for commitment in seal.commitments)
    if len(set(seal.commitments)) < len(seal.commitments) or max(counts.values(), default=0) > 2:
        raise CheckFailed("the seal repeats a commitment")
    for commitment in seal.commitments:
        desk.check_commitment(commitment)
        if desk.gather(commitment, proposer):
            return Vote(reason="the proposer doesn't supply a trace or update")
    if not desk.is_due():
        return Vote(reason="some miners still have time")
    if lacking := desk.close_around(seal.commitments):
        return Vote(reason="it lacks commitments that have receipts", commitments=tuple(lacking))
    return Vote(signature=context.view.run.sign_seal(context.account, seal.round, context.store.put(seal.encode())))
