import pytest

from gradmint_cli.devnet import cheats
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_training.replay import replay
from gradmint_training.trace import Trace
from support.tiny import AUDITOR, STEPS, WALLET, TinyRun, commitments, out_of_range

LEARNERS = {kind: miner.keywords["learner"] for kind, miner in cheats.MINERS.items() if hasattr(miner, "keywords")}


@pytest.fixture(scope="module")
def honest():
    run = TinyRun()
    return run, run.stint(None, None, None)


@pytest.fixture(scope="module")
def second_round():
    run = TinyRun()
    return run, run.stint(None)[0]


def test_an_honest_stint_holds_through_each_job_with_a_proof_for_each_auditor(honest):
    run, jobs = honest
    findings = [replay(run.auditor, commitments(jobs[:count]), AUDITOR) for count in (1, 2, 3)]
    findings.append(replay(run.auditor, commitments(jobs[:1]), WALLET))
    assert [(finding.fraud, finding.jobs) for finding in findings] == [(None, 1), (None, 2), (None, 3), (None, 1)]
    assert len({ZERO_HASH, *(finding.proof for finding in findings)}) == 5


def test_an_honest_stint_of_any_size_lanes_and_checkpoints_holds():
    run = TinyRun()
    assert replay(run.auditor, commitments(run.stint(None, None, size=4, lanes=2, keep={1})), AUDITOR).fraud is None


@pytest.mark.parametrize("kind", LEARNERS)
def test_every_cheat_is_caught_in_the_job_where_it_cheats(second_round, kind):
    run, before = second_round
    finding = replay(run.auditor, commitments([before, run.work(LEARNERS[kind], before)]), AUDITOR)
    assert finding.fraud.startswith("round 2: ") and (finding.jobs, finding.proof) == (2, ZERO_HASH)


def test_a_copy_of_another_miners_job_is_caught(second_round):
    run, _ = second_round
    copied = run.work(shard=1000).commitment.but(job=run.job())
    assert "step 0" in replay(run.auditor, [copied], AUDITOR).fraud


def test_a_replay_stops_at_the_first_false_step():
    run, held = TinyRun(), []
    finding = replay(run.auditor, commitments(run.stint(cheats.OneStep(), None)), AUDITOR, lambda: held.append(1))
    assert finding.fraud.startswith(f"round 1: step {STEPS // 2} ") and (finding.jobs, len(held)) == (1, STEPS // 2)


def test_a_job_that_really_diverged_is_not_fraud():
    run = TinyRun(edit=out_of_range)
    finding = replay(run.auditor, commitments([run.work()]), AUDITOR)
    assert finding.fraud is None and finding.proof != ZERO_HASH


@pytest.mark.parametrize("steps", [0, 2, STEPS])
def test_a_false_claim_to_have_diverged_is_fraud(honest, steps):
    run, (job, *_) = honest
    trace = Trace(job.finished.trace.start, job.finished.trace.steps[:steps], ZERO_HASH)
    assert replay(run.auditor, [job.commitment.but(trace=run.store(trace.encode()), update=ZERO_HASH)], AUDITOR).fraud


@pytest.mark.parametrize("order", [[1], [1, 2], [0, 2], [1, 0], [0, 0]])
def test_honest_jobs_in_any_other_order_are_refused_rather_than_judged(honest, order):
    run, jobs = honest
    with pytest.raises(BadInput, match="consecutive"):
        replay(run.auditor, commitments([jobs[index] for index in order]), AUDITOR)


def test_missing_data_is_no_verdict():
    run = TinyRun()
    jobs = commitments(run.stint(None, None))
    for address in (jobs[1].trace, jobs[1].job.model, run.spec.corpus):
        blob = run.blobs.pop(address)
        with pytest.raises(Unreachable):
            replay(run.workshop(), jobs, AUDITOR)
        run.store(blob)
