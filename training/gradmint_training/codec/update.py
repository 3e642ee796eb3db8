"""A job's update: the largest changes of each block, as small whole multiples of one step size.

What is left out is the error, which the stint's next job adds back.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradmint_engine.config import ModelConfig, parts
from gradmint_protocol.errors import BadInput
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec import wire
from gradmint_training.codec.blocks import Block, Floats, blocks_by_part, flat, mean, spans, tame
from gradmint_training.codec.entropy import Sparse, decode_levels, encode_levels, levels_limit

HEADER = b"GMU\x01"
TOP_LEVEL = 3


@dataclass(frozen=True)
class Change:
    """One block of an update: its weights moved by `step` times their levels."""

    step: float
    entries: Sparse


def _quota(recipe: Recipe, count: int, gain: bool) -> int:
    """Gains are few and each one counts, so all are sent."""
    return count if gain else math.ceil(recipe.density * count)


def _largest(magnitudes: Floats, quota: int) -> NDArray[np.intp]:
    """Where the `quota` largest are, leaving out zeros. Of equal ones the first are taken."""
    threshold = np.partition(magnitudes.view(np.int32), -quota)[-quota].view(np.float32)
    chosen = magnitudes > threshold
    if threshold:
        chosen[np.flatnonzero(magnitudes == threshold)[: quota - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)


def _send(owed: Floats, quota: int) -> bytes:
    """Encode a block, and take what was sent from `owed`."""
    positions = _largest(np.abs(owed), quota)
    values = owed[positions]
    step = wire.nearest_scale(mean(np.abs(values)) if len(values) else 0.0)
    levels = np.rint(values / np.float32(step)).clip(-TOP_LEVEL, TOP_LEVEL)
    owed[positions] = values - levels * np.float32(step)
    return wire.scale(step) + encode_levels(Sparse(positions, levels.astype(np.int8)).dense(len(owed)))


def compress_part(recipe: Recipe, start: Tensor, end: Tensor, error: Tensor | None) -> tuple[bytes, Tensor]:
    """One part of an update, and the error to pass to the stint's next job (None for its first)."""
    given = [start, end] if error is None else [start, end, error]
    if any(tensor.shape != start.shape or tensor.dtype != torch.float32 for tensor in given):
        raise BadInput(f"a part's start, end and error must all be float32 {list(start.shape)}")
    given = [tensor.reshape(-1) for tensor in given]
    new_error, pieces = np.empty(start.numel(), np.float32), []
    for span in spans(start.numel()):
        before, after, *carried = arrays = [flat(tensor[span]) for tensor in given]
        if not all(np.isfinite(array).all() for array in arrays):
            raise BadInput("an update can't be made from weights that are not finite")
        owed = new_error[span]
        with np.errstate(over="ignore", under="ignore"):
            np.subtract(after, before, out=owed)
            for earlier in carried:
                owed += earlier * np.float32(recipe.error_decay if recipe.error_decay > wire.TINY else 0)
        pieces.append(_send(tame(owed), _quota(recipe, len(owed), start.ndim == 1)))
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
            step = reader.scale()
            yield Change(step, decode_levels(reader, block.count, TOP_LEVEL, _quota(recipe, block.count, block.gain)))
        reader.finish()


def _block_limit(recipe: Recipe, block: Block) -> int:
    quota = _quota(recipe, block.count, block.gain)
    positions = min(block.count, quota * ((block.count // quota).bit_length() + 2))
    return 4 + levels_limit(positions + 3 * quota, TOP_LEVEL)


def update_limit(recipe: Recipe, config: ModelConfig) -> int:
    return wire.packed_limit(sum(_block_limit(recipe, block) for block in part) for part in blocks_by_part(config))
