import pytest

from gradmint_cli.devnet.cheats import FlipSign
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.records import NOBODY
from gradmint_training.public_model import MergeInputs, next_model, updates_of
from gradmint_validator.merging import Merging
from gradmint_validator.slices import slices_for
from gradmint_validator.tasks import Request, Result
from support.tiny import TinyRun


def shared(run, inputs, slices):
    """Every task travels as JSON to a fresh workshop, and its result comes only on a later call."""
    results, stages = {}, []

    def compute(work):
        if work.name in results:
            return Result.decode(results[work.name])
        sent = Request.decode(Request(spec=ZERO_HASH, auditor=NOBODY, sources=(), work=work).encode()).work
        results[work.name] = sent.do(run.workshop(), NOBODY, run.store).encode()
        stages.append(sent.stage)
        return None

    merging = Merging(inputs, slices, compute, run.store)
    return next(filter(None, (merging.result() for _ in range(10)))), stages


@pytest.mark.parametrize("slices", [2, 3, 7])
def test_slices_give_the_bits_of_one_worker_and_leave_out_the_same_updates(slices):
    run = TinyRun()
    run.settle(run.work())  # so that there is an outer state
    jobs = [run.work(shard=100 * index, size=1 + index % 2) for index in range(5)] + [run.work(FlipSign(), shard=0)]
    updates = [each.but(miner=bytes([i]) * 32) for i, each in enumerate(updates_of([job.commitment for job in jobs]))]
    updates.append(updates[0].but(miner=b"\xff" * 32, blob=run.store(b"junk")))
    inputs = MergeInputs(model=run.merge.model, outer=run.merge.outer, updates=tuple(updates))
    merge, stages = shared(run, inputs, slices)
    assert merge == next_model(run.workshop(), inputs, run.store)
    assert merge.odd == (updates[5].miner, updates[6].miner) and stages.count("add") == 2 * slices

    junk = inputs.but(updates=(updates[6],) * 7)
    assert shared(run, junk, slices)[0] == next_model(run.workshop(), junk, run.store)


def test_small_rounds_go_to_one_worker():
    assert [slices_for(count) for count in (0, 127, 128, 10_000)] == [1, 1, 2, 32]
