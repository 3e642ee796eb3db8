"""Bytes that match no commitment prove nothing, so they may raise a doubt but never give a verdict."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.reports import Doubt
from gradmint_training.codec import wire
from gradmint_training.codec.update import HEADER as UPDATE_HEADER
from gradmint_training.opening import HEADER, Lists, drawn_items, open_job
from gradmint_training.replay import replay
from gradmint_training.spot_check import Finding, spot_check
from gradmint_training.trace import HEADER as TRACE_HEADER
from gradmint_training.trace import Trace
from support.tiny import AUDITOR, EVERY_PART, TinyRun, draws

DOUBTED = Finding(doubt=Doubt.NO_OPENING)


class Case:
    def __init__(self):
        self.run, self.draw = TinyRun(EVERY_PART), next(draws(2))
        self.first, self.job = self.run.stint(None, None)
        self.contents = open_job(self.job.finished, self.draw)
        items = drawn_items(self.run.spec, self.run.engine.config, self.job.commitment.job, self.draw)
        self.frames = list(map(bytes, wire.unpack(HEADER, self.contents, 1 + len(Lists._fields) + len(items), "")))
        self.passed = self.check()

    def check(self, contents=None, **changes):
        commitment = self.job.commitment.but(**changes)
        opening = self.run.opening(commitment, self.draw, self.contents if contents is None else contents)
        return spot_check(self.run.auditor, commitment, opening, AUDITOR)

    def with_frame(self, index, frame):
        return self.check(wire.pack(HEADER, [*self.frames[:index], frame, *self.frames[index + 1 :]]))


@pytest.fixture(scope="module")
def case():
    return Case()


def damaged(data, original):
    """Changed or cut, and never longer: what is over a limit is refused before anyone reads it."""
    at = data.draw(st.integers(0, min(40, len(original) - 1)) | st.integers(0, len(original) - 1))
    changed = original[:at] + bytes([original[at] ^ data.draw(st.integers(1, 255))])
    return changed + original[at + 1 + data.draw(st.sampled_from([0, 0, 0, 1, 32, len(original)])) :]


def test_every_frame_of_an_opening_is_bound_to_the_trace(case):
    assert (case.passed.fraud, case.passed.doubt) == (None, None)
    for index, frame in enumerate(case.frames):
        for other in (frame[:-32], frame[:20] + bytes([frame[20] ^ 1]) + frame[21:]):
            assert case.with_frame(index, other) == DOUBTED, index


@given(st.data())
def test_a_damaged_opening_is_doubted(case, data):
    assert case.check(damaged(data, case.contents)) in (DOUBTED, case.passed)


@given(st.data())
def test_a_damaged_view_is_doubted(case, data):
    assert case.with_frame(0, damaged(data, case.frames[0])) in (DOUBTED, case.passed)


def test_an_opening_of_another_step_or_job_is_doubted(case):
    assert case.check(open_job(case.job.finished, next(draws(1)))) == DOUBTED
    assert case.check(open_job(case.first.finished, case.draw)) == DOUBTED


@given(st.binary(max_size=200) | st.binary(min_size=64, max_size=64))
def test_a_junk_trace_or_update_is_doubted(case, junk):
    assert case.check(trace=case.run.store(TRACE_HEADER + junk)) == DOUBTED
    assert case.check(update=case.run.store(UPDATE_HEADER + junk + b"\xff")) == DOUBTED


@given(st.data())
def test_a_miner_that_signs_a_damaged_update_never_passes(case, data):
    finding = case.check(update=case.run.store(damaged(data, case.job.finished.update)))
    assert finding == DOUBTED or "the update is not the one" in finding.fraud


@given(st.data())
def test_a_miner_that_signs_a_damaged_trace_fails_the_replay(case, data):
    trace = damaged(data, case.first.finished.trace.encode())
    finding = replay(case.run.auditor, [case.first.commitment.but(trace=case.run.store(trace))], AUDITOR)
    assert finding.fraud and ("malformed" in finding.fraud) == (Trace.decode(trace) is None)


def test_a_trace_of_all_zeros_gets_a_verdict_though_no_such_blob_exists(case):
    assert case.check(trace=ZERO_HASH) == DOUBTED
    nothing = case.first.commitment.but(trace=ZERO_HASH, update=ZERO_HASH)
    assert "malformed" in replay(case.run.auditor, [nothing], AUDITOR).fraud


@pytest.mark.parametrize("missing", ["trace", "update"])
def test_a_blob_that_cannot_be_fetched_is_neither_doubt_nor_verdict(case, missing):
    with pytest.raises(Unreachable):
        case.check(**{missing: b"\1" * 32})
