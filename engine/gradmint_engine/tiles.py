"""Causal attention over integers, in tiles of 64 × 64: the reference for the Triton kernels.

Queries, keys and values are whole numbers inside ±127 and each tile's weights whole numbers inside ±2048, so every
matrix product stays under 2**24 and float32 adds it exactly in any order. Tiles are then added in a fixed order, from
the diagonal outwards. All tiles at one distance from the diagonal are computed together.
"""

import torch
from torch import Tensor

from gradmint_engine.arithmetic import BF16, EXP_ORIGIN, EXP_RANGE, F32, I32, binade, exponential, largest, over

TILE = 64
TILE_FLOOR = 2.0**-90  # a tile's gradients carry the product of three small scales
PEAK = EXP_ORIGIN + 10.0  # a score equal to the row's ceiling weighs 1.5 × 2**10


def _split(x: Tensor, heads: int) -> Tensor:
    """[rows, length, any heads, n] to [tiles, rows, heads, TILE, n], repeating shared heads."""
    rows, length, own, size = x.shape
    tiled = x.to(F32).view(rows, length // TILE, TILE, own, 1, size).permute(1, 0, 3, 4, 2, 5)
    return tiled.expand(-1, -1, -1, heads // own, -1, -1).contiguous().flatten(2, 3)


def _join(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype).permute(1, 0, 3, 2, 4).flatten(1, 2).contiguous()


def _scores(q: Tensor, scale: Tensor, k: Tensor, distance: int) -> Tensor:
    scores = (q[distance:] @ k[: len(k) - distance].mT).mul_(scale[distance:])
    return scores if distance else scores.add_(q.new_full((TILE, TILE), -torch.inf).triu_(1))


def _weights(scores: Tensor, ceiling: Tensor) -> Tensor:
    return exponential(scores.add_(PEAK - ceiling).clamp_min_(PEAK - EXP_RANGE))


def _product(a: Tensor, dim: int, b: Tensor) -> Tensor:
    """The sum of a × b along a's `dim`, with each line of a rounded to 11 bits of its largest. Overwrites a."""
    unit = binade(largest(a, dim, TILE_FLOOR)) * 2.0**-10
    a = a.mul_(over(1.0, unit)).round_()
    return (a @ b).mul_(unit) if dim == -1 else (a.mT @ b).mul_(unit.mT)


def _extend(done: Tensor, rest: Tensor, distance: int) -> Tensor:
    return torch.cat([done[:distance], rest])


def attend(q: Tensor, scale: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted mean of the values for each query, the ceiling of its scores, and the sum of its weights."""
    heads = q.shape[2]
    q, scale, k, v = (_split(x, heads) for x in (q, scale, k, v))
    scores = _scores(q, scale, k, 0)
    ceiling = scores.amax(-1, keepdim=True).ceil_()
    weights = _weights(scores, ceiling).round_()
    mixed, mass = weights @ v, weights.sum(-1, keepdim=True)
    for distance in range(1, len(q)):
        scores = _scores(q, scale, k, distance)
        raised = torch.maximum(ceiling[distance:], scores.amax(-1, keepdim=True).ceil_())
        fade = (((ceiling[distance:] - raised).clamp_min_(-EXP_RANGE).to(I32) + 127) << 23).view(F32)
        weights = _weights(scores, raised).round_()
        mixed = _extend(mixed, (weights @ v[:-distance]).add_(mixed[distance:] * fade), distance)
        mass = _extend(mass, weights.sum(-1, keepdim=True).add_(mass[distance:] * fade), distance)
        ceiling = _extend(ceiling, raised, distance)
    return _join(mixed.mul_(over(1.0, mass)), BF16), _join(ceiling, F32), _join(mass, F32)


def attend_back(
    q: Tensor, scale: Tensor, k: Tensor, v: Tensor, d: Tensor, ceiling: Tensor, share: Tensor, mean: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients for the queries, keys and values of each query head, still in the units of their integers.

    `d` is the output's gradient as integers, `share` its scale over the row's mass, and `mean` is d · output.
    """
    heads = q.shape[2]
    q, scale, k, v, d, ceiling, share, mean = (_split(x, heads) for x in (q, scale, k, v, d, ceiling, share, mean))
    key_share = share * scale
    for distance in range(len(q)):
        later, earlier = slice(distance, None), slice(len(q) - distance)
        weights = _weights(_scores(q, scale, k, distance), ceiling[later])
        slopes = (d[later] @ v[earlier].mT).sub_(mean[later]).mul_(weights)
        to_v = _product(weights.mul_(share[later]), -2, d[later])
        to_k = _product(slopes * key_share[later], -2, q[later])
        to_q = _product(slopes, -1, k[earlier])
        if distance == 0:
            dq, dk, dv = to_q, to_k, to_v
        else:
            dq[later].add_(to_q)
            dk[earlier].add_(to_k)
            dv[earlier].add_(to_v)
    return _join(dq.mul_(share), BF16), _join(dk, BF16), _join(dv, BF16)
