from gradmint_node.prefetch import prefetching
from gradmint_training.task import Task
from support.ports import wait_until
from support.tiny import TinyRun


def test_all_of_a_jobs_text_is_fetched_before_any_step_asks_and_no_other():
    run = TinyRun()
    job = run.job()
    by_steps, ahead = Task(run.workshop(), job), Task(run.workshop(), job)
    run.fetched.clear()
    for step in range(run.spec.work.steps):
        by_steps.batches(step)
    needed = set(run.fetched)
    assert len(needed) > 1
    run.fetched.clear()
    with prefetching(ahead):
        wait_until(lambda: set(run.fetched) >= needed, "the job's chunks", 10)
    assert set(run.fetched) == needed
