"""What a miner commits to about each step of a job: 104 bytes a step, whatever the model's size.

Each root hashes a list with one hash for each part of the model. An opening brings the few lists that a check needs.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from gradmint_engine.engine import StepHashes
from gradmint_protocol.hashing import Hash, digest_all

HEADER = b"GMT\x01"
_ENDS = struct.Struct("<4s32s32s")
_STEP = struct.Struct("<d32s32s32s")


def root_of(hashes: Iterable[bytes]) -> Hash:
    return digest_all(hashes)


class Step(NamedTuple):
    loss: float
    views: bytes
    gradient: bytes
    states: bytes  # after the step

    @classmethod
    def of(cls, hashes: StepHashes) -> Self:
        return cls(hashes.loss, root_of(hashes.views), hashes.gradient, root_of(hashes.states))


@dataclass(frozen=True)
class Trace:
    """A job that diverged at step t has t steps, and errors of all zeros."""

    start: bytes
    steps: tuple[Step, ...]
    errors: bytes  # what the update left for the next job

    def states_before(self, step: int) -> bytes:
        return self.steps[step - 1].states if step else self.start

    def encode(self) -> bytes:
        return _ENDS.pack(HEADER, self.start, self.errors) + b"".join(_STEP.pack(*step) for step in self.steps)

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        if len(data) < _ENDS.size or (len(data) - _ENDS.size) % _STEP.size or not data.startswith(HEADER):
            return None
        _, start, errors = _ENDS.unpack_from(data)
        return cls(start, tuple(map(Step._make, _STEP.iter_unpack(data[_ENDS.size :]))), errors)


def trace_limit(steps: int) -> int:
    return _ENDS.size + steps * _STEP.size
