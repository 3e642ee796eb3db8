"""From a round's updates to the next public model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gradmint_engine.config import ModelConfig, tensor_specs
from gradmint_engine.optimisers import TINY, WEIGHT_LIMIT
from gradmint_engine.state import check_count, check_tensor
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec import download as codec
from gradmint_training.codec import wire
from gradmint_training.codec.blocks import blocks, flat, tame
from gradmint_training.pooling import (
    Bounds,
    Contribution,
    Sum,
    agreement,
    bounds,
    combine,
    partial_sum,
    survey,
    weighted_median,
)

__all__ = ["Contribution", "Merged", "apply_merge", "combine", "merge", "merge_limit", "outer_limit", "partial_sum"]

# An update is odd if its agreement is this far below both zero and the median, so most of the size never is.
ODD_MARGIN = 0.05


@dataclass(frozen=True)
class Merged:
    """`download` is None if nothing was merged. `odd` holds the indices of the updates that were left out."""

    download: bytes | None
    outer: bytes | None
    odd: frozenset[int]


def merge(recipe: Recipe, config: ModelConfig, outer: bytes | None, updates: Sequence[Contribution]) -> Merged:
    """`outer` is what the merge before left, or None.

    The outer step is the same in every round: the schedule acts through the miners' learning rates.
    """
    surveys = {index: found for index, update in enumerate(updates) if (found := survey(recipe, config, update))}

    def pool() -> tuple[Bounds, Sum]:
        limits = bounds(list(surveys.values()))
        return limits, partial_sum(recipe, config, limits, surveys.values())

    if not surveys:
        return Merged(None, outer, frozenset(range(len(updates))))
    limits, total = pool()
    cosines = {index: agreement(recipe, config, limits, total, each) for index, each in surveys.items()}
    if odd := outliers(cosines, [update.size for update in updates]):
        for index in odd:
            del surveys[index]
        del total
        limits, total = pool()
    return Merged(*step_model(recipe, outer, limits, total), frozenset(range(len(updates))).difference(surveys))


def outliers(cosines: Mapping[int, float], sizes: Sequence[int]) -> list[int]:
    """Which updates are odd, given the agreement of each that decodes and the size of all."""
    if len(cosines) <= 2:  # of two that disagree, neither is the odd one
        return []
    typical = float(weighted_median(np.array(list(cosines.values())), [sizes[index] for index in cosines]))
    return [index for index, cosine in cosines.items() if cosine < min(0.0, typical) - ODD_MARGIN]


def step_model(recipe: Recipe, outer: bytes | None, limits: Bounds, total: Sum) -> tuple[bytes, bytes]:
    """The round's download, and the outer state that it leaves."""
    moves, states = zip(*_outer_step(recipe, outer, limits, total), strict=True)
    return wire.pack(codec.DOWNLOAD_HEADER, moves), wire.pack(codec.OUTER_HEADER, states)


def _outer_step(recipe: Recipe, outer: bytes | None, limits: Bounds, total: Sum) -> Iterator[tuple[bytes, bytes]]:
    """Nesterov's momentum over the mean update: each block's move and its new carried state."""
    frames = None if outer is None else wire.unpack(codec.OUTER_HEADER, outer, len(total.blocks), "outer state")
    rate, momentum = np.float32(recipe.outer_rate), np.float32(recipe.outer_momentum)
    for block, summed in enumerate(total.blocks):
        zeros = np.zeros(len(summed), np.float32)
        before = codec.Carried(zeros, zeros) if frames is None else codec.decode_carried(frames[block], len(summed))
        average = summed.astype(np.float32) * np.float32(limits.units[block])
        velocity = tame(before.velocity * momentum + average)
        move, owed = codec.encode_move(tame((velocity * momentum + average) * rate + before.owed))
        yield move, codec.encode_carried(codec.Carried(velocity, owed))


def apply_merge(config: ModelConfig, weights: Sequence[Tensor], download: bytes) -> list[Tensor]:
    """The next public weights, on the CPU and within the engine's range."""
    specs, layout = tensor_specs(config), blocks(config)
    frames = wire.unpack(codec.DOWNLOAD_HEADER, download, len(layout), "merge")
    check_count("the list of weights", weights, len(specs))
    for spec, weight in zip(specs, weights, strict=True):
        check_tensor(spec.name, weight, spec.shape)
    moved = [weight.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for weight in weights]
    for block, frame in zip(layout, frames, strict=True):
        values = flat(moved[block.tensor])[block.span]
        values += codec.decode_move(frame, block.count)
        tame(values, TINY, WEIGHT_LIMIT)
    return moved


def merge_limit(config: ModelConfig) -> int:
    return wire.packed_limit(codec.move_limit(block.count) for block in blocks(config))


def outer_limit(config: ModelConfig) -> int:
    return wire.packed_limit(codec.carried_size(block.count) for block in blocks(config))
