import math
from dataclasses import replace
from functools import partial
from itertools import islice

import pytest
import torch

from gradmint_cli.devnet import cheats
from gradmint_protocol.draws import drawn_step
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.messages import Opening
from gradmint_protocol.reports import Doubt
from gradmint_training.opening import Place, drawn_items
from gradmint_training.spot_check import Finding, spot_check
from support.tiny import AUDITOR, EVERY_PART, STEPS, WALLET, TinyRun, draws, out_of_range

EVERY_STEP = range(1, STEPS)


def check(run, job, draw, auditor=AUDITOR, **options):
    return spot_check(run.auditor, job.commitment, run.open(job, draw), auditor, **options)


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {}),
        ({"model": {"tied": True}, "recipe": {"weight_decay": 0.1}}, {"size": 4, "lanes": 2, "keep": {2}}),
        ({"model": {"rotate": True}, "recipe": {"muon_rate": 0.5, "adam_rate": 0.5}}, {"size": 3, "lanes": 3}),
    ],
)
def test_an_honest_stint_passes_at_every_step_and_part(changes, options):
    run = TinyRun(EVERY_PART | changes)
    for job in run.stint(None, None, None, **options):
        for step in range(STEPS):
            finding = check(run, job, next(draws(step)))
            assert (finding.fraud, finding.doubt) == (None, None) and finding.proof != ZERO_HASH


def test_an_honest_job_passes_where_a_tensor_has_several_parts():
    run = TinyRun(EVERY_PART | {"model": {"vocabulary": 32800, "tied": True}})
    assert run.miner.parts[1].tensor == 0
    finding = check(run, run.work(), next(draws(0)))
    assert (finding.fraud, finding.doubt) == (None, None)


def test_a_proof_belongs_to_one_auditor_and_one_step():
    run = TinyRun()
    job, (first, second) = run.work(), islice(draws(1), 2)
    assert check(run, job, first).proof == check(run, job, second).proof
    others = [check(run, job, first, WALLET).proof, check(run, job, next(draws(2))).proof]
    assert check(run, job, first).proof not in [*others, job.finished.trace.steps[1].gradient]


def opened(place, tensor=None):
    return lambda items: any(item.place is place and tensor in (None, item.part.tensor) for item in items)


def whatever(items):
    return True


# The steps at which each cheat is false, and what else must be drawn to show it.
GIVEAWAYS = {
    cheats.SkipSteps: (range(STEPS), whatever),
    cheats.WrongData: (range(STEPS), whatever),
    cheats.OneStep: ([STEPS // 2], whatever),
    cheats.ZeroJump: ([0, STEPS - 1], opened(Place.STEP)),
    cheats.FalseView: (range(1, STEPS), opened(Place.STEP)),
    cheats.Perturb: (range(STEPS), opened(Place.STEP, tensor=2)),
    cheats.LearningRate: (range(STEPS), opened(Place.STEP)),
    cheats.ForgedLink: (range(STEPS), opened(Place.START)),
    cheats.Noise: (range(STEPS), opened(Place.END)),
    cheats.FlipSign: (range(STEPS), opened(Place.END)),
}


def test_every_false_learner_of_the_devnet_is_tested():
    learners = (getattr(miner, "keywords", {}).get("learner") for miner in cheats.MINERS.values())
    assert {type(learner) for learner in learners if learner} == set(GIVEAWAYS)


@pytest.fixture(scope="module")
def second_round():
    run = TinyRun({"recipe": {"warmup": 0}})
    return run, run.stint(None)[0]


@pytest.mark.parametrize("cheat", GIVEAWAYS, ids=lambda cheat: cheat.__name__)
def test_a_cheat_is_caught_exactly_when_its_false_step_and_part_are_drawn(second_round, cheat):
    (run, before), (false_steps, shows) = second_round, GIVEAWAYS[cheat]
    job = run.work(cheat(), before, EVERY_STEP)
    items_of = partial(drawn_items, run.spec, run.engine.config, job.commitment.job)
    for step in range(STEPS):
        for is_shown in (True,) if shows is whatever else (True, False):
            draw = next(draw for draw in islice(draws(step), 5000) if shows(items_of(draw)) == is_shown)
            assert bool(check(run, job, draw).fraud) == (is_shown and step in false_steps), (step, is_shown)


class Faker(cheats.WrongData):
    def __init__(self, steps):
        self.steps = steps

    def gradient(self, task, view, step):
        return (cheats.WrongData if step in self.steps else cheats.Tamperer).gradient(self, task, view, step)


@pytest.mark.parametrize("faked", [{1}, {0, 2, 3}])
def test_the_detection_rate_is_the_share_of_faked_steps(faked):
    run, share, tries = TinyRun(), len(faked) / STEPS, 80
    job = run.work(Faker(faked), keep=EVERY_STEP)
    caught = {draw: bool(check(run, job, draw).fraud) for draw in islice(draws(), tries)}
    assert caught == {draw: drawn_step(draw, STEPS) in faked for draw in caught}
    assert sum(caught.values()) / tries == pytest.approx(share, abs=2 * math.sqrt(share * (1 - share) / tries))


def test_a_true_step_between_two_jumps_is_doubted():
    run = TinyRun()
    finding = check(run, run.work(cheats.ZeroJump()), next(draws(1)))
    assert (finding.fraud, finding.doubt) == (None, Doubt.MOVED)


def test_an_implausible_loss_is_only_doubted():
    run, draw = TinyRun(), next(draws())
    job = run.work()
    assert check(run, job, draw, public_loss=5.5).doubt is None
    assert check(run, job, draw, public_loss=1.0) == replace(check(run, job, draw), doubt=Doubt.LOSS)


def test_a_job_that_diverged_is_only_doubted():
    run = TinyRun(edit=out_of_range)
    commitment = run.work().commitment
    opening = Opening(commitment=commitment.hash(), draw=next(draws()), contents=ZERO_HASH)
    assert spot_check(run.auditor, commitment, opening, AUDITOR) == Finding(doubt=Doubt.DIVERGED)


class Wild(cheats.Tamperer):
    """Commits to moments that no optimiser leaves, and opens them truthfully."""

    def __init__(self, value):
        self.value = value

    def tamper(self, task, state, step):
        for index, tensor in enumerate(state):
            wild = torch.full_like(tensor.weight, self.value)
            state[index] = replace(tensor, momentum=wild, variance=None if tensor.variance is None else wild)


@pytest.mark.parametrize("value", [math.nan, math.inf, -3e38, 1e-44])
def test_a_committed_state_of_any_bits_is_judged_without_a_crash(value):
    run = TinyRun(EVERY_PART)
    assert "does not follow" in check(run, run.work(Wild(value)), next(draws(1))).fraud
