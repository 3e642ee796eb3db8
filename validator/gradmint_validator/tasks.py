"""The heavy work that a validator gives its workers. Each is JSON, and safe to do twice."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.messages import Commitment, Opening
from gradmint_protocol.records import Address, Count, Digest, Record
from gradmint_protocol.reports import Doubt, Evidence, Merge
from gradmint_training.evidence_file import judge_and_list
from gradmint_training.public_model import MergeInputs, next_model
from gradmint_training.replay import replay
from gradmint_training.shared_merge import Passes, Progress, Store
from gradmint_training.spot_check import Finding, spot_check
from gradmint_training.task import Workshop

# Replays have a queue of their own, so that a round never waits behind one.
LIVE, BEHIND = "live", "behind"
Stage = Literal["survey", "add", "combine", "agree", "finish"]


class Result(Record):
    """`error` means that the work couldn't be done, which is no verdict."""

    error: str | None = None
    fraud: str | None = None
    doubt: Doubt | None = None
    proof: Digest = ZERO_HASH
    jobs: Count = 0
    blobs: tuple[Digest, ...] = ()
    cosines: dict[int, float] = Field(default_factory=dict)
    merge: Merge | None = None

    @classmethod
    def of(cls, finding: Finding) -> "Result":
        return cls(fraud=finding.fraud, doubt=finding.doubt, proof=finding.proof, jobs=finding.jobs)


class Named(Record):
    @cached_property
    def name(self) -> str:
        return self.hash().hex()


class SpotCheck(Named):
    kind: Literal["spot check"] = "spot check"
    commitment: Commitment
    opening: Opening
    public_loss: float | None

    def do(self, workshop: Workshop, auditor: str, store: Store) -> Result:
        return Result.of(spot_check(workshop, self.commitment, self.opening, auditor, self.public_loss))


class Replay(Named):
    kind: Literal["replay"] = "replay"
    commitments: tuple[Commitment, ...]

    def do(self, workshop: Workshop, auditor: str, store: Store) -> Result:
        return Result.of(replay(workshop, self.commitments, auditor))


class Judge(Named):
    kind: Literal["judge"] = "judge"
    evidence: Evidence

    def do(self, workshop: Workshop, auditor: str, store: Store) -> Result:
        fraud, blobs = judge_and_list(workshop, self.evidence)
        return Result(fraud=fraud, blobs=tuple(blobs) if fraud else ())


class MergeUpdates(Named):
    kind: Literal["merge"] = "merge"
    inputs: MergeInputs

    def do(self, workshop: Workshop, auditor: str, store: Store) -> Result:
        return Result(merge=next_model(workshop, self.inputs, store))


class MergePass(Named):
    kind: Literal["merge pass"] = "merge pass"
    stage: Stage
    progress: Progress
    slice: Count

    def do(self, workshop: Workshop, auditor: str, store: Store) -> Result:
        passes = Passes(workshop, self.progress, store)
        match self.stage:
            case "survey":
                measures, decoded = passes.survey(self.slice)
                return Result(blobs=(measures,), jobs=decoded)
            case "add":
                return Result(blobs=(passes.add(self.slice),))
            case "combine":
                return Result(blobs=(passes.combine(),))
            case "agree":
                return Result(cosines=passes.agreements(self.slice))
            case "finish":
                return Result(merge=passes.finish())


Work = SpotCheck | Replay | Judge | MergeUpdates | MergePass


def queue_of(work: Work) -> str:
    is_slow = isinstance(work, Replay) or (isinstance(work, Judge) and work.evidence.opening is None)
    return BEHIND if is_slow else LIVE


class Request(Record):
    spec: Digest
    auditor: Address
    sources: tuple[str, ...]
    work: Annotated[Work, Field(discriminator="kind")]
