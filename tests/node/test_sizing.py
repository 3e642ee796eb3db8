import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradmint_cli.planning.scenario import Subject
from gradmint_node.sizing import TIME_SHARE, WRITTEN_BYTES_PER_S, Pace, Storage, measure_pace, storage

BILLION = Subject.parse("1b")
SPEC = BILLION.spec
STEP_SECONDS = TIME_SHARE * SPEC.timing.job_seconds / SPEC.work.steps
GB = 10**9


def stored(memory_gb, disk_gb, subject=BILLION):
    return storage(subject.spec, subject.parameters, subject.state_bytes, memory_gb * GB, disk_gb * GB)


def fitting_size(step_seconds, spec, lanes):
    return measure_pace(step_seconds, spec, lanes).size(spec)


@given(st.floats(0, 1), st.floats(0.001, 30), st.sampled_from([1, 2, 8]))
def test_a_machine_takes_the_largest_size_that_it_can_finish(fixed, each, lanes):
    pace = Pace(fixed * each, each, lanes)
    size = fitting_size(pace.step_seconds, SPEC, lanes)
    assert size % lanes == 0 and lanes <= size <= SPEC.work.max_size
    assert size == lanes or pace.step_seconds(size) <= STEP_SECONDS * 1.001
    assert size == SPEC.work.max_size or pace.step_seconds(size + lanes) > STEP_SECONDS * 0.999


def test_machines_eight_times_apart_finish_together():
    paces = Pace(0.1, 0.2), Pace(0.8, 1.6)
    fast, slow = (fitting_size(pace.step_seconds, SPEC, 1) for pace in paces)
    assert (fast, slow) == (96, 11)


@pytest.mark.parametrize("noise", [{1: 0.15}, {2: 0.3}, {1: 0.5}, {1: 1.0, 2: 0.5}])
def test_noise_in_the_short_trial_steps_does_not_set_the_size(noise):
    true, tried = Pace(0.1, 0.2), []

    def step_seconds(size):
        tried.append(true.step_seconds(size))
        return tried[-1] + noise.get(size, 0)

    assert 92 <= fitting_size(step_seconds, SPEC, 1) <= 99
    assert sum(tried) < 3 * STEP_SECONDS


def test_more_devices_than_the_largest_size_take_that_size():
    assert Pace(0.1, 0.01, lanes=8).size(SPEC.but(work=SPEC.work.but(max_size=4))) == 4


def test_a_newcomers_small_job_does_not_shrink_its_later_ones():
    pace = Pace(1.0, 0.2)
    assert pace.having_taken(1, 1.2).size(SPEC) == pace.size(SPEC) == 92


def test_a_machine_that_slows_down_or_has_other_work_takes_less():
    pace = Pace(0.1, 0.2)
    assert pace.having_taken(96, 2 * pace.step_seconds(96)).size(SPEC) == 48
    assert pace.size(SPEC, other_seconds=1000) == 86


def test_checkpoints_go_to_disk_only_as_far_as_memory_is_short():
    assert stored(28, 500) == Storage(in_memory=0, on_disk=11, carries_on_disk=True)
    assert stored(120, 500) == Storage(in_memory=3, on_disk=8)
    assert stored(1000, 500) == Storage(in_memory=27)
    assert stored(28, 500, Subject.parse("5m")) == Storage(in_memory=32)


@given(st.integers(0, 300), st.integers(0, 1000), st.integers(1, 20_000))
def test_the_disk_is_neither_filled_nor_worn_past_its_limit(memory_gb, disk_gb, job_seconds):
    spec, state = SPEC.but(timing=SPEC.timing.but(job_seconds=job_seconds)), BILLION.state_bytes
    chosen = storage(spec, BILLION.parameters, state, memory_gb * GB, disk_gb * GB)
    carried = chosen.carries_on_disk * (state + 4 * BILLION.parameters)
    assert chosen.on_disk * state + 2 * carried <= disk_gb * GB / 2
    assert chosen.on_disk * state + carried <= WRITTEN_BYTES_PER_S * job_seconds
