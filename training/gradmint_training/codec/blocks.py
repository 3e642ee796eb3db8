"""Blocks: stretches of a part's weights, each with its own scale and code, so that working memory stays small."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradmint_engine.arithmetic import total
from gradmint_engine.config import ModelConfig, parts, tensor_specs
from gradmint_training.codec.wire import HUGE, TINY

BLOCK_ELEMENTS = 2**20

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Block:
    """`span` counts through the whole tensor, row after row."""

    tensor: int
    span: slice
    gain: bool

    @property
    def count(self) -> int:
        return self.span.stop - self.span.start


def spans(count: int, offset: int = 0) -> list[slice]:
    """The fewest nearly equal stretches that fit in a block each."""
    pieces = -(-count // BLOCK_ELEMENTS)
    return [slice(*ends) for ends in pairwise(offset + count * index // pieces for index in range(pieces + 1))]


def blocks_by_part(config: ModelConfig) -> list[list[Block]]:
    specs, found = tensor_specs(config), []
    for part in parts(config):
        shape = specs[part.tensor].shape
        row = math.prod(shape[1:])
        within = spans((part.stop - part.start) * row, part.start * row)
        found.append([Block(part.tensor, span, len(shape) == 1) for span in within])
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


def mean(values: Floats) -> float:
    return float(total(torch.from_numpy(values), 0)) / len(values)
