"""How large a job a machine takes, and how many checkpoints it keeps. Needs no torch, so `plan` shares these rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from gradmint_engine.config import ModelConfig, parameter_count, tensor_specs
from gradmint_protocol.spec import Spec

PREFETCHED_CHUNKS = 4  # of the corpus, at once
TIME_SHARE = 0.9  # of the run's job_seconds, leaving the rest for the upload
PROBE_GROWTH = 8  # so that a lucky timing can't lead to a trial step many times too long
MEMORY_SHARE = 0.25  # of what is free, for checkpoints
DISK_SHARE = 0.5
MAX_CHECKPOINTS = 32  # past this many, recomputing from the nearest costs next to nothing
ENOUGH_CHECKPOINTS = 11  # an opening then recomputes under a twelfth of a job; no disk is worn for more
WRITTEN_BYTES_PER_S = 10**12 / 86_400  # the most that a node wears its disk


@dataclass(frozen=True)
class Pace:
    """A step takes a fixed time, for the optimiser and hashing, plus a time for each micro-batch of a lane."""

    fixed_seconds: float
    batch_seconds: float
    lanes: int = 1

    def step_seconds(self, size: int) -> float:
        return self.fixed_seconds + self.batch_seconds * math.ceil(size / self.lanes)

    def size(self, spec: Spec, other_seconds: float = 0.0) -> int:
        """The largest that finishes in time, or else the smallest. `other_seconds` is a job's time outside steps."""
        allowed = (TIME_SHARE * spec.timing.job_seconds - other_seconds) / spec.work.steps
        batches = min(spec.work.max_size // self.lanes, int((allowed - self.fixed_seconds) / self.batch_seconds))
        return min(spec.work.max_size, self.lanes * max(1, batches))

    def having_taken(self, size: int, step_seconds: float) -> Self:
        """Both times are scaled, so a newcomer's job of size 1 doesn't make every micro-batch look as dear."""
        ratio = step_seconds / self.step_seconds(size)
        return type(self)(self.fixed_seconds * ratio, self.batch_seconds * ratio, self.lanes)


def measure_pace(step_seconds: Callable[[int], float], spec: Spec, lanes: int) -> Pace:
    """Tries ever larger steps until one is near the size that fits: a stint is held to the size that it starts with."""
    step_seconds(lanes)  # warms up
    least, batches = step_seconds(lanes), 2
    while True:
        taken = step_seconds(batches * lanes)
        each = max((taken - least) / (batches - 1), taken / (10 * batches))
        pace = Pace(taken - batches * each, each, lanes)
        if (fitting := pace.size(spec) // lanes) <= 1.5 * batches:
            return pace
        batches = min(fitting, PROBE_GROWTH * batches)


def state_bytes(config: ModelConfig) -> int:
    """Weights and momentum, and Adam's variance."""
    variances = sum(math.prod(spec.shape) for spec in tensor_specs(config) if spec.optimiser == "adam")
    return 8 * parameter_count(config) + 4 * variances


@dataclass(frozen=True)
class Storage:
    """Where a job's checkpoints go, and whether what it carries to the next job goes to disk too."""

    in_memory: int
    on_disk: int = 0
    carries_on_disk: bool = False

    @property
    def checkpoints(self) -> int:
        return self.in_memory + self.on_disk


def memory_storage(spec: Spec, state: int, memory_bytes: int) -> Storage:
    return Storage(min(spec.work.steps - 1, MAX_CHECKPOINTS, memory_bytes // state))


def storage(spec: Spec, parameters: int, state: int, free_memory_bytes: int, free_disk_bytes: int) -> Storage:
    """Every miner waits while one recomputes for its opening, so the disk makes up for too little memory."""
    carried = state + 4 * parameters  # with the error; an opening needs this job's and the one before's
    in_memory = memory_storage(spec, state, int(MEMORY_SHARE * free_memory_bytes)).in_memory
    room, writes = int(DISK_SHARE * free_disk_bytes), int(WRITTEN_BYTES_PER_S * spec.timing.job_seconds)
    is_cramped = 4 * parameters + 2 * carried > (1 - 2 * MEMORY_SHARE) * free_memory_bytes
    if carries := is_cramped and room >= 2 * carried and writes >= carried:
        room, writes = room - 2 * carried, writes - carried
    wanted = min(spec.work.steps - 1, ENOUGH_CHECKPOINTS) - in_memory
    return Storage(in_memory, max(0, min(wanted, min(room, writes) // state)), carries)
