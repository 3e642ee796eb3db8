"""Trains one job. Miners, replays and benchmarks all come through here."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gradmint_engine.config import Part
from gradmint_engine.engine import StepHashes
from gradmint_engine.hashing import hash_groups, state_group
from gradmint_engine.state import TensorState, TensorView, fresh_state
from gradmint_protocol.hashing import ZERO_HASH, Hash, digest
from gradmint_training.codec.update import compress_part, pack_update
from gradmint_training.snapshot import raw
from gradmint_training.task import Task
from gradmint_training.trace import Step, Trace, root_of

State = list[TensorState]


@dataclass(frozen=True)
class Carried:
    """What one job leaves to the next in its stint, on the CPU. The last three have one item for each part."""

    trace: Hash
    state: State
    errors: list[Tensor]
    state_hashes: list[bytes]
    error_hashes: list[bytes]


def copy_state(state: State, device: torch.device | str) -> State:
    def copy(tensor: Tensor) -> Tensor:
        return tensor.to(device, copy=True)

    return [
        TensorState(copy(s.weight), copy(s.momentum), None if s.variance is None else copy(s.variance)) for s in state
    ]


def hash_error(error: Tensor) -> bytes:
    return digest(raw(error))


def rows_of(weights: list[Tensor], part: Part) -> Tensor:
    return weights[part.tensor][part.start : part.stop]


class Learner:
    """The four things that a job does."""

    def start(self, task: Task, carried: Carried | None) -> State:
        """The public weights, with the moments that the stint has built up."""
        if carried is None:
            return fresh_state(task.workshop.config, task.public, task.engine.device)
        pairs = zip(task.public, carried.state, strict=True)
        return copy_state([TensorState(w, old.momentum, old.variance) for w, old in pairs], task.engine.device)

    def view(self, task: Task, state: State, step: int) -> list[TensorView]:
        return [task.engine.view(tensor.weight) for tensor in state]

    def step(self, task: Task, state: State, step: int) -> StepHashes:
        return task.engine.step(state, task.batches(step), task.job.seat.lanes, task.seed(step), task.rates(step))

    def compress(self, task: Task, part: Part, weight: Tensor, error: Tensor | None) -> tuple[bytes, Tensor]:
        return compress_part(task.spec.recipe, rows_of(task.public, part), weight, error)


@dataclass
class Finished:
    """A trained job, with all that its openings need. One that diverged has no update and carries nothing on."""

    task: Task
    learner: Learner
    before: Carried | None
    trace: Trace
    state_hashes: list[list[bytes]]  # before each step, then after the last
    checkpoints: dict[int, State] = field(default_factory=dict)
    update: bytes | None = None
    after: Carried | None = None

    def state_before(self, step: int) -> State:
        """Recomputed from the nearest checkpoint."""
        kept = max((at for at in self.checkpoints if at <= step), default=0)
        device = self.task.engine.device
        state = copy_state(self.checkpoints[kept], device) if kept else self.learner.start(self.task, self.before)
        for earlier in range(kept, step):
            self.learner.step(self.task, state, earlier)
        return state


def checkpoint_steps(steps: int, state_bytes: int, memory_bytes: int) -> set[int]:
    """As many as fit, evenly spread. The state before step 0 needs none."""
    count = min(steps - 1, memory_bytes // state_bytes)
    return {steps * index // (count + 1) for index in range(1, count + 1)}


def train(
    task: Task,
    carried: Carried | None,
    learner: Learner | None = None,
    keep: Collection[int] = (),
    watch: Callable[[int, Step], None] = lambda step, record: None,
) -> Finished:
    """`keep` names the steps to checkpoint. `watch` sees each step, and may stop the job by raising."""
    learner = learner or Learner()
    state, steps, checkpoints = learner.start(task, carried), list[Step](), {}
    hashes = [hash_groups([state_group(state[part.tensor].rows(part)) for part in task.parts])]
    for step in range(task.spec.work.steps):
        if step in keep:
            checkpoints[step] = copy_state(state, "cpu")
        taken = learner.step(task, state, step)
        if not taken.finite:
            return Finished(task, learner, carried, Trace(root_of(hashes[0]), tuple(steps), ZERO_HASH), hashes)
        steps.append(Step.of(taken))
        hashes.append(taken.states)
        watch(step, steps[-1])

    state = [tensor.to("cpu") for tensor in state]
    pieces, errors = [], []
    for index, part in enumerate(task.parts):
        owed = carried.errors[index] if carried else None
        piece, error = learner.compress(task, part, state[part.tensor].rows(part).weight, owed)
        pieces.append(piece)
        errors.append(error)
    error_hashes = [hash_error(error) for error in errors]
    trace = Trace(root_of(hashes[0]), tuple(steps), root_of(error_hashes))
    after = Carried(digest(trace.encode()), state, errors, hashes[-1], error_hashes)
    return Finished(task, learner, carried, trace, hashes, checkpoints, pack_update(pieces), after)
