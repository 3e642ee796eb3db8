"""Adding updates up so that no sender outweighs its size, and no order or grouping changes a bit.

Each pass loads one update at a time, and can be shared out: `survey` each update, take the `bounds` of all surveys,
`combine` the `partial_sum`s of any slices, and ask for each update's `agreement` with the result.

Each block is scaled down until three measures are within their size-weighted medians: its step, which bounds any one
weight; its norm; and its stretch (largest singular value). Muon spreads an honest change over all directions, so
without the last a poisoner could put a whole block's norm into one of them and outweigh everyone there.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from gradmint_engine.config import ModelConfig
from gradmint_protocol.errors import BadInput
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec.blocks import Floats, blocks
from gradmint_training.codec.update import TOP_LEVEL, Change, read_update

SUM_BITS = 30  # a sum reaches 2^30 only if every sender moves one weight as far as it may
PROBES = 4
PROBE_PASSES = 6
PROBE_TOP = 63  # keeps a squared image within int64


@dataclass(frozen=True)
class Contribution:
    """A job's size, and a way to get its update. `load` is called once in each pass."""

    size: int
    load: Callable[[], bytes]


@dataclass(frozen=True)
class Survey:
    """An update that decodes, with three rows of measures: each block's step, norm and stretch."""

    update: Contribution
    measures: Floats


@dataclass(frozen=True)
class Bounds:
    """A round's total size, and the medians of its measures."""

    size: int
    medians: Floats

    @cached_property
    def units(self) -> Floats:
        """For each block, the change in a weight that 1 stands for in a sum."""
        return self.medians[0] * np.float32(TOP_LEVEL / 2**SUM_BITS)

    def multipliers(self, survey: Survey) -> list[int]:
        """What a level of 1 adds to each block's sum, once clipped and weighted by its sender's share of the size."""
        measures, medians = survey.measures.astype(np.float64), self.medians.astype(np.float64)
        kept = np.divide(medians, measures, out=np.ones_like(medians), where=measures > medians).min(axis=0)
        return [int(whole) * survey.update.size // self.size for whole in measures[0] * kept / self.units]


@dataclass(frozen=True)
class Sum:
    blocks: list[NDArray[np.int32]]

    @cached_property
    def squares(self) -> list[int]:
        halves = ((block >> 15, block & 0x7FFF) for block in self.blocks)
        return [(_dot(high, high) << 30) + (_dot(high, low) << 16) + _dot(low, low) for high, low in halves]


def _dot(first: NDArray, second: NDArray) -> int:
    return int(np.einsum("i,i", first, second, dtype=np.int64))


def _squared_levels(change: Change) -> int:
    return _dot(change.entries.levels, change.entries.levels)


def _stretch(change: Change, seed: bytes) -> float:
    """The largest singular value of a block's levels, from below, by power iteration from a few random probes.

    Levels and probes are small whole numbers, so the products are exact in whatever order they are summed.
    """
    matrix = change.entries.dense(change.block.count).reshape(-1, change.block.columns).astype(np.float64)
    images = np.frombuffer(blake3(seed).digest(PROBES * len(matrix)), np.int8).astype(np.float64).reshape(PROBES, -1)
    for _ in range(PROBE_PASSES):
        probes = np.rint(images * PROBE_TOP / np.abs(images).max(axis=1, keepdims=True).clip(min=1))
        images, matrix = probes @ matrix, matrix.T
    pairs = zip(images.astype(np.int64), probes.astype(np.int64), strict=True)
    return math.sqrt(max(_dot(image, image) / max(1, _dot(probe, probe)) for image, probe in pairs))


def survey(recipe: Recipe, config: ModelConfig, update: Contribution) -> Survey | None:
    """None if the update doesn't decode."""
    if update.size < 1:
        raise BadInput(f"a job's size must be at least 1, not {update.size}")
    data = update.load()
    seed = blake3(data).digest()  # so that no update can be built to hide from its probes
    try:
        measures = [
            (change.step, change.step * math.sqrt(_squared_levels(change)), change.step * _stretch(change, seed))
            for change in read_update(recipe, config, data)
        ]
    except BadInput:
        return None
    return Survey(update, np.array(measures, np.float32).T)


def weighted_median(values: NDArray, sizes: Sequence[int]) -> NDArray:
    """Along the first axis, the least value that at least half of the size does not exceed."""
    order = np.argsort(values, axis=0)
    reached = 2 * np.cumsum(np.array(sizes, np.int64)[order], axis=0) >= sum(sizes)
    return np.take_along_axis(values, np.take_along_axis(order, reached.argmax(axis=0, keepdims=True), 0), 0)[0]


def bounds(surveys: Sequence[Survey]) -> Bounds:
    sizes = [each.update.size for each in surveys]
    return Bounds(sum(sizes), weighted_median(np.stack([each.measures for each in surveys]), sizes))


def _changes(recipe: Recipe, config: ModelConfig, limits: Bounds, survey: Survey) -> Iterable[tuple[Change, int]]:
    return zip(read_update(recipe, config, survey.update.load()), limits.multipliers(survey), strict=True)


def partial_sum(recipe: Recipe, config: ModelConfig, limits: Bounds, surveys: Iterable[Survey]) -> Sum:
    """These updates' share of the mean. `limits` are the bounds of all the round's surveys, these among them."""
    total = Sum([np.zeros(block.count, np.int32) for block in blocks(config)])
    for each in surveys:
        for summed, (change, multiplier) in zip(total.blocks, _changes(recipe, config, limits, each), strict=True):
            np.add.at(summed, change.entries.positions, change.entries.levels.astype(np.int32) * np.int32(multiplier))
    return total


def combine(sums: Iterable[Sum]) -> Sum:
    """Takes one sum at a time, so they may arrive lazily."""
    remaining = iter(sums)
    total = Sum([block.copy() for block in next(remaining).blocks])
    for each in remaining:
        for block, added in zip(total.blocks, each.blocks, strict=True):
            block += added
    return total


def agreement(recipe: Recipe, config: ModelConfig, limits: Bounds, total: Sum, survey: Survey) -> float:
    """The cosine between an update in `total` and the sum of the others, averaged over the blocks by their length."""
    weighted, changes = 0.0, _changes(recipe, config, limits, survey)
    for summed, square, (change, multiplier) in zip(total.blocks, total.squares, changes, strict=True):
        own, with_all = _squared_levels(change), _dot(change.entries.levels, summed[change.entries.positions])
        others = square - 2 * multiplier * with_all + multiplier * multiplier * own
        if own and others:
            weighted += len(summed) * (with_all - multiplier * own) / math.sqrt(own * others)
    return weighted / sum(map(len, total.blocks))
