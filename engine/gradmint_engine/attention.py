"""Attention around its tiles: rotary positions, quantising, and the way back.

Keys and values have a scale for each channel of each sequence, which the queries and the output's gradient absorb. So
the sums over positions need no scale inside them, and a channel with outliers costs the others nothing.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gradmint_engine.arithmetic import F32, FLOOR, LN_2, LOG2_E, STEP, largest, levels, over, total
from gradmint_engine.config import ModelConfig
from gradmint_engine.kernels import Kernels
from gradmint_engine.tiles import TILE


class Attended(NamedTuple):
    """What the backward pass needs, as [rows, length padded to whole tiles or 1, heads, head size or 1]."""

    q: Tensor
    q_scale: Tensor
    k: Tensor
    v: Tensor
    k_scale: Tensor
    v_scale: Tensor
    mixed: Tensor
    ceiling: Tensor
    mass: Tensor


def _turn(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    swapped = x.unflatten(-1, (2, -1)).flip(-2).flatten(-2)
    return swapped.mul_(sines[:, None]).add_(x * cosines[:, None])


def _channel_scale(reach: Tensor) -> Tensor:
    """The backward pass divides by these, so none is far below its head's largest."""
    return torch.maximum(reach, reach.amax(-1, keepdim=True) * 2.0**-4).clamp_min_(FLOOR) * STEP


def _padded(x: Tensor) -> Tensor:
    missing = -x.shape[1] % TILE
    return pad(x, (0, 0, 0, 0, 0, missing)) if missing else x


def _per_query_head(x: Tensor, heads: int) -> Tensor:
    return x[:, :, :, None].expand(-1, -1, -1, heads // x.shape[2], -1).flatten(2, 3)


def _per_shared_head(x: Tensor, kv_heads: int) -> Tensor:
    first, *others = x.to(F32).unflatten(2, (kv_heads, -1)).unbind(3)
    return sum(others, first)


def attention(
    kernels: Kernels, config: ModelConfig, qkv: Tensor, cosines: Tensor, sines: Tensor
) -> tuple[Tensor, Attended]:
    length, heads = len(cosines), config.heads
    split = qkv.view(-1, length, heads + 2 * config.kv_heads, config.head_size)
    q, k, v = (x.to(F32) for x in split.split([heads, config.kv_heads, config.kv_heads], 2))
    k = _turn(k, cosines, sines)
    high, low = k.amax(1, keepdim=True), k.amin(1, keepdim=True)
    centre = (high + low) * 0.5  # softmax ignores whatever all keys share
    k_scale, v_scale = _channel_scale(torch.maximum(high - centre, centre - low)), _channel_scale(largest(v, 1))
    temperature = LOG2_E / math.sqrt(config.head_size)
    q, q_scale = levels(_turn(q, cosines, sines).mul_(_per_query_head(k_scale * temperature, heads)), -1)
    q, k, v = (
        _padded(x.round_().to(kernels.carrier))
        for x in (q, k.sub_(centre).mul_(over(1.0, k_scale)), v * over(1.0, v_scale))
    )
    q_scale = _padded(q_scale.clamp_max_(1.0))  # keeps scores below 2**22, where float32 holds their ceilings
    mixed, ceiling, mass = kernels.attend(q, q_scale, k, v)
    output = mixed[:, :length].to(F32).mul_(_per_query_head(v_scale, heads))
    return output.reshape(len(qkv), -1), Attended(q, q_scale, k, v, k_scale, v_scale, mixed, ceiling, mass)


def attention_back(
    kernels: Kernels, config: ModelConfig, slope: Tensor, saved: Attended, cosines: Tensor, sines: Tensor
) -> list[Tensor]:
    length, heads, kv_heads = len(cosines), config.heads, config.kv_heads
    d, d_scale = levels(slope.view(-1, length, heads, config.head_size) * _per_query_head(saved.v_scale, heads), -1)
    d = _padded(d.round_())
    mean = total(saved.mixed.to(F32).mul_(d), -1)
    share = _padded(d_scale) / saved.mass
    slopes = kernels.attend_back(*saved[:4], d.to(kernels.carrier), saved.ceiling, share, mean)
    dq, dk, dv = (x[:, :length] for x in slopes)
    dq = dq.to(F32).mul_(_per_query_head(saved.k_scale * (1 / math.sqrt(config.head_size)), heads))
    dk = _per_shared_head(dk, kv_heads) * over(LN_2, saved.k_scale)
    dv = _per_shared_head(dv, kv_heads) * over(1.0, saved.v_scale)
    backwards = -sines
    turned = _turn(dq, cosines, backwards), _turn(dk, cosines, backwards), dv
    return [x.reshape(len(slope), -1, 2, config.head_size // 2) for x in turned]
