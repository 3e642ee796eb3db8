"""The int8 product, and the transposes that feed it: int8 tensor cores read both operands along the summed axis."""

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
    ragged: tl.constexpr,
    sliced: tl.constexpr,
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
    terms = tl.arange(0, tile_depth)
    left, right = a + row_at[:, None] * depth + terms[None, :], b + column_at[None, :] * depth + terms[:, None]
    exact = tl.zeros((tile_height, tile_width), tl.int32)
    if sliced:
        wide = tl.zeros((tile_height, tile_width), tl.int64)
    for start in range(0, depth, tile_depth):
        if ragged:
            x, y = tl.load(left, terms[None, :] < depth - start, 0), tl.load(right, terms[:, None] < depth - start, 0)
        else:
            x, y = tl.load(left), tl.load(right)
        if sliced:
            wide += tl.dot(x, y, out_dtype=tl.int32).to(tl.int64)
        else:
            exact = tl.dot(x, y, exact, out_dtype=tl.int32)
        left += tile_depth
        right += tile_depth
    result = wide.to(tl.float32) if sliced else exact.to(tl.float32)
    if row_scales is not None:
        result = times(result, tl.load(row_scales + row_at)[:, None])
    if column_scales is not None:
        result = times(result, tl.load(column_scales + column_at)[None, :])
    at = (stack * height + rows)[:, None] * width + columns[None, :]
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    if addend is not None:
        result += tl.load(addend + at, inside, 0.0)
    tl.store(out + at, result.to(out.dtype.element_ty), inside)


def product_tiling(height: int, width: int, depth: int, sliced: bool, shared_bytes: int) -> tuple[int, ...]:
    """A tile's height, width and depth, its warps and its pipeline's stages."""
    if sliced or shared_bytes < 96 * 1024:
        return 64, 64, 128, 4, 3
    if shared_bytes < 200 * 1024:
        return 128, 128, 64, 4, 4
    return 128, 128, 128, 4, 3


def product(
    a: Tensor,
    row_scales: Tensor | None,
    b: Tensor,
    column_scales: Tensor | None,
    dtype: torch.dtype,
    addend: Tensor | None,
    tiling: tuple[int, ...],
    sliced: bool,
) -> Tensor:
    (height, depth), width = a.shape[-2:], b.shape[-2]
    out = a.new_empty((*a.shape[:-1], width), dtype=dtype)
    tile_height, tile_width, tile_depth, warps, stages = tiling
    grid = triton.cdiv(height, tile_height) * triton.cdiv(width, tile_width), len(a) if a.ndim == 3 else 1
    extras = (None if x is None else x.contiguous() for x in (row_scales, column_scales, addend))
    launcher(product_kernel, a)[grid](
        *(a, b, *extras, out, height, width, depth, depth % tile_depth != 0, sliced),
        *(tile_height, tile_width, tile_depth),
        num_warps=warps,
        num_stages=stages,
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
        tile = (tl.fma(noise.to(tl.float32), 2.0**-32, tile) + ROUNDER).to(tl.int32, bitcast=True).to(tl.int8)
    tl.store(out + (stack * width + columns)[None, :] * height + rows[:, None], tile, inside)


def transpose(x: Tensor, *factors_and_keys: Tensor) -> Tensor:
    """x.mT as contiguous int8. Given factors and keys for its rows and columns, x is float32 and dithered on the way."""
    height, width = x.shape[-2:]
    out = x.new_empty((*x.shape[:-2], width, height), dtype=torch.int8)
    tile_width = TURN // 2 if factors_and_keys else TURN
    grid = triton.cdiv(height, TURN) * triton.cdiv(width, tile_width), len(x) if x.ndim == 3 else 1
    extras = [each.contiguous() for each in factors_and_keys] or [None] * 4
    launcher(transpose_kernel, x)[grid](x.contiguous(), *extras, out, height, width, TURN, tile_width, num_warps=8)
    return out
