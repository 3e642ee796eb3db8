"""A view, without loss, as its difference from a guess that the auditor can make too.

The guess is the public model, moved some share of the way along the job's update and rounded at the view's own scales.
"""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradmint_engine.config import ModelConfig
from gradmint_engine.state import TensorView, check_count, check_tensor
from gradmint_training.codec import wire
from gradmint_training.codec.blocks import Block, Floats, blocks, flat
from gradmint_training.codec.entropy import (
    decode_floats,
    decode_levels,
    encode_floats,
    encode_levels,
    floats_limit,
    levels_limit,
)
from gradmint_training.codec.update import Change

HEADER = b"GMV\x01"
WHOLE_WAY, LONGEST_WAY = 64, 127  # shares of the update


def _rows(block: Block) -> slice:
    return slice(block.span.start // block.columns, block.span.stop // block.columns)


class _Guess:
    """For one block of a matrix, in the view's levels."""

    def __init__(self, public: Tensor, scales: Floats, change: Change) -> None:
        # Bounded as integers, so that every bit pattern, NaN included, gives one harmless divisor.
        bounds = np.array([wire.TINY, wire.HUGE], np.float32).view(np.int32)
        divisors, block = scales.view(np.int32).clip(*bounds).view(np.float32), change.block
        self._moved = change.entries.positions
        with np.errstate(over="ignore", under="ignore"):
            start = flat(public)[block.span].reshape(-1, block.columns) / divisors[:, None]
        self._start = start.clip(-127, 127, out=start).reshape(-1)
        steps = (np.float32(change.step) / divisors).clip(max=255)
        self._moves = change.entries.levels * steps[self._moved // block.columns]

    def best_share(self, values: NDArray[np.int8]) -> int:
        """By least squares, in integers so that every machine picks the same."""
        travelled = values[self._moved] - self._start[self._moved]
        moves, seen = (np.rint(each * 16).astype(np.int64) for each in (self._moves, travelled))
        return min(max(WHOLE_WAY * int(moves @ seen) // (int(moves @ moves) or 1), 0), LONGEST_WAY)

    def at(self, share: int) -> NDArray[np.int8]:
        guess = np.rint(self._start).astype(np.int8)
        moved = self._start[self._moved] + self._moves * np.float32(share / WHOLE_WAY)
        guess[self._moved] = np.rint(moved.clip(-127, 127))
        return guess


def _encode_block(view: TensorView, public: Tensor, change: Change) -> bytes:
    if public.ndim == 1:
        check_tensor("a gain's view", view.values, tuple(public.shape))
        return encode_floats(flat(view.values[change.block.span]))
    check_tensor("a matrix's view", view.values, tuple(public.shape), torch.int8)
    check_tensor("the list of a view's scales", view.scales, (len(public),))
    assert view.scales is not None
    values, scales = (flat(array[_rows(change.block)]) for array in (view.values, view.scales))
    guess = _Guess(public, scales, change)
    share = guess.best_share(values)
    # int8 differences wrap round, and so does the sum that undoes them.
    return encode_floats(scales) + wire.number(share) + encode_levels(values - guess.at(share))


def _decode_block(frame: memoryview, view: TensorView, public: Tensor, change: Change) -> None:
    reader, block = wire.Reader(frame, "view"), change.block
    floats = decode_floats(reader, block.rows)
    flat(view.values if view.scales is None else view.scales)[_rows(block)] = floats
    if view.scales is not None:
        guess = _Guess(public, floats, change).at(reader.number(LONGEST_WAY))
        np.add(guess, decode_levels(reader, block.count).dense(block.count), out=flat(view.values)[block.span])
    reader.finish()


def _blank(shape: torch.Size) -> TensorView:
    floats = torch.empty(shape[0], dtype=torch.float32, device="cpu")
    if len(shape) == 1:
        return TensorView(floats, None)
    return TensorView(torch.empty(shape, dtype=torch.int8, device="cpu"), floats)


def encode_view(view: list[TensorView], public: list[Tensor], update: Iterable[Change]) -> bytes:
    check_count("the view", view, len(public))
    return wire.pack(HEADER, (_encode_block(view[c.block.tensor], public[c.block.tensor], c) for c in update))


def decode_view(config: ModelConfig, data: bytes, public: list[Tensor], update: Iterable[Change]) -> list[TensorView]:
    """Scales and gains come back bit for bit, in range or not: the engine judges them."""
    view = [_blank(weight.shape) for weight in public]
    for frame, change in zip(wire.unpack(HEADER, data, len(blocks(config)), "view"), update, strict=True):
        _decode_block(frame, view[change.block.tensor], public[change.block.tensor], change)
    return view


def view_limit(config: ModelConfig) -> int:
    """A byte for each level, and a little more since -128 has no positive twin."""
    each = (floats_limit(block.rows) + 1 + levels_limit(block.count * 65 // 8, 128) for block in blocks(config))
    return wire.packed_limit(each)
