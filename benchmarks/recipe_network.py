"""A whole run in one process: the product's own jobs and merges, with no chain, audits or transport."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import torch
from recipe_poisons import Known, poisoned_update
from torch import Tensor

from gradmint_cli.runs.trial import local_job
from gradmint_engine.config import parameter_count, tensor_specs
from gradmint_protocol.draws import drawn_step
from gradmint_protocol.hashing import Hash, derive
from gradmint_training.job import Carried, Finished, train
from gradmint_training.merge import Contribution, Merged, apply_merge, merge
from gradmint_training.opening import open_job
from gradmint_training.task import Task, Workshop

CURRENT_MODEL = Hash(b"\x01" * 32)
OPENED_JOBS = 4  # of each round


@dataclass
class Outcome:
    """Sizes are in bytes: an update, the download and a few openings, for each round."""

    weights: list[Tensor]
    sizes: dict[str, list[int]] = field(default_factory=lambda: {"update": [], "download": [], "opening": []})
    honest_called_odd: int = 0


def tasks(
    workshop: Workshop, weights: list[Tensor], round_: int, miners: int, carried: Sequence[Carried | None] = ()
) -> Iterator[Task]:
    workshop.held = CURRENT_MODEL, weights
    for miner, before in enumerate(carried or [None] * miners):
        yield Task(workshop, local_job(workshop.spec, CURRENT_MODEL, round_, miner, miners, before))


def _known(job: Finished) -> list[Known]:
    task, engine = job.task, job.task.engine
    batches = torch.cat([task.batches(step) for step in range(min(8, task.spec.work.steps))])
    gradient = engine.gradient([engine.view(weight) for weight in task.public], batches, 1, 0).tensors
    return [
        Known(weight, state.weight - weight, slope.cpu(), spec.optimiser == "muon")
        for spec, weight, state, slope in zip(
            tensor_specs(engine.config), task.public, job.after.state, gradient, strict=True
        )
    ]


def _merged(workshop: Workshop, outer: bytes | None, round_: int, updates: list[bytes]) -> Merged:
    spec, given = workshop.spec, [Contribution(1, partial(bytes, update)) for update in updates]
    return merge(spec.recipe, workshop.config, outer, given)


def _is_odd(workshop: Workshop, others: list[bytes], update: bytes) -> bool:
    return len(others) in _merged(workshop, None, 0, [*others, update]).odd


def network(workshop: Workshop, first: list[Tensor], miners: int, poison: str | None = None) -> Outcome:
    """With a poison, the last miner sends it."""
    spec, config, outcome, outer = workshop.spec, workshop.config, Outcome(first), None
    for round_ in range(spec.work.rounds):
        if round_ % spec.work.stint_jobs == 0:
            carried: list[Carried | None] = [None] * miners
        updates = []
        for miner, task in enumerate(tasks(workshop, outcome.weights, round_, miners, carried)):
            draw = derive("benchmark", round_, miner) if miner < OPENED_JOBS else None
            job = train(task, carried[miner], keep={drawn_step(draw, spec.work.steps)} if draw else ())
            if job.update is None:
                raise SystemExit(f"a job diverged in round {round_}; lower the learning rates")
            carried[miner] = job.after
            updates.append(job.update)
            if draw:
                outcome.sizes["opening"].append(len(open_job(job, draw)))
        if poison:
            is_odd = partial(_is_odd, workshop, updates[:-1])
            updates[-1] = poisoned_update(poison, spec.recipe, config, _known(job), is_odd)
        merged = _merged(workshop, outer, round_, updates)
        outcome.weights, outer = apply_merge(config, outcome.weights, merged.download), merged.outer
        outcome.sizes["update"].append(len(updates[0]))
        outcome.sizes["download"].append(len(merged.download))
        outcome.honest_called_odd += len(merged.odd - ({miners - 1} if poison else set()))
    return outcome


def traffic(workshop: Workshop, outcome: Outcome) -> dict[str, float]:
    """Mean bits a parameter a round."""
    return {name: fmean(sizes) * 8 / parameter_count(workshop.config) for name, sizes in outcome.sizes.items()}
