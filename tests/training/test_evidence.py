import pytest

from gradmint_cli.devnet import cheats
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH, digest
from gradmint_protocol.reports import Evidence, Pass, Replayed, Report, Vouch
from gradmint_protocol.signing import recover, sign_hash
from gradmint_training.evidence import judge
from gradmint_training.replay import replay
from gradmint_training.spot_check import spot_check
from support.tiny import KEY, OTHER_KEY, RUN, WALLET, TinyRun, commitments, draws, out_of_range

SECRET = digest(b"auditor")
AUDITOR = recover(ZERO_HASH, sign_hash(SECRET, ZERO_HASH))
GUESS = digest(b"a lazy guess")


class Case:
    """A stint's honest first job, and a second that is honest or not."""

    def __init__(self, learner):
        self.run = TinyRun()
        self.jobs = self.run.stint(None, learner)
        self.stint, self.last = commitments(self.jobs), self.jobs[-1].commitment
        self.opening = self.run.open(self.jobs[-1], next(draws(1)))

    def judge(self, stint=None, sealed=False, **parts):
        return judge(self.run.auditor, Evidence(commitments=stint or self.stint, **parts), sealed)

    def spot_proof(self, auditor=AUDITOR):
        return spot_check(self.run.auditor, self.last, self.opening, auditor).proof

    def replay_proof(self):
        return replay(self.run.auditor, self.stint, AUDITOR).proof

    def passed(self, proof, **options):
        each = Pass(miner=self.last.miner, drawn_by=AUDITOR, link=ZERO_HASH, opening=self.opening, proof=proof)
        return self.vouch(passes=(each,), **options)

    def replayed(self, proof):
        each = Replayed(miner=self.last.miner, first_round=1, commitment=self.last.hash(), proof=proof)
        return self.vouch(replays=(each,))

    def vouch(self, secret=SECRET, run=RUN, **found):
        report = Report(run=run, round=2, seal=ZERO_HASH, auditor=AUDITOR, serial=1, link=None, anchor=GUESS, **found)
        kept = self.run.store(report.signed(secret).encode())
        return Vouch(auditor=AUDITOR, round=2, report=kept, by_replay="replays" in found)


@pytest.fixture(scope="module")
def honest():
    return Case(None)


@pytest.fixture(scope="module")
def false():
    return Case(cheats.SkipSteps())


def test_false_work_is_confirmed_and_honest_work_is_not(honest, false):
    assert "step 1" in false.judge(opening=false.opening) and "round 2: step 0" in false.judge()
    assert honest.judge(opening=honest.opening) is None and honest.judge() is None


def test_no_change_to_what_an_honest_miner_signed_can_frame_it(honest):
    first, last, job = honest.stint[0], honest.last, honest.last.job
    changed = [
        last.but(update=first.update),
        last.but(trace=first.trace),
        last.but(job=job.but(model=first.job.model)),
        last.but(job=job.but(progress=9)),
        last.but(job=job.but(seat=job.seat.but(shard=9))),
    ]
    for forged in (*changed, *(each.signed(OTHER_KEY) for each in changed)):
        with pytest.raises(BadInput, match="not signed by the accused miner"):
            honest.judge((first, forged))


def test_an_opening_must_be_the_miners_own_and_for_that_job(honest):
    moved, earlier = honest.opening.but(draw=next(draws(2))), honest.run.open(honest.jobs[0], next(draws(1)))
    for opening in (moved, moved.signed(OTHER_KEY), earlier):
        with pytest.raises(BadInput, match="the opening is not signed"):
            honest.judge(opening=opening)


def test_an_opening_that_matches_nothing_proves_nothing(honest):
    assert honest.judge(opening=honest.run.opening(honest.last, next(draws()), b"junk")) is None


def test_a_stint_must_be_replayed_from_its_start_and_under_its_own_spec(honest):
    with pytest.raises(BadInput, match="from its first"):
        honest.judge((honest.last,))
    with pytest.raises(BadInput, match="for this run"):
        judge(TinyRun({"recipe": {"muon_rate": 0.5}}).auditor, Evidence(commitments=honest.stint))


@pytest.mark.parametrize("shown", [True, False], ids=["with the opening", "without it"])
def test_only_the_auditor_that_computed_its_own_proof_is_cleared(honest, shown):
    opening = honest.opening if shown else None
    assert honest.judge(opening=opening, vouch=honest.passed(honest.spot_proof())) is None
    for lazy in (GUESS, honest.spot_proof(WALLET), honest.jobs[-1].finished.trace.steps[1].gradient):
        assert "proof is not" in honest.judge(opening=opening, vouch=honest.passed(lazy))


def test_the_same_holds_for_a_replay(honest):
    assert honest.judge(vouch=honest.replayed(honest.replay_proof())) is None
    assert "proof is not" in honest.judge(vouch=honest.replayed(GUESS))


def test_an_auditor_that_passes_false_work_is_guilty(false):
    assert "passed work that fails" in false.judge(opening=false.opening, vouch=false.passed(GUESS))
    assert "passed work that fails" in false.judge(vouch=false.replayed(GUESS))


def test_an_auditor_is_not_guilty_of_a_false_step_that_it_did_not_draw():
    case = Case(cheats.OneStep())
    vouch = case.passed(case.spot_proof())
    assert case.judge() and case.judge(vouch=vouch) is None and case.judge(opening=case.opening, vouch=vouch) is None


def test_an_auditor_that_passes_a_diverged_job_is_guilty():
    case = Case(None)
    case.run = TinyRun(edit=out_of_range)
    case.last = case.run.work().commitment
    case.opening = case.run.opening(case.last, next(draws()), b"")
    assert "diverged" in case.judge((case.last,), vouch=case.passed(GUESS))


def test_a_miner_cannot_frame_its_auditor_with_a_false_twin_of_an_earlier_job(honest):
    twin = honest.stint[0].but(update=honest.last.update).signed(KEY)
    with pytest.raises(BadInput, match="only the chain can show"):
        honest.judge((twin, honest.last), vouch=honest.replayed(honest.replay_proof()))
    assert honest.judge((twin, honest.last), vouch=honest.passed(honest.spot_proof())) is None


def test_an_earlier_false_job_that_was_sealed_does_count_against_the_auditor():
    case = Case(None)
    case.stint = commitments(case.run.stint(cheats.OneStep(), None))
    case.last = case.stint[-1]
    assert "passed work that fails" in case.judge(sealed=True, vouch=case.replayed(GUESS))


def test_a_report_must_be_the_accused_auditors_own_and_about_that_work(honest):
    true, other_opening = honest.passed(honest.spot_proof()), honest.run.open(honest.jobs[-1], next(draws(2)))
    forgeries = [
        {"vouch": honest.passed(GUESS, secret=digest(b"someone else"))},
        {"vouch": honest.passed(GUESS, run=RUN.but(number=1))},
        {"vouch": true.but(auditor=WALLET)},
        {"vouch": true.but(round=3)},
        {"vouch": true.but(by_replay=True)},
        {"vouch": true, "opening": other_opening},
        {"vouch": true, "stint": honest.stint[:1]},
    ]
    for parts in forgeries:
        with pytest.raises(BadInput, match="the report"):
            honest.judge(**parts)
