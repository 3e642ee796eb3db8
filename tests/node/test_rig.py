import pytest

from gradmint_engine.config import parameter_count
from gradmint_node import rig as rig_module
from gradmint_node.rig import Hardware, Rig
from gradmint_node.sizing import Pace, Storage, state_bytes
from gradmint_training.job import Learner
from gradmint_training.opening import open_job
from gradmint_training.task import Task
from support.tiny import EVERY_PART, STEPS, TinyRun, draws


class Counting(Learner):
    steps = 0

    def step(self, task, state, step):
        self.steps += 1
        return super().step(task, state, step)


@pytest.fixture
def run(monkeypatch):
    tiny = TinyRun(EVERY_PART)
    monkeypatch.setattr(rig_module, "proven_engine", lambda *arguments: tiny.engine)
    return tiny


def work(rig, job, carried=None, learner=None):
    return rig.train(Task(rig.workshop, job), carried, learner or Learner(), lambda step, record: None)


def test_a_stint_kept_on_disk_has_the_same_bits_and_opens_without_recomputing(run, tmp_path):
    rig, carried = Rig(run.spec, run.fetch, Hardware("cpu", size=1), tmp_path), None
    rig.storage = Storage(in_memory=1, on_disk=STEPS - 2, carries_on_disk=True)
    for plain in run.stint(None, None):
        finished = work(rig, plain.commitment.job, carried, learner := Counting())
        assert (finished.trace, finished.update) == (plain.finished.trace, plain.finished.update)
        for step in range(STEPS):
            draw = next(draws(step))
            assert open_job(finished, draw) == open_job(plain.finished, draw)
        assert learner.steps == STEPS
        carried = finished.after
    assert not carried.errors[0].untyped_storage().resizable()  # it is a file's
    assert not list(tmp_path.iterdir())


def test_a_disk_that_fails_costs_only_time(run, tmp_path, caplog):
    (folder := tmp_path / "gone").mkdir()
    rig, plain = Rig(run.spec, run.fetch, Hardware("cpu", size=1), folder), run.work()
    rig.storage = Storage(in_memory=0, on_disk=1, carries_on_disk=True)
    folder.rmdir()
    finished, draw = work(rig, plain.commitment.job), next(draws(STEPS - 1))
    assert open_job(finished, draw) == open_job(plain.finished, draw)
    assert "no checkpoint of step 2" in caplog.text


def test_a_given_checkpoint_memory_leaves_the_disk_alone(run, tmp_path):
    state = state_bytes(run.engine.config)
    kept = run.work(keep={1}).finished.checkpoints[1]
    assert state == sum(array.nbytes for each in kept for array in vars(each).values() if array is not None)
    assert state < 12 * parameter_count(run.engine.config)
    assert Rig(run.spec, run.fetch, Hardware("cpu", None, 2 * state + 1, 1), tmp_path).storage == Storage(2)


@pytest.mark.parametrize(("given", "sizes"), [(None, (4, 1)), (3, (3, 3))])
def test_a_late_job_shrinks_the_size_unless_one_was_given(run, tmp_path, monkeypatch, given, sizes):
    monkeypatch.setattr(rig_module, "measure_pace", lambda *arguments: Pace(0.0, 1.0))
    rig = Rig(run.spec, run.fetch, Hardware("cpu", size=given), tmp_path)
    before = rig.size
    work(rig, run.job())
    rig.learn_speed(1, 10 * run.spec.timing.job_seconds)
    assert (before, rig.size) == sizes


def test_the_size_is_that_of_the_compiled_step(run, tmp_path, monkeypatch):
    allowed = run.spec.timing.job_seconds / STEPS
    paces = [Pace(0.0, allowed / 2), Pace(0.0, allowed / 4)]
    monkeypatch.setattr(rig_module, "measure_pace", lambda *arguments: paces[0])
    monkeypatch.setattr(rig_module.shared_pool(), "wait", lambda: paces.pop(0))
    assert Rig(run.spec, run.fetch, Hardware("cpu"), tmp_path).size == 3
