"""The int8 product, and the transposes that feed it: int8 tensor cores read both operands along the summed axis."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradmint_engine.gpu.common import ROUNDER, launcher, times

TURN = 128


@triton.jit
def product_kernel(
    a: tl.tensor,
    b: tl.tensor,
    row_scales: tl.tensor,
    column_scales: tl.tensor,
    addend: tl.tensor,
    out: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    depth: tl.tensor,
    span: tl.tensor,
    ragged: tl.constexpr,
    tile_height: tl.constexpr,
    tile_width: tl.constexpr,
    tile_depth: tl.constexpr,
) -> None:
    # Neighbouring programs work down a band of 8 tiles, so that they share their operands in the L2 cache.
    across = tl.cdiv(width, tile_width)
    band, place = tl.program_id(0) // (8 * across), tl.program_id(0) % (8 * across)
    band_height = tl.minimum(tl.cdiv(height, tile_height) - 8 * band, 8)
    rows = (8 * band + place % band_height) * tile_height + tl.arange(0, tile_height)
    columns = place // band_height * tile_width + tl.arange(0, tile_width)
    stack = tl.program_id(1).to(tl.int64)
    # Past an edge, lines are read again from the start and their results dropped.
    row_at, column_at = stack * height + rows % height, stack * width + columns % width
    first = tl.program_id(2) * span
    terms, count = tl.arange(0, tile_depth), tl.minimum(depth - first, span)
    left = a + first + row_at[:, None] * depth + terms[None, :]
    right = b + first + column_at[None, :] * depth + terms[:, None]
    exact = tl.zeros((tile_height, tile_width), tl.int32)
    for start in range(0, count, tile_depth):
        if ragged:
            x, y = tl.load(left, terms[None, :] < count - start, 0), tl.load(right, terms[:, None] < count - start, 0)
        else:
            x, y = tl.load(left), tl.load(right)
        exact = tl.dot(x, y, exact, out_dtype=tl.int32)
        left += tile_depth
        right += tile_depth
    result = exact if out.dtype.element_ty == tl.int32 else exact.to(tl.float32)
    if row_scales is not None:
        result = times(result, tl.load(row_scales + row_at)[:, None])
    if column_scales is not None:
        result = times(result, tl.load(column_scales + column_at)[None, :])
    at = ((stack * tl.num_programs(2) + tl.program_id(2)) * height + rows)[:, None] * width + columns[None, :]
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    if addend is not None:
        result += tl.load(addend + at, inside, 0.0)
    tl.store(out + at, result.to(out.dtype.element_ty), inside)


class Tiling(NamedTuple):
    height: int
    width: int
    depth: int
    warps: int
    stages: int


def product_tiling(depth: int, shared_bytes: int) -> Tiling:
    if shared_bytes < 96 * 1024:
        return Tiling(64, 64, 128, 4, 3)
    if shared_bytes < 200 * 1024 or (depth < 1024 and depth % 128):
        return Tiling(128, 128, 64, 4, 4)
    return Tiling(128, 128, 128, 4, 3)


def product(a: Tensor, b: Tensor, out: Tensor, span: int, tiling: Tiling, *scales_and_addend: Tensor | None) -> Tensor:
    """Fills `out`. If `span` is less than the depth, it is int32 and has a matrix for each span of terms."""
    (height, depth), width = a.shape[-2:], b.shape[-2]
    tiles = triton.cdiv(height, tiling.height) * triton.cdiv(width, tiling.width)
    extras = [None if x is None else x.contiguous() for x in scales_and_addend] or [None] * 3
    launcher(product_kernel, a)[tiles, len(a) if a.ndim == 3 else 1, triton.cdiv(depth, span)](
        *(a, b, *extras, out, height, width, depth, span, depth % tiling.depth != 0, *tiling[:3]),
        num_warps=tiling.warps,
        num_stages=tiling.stages,
    )
    return out


@triton.jit
def transpose_kernel(
    x: tl.tensor,
    row_factors: tl.tensor,
    column_factors: tl.tensor,
    row_keys: tl.tensor,
    column_keys: tl.tensor,
    out: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    tile_height: tl.constexpr,
    tile_width: tl.constexpr,
) -> None:
    across = tl.cdiv(width, tile_width)
    rows = tl.program_id(0) // across * tile_height + tl.arange(0, tile_height)
    columns = tl.program_id(0) % across * tile_width + tl.arange(0, tile_width)
    stack = tl.program_id(1).to(tl.int64)
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    tile = tl.load(x + (stack * height + rows)[:, None] * width + columns[None, :], inside, 0)
    if row_factors is not None:
        tile = tile * tl.load(row_factors + rows, rows < height, 0.0)[:, None]
        tile = times(tile, tl.load(column_factors + columns, columns < width, 0.0)[None, :])
        noise = tl.load(row_keys + rows, rows < height, 0)[:, None] * tl.load(column_keys + columns, columns < width, 0)
        # Not the sum's low byte: ptxas 12.8 turns a one-byte store of a float's bits into a conversion of its value.
        tile = (tl.fma(noise.to(tl.float32), 2.0**-32, tile) + ROUNDER - ROUNDER).to(tl.int8)
    tl.store(out + (stack * width + columns)[None, :] * height + rows[:, None], tile, inside)


def transpose(x: Tensor, *factors_and_keys: Tensor) -> Tensor:
    """x.mT as contiguous int8. Given factors and keys for its rows and columns, x is dithered on the way."""
    height, width = x.shape[-2:]
    out = x.new_empty((*x.shape[:-2], width, height), dtype=torch.int8)
    tile_width = TURN // 2 if factors_and_keys else TURN
    grid = triton.cdiv(height, TURN) * triton.cdiv(width, tile_width), len(x) if x.ndim == 3 else 1
    extras = [each.contiguous() for each in factors_and_keys] or (None,) * 4
    launcher(transpose_kernel, x)[grid](x.contiguous(), *extras, out, height, width, TURN, tile_width, num_warps=8)
    return out
