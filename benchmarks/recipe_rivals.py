"""What the recipe is measured against, in ordinary bfloat16 PyTorch, on the same sequences and schedule."""

import torch
from recipe_network import tasks
from torch import Tensor

from gradmint_engine.baseline import Baseline
from gradmint_engine.config import OptimiserConfig
from gradmint_training.task import Workshop

TILE, KEPT, ERROR_DECAY = 64, 128, 0.95


def _model(workshop: Workshop, weights: list[Tensor], dtype: torch.dtype = torch.bfloat16) -> Baseline:
    length, device = workshop.spec.work.sequence_length, workshop.engine.device
    return Baseline(workshop.config, OptimiserConfig(), weights, length, device, dtype, dtype == torch.bfloat16)


@torch.no_grad()
def held_out_loss(workshop: Workshop, weights: list[Tensor], text: bytes) -> float:
    """In float32, as an exported model would be scored."""
    tokens, length = torch.tensor(list(text)), workshop.spec.work.sequence_length
    rows, model = tokens.unfold(0, length + 1, length), _model(workshop, weights, torch.float32)
    return sum(float(model.loss(batch)) * len(batch) for batch in rows.split(max(1, 4096 // length))) / len(rows)


def _adamw(model: Baseline) -> torch.optim.AdamW:
    groups = [
        {"params": [weight for weight in model.weights if weight.ndim == dimensions], "weight_decay": decay}
        for dimensions, decay in ((2, 0.1), (1, 0.0))
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)


def _step(model: Baseline, optimiser: torch.optim.AdamW, batch: Tensor, rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = rate
    model.loss(batch).backward()
    torch.nn.utils.clip_grad_norm_(model.weights, 1.0, foreach=True)
    optimiser.step()
    optimiser.zero_grad()


def _rate(workshop: Workshop, peak: float, round_: int, step: int) -> float:
    work, recipe = workshop.spec.work, workshop.spec.recipe.but(adam_rate=peak)
    return recipe.rates(round_ * work.steps + step, work.rounds * work.steps)[1]


def one_machine(workshop: Workshop, first: list[Tensor], miners: int, rate: float) -> list[Tensor]:
    """AdamW whose batch is all the miners' batches of a step together."""
    work, model = workshop.spec.work, _model(workshop, first)
    optimiser = _adamw(model)
    for round_ in range(work.rounds):
        jobs = list(tasks(workshop, first, round_, miners))
        for step in range(work.steps):
            batch = torch.cat([job.batches(step)[0] for job in jobs])
            _step(model, optimiser, batch, _rate(workshop, rate, round_, step))
    return [weight.detach() for weight in model.weights]


def _sparse(change: Tensor) -> Tensor:
    """The largest of each square tile, on four levels. Gains are sent whole."""
    if change.ndim == 1:
        return change.clone()
    tiles = change.unflatten(1, (-1, TILE)).unflatten(0, (-1, TILE)).transpose(1, 2).flatten(2)
    magnitudes, places = tiles.abs().topk(KEPT)
    halves = magnitudes.unflatten(-1, (2, -1)).mean(-1).repeat_interleave(KEPT // 2, -1)
    sent = torch.zeros_like(tiles).scatter_(-1, places, halves) * tiles.sign()
    return sent.unflatten(2, (TILE, TILE)).transpose(1, 2).reshape(change.shape)


def sparse_loco(
    workshop: Workshop, first: list[Tensor], miners: int, rate: float, outer_rate: float, by_senders: bool
) -> list[Tensor]:
    """Local AdamW and top-k with error feedback. State is carried through the whole run, and the download is exact.

    `by_senders` divides each coordinate by how many miners sent it, rather than by all of them.
    """
    work, model = workshop.spec.work, _model(workshop, first)
    live = [weight.detach() for weight in model.weights]
    public = [weight.clone() for weight in live]
    states = [(_adamw(model), [torch.zeros_like(weight) for weight in public]) for _ in range(miners)]
    for round_ in range(work.rounds):
        updates = []
        for job, (optimiser, errors) in zip(tasks(workshop, first, round_, miners), states, strict=True):
            torch._foreach_copy_(live, public)
            for step in range(work.steps):
                _step(model, optimiser, job.batches(step)[0], _rate(workshop, rate, round_, step))
            for error, end, start in zip(errors, live, public, strict=True):
                error.mul_(ERROR_DECAY).add_(end - start)
            updates.append([_sparse(error) for error in errors])
            torch._foreach_sub_(errors, updates[-1])
        for weight, sent in zip(public, map(torch.stack, zip(*updates, strict=True)), strict=True):
            weight += outer_rate * sent.sum(0) / (sent.count_nonzero(0).clamp_min(1) if by_senders else miners)
    return public
