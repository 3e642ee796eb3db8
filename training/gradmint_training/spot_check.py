"""Recomputes one step of a job from its opening.

First everything opened is matched against the trace; what doesn't match proves nothing, and only raises a doubt. Then
the step is recomputed from values that the miner committed to, so a different result is proof of fraud.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gradmint_engine.config import tensor_specs
from gradmint_engine.engine import Gradient
from gradmint_engine.hashing import hash_gradient, hash_groups, hash_state, hash_view, view_group
from gradmint_engine.state import TensorState, TensorView
from gradmint_protocol.draws import drawn_step
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH, Hash, derive
from gradmint_protocol.messages import Commitment, Opening
from gradmint_protocol.reports import Doubt
from gradmint_training.codec.update import unpack_update, update_limit
from gradmint_training.job import Learner, hash_error, rows_of
from gradmint_training.opening import Item, Opened, Place, opening_limit, read_opening
from gradmint_training.task import Task, Workshop
from gradmint_training.trace import Trace, root_of

# The root mean square of an Adam step, and of a Muon step times the root of its row's length, in learning rates.
LONGEST_STEP = 2.0
LOSS_FACTOR, LOSS_MARGIN = 1.5, 1.0


@dataclass(frozen=True)
class Finding:
    """`fraud` says which bits differ. With neither it nor a doubt, the work passed."""

    fraud: str | None = None
    doubt: Doubt | None = None
    proof: Hash = ZERO_HASH
    jobs: int = 1  # how many a replay went through


def audit_proof(tensors: list[Tensor], auditor: str) -> Hash:
    """Only someone who holds the raw bytes can compute it, and no other auditor can copy it."""
    return Hash(hash_gradient(tensors, key=derive("auditor", auditor)))


def spot_check(
    workshop: Workshop, commitment: Commitment, opening: Opening, auditor: str, public_loss: float | None = None
) -> Finding:
    task, spec = Task(workshop, commitment.job), workshop.spec
    step = drawn_step(opening.draw, spec.work.steps)
    if commitment.update == ZERO_HASH:
        return Finding(doubt=Doubt.DIVERGED)
    contents = workshop.fetch(opening.contents, opening_limit(spec, workshop.config, task.job, opening.draw))
    update = workshop.fetch(commitment.update, update_limit(spec.recipe, workshop.config))
    trace = workshop.trace(commitment.trace)
    earlier = workshop.trace(task.job.seat.previous) if task.job.seat.previous != ZERO_HASH else None
    try:
        opened, pieces = read_opening(task, opening.draw, contents, update), unpack_update(workshop.config, update)
    except BadInput:
        return Finding(doubt=Doubt.NO_OPENING)
    views = hash_groups([view_group(opened.view[part.tensor].rows(part)) for part in task.parts])
    if trace is None or not _matches_trace(task, trace, earlier, step, opened, views):
        return Finding(doubt=Doubt.NO_OPENING)

    claimed = trace.steps[step]
    gradient = task.engine.gradient(opened.view, task.batches(step), task.job.seat.lanes, task.seed(step))
    if not gradient.finite or (gradient.loss, hash_gradient(gradient.tensors)) != (claimed.loss, claimed.gradient):
        return Finding(fraud=f"the gradient of step {step} is not the one committed to")
    for item, tensors in opened.items:
        if fault := _recompute(task, step, gradient, opened, views, pieces, item, tensors):
            return Finding(fraud=f"{tensor_specs(workshop.config)[item.part.tensor].name}: {fault}")

    doubt = None
    if _moved_too_far(task, step, opened.view):
        doubt = Doubt.MOVED
    elif public_loss is not None and gradient.loss > LOSS_FACTOR * public_loss + LOSS_MARGIN:
        doubt = Doubt.LOSS
    return Finding(doubt=doubt, proof=audit_proof(gradient.tensors, auditor))


def _matches_trace(
    task: Task, trace: Trace, earlier: Trace | None, step: int, opened: Opened, views: list[bytes]
) -> bool:
    steps, lists = task.spec.work.steps, opened.lists
    if len(trace.steps) != steps or (earlier is None and task.job.seat.previous != ZERO_HASH):
        return False
    roots = [trace.start, *(trace.states_before(at) for at in (step, step + 1, steps)), trace.errors]
    if earlier:
        roots += [earlier.states_before(len(earlier.steps)), earlier.errors]
    for hashes, root in zip([views, *lists], [trace.steps[step].views, *roots], strict=False):
        if len(hashes) != len(task.parts) or root_of(hashes) != root:
            return False
    states = {Place.STEP: lists.before, Place.START: lists.carried, Place.END: lists.last}
    for item, tensors in opened.items:
        if tensors and hash_state(item.state(tensors)) != states[item.place][item.index]:
            return False
        error = _carried_error(item, tensors)
        if error is not None and hash_error(error) != lists.carried_errors[item.index]:
            return False
    return True


def _carried_error(item: Item, tensors: list[Tensor]) -> Tensor | None:
    return tensors[-1] if len(tensors) > 2 + item.has_variance else None


def _recompute(
    task: Task,
    step: int,
    gradient: Gradient,
    opened: Opened,
    views: list[bytes],
    pieces: list[bytes],
    item: Item,
    tensors: list[Tensor],
) -> str | None:
    part, index, lists, engine = item.part, item.index, opened.lists, task.engine
    public = rows_of(task.public, part)
    state = item.state(tensors or [torch.zeros_like(public)] * 3)
    if item.place is Place.START:
        if hash_state(TensorState(public, state.momentum, state.variance)) != lists.start[index]:
            return "the first state is not the public model with the moments of the job before"
    elif item.place is Place.STEP:
        if hash_view(engine.view(state.weight)) != views[index]:
            return f"the view of step {step} is not the state's"
        advanced = engine.advance(part, state, rows_of(gradient.tensors, part), task.rates(step))
        if hash_state(advanced) != lists.after[index]:
            return f"the state after step {step} does not follow from the one before"
    else:
        try:
            piece, error = Learner().compress(task, part, state.weight, _carried_error(item, tensors))
        except BadInput:
            return "the last state is not finite"
        if piece != pieces[index] or hash_error(error) != lists.errors[index]:
            return "the update is not the one that the last state gives"
    return None


def _moved_too_far(task: Task, step: int, view: list[TensorView]) -> bool:
    """Not exact, and needn't be: it can only hold a job for a replay."""
    rates, decay = [task.rates(earlier) for earlier in range(step)], task.spec.recipe.weight_decay
    for spec, seen, public in zip(tensor_specs(task.workshop.config), view, task.public, strict=True):
        travelled = sum(getattr(rate, spec.optimiser) for rate in rates)
        reach = LONGEST_STEP / math.sqrt(spec.shape[1]) if spec.optimiser == "muon" else LONGEST_STEP
        allowed = travelled * (reach + decay * _rms(public))
        weight = seen.values.float()
        if seen.scales is not None:
            weight *= seen.scales[:, None]
            allowed += _rms(public.abs().amax(1)) / 127
        if _rms(weight.sub_(public)) > allowed:
            return True
    return False


def _rms(tensor: Tensor) -> float:
    return float(tensor.norm()) / math.sqrt(tensor.numel())
