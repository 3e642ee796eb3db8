"""Adding updates up so that no sender outweighs its size, and no order or grouping changes a bit.

Each pass loads one update at a time, and can be shared out: `survey` each update, take the `bounds` of all surveys,
`combine` the `partial_sum`s of any slices, and ask for each update's `agreement` with the result.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gradmint_engine.config import ModelConfig
from gradmint_protocol.errors import BadInput
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec.blocks import blocks
from gradmint_training.codec.update import TOP_LEVEL, Change, read_update

STEP_LIMIT = 2  # times the median step
SUM_BITS = 30  # a sum reaches 2^30 only if every sender moves one weight as far as it may


@dataclass(frozen=True)
class Contribution:
    """A job's size, and a way to get its update. `load` is called once in each pass."""

    size: int
    load: Callable[[], bytes]


@dataclass(frozen=True)
class Survey:
    """The Euclidean norm and the step of each block, for an update or as the medians of many, and their size."""

    size: int
    norms: NDArray[np.float32]
    steps: NDArray[np.float32]

    def unit(self, block: int) -> float:
        """The change in a weight that 1 stands for, in a sum within these bounds."""
        return float(self.steps[block]) * (STEP_LIMIT * TOP_LEVEL) / 2**SUM_BITS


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
    return int(np.square(change.entries.levels).sum(dtype=np.int32))


def _norm(change: Change) -> float:
    return float(np.float32(change.step * math.sqrt(_squared_levels(change))))


def survey(recipe: Recipe, config: ModelConfig, update: Contribution) -> Survey | None:
    """None if the update doesn't decode."""
    if update.size < 1:
        raise BadInput(f"a job's size must be at least 1, not {update.size}")
    data = update.load()
    try:
        found = [(_norm(change), change.step) for change in read_update(recipe, config, data)]
    except BadInput:
        return None
    return Survey(update.size, *np.array(found, np.float32).T)


def weighted_median(values: NDArray, sizes: Sequence[int]) -> NDArray:
    """Along the first axis, the least value that at least half of the size does not exceed."""
    order = np.argsort(values, axis=0)
    reached = 2 * np.cumsum(np.array(sizes, np.int64)[order], axis=0) >= sum(sizes)
    return np.take_along_axis(values, np.take_along_axis(order, reached.argmax(axis=0, keepdims=True), 0), 0)[0]


def bounds(surveys: Sequence[Survey]) -> Survey:
    sizes = [each.size for each in surveys]
    norms, steps = np.stack([each.norms for each in surveys]), np.stack([each.steps for each in surveys])
    return Survey(sum(sizes), weighted_median(norms, sizes), weighted_median(steps, sizes))


def _multiplier(limits: Survey, block: int, change: Change, size: int) -> int:
    """What each of a block's levels adds to the sum, once clipped and weighted by its share of the size."""
    norm, most = _norm(change), float(limits.norms[block])
    step = min(change.step * most / norm if norm > most else change.step, STEP_LIMIT * float(limits.steps[block]))
    return int(step / limits.unit(block)) * size // limits.size


def partial_sum(recipe: Recipe, config: ModelConfig, limits: Survey, updates: Iterable[Contribution]) -> Sum:
    """These updates' share of the mean. `limits` are the bounds of all the round's surveys, these among them."""
    total = Sum([np.zeros(block.count, np.int32) for block in blocks(config)])
    for update in updates:
        for block, change in enumerate(read_update(recipe, config, update.load())):
            added = change.entries.levels.astype(np.int32) * np.int32(_multiplier(limits, block, change, update.size))
            np.add.at(total.blocks[block], change.entries.positions, added)
    return total


def combine(sums: Iterable[Sum]) -> Sum:
    """Takes one sum at a time, so they may arrive lazily."""
    remaining = iter(sums)
    total = Sum([block.copy() for block in next(remaining).blocks])
    for each in remaining:
        for block, added in zip(total.blocks, each.blocks, strict=True):
            block += added
    return total


def agreement(recipe: Recipe, config: ModelConfig, limits: Survey, total: Sum, update: Contribution) -> float:
    """The cosine between an update in `total` and the sum of the others, averaged over the blocks by their length."""
    weighted = 0.0
    for block, change in enumerate(read_update(recipe, config, update.load())):
        summed, multiplier = total.blocks[block], _multiplier(limits, block, change, update.size)
        own, with_all = _squared_levels(change), _dot(change.entries.levels, summed[change.entries.positions])
        others = total.squares[block] - 2 * multiplier * with_all + multiplier * multiplier * own
        if own and others:
            weighted += len(summed) * (with_all - multiplier * own) / math.sqrt(own * others)
    return weighted / sum(map(len, total.blocks))
