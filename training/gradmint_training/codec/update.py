"""A job's update: the signs of the largest changes in each row, and one magnitude for the row.

What is left out is the error, which the stint's next job adds back. Each row has its own quota because Adam moves the
rows of rare tokens fastest: left to compete, they crowd out the rows that matter, and nobody can correct those.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradmint_engine.arithmetic import total
from gradmint_engine.config import ModelConfig, parts
from gradmint_protocol.errors import BadInput
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec import wire
from gradmint_training.codec.blocks import Block, Floats, blocks_by_part, flat, spans, tame
from gradmint_training.codec.entropy import Sparse, decode_levels, encode_levels, levels_limit

HEADER = b"GMU\x01"
# A row's magnitude, in steps of its block: about half an octave apart.
LEVELS = np.array([0, 1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 127], np.int8)
TOP_LEVEL = 127
_BETWEEN_LEVELS = (LEVELS[1:].astype(np.float32) + LEVELS[:-1]) * np.float32(0.5)


@dataclass(frozen=True)
class Change:
    """One block of an update: its weights moved by `step` times their levels."""

    block: Block
    step: float
    entries: Sparse


def _quota(recipe: Recipe, columns: int) -> int:
    """A gain counts as one column, so all of it is sent."""
    return math.ceil(recipe.density * columns)


def _largest(magnitudes: Floats, quota: int) -> tuple[NDArray[np.bool_], Floats]:
    """Each row's `quota` largest, leaving out zeros, and their mean. Of equal ones the first are taken."""
    top = np.partition(magnitudes, -quota, axis=1)[:, -quota:]
    threshold = top[:, :1].clip(min=wire.TINY)
    chosen = magnitudes >= threshold
    surplus = chosen.sum(axis=1, dtype=np.int32) - quota
    if len(crowded := np.flatnonzero(surplus > 0)):
        tied = magnitudes[crowded] == threshold[crowded]
        chosen[crowded] &= ~tied | (tied[:, ::-1].cumsum(axis=1)[:, ::-1] > surplus[crowded, None])
    counts = (quota + surplus.clip(max=0)).clip(min=1)
    return chosen, flat(total(torch.from_numpy(top), 1)) / counts.astype(np.float32)


def _send(owed: Floats, quota: int) -> bytes:
    """Encode a block, [rows, columns], and take what was sent from `owed`."""
    chosen, means = _largest(np.abs(owed), quota)
    step = np.float32(wire.nearest_scale(float(means.max()) / TOP_LEVEL))
    grades = np.searchsorted(_BETWEEN_LEVELS, means / step).astype(np.int8)
    signs = ((owed > 0).view(np.int8) - (owed < 0).view(np.int8)) * (chosen & (grades > 0)[:, None])
    owed -= (signs * LEVELS[grades, None]).astype(np.float32) * step
    return wire.scale(step) + encode_levels(grades) + encode_levels(signs.reshape(-1))


def _receive(reader: wire.Reader, block: Block, quota: int) -> Change:
    step, grades = reader.scale(), decode_levels(reader, block.rows, len(LEVELS) - 1).dense(block.rows)
    signs = decode_levels(reader, block.count, 1, block.rows * quota)
    counts = np.diff(np.searchsorted(signs.positions, np.arange(block.rows + 1) * block.columns))
    if grades.min() < 0 or counts.max() > quota:
        raise reader.fault("a row has a negative magnitude or more changes than the recipe allows")
    return Change(block, step, Sparse(signs.positions, signs.levels * np.repeat(LEVELS[grades], counts)))


def compress_part(recipe: Recipe, start: Tensor, end: Tensor, error: Tensor | None) -> tuple[bytes, Tensor]:
    """One part of an update, and the error to pass to the stint's next job (None for its first)."""
    given = [start, end] if error is None else [start, end, error]
    if any(tensor.shape != start.shape or tensor.dtype != torch.float32 for tensor in given):
        raise BadInput(f"a part's start, end and error must all be float32 {list(start.shape)}")
    given = [tensor.reshape(-1) for tensor in given]
    new_error, pieces, columns = np.empty(start.numel(), np.float32), [], math.prod(start.shape[1:])
    for span in spans(start.shape):
        before, after, *carried = arrays = [flat(tensor[span]) for tensor in given]
        if not all(np.isfinite(array).all() for array in arrays):
            raise BadInput("an update can't be made from weights that are not finite")
        owed = new_error[span]
        with np.errstate(over="ignore", under="ignore"):
            np.subtract(after, before, out=owed)
            for earlier in carried:
                owed += earlier * np.float32(recipe.error_decay if recipe.error_decay > wire.TINY else 0)
        pieces.append(_send(tame(owed).reshape(-1, columns), _quota(recipe, columns)))
    return b"".join(pieces), torch.from_numpy(new_error).view(start.shape)


def pack_update(pieces: list[bytes]) -> bytes:
    return wire.pack(HEADER, pieces)


def unpack_update(config: ModelConfig, data: bytes) -> list[bytes]:
    """What `compress_part` gave for each part. Only the framing is checked; `read_update` checks the rest."""
    return [bytes(frame) for frame in wire.unpack(HEADER, data, len(parts(config)), "update")]


def read_update(recipe: Recipe, config: ModelConfig, data: bytes) -> Iterator[Change]:
    """Each block's change, in order. The update is valid only if this runs to its end."""
    layout = blocks_by_part(config)
    for part, frame in zip(layout, wire.unpack(HEADER, data, len(layout), "update"), strict=True):
        reader = wire.Reader(frame, "update")
        for block in part:
            yield _receive(reader, block, _quota(recipe, block.columns))
        reader.finish()


def _block_limit(recipe: Recipe, block: Block) -> int:
    sent = block.rows * _quota(recipe, block.columns)
    positions = min(block.count, sent * ((block.count // sent).bit_length() + 2))
    return 4 + levels_limit(6 * block.rows, len(LEVELS)) + levels_limit(positions + sent, 1)


def update_limit(recipe: Recipe, config: ModelConfig) -> int:
    return wire.packed_limit(sum(_block_limit(recipe, block) for block in part) for part in blocks_by_part(config))
