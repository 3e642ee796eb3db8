import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradmint_engine.hashing import hash_state
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_training.job import checkpoint_steps, train
from gradmint_training.snapshot import model_hash
from gradmint_training.task import Task
from gradmint_training.trace import Trace, trace_limit
from support.tiny import STEPS, TinyRun, out_of_range


@pytest.fixture(scope="module")
def run():
    return TinyRun()


def hashes_of(state, task):
    return [hash_state(state[part.tensor].rows(part)) for part in task.parts]


def test_a_job_gives_the_same_bits_every_time_and_learns(run):
    first, again = run.work(), run.work(keep={1, 3})
    assert first.commitment == again.commitment
    assert first.finished.trace.steps[-1].loss < first.finished.trace.steps[0].loss


def test_each_input_of_a_job_changes_its_bits(run):
    seats = [{}, {"shard": 7}, {"size": 4}, {"size": 4, "lanes": 2}]
    assert len({run.work(**seat).commitment.trace for seat in seats}) == len(seats)


@pytest.mark.parametrize("keep", [(), {2}, {1, 2, 3}])
def test_every_state_can_be_had_again_with_or_without_checkpoints(run, keep):
    finished = run.work(keep=keep).finished
    for step in (3, 0, 2, 1, STEPS, 2):
        assert hashes_of(finished.state_before(step), finished.task) == finished.state_hashes[step]


def test_a_job_starts_from_the_stints_moments_and_changes_none_of_its_inputs():
    run = TinyRun()
    first, second = (job.finished for job in run.stint(None, None))
    assert hashes_of(first.after.state, first.task) == first.after.state_hashes
    assert model_hash(second.task.public) == second.task.job.model
    for started, left, public in zip(second.state_before(0), first.after.state, second.task.public, strict=True):
        assert started.momentum.any() and started.momentum.equal(left.momentum) and started.weight.equal(public)


def test_a_watcher_can_stop_a_job(run):
    seen = []

    def watch(step, record):
        seen.append(step)
        if step == 1:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train(Task(run.miner, run.job()), None, watch=watch)
    assert seen == [0, 1]


def test_a_job_that_diverges_has_no_update_and_carries_nothing_on():
    finished = TinyRun(edit=out_of_range).work().finished
    assert (finished.update, finished.after, finished.trace.steps, finished.trace.errors) == (None, None, (), ZERO_HASH)


def test_a_trace_round_trips_and_has_no_other_length_or_version(run):
    trace = run.work().finished.trace
    data = trace.encode()
    assert Trace.decode(data) == trace and len(data) == trace_limit(STEPS)
    assert [Trace.decode(other) for other in (b"", data[:-1], data + b"\0", b"GMT\x02" + data[4:])] == [None] * 4


@given(st.integers(1, 500), st.integers(0, 10_000))
def test_checkpoints_fit_the_memory_and_are_evenly_spread(steps, memory):
    kept = sorted(checkpoint_steps(steps, 100, memory))
    gaps = [after - before for before, after in zip([0, *kept], [*kept, steps], strict=True)]
    assert len(kept) == min(steps - 1, memory // 100)
    assert min(gaps) >= 1 and max(gaps) - min(gaps) <= 1
