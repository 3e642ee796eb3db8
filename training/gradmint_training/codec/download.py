"""What a merge writes for each block: the move that everyone downloads, and the state that validators carry."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from gradmint_engine.arithmetic import total
from gradmint_training.codec import wire
from gradmint_training.codec.blocks import Floats, tame
from gradmint_training.codec.entropy import decode_levels, encode_levels, levels_limit

DOWNLOAD_HEADER = b"GMD\x01"
OUTER_HEADER = b"GMO\x01"


@dataclass(frozen=True)
class Carried:
    """The public model's velocity, and what earlier downloads rounded away."""

    velocity: Floats
    owed: Floats


def encode_move(move: Floats) -> tuple[bytes, Floats]:
    """The move in steps of its root mean square, and what that rounds away.

    At that step a bell curve costs 2.1 bits a weight, and no smooth distribution with the same spread costs more.
    """
    peak = wire.nearest_scale(float(np.abs(move).max()))
    with np.errstate(under="ignore"):
        squares = torch.from_numpy(np.square(move / np.float32(peak)))
    step = np.float32(wire.nearest_scale(peak * math.sqrt(float(total(squares, 0)) / len(move))))
    levels = np.rint(move / step).clip(-127, 127)
    # Only a move of over 127 steps leaves more than half a step. Dropping that keeps the rest precise in int8.
    owed = (move - levels * step).clip(-step, step)
    return wire.scale(step) + encode_levels(levels.astype(np.int8)), tame(owed)


def decode_move(frame: memoryview, count: int) -> Floats:
    reader = wire.Reader(frame, "merge")
    step, entries = reader.scale(), decode_levels(reader, count)
    reader.finish()
    return entries.dense(count).astype(np.float32) * np.float32(step)


def move_limit(count: int) -> int:
    """The levels' mean magnitude is under 2, and no distribution with that mean has an entropy of 4 bits."""
    return 4 + levels_limit(4 * count, 128)


def _encode_fixed(values: Floats, dtype: str) -> bytes:
    top = np.iinfo(dtype).max
    step = np.float32(wire.nearest_scale(float(np.abs(values).max()) / top))
    return wire.scale(step) + np.rint(values / step).astype(dtype).tobytes()


def _decode_fixed(reader: wire.Reader, count: int, dtype: str) -> Floats:
    step = np.float32(reader.scale())
    return np.frombuffer(reader.take(count * np.dtype(dtype).itemsize), dtype).astype(np.float32) * step


def encode_carried(carried: Carried) -> bytes:
    return _encode_fixed(carried.velocity, "<i2") + _encode_fixed(carried.owed, "i1")


def decode_carried(frame: memoryview, count: int) -> Carried:
    reader = wire.Reader(frame, "outer state")
    carried = Carried(_decode_fixed(reader, count, "<i2"), _decode_fixed(reader, count, "i1"))
    reader.finish()
    return carried


def carried_size(count: int) -> int:
    return 8 + 3 * count
