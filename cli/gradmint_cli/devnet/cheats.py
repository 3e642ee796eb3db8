"""Dishonest miners. Each does its best to look honest: its trace hashes whatever it really holds, and it opens that."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradmint_contracts.state import RunState
from gradmint_engine.config import Part
from gradmint_engine.engine import Gradient, StepHashes
from gradmint_engine.hashing import hash_state
from gradmint_engine.state import TensorView
from gradmint_node.courier import Parcel
from gradmint_node.miner import Miner
from gradmint_protocol.hashing import digest
from gradmint_protocol.messages import Job, Seat, Ticket
from gradmint_training.job import Carried, Finished, Learner, State, rows_of
from gradmint_training.task import Task


class Tamperer(Learner):
    """Takes a step in its three stages, so that one of them can be falsified."""

    def gradient(self, task: Task, view: list[TensorView], step: int) -> Gradient:
        return task.engine.gradient(view, task.batches(step), task.job.seat.lanes, task.seed(step))

    def tamper(self, task: Task, state: State, step: int) -> None:
        pass

    def step(self, task: Task, state: State, step: int) -> StepHashes:
        view = self.view(task, state, step)
        hashes = task.engine.apply(state, view, self.gradient(task, view, step), task.rates(step))
        self.tamper(task, state, step)
        return replace(hashes, states=[hash_state(state[part.tensor].rows(part)) for part in task.parts])


class SkipSteps(Tamperer):
    _cheap: tuple[Task, Gradient] | None = None

    def gradient(self, task: Task, view: list[TensorView], step: int) -> Gradient:
        if self._cheap is None or self._cheap[0] is not task:
            self._cheap = task, task.engine.gradient(view, task.batches(0)[:1, :1], 1, task.seed(0) ^ 1)
        return replace(self._cheap[1], tensors=[tensor.clone() for tensor in self._cheap[1].tensors])


class OneStep(SkipSteps):
    def gradient(self, task: Task, view: list[TensorView], step: int) -> Gradient:
        kind = SkipSteps if step == task.spec.work.steps // 2 else Tamperer
        return kind.gradient(self, task, view, step)


class WrongData(Tamperer):
    def gradient(self, task: Task, view: list[TensorView], step: int) -> Gradient:
        return task.engine.gradient(view, task.batches(step).roll(1, -1), task.job.seat.lanes, task.seed(step))


class ZeroJump(Tamperer):
    """Between the two jumps every step is true, and free to compute."""

    def tamper(self, task: Task, state: State, step: int) -> None:
        for index, public in enumerate(task.public):
            if step == task.spec.work.steps - 1:
                state[index] = replace(state[index], weight=public.to(task.engine.device, copy=True))
            elif step == 0:
                state[index] = replace(state[index], weight=torch.zeros_like(state[index].weight))


class FalseView(Tamperer):
    def view(self, task: Task, state: State, step: int) -> list[TensorView]:
        return [task.engine.view(weight) for weight in task.public]


class Perturb(Tamperer):
    def tamper(self, task: Task, state: State, step: int) -> None:
        state[2] = replace(state[2], weight=state[2].weight * (1 + 1e-6))


class LearningRate(Learner):
    def step(self, task: Task, state: State, step: int) -> StepHashes:
        rates = task.rates(step)
        doubled = replace(rates, muon=2 * rates.muon, adam=2 * rates.adam)
        return task.engine.step(state, task.batches(step), task.job.seat.lanes, task.seed(step), doubled)


class ForgedLink(Learner):
    def start(self, task: Task, carried: Carried | None) -> State:
        state = super().start(task, carried)
        is_last = task.job.round == task.job.seat.last_round
        return [replace(tensor, momentum=tensor.momentum + 1e-4) for tensor in state] if carried or is_last else state


class Noise(Learner):
    def compress(self, task: Task, part: Part, weight: Tensor, error: Tensor | None) -> tuple[bytes, Tensor]:
        public = rows_of(task.public, part)
        return super().compress(task, part, public + torch.randn_like(public) * (weight - public).abs().mean(), error)


class FlipSign(Learner):
    def compress(self, task: Task, part: Part, weight: Tensor, error: Tensor | None) -> tuple[bytes, Tensor]:
        return super().compress(task, part, 2 * rows_of(task.public, part) - weight, error)


class Copier(Miner):
    """Updates are private until the seal, so it stands in for a friend who hands one over by training that job."""

    def job(self, state: RunState, seat: Seat) -> Job:
        self._own = super().job(state, seat)
        other = next((each for each in self.view.book(state).roster if each.miner != seat.miner), None)
        return self._own.but(seat=seat.but(shard=other.shard if other else seat.shard + 1))

    def commit(self, finished: Finished) -> Parcel:
        finished.task.batches(0)  # fixes the peer's shard, for any steps that an opening recomputes
        finished.task.job = self._own
        return super().commit(finished)


class Abandoner(Miner):
    def enrol(self, state: RunState, seat: Seat | None, finished: Finished | None) -> Ticket:
        leaves = self.history.number("committed") > 0
        return super().enrol(state, seat, finished).but(leaves=leaves).signed(self.key)


class Equivocator(Miner):
    def commit(self, finished: Finished) -> Parcel:
        parcel = super().commit(finished)
        other = parcel.commitments[0].but(trace=digest(b"another trace")).signed(self.key)
        return Parcel([*parcel.commitments, other], [*parcel.blobs, b"another trace"], parcel.open)


class Withholder(Miner):
    def commit(self, finished: Finished) -> Parcel:
        return replace(super().commit(finished), open=lambda draw: None)


class Stale(Miner):
    def commit(self, finished: Finished) -> Parcel:
        parcel = super().commit(finished)
        commitment, job = parcel.commitments[0], finished.task.job
        runs = job.run.but(number=job.run.number + 1), job.run.but(chain=job.run.chain + 1)
        elsewhere = [job.but(round=job.round - 1), *(job.but(run=run) for run in runs)][job.round % 3]
        return replace(parcel, commitments=[commitment.but(job=elsewhere).signed(self.key).but(job=job)])


MINERS: dict[str, Any] = {
    "skip-steps": partial(Miner, learner=SkipSteps()),
    "wrong-data": partial(Miner, learner=WrongData()),
    "copy": Copier,
    "noise": partial(Miner, learner=Noise()),
    "flip-sign": partial(Miner, learner=FlipSign()),
    "one-step": partial(Miner, learner=OneStep()),
    "zero-jump": partial(Miner, learner=ZeroJump()),
    "false-view": partial(Miner, learner=FalseView()),
    "learning-rate": partial(Miner, learner=LearningRate()),
    "perturb": partial(Miner, learner=Perturb()),
    "forged-link": partial(Miner, learner=ForgedLink()),
    "abandon": partial(Abandoner, learner=OneStep()),
    "two-commitments": Equivocator,
    "withhold": partial(Withholder, learner=SkipSteps()),
    "stale": Stale,
}
