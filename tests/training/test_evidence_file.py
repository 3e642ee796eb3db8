import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradmint_cli.devnet import cheats
from gradmint_protocol.errors import BadInput
from gradmint_protocol.reports import Evidence
from gradmint_protocol.spec import Spec
from gradmint_training.evidence import judge
from gradmint_training.evidence_file import ACCUSATION, judge_and_list, open_evidence, stream_evidence
from gradmint_training.task import Workshop
from support.tiny import TinyRun, commitments, draws


class Case:
    def __init__(self, path, learner, by_replay=False):
        self.run, self.path = TinyRun(), path
        jobs = self.run.stint(None, learner)
        opening = None if by_replay else self.run.open(jobs[-1], next(draws()))
        self.evidence = Evidence(commitments=commitments(jobs), opening=opening)
        self.fraud, listed = judge_and_list(self.run.auditor, self.evidence)
        self.blobs = [self.run.blobs[address] for address in listed]
        self.data = b"".join(stream_evidence(self.evidence, self.blobs))

    def judge(self, data):
        self.path.write_bytes(data)
        with open_evidence(self.path) as (evidence, fetch):
            spec = Spec.load(fetch, evidence.commitments[-1].job.spec)
            return judge(Workshop(spec, fetch, self.run.engine), evidence)


@pytest.fixture(scope="module")
def false(tmp_path_factory):
    return Case(tmp_path_factory.mktemp("evidence") / "false.tar", cheats.SkipSteps())


@pytest.fixture(scope="module")
def honest(false):
    return Case(false.path, None)


@pytest.mark.parametrize("by_replay", [False, True])
@pytest.mark.parametrize("learner", [None, cheats.SkipSteps()])
def test_a_file_alone_gives_the_same_judgement(tmp_path, learner, by_replay):
    case = Case(tmp_path / "case.tar", learner, by_replay)
    case.run.blobs.clear()
    assert case.judge(case.data) == case.fraud and bool(case.fraud) == bool(learner)


def test_every_blob_is_needed_and_none_can_be_changed(false):
    for index, blob in enumerate(false.blobs):
        others = false.blobs[:index] + false.blobs[index + 1 :]
        with pytest.raises(BadInput, match="lacks"):
            false.judge(b"".join(stream_evidence(false.evidence, others)))
        with pytest.raises(BadInput, match="has been changed"):
            false.judge(false.data.replace(blob, blob[:-1] + bytes([blob[-1] ^ 1])))


def test_another_model_under_the_true_ones_name_is_rejected(honest):
    true, other = (honest.run.blobs[summary.model] for summary in honest.run.summaries[1:])
    with pytest.raises(BadInput, match="has been changed"):
        honest.judge(honest.data.replace(true, other))


@given(st.data())
def test_no_damage_turns_honest_work_into_fraud(honest, data):
    at = data.draw(st.integers(0, 3000) | st.integers(0, len(honest.data) - 1))
    rest = honest.data[at + 1 :] if data.draw(st.booleans()) else b""
    try:
        assert honest.judge(honest.data[:at] + data.draw(st.binary(max_size=1)) + rest) is None
    except BadInput as refusal:
        assert "\n" not in str(refusal)


def header(kind, size=0, name=ACCUSATION, linkname=""):
    member = tarfile.TarInfo(name)
    member.type, member.size, member.linkname = kind, size, linkname
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"not a tar" * 100,
        header(tarfile.REGTYPE, 1 << 80),
        header(tarfile.REGTYPE, 1 << 62),
        header(tarfile.GNUTYPE_LONGNAME, 1 << 80),
        header(tarfile.GNUTYPE_LONGNAME, 1 << 60),
        header(tarfile.GNUTYPE_LONGNAME) * 2000,
        header(tarfile.SYMTYPE, linkname=ACCUSATION) + bytes(1024),
        header(tarfile.XHDTYPE, 21) + b"21 GNU.sparse.map=x,\n".ljust(512, b"\0") + header(tarfile.REGTYPE),
    ],
    ids=range(9),
)
def test_a_hostile_archive_is_refused(false, data):
    with pytest.raises(BadInput):
        false.judge(data)


def test_a_file_repacked_by_another_tar_still_holds(false):
    packed = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(false.data)) as old, tarfile.open(fileobj=packed, mode="w") as new:
        for member in reversed(old.getmembers()):
            member.mtime = 1.5  # takes a PAX header
            new.addfile(member, old.extractfile(member))
    assert false.judge(packed.getvalue()) == false.fraud
