import pytest

from gradmint_protocol.errors import BadInput, CheckFailed, Unreachable
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_training.public_model import apply_round, catch_up
from gradmint_training.snapshot import model_hash, snapshot_bytes
from gradmint_training.task import Workshop
from support.tiny import Done, TinyRun


def played(rounds, **options):
    """One job's update, merged again and again."""
    run = TinyRun(**options)
    job = run.work()
    for _ in range(rounds):
        run.settle(job)
    return run


@pytest.fixture(scope="module")
def long_run():
    return played(36)


def cost(run, round, held=None, without=()):
    """The bytes that catch_up reports, and the rounds whose merges and whose snapshots it fetched."""

    def fetch(address, limit_bytes):
        return run.fetch(ZERO_HASH if address in without else address, limit_bytes)

    workshop = Workshop(run.spec, fetch, run.engine)
    if held is not None:
        workshop.held = run.summaries[held].model, run.auditor.weights(run.summaries[held].model)
    run.fetched.clear()
    spent = catch_up(workshop, run.summaries[round])
    assert workshop.held[0] == model_hash(workshop.held[1]) == run.summaries[round].model
    assert spent == sum(len(run.blobs[blob]) for blob in run.fetched if not run.blobs[blob].startswith(b"{"))
    return [
        [each.round for each in run.summaries if getattr(each, kind) in run.fetched] for kind in ("download", "model")
    ]


def test_a_follower_takes_the_merges_while_they_are_cheaper_and_then_the_snapshot(long_run):
    run = long_run
    assert sum(summary.download_bytes for summary in run.summaries) > snapshot_bytes(run.engine.config)
    assert cost(run, 0) == cost(run, 36, held=36) == [[], []]
    assert cost(run, 3) == [[1, 2, 3], []]
    assert cost(run, 36, held=34) == [[35, 36], []]
    assert cost(run, 36) == cost(run, 36, held=1) == [[], [36]]


def test_a_pruned_snapshot_is_rebuilt_from_the_model_already_held(long_run):
    pruned = {summary.model for summary in long_run.summaries}
    assert cost(long_run, 36, without=pruned) == [list(range(1, 37)), []]
    assert cost(long_run, 36, held=2, without=pruned) == [list(range(3, 37)), []]
    assert cost(long_run, 2, held=36, without=pruned) == [[1, 2], []]


def test_an_imported_first_model_costs_a_snapshot_of_its_own():
    run = played(2, edit=lambda weights: weights[1].fill_(0.5))
    assert cost(run, 2) == [[], [2]]
    assert cost(run, 2, held=0) == [[1, 2], []]
    assert cost(run, 2, without={run.summaries[2].model}) == [[1, 2], [0]]


def test_rounds_that_merge_nothing_leave_the_model_and_cost_nothing():
    run = played(1)
    merged, job = run.merge, run.work()
    run.settle()
    assert run.merge == merged.but(download=ZERO_HASH, download_bytes=0)
    run.settle(Done(job.commitment.but(update=run.store(b"junk")), job.finished))
    assert (run.merge.model, run.merge.odd) == (merged.model, (job.commitment.miner,))
    run.settle(job)
    assert cost(run, 4) == [[1, 4], []]


def test_a_merge_that_leads_elsewhere_fails_and_a_missing_one_is_no_verdict(long_run):
    run, (_, first, second, *_) = long_run, long_run.summaries
    with pytest.raises(CheckFailed, match="round 1's merge"):
        apply_round(run.auditor, run.auditor.weights(run.spec.first_model), first.but(download=second.download))
    with pytest.raises(Unreachable):
        cost(run, 2, without={first.download, second.model})


def test_a_first_model_that_the_seed_does_not_give_is_refused(long_run):
    spec = long_run.spec.but(seed=1)
    with pytest.raises(BadInput, match="its seed"):
        Workshop(spec, long_run.fetch, long_run.engine).weights(spec.first_model)
