from types import SimpleNamespace

from gradmint_network.seals import Seals
from gradmint_protocol.tally import SealedRound
from support.rules import Game


def test_of_one_commitment_with_two_signatures_the_one_that_the_settlement_counted_is_found():
    game = Game()
    miner = game.miner(bond=100)
    game.play()
    draft = game.draft()
    (first,) = draft.seal.commitments
    twin = first.but(signature=first.signature[::-1])
    seal = draft.seal.but(commitments=(first, twin))
    seals = Seals(
        SimpleNamespace(
            look=lambda: (0, SimpleNamespace(round=2), ()),
            run=SimpleNamespace(id=game.run, round=lambda round, block: SimpleNamespace(seal=seal.hash())),
            seal={seal.hash(): seal}.get,
        )
    )
    assert seals.job(miner.key, 1) == SealedRound(game.book, seal).jobs[miner.key] != twin
    assert seals.jobs_of(miner.wallet, 1) == [first, twin]
