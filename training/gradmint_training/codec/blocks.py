"""Blocks: groups of a part's rows, each with its own scale and code, so that working memory stays small."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gradmint_engine.config import ModelConfig, parts, tensor_specs
from gradmint_training.codec.wire import HUGE, TINY

BLOCK_ELEMENTS = 2**20

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Block:
    """`span` counts through the whole tensor, row after row. A gain has one column."""

    tensor: int
    span: slice
    columns: int

    @property
    def count(self) -> int:
        return self.span.stop - self.span.start

    @property
    def rows(self) -> int:
        return self.count // self.columns


def spans(shape: Sequence[int], first_row: int = 0) -> list[slice]:
    """The fewest nearly equal groups of rows that fit in a block each."""
    rows, columns = shape[0], math.prod(shape[1:])
    pieces = -(-rows // max(1, BLOCK_ELEMENTS // columns))
    edges = ((first_row + rows * index // pieces) * columns for index in range(pieces + 1))
    return [slice(*ends) for ends in pairwise(edges)]


def blocks_by_part(config: ModelConfig) -> list[list[Block]]:
    specs, found = tensor_specs(config), []
    for part in parts(config):
        row = specs[part.tensor].shape[1:]
        within = spans((part.stop - part.start, *row), part.start)
        found.append([Block(part.tensor, span, math.prod(row)) for span in within])
    return found


def blocks(config: ModelConfig) -> list[Block]:
    return [block for part in blocks_by_part(config) for block in part]


def flat(tensor: Tensor) -> NDArray:
    """Shares memory with a contiguous tensor on the CPU."""
    return tensor.detach().cpu().reshape(-1).numpy()


def tame(values: Floats, least: float = TINY, most: float = HUGE) -> Floats:
    """Bound the values and zero the tiny ones, in place, so that it can't matter whether denormals are flushed."""
    values.clip(-most, most, out=values)
    values.view(np.int32)[:] *= np.abs(values) >= least
    return values
