from itertools import islice
from statistics import fmean

import pytest

from gradmint_engine.config import parameter_count
from gradmint_engine.hashing import hash_view
from gradmint_protocol.errors import BadInput
from gradmint_training.opening import Place, drawn_items, open_job, opening_limit, read_opening
from support.tiny import EVERY_PART, STEPS, TinyRun, draws, out_of_range


@pytest.mark.parametrize("changes", [{}, EVERY_PART])
def test_an_opening_fits_its_limit_and_brings_the_drawn_steps_view(changes):
    run = TinyRun(changes)
    for job in run.stint(None, None):
        task = job.finished.task
        for step in range(STEPS):
            data = open_job(job.finished, draw := next(draws(step)))
            assert len(data) <= opening_limit(run.spec, run.engine.config, task.job, draw)
            expected = [hash_view(run.engine.view(tensor.weight)) for tensor in job.finished.state_before(step)]
            assert list(map(hash_view, read_opening(task, draw, data, job.finished.update).view)) == expected


def test_checkpoints_make_no_difference_to_an_opening():
    run, draw = TinyRun(), next(draws(3))
    assert open_job(run.work().finished, draw) == open_job(run.work(keep={2}).finished, draw)


def test_draws_keep_to_the_budget_on_average_and_reach_every_part_in_every_place():
    run = TinyRun({"work": {"opening_bits": 32}})
    job, config = run.job(run.stint(None)[0]), run.engine.config
    drawn = [drawn_items(run.spec, config, job, draw) for draw in islice(draws(), 1000)]
    bits = fmean(sum(item.bytes for item in items) for items in drawn) * 8 / parameter_count(config)
    assert bits == pytest.approx(32, rel=0.1)
    assert len({(item.place, item.part) for items in drawn for item in items}) == len(Place) * len(run.miner.parts)


def test_a_job_that_diverged_has_no_opening():
    with pytest.raises(BadInput, match="diverged"):
        open_job(TinyRun(edit=out_of_range).work().finished, next(draws()))
