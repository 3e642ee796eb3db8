"""Attention's tiles on float16 tensor cores. Every operand is a small whole number, so every product is exact.

One program walks a row or a column of tiles from the diagonal outwards, in the reference's order. Arrays of one number
for each query are laid out [rows, heads, length].
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradmint_engine import arithmetic, tiles
from gradmint_engine.gpu.common import ROUNDER, launcher, times

TILE = tl.constexpr(tiles.TILE)
PEAK = tl.constexpr(tiles.PEAK - 1.0)  # one less than the reference's, which stands in for its factor of a half
RANGE = tl.constexpr(arithmetic.EXP_RANGE)
FLOOR = tl.constexpr(tiles.TILE_FLOOR)


@triton.jit
def _place(
    length: tl.tensor, heads: tl.constexpr, kv_heads: tl.constexpr, size: tl.constexpr, longest_first: tl.constexpr
) -> tl.tuple:
    """This program's first position, and where its head starts in queries, in keys and in numbers."""
    count = length // TILE
    tile, line = tl.program_id(0) % count, (tl.program_id(0) // count).to(tl.int64)
    row, head = line // heads, line % heads
    shared = head // (heads // kv_heads)
    start = (count - 1 - tile if longest_first else tile) * TILE
    return start, (row * length * heads + head) * size, (row * length * kv_heads + shared) * size, line * length


@triton.jit
def _tile(x: tl.tensor, start: tl.tensor, heads: tl.constexpr, size: tl.constexpr, padded: tl.constexpr) -> tl.tensor:
    within = tl.arange(0, TILE)[:, None] * (heads * size) + tl.arange(0, padded)[None, :]
    return x + tl.cast(start, tl.int64) * (heads * size) + within


@triton.jit
def _load(x: tl.tensor, start: tl.tensor, heads: tl.constexpr, size: tl.constexpr, padded: tl.constexpr) -> tl.tensor:
    if size == padded:
        tile = tl.load(_tile(x, start, heads, size, padded))
    else:
        tile = tl.load(_tile(x, start, heads, size, padded), tl.arange(0, padded)[None, :] < size, 0.0)
    return tile


@triton.jit
def _store(
    x: tl.tensor, tile: tl.tensor, start: tl.tensor, heads: tl.constexpr, size: tl.constexpr, padded: tl.constexpr
) -> None:
    rounded = tile.to(tl.bfloat16)
    tl.store(_tile(x, start, heads, size, padded), rounded, tl.arange(0, padded)[None, :] < size)


@triton.jit
def _numbers(x: tl.tensor, start: tl.tensor) -> tl.tensor:
    return tl.load(x + start + tl.arange(0, TILE))


@triton.jit
def _causal(scores: tl.tensor, by_key: tl.constexpr) -> tl.tensor:
    lead = tl.arange(0, TILE)[:, None] - tl.arange(0, TILE)[None, :]
    return tl.where(lead <= 0 if by_key else lead >= 0, scores, float("-inf"))


@triton.jit
def _weight_factors(scores: tl.tensor, offset: tl.tensor) -> tl.tuple:
    """Two factors whose exact product is the weight."""
    bits = tl.maximum(scores + offset, PEAK - RANGE).to(tl.int32, bitcast=True) << 12
    mantissa = ((bits & 0x007FFFFF) | 0x3F800000).to(tl.float32, bitcast=True)
    return tl.fma(mantissa, mantissa, 2.0), (bits & 0x7F800000).to(tl.float32, bitcast=True)


@triton.jit
def _add_product(total: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """total + a @ b, with each row of a rounded to 11 bits of its largest.

    `tl.max` may drop a NaN, but one arises here only from a share that is not finite, which also scales dq.
    """
    power = tl.maximum(tl.max(tl.abs(a), 1), FLOOR).to(tl.int32, bitcast=True) & 0x7F800000
    inverse = (0x7F000000 - power + (10 << 23)).to(tl.float32, bitcast=True)
    whole = tl.fma(a, inverse[:, None], ROUNDER) - ROUNDER
    unit = power.to(tl.float32, bitcast=True) * 2.0**-10
    return tl.fma(tl.dot(whole.to(tl.float16), b), unit[:, None], total)


@triton.jit
def _mix(scores: tl.tensor, ceiling: tl.tensor, v: tl.tensor) -> tl.tuple:
    fraction, power = _weight_factors(scores, (-ceiling + PEAK)[:, None])
    weights = tl.fma(fraction, power, ROUNDER) - ROUNDER
    return tl.dot(weights.to(tl.float16), v), tl.sum(weights, 1)


@triton.jit
def attend_kernel(
    queries: tl.tensor,
    scales: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    ceilings: tl.tensor,
    masses: tl.tensor,
    length: tl.tensor,
    heads: tl.constexpr,
    kv_heads: tl.constexpr,
    size: tl.constexpr,
    padded: tl.constexpr,
) -> None:
    start, own, shared, line = _place(length, heads, kv_heads, size, True)
    q, scale = _load(queries + own, start, heads, size, padded), _numbers(scales + line, start)[:, None]
    scores = _causal(times(tl.dot(q, _load(keys + shared, start, kv_heads, size, padded).T), scale), False)
    ceiling = tl.ceil(tl.max(scores, 1))
    mixed, mass = _mix(scores, ceiling, _load(values + shared, start, kv_heads, size, padded))
    for behind in range(TILE, start + TILE, TILE):
        scores = times(tl.dot(q, _load(keys + shared, start - behind, kv_heads, size, padded).T), scale)
        raised = tl.maximum(ceiling, tl.ceil(tl.max(scores, 1)))
        fade = ((tl.maximum(ceiling - raised, -RANGE).to(tl.int32) + 127) << 23).to(tl.float32, bitcast=True)
        more, weight = _mix(scores, raised, _load(values + shared, start - behind, kv_heads, size, padded))
        mixed, mass, ceiling = tl.fma(mixed, fade[:, None], more), tl.fma(mass, fade, weight), raised
    _store(out + own, mixed * tl.div_rn(1.0, mass)[:, None], start, heads, size, padded)
    tl.store(ceilings + line + start + tl.arange(0, TILE), ceiling)
    tl.store(masses + line + start + tl.arange(0, TILE), mass)


@triton.jit
def _add_to_queries(
    dq: tl.tensor, scores: tl.tensor, offset: tl.tensor, d: tl.tensor, mean: tl.tensor, k: tl.tensor, v: tl.tensor
) -> tl.tensor:
    fraction, power = _weight_factors(scores, offset)
    return _add_product(dq, (tl.dot(d, v.T) - mean) * (fraction * power), k)


@triton.jit
def query_kernel(
    queries: tl.tensor,
    scales: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    slopes: tl.tensor,
    ceilings: tl.tensor,
    shares: tl.tensor,
    means: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    heads: tl.constexpr,
    kv_heads: tl.constexpr,
    size: tl.constexpr,
    padded: tl.constexpr,
) -> None:
    start, own, shared, line = _place(length, heads, kv_heads, size, True)
    q, d = _load(queries + own, start, heads, size, padded), _load(slopes + own, start, heads, size, padded)
    scale, mean = _numbers(scales + line, start)[:, None], _numbers(means + line, start)[:, None]
    offset = -_numbers(ceilings + line, start)[:, None] + PEAK
    k, v = _load(keys + shared, start, kv_heads, size, padded), _load(values + shared, start, kv_heads, size, padded)
    scores = _causal(times(tl.dot(q, k.T), scale), False)
    dq = _add_to_queries(tl.zeros((TILE, padded), tl.float32), scores, offset, d, mean, k, v)
    for behind in range(TILE, start + TILE, TILE):
        earlier_k = _load(keys + shared, start - behind, kv_heads, size, padded)
        earlier_v = _load(values + shared, start - behind, kv_heads, size, padded)
        dq = _add_to_queries(dq, times(tl.dot(q, earlier_k.T), scale), offset, d, mean, earlier_k, earlier_v)
    _store(out + own, dq * _numbers(shares + line, start)[:, None], start, heads, size, padded)


@triton.jit
def _add_to_keys(
    dk: tl.tensor,
    dv: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    q: tl.tensor,
    d: tl.tensor,
    numbers: tl.tuple,
    at: tl.tensor,
    diagonal: tl.constexpr,
) -> tl.tuple:
    scale, share = _numbers(numbers[0], at)[None, :], _numbers(numbers[2], at)[None, :]
    scores = times(tl.dot(k, q.T), scale)
    if diagonal:
        scores = _causal(scores, True)
    fraction, power = _weight_factors(scores, -_numbers(numbers[1], at)[None, :] + PEAK)
    weights = fraction * power
    dv = _add_product(dv, weights * share, d)
    slopes = (tl.dot(v, d.T) - _numbers(numbers[3], at)[None, :]) * weights
    return _add_product(dk, slopes * (share * scale), q), dv


@triton.jit
def key_kernel(
    queries: tl.tensor,
    scales: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    slopes: tl.tensor,
    ceilings: tl.tensor,
    shares: tl.tensor,
    means: tl.tensor,
    key_out: tl.tensor,
    value_out: tl.tensor,
    length: tl.tensor,
    heads: tl.constexpr,
    kv_heads: tl.constexpr,
    size: tl.constexpr,
    padded: tl.constexpr,
) -> None:
    start, own, shared, line = _place(length, heads, kv_heads, size, False)
    k, v = _load(keys + shared, start, kv_heads, size, padded), _load(values + shared, start, kv_heads, size, padded)
    numbers = scales + line, ceilings + line, shares + line, means + line
    q, d = _load(queries + own, start, heads, size, padded), _load(slopes + own, start, heads, size, padded)
    zeros = tl.zeros((TILE, padded), tl.float32)
    dk, dv = _add_to_keys(zeros, zeros, k, v, q, d, numbers, start, True)
    for at in range(start + TILE, length, TILE):
        later_q, later_d = _load(queries + own, at, heads, size, padded), _load(slopes + own, at, heads, size, padded)
        dk, dv = _add_to_keys(dk, dv, k, v, later_q, later_d, numbers, at, False)
    _store(key_out + own, dk, start, heads, size, padded)
    _store(value_out + own, dv, start, heads, size, padded)


def fit(q: Tensor, shared_bytes: int) -> bool:
    """Whether the kernels' tiles for this head size fit in a block's shared memory."""
    return q.shape[-1] <= (128 if shared_bytes >= 96 * 1024 else 64)


def _launch(kernel: triton.JITFunction, q: Tensor, scale: Tensor, k: Tensor, *others: Tensor) -> None:
    rows, length, heads, size = q.shape
    padded = max(16, triton.next_power_of_2(size))
    launcher(kernel, q)[(rows * heads * (length // tiles.TILE),)](
        q, scale, k, *others, length, heads, k.shape[2], size, padded, num_warps=4, num_stages=2
    )


def _by_head(numbers: Tensor) -> Tensor:
    return numbers.transpose(1, 2).contiguous()


def attend(q: Tensor, scale: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    q, scale, k, v = q.contiguous(), _by_head(scale), k.contiguous(), v.contiguous()
    mixed, ceiling, mass = torch.empty_like(q, dtype=torch.bfloat16), torch.empty_like(scale), torch.empty_like(scale)
    _launch(attend_kernel, q, scale, k, v, mixed, ceiling, mass)
    return mixed, ceiling.transpose(1, 2), mass.transpose(1, 2)


def attend_back(
    q: Tensor, scale: Tensor, k: Tensor, v: Tensor, d: Tensor, *numbers: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = q.contiguous(), _by_head(scale), k.contiguous(), v.contiguous(), d.contiguous(), *map(_by_head, numbers)
    dq, dk, dv = (q.new_empty(q.shape, dtype=torch.bfloat16) for _ in range(3))
    _launch(query_kernel, *inputs, dq)
    _launch(key_kernel, *inputs, dk, dv)
    return dq, dk, dv
