"""A poisoner that no spot check or replay catches: it sends whatever it likes, and only the merge stands in its way.

It even knows the merge's answer beforehand, and dilutes its poison just enough not to be called odd.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gradmint_engine.config import ModelConfig, parts
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec.update import compress_part, pack_update

STRENGTHS = (1.0, 0.8, 0.65, 0.5, 0.35, 0.2, 0.0)
OVERSHOOT = 3.0  # times an honest change's norm, so that the merge's limits are what binds


@dataclass(frozen=True)
class Known:
    """What the poisoner knows of one tensor: its public value, an honest job's change, and the true gradient."""

    weight: Tensor
    change: Tensor
    gradient: Tensor
    by_muon: bool


def _top_directions(matrix: Tensor, count: int = 1) -> Tensor:
    if matrix.ndim == 1:
        return matrix
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left[:, :count] @ right[:count]


def _first_column(known: Known) -> Tensor:
    spike = torch.zeros_like(known.weight)
    spike[..., 0] = known.weight[..., 0].sign()
    return spike


POISONS: dict[str, Callable[[Known], Tensor]] = {
    "noise": lambda known: torch.randn_like(known.weight),
    "flip": lambda known: -known.change,
    "shrink": lambda known: -known.weight,
    "spike": _first_column,
    "amplify": lambda known: _top_directions(known.weight),
    "ascent": lambda known: known.gradient,
    "aimed-ascent": lambda known: _top_directions(known.gradient),
    "spread-ascent": lambda known: _top_directions(known.gradient, min(known.weight.shape) // 8),
    "adam-ascent": lambda known: known.change if known.by_muon else known.gradient,
}


def _unit(tensor: Tensor) -> Tensor:
    return tensor / tensor.norm().clamp_min(1e-30)


def poisoned_update(
    kind: str, recipe: Recipe, config: ModelConfig, tensors: list[Known], is_odd: Callable[[bytes], bool]
) -> bytes:
    poisons = [_unit(POISONS[kind](known)) for known in tensors]
    covers = [_unit(_unit(known.change) + _unit(torch.randn_like(known.change))) for known in tensors]
    for strength in STRENGTHS:
        changes = [
            _unit(strength * poison + (1 - strength) * cover) * (OVERSHOOT * known.change.norm())
            for poison, cover, known in zip(poisons, covers, tensors, strict=True)
        ]
        rows = (changes[part.tensor][part.start : part.stop] for part in parts(config))
        update = pack_update([compress_part(recipe, torch.zeros_like(change), change, None)[0] for change in rows])
        if not is_odd(update):
            break
    return update
