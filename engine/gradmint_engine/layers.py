"""The Llama model, forwards and backwards, as stages that are pure functions of tensors and so can be compiled whole.

A weight's gradient sums over tokens, so a scale for each token can't stay outside that sum. The wide, heavy-tailed side
of each linear layer is quantised once, by token, and its scales are folded into the narrow side, quantised by channel.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gradmint_engine import arithmetic
from gradmint_engine.arithmetic import (
    BF16,
    F32,
    I8,
    STEP,
    dither,
    inverse_rms,
    largest,
    levels,
    over,
    quantise,
    sigmoid,
    total,
)
from gradmint_engine.attention import Attended, attention, attention_back
from gradmint_engine.config import ModelConfig
from gradmint_engine.kernels import Kernels

BLOCK_SITES = 8  # places where a block's gradients are rounded
Keys = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Setting:
    """Everything that a stage depends on besides its tensors."""

    kernels: Kernels
    config: ModelConfig

    def rotate(self, x: Tensor, dim: int = 1) -> Tensor:
        return arithmetic.rotate(x, dim) if self.config.rotate else x


class Quantised(NamedTuple):
    values: Tensor
    scales: Tensor


class Block(NamedTuple):
    attention_gain: Tensor
    qkv: Quantised
    out: Quantised
    mlp_gain: Tensor
    gate_up: Quantised
    down: Quantised


class Tape(NamedTuple):
    """What a block's forward pass leaves for its backward pass."""

    attention_norm: Tensor
    attended: Attended
    output: Quantised
    middle: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    hidden: Quantised


def transposed(setting: Setting, weight: Quantised, rotated: bool) -> Quantised:
    """The matrix that carries a gradient backwards: the view's, quantised again by column."""
    matrix = weight.values.to(F32).mul_(weight.scales[:, None])
    values, scales = quantise(setting.rotate(matrix, 0) if rotated else matrix, 0)
    return Quantised(setting.kernels.transpose(values), scales[0])


def look_up(setting: Setting, embedding: Quantised, tokens: Tensor) -> Tensor:
    return setting.rotate(embedding.values[tokens].to(F32).mul_(embedding.scales[tokens, None]))


def norm_factor(setting: Setting, x: Tensor) -> Tensor:
    return inverse_rms(x, setting.config.norm_epsilon)


def norm_back(unit: Tensor, factor: Tensor, gain: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    along = slope * unit
    gain_slope = total(along, 0)[0]
    mean = total(along.mul_(gain), 1) * (1 / unit.shape[1])
    return (slope * gain).sub_(unit * mean).mul_(factor), gain_slope


def linear(setting: Setting, x: Tensor, weight: Quantised) -> tuple[Tensor, Quantised]:
    if not setting.config.rotate:
        rounded = Quantised(*quantise(x, 1))
        return setting.kernels.product(*rounded, *weight, BF16), rounded
    # Pretrained weights never learnt to bear rounding, so a second product makes up for that of x.
    exact, scales = levels(setting.rotate(x), 1)
    coarse = exact.round()
    fine = setting.kernels.product(exact.sub_(coarse).mul_(128.0).round_().to(I8), scales * (1 / 128), *weight)
    rounded = Quantised(coarse.to(I8), scales)
    return setting.kernels.product(*rounded, *weight, BF16, fine), rounded


def input_slope(setting: Setting, slope: Quantised, backwards: Quantised) -> Tensor:
    return setting.rotate(setting.kernels.product(*slope, *backwards, BF16).to(F32))


def _quantise_slope(setting: Setting, pieces: list[Tensor], keys: Keys) -> Quantised:
    """Dither a gradient by token. Its columns come in pieces, each in the shape it was made in, and meet as int8."""
    if setting.config.rotate:
        pieces = [setting.rotate(torch.cat([piece.flatten(1) for piece in pieces], 1))]
    tops = (largest(piece, tuple(range(1, piece.ndim))).view(-1, 1) for piece in pieces)
    scales = functools.reduce(torch.maximum, tops) * STEP
    inverse, values, start = over(1.0, scales), [], 0
    for piece in pieces:
        values.append(dither(piece * inverse.view(-1, *[1] * (piece.ndim - 1)), keys[0], keys[1][start:]).flatten(1))
        start += values[-1].shape[1]
    return Quantised(torch.cat(values, 1) if len(values) > 1 else values[0], scales)


def widening_weight_slope(
    setting: Setting, x: Tensor, factor: Tensor, gain: Tensor, slope: Quantised, keys: Keys
) -> Tensor:
    """The gradient of a weight whose input was x × factor × gain."""
    factors = (factor * slope.scales).clamp_min_(2.0**-120)  # never denormal, however large x is
    if setting.config.rotate:
        values, scales = setting.kernels.quantise_columns(setting.rotate(x * gain), factors, *keys)
    else:
        values, scales = setting.kernels.quantise_columns(x, factors, *keys)
        scales = scales * gain
    return setting.kernels.product(slope.values.T, None, values, scales)


def _widening_back(
    setting: Setting,
    x: Tensor,
    factor: Tensor,
    gain: Tensor,
    backwards: Quantised,
    slope: list[Tensor],
    keys: list[Keys],
) -> tuple[Tensor, Tensor, Tensor]:
    """Back through a norm and the linear layer after it: the gradients of x, the gain and the weight."""
    rounded = _quantise_slope(setting, slope, keys[0])
    weight_slope = setting.rotate(widening_weight_slope(setting, x, factor, gain, rounded, keys[1]), 0)
    return *norm_back(x * factor, factor, gain, input_slope(setting, rounded, backwards)), weight_slope


def _narrowing_back(
    setting: Setting, x: Quantised, backwards: Quantised, slope: Tensor, keys: list[Keys]
) -> tuple[Tensor, Tensor]:
    """Back through a linear layer that adds to the residual: the gradients of x and the weight."""
    columns = setting.kernels.quantise_columns(slope, x.scales, *keys[1])
    weight_slope = setting.kernels.product(*columns, x.values.T, None)
    return input_slope(setting, _quantise_slope(setting, [slope], keys[0]), backwards), weight_slope


def _halves(gate_up: Tensor) -> tuple[Tensor, Tensor]:
    gate, up = gate_up.chunk(2, 1)
    return gate.to(F32), up.to(F32)


def block(setting: Setting, x: Tensor, weights: Block, cosines: Tensor, sines: Tensor) -> tuple[Tensor, Tape]:
    attention_norm = norm_factor(setting, x)
    qkv, _ = linear(setting, (x * attention_norm).mul_(weights.attention_gain), weights.qkv)
    mixed, attended = attention(setting.kernels, setting.config, qkv, cosines, sines)
    change, output = linear(setting, mixed, weights.out)
    middle = change.to(F32).add_(x)
    mlp_norm = norm_factor(setting, middle)
    gate_up, _ = linear(setting, (middle * mlp_norm).mul_(weights.mlp_gain), weights.gate_up)
    gate, up = _halves(gate_up)
    change, hidden = linear(setting, sigmoid(gate).mul_(gate).mul_(up), weights.down)
    return change.to(F32).add_(middle), Tape(attention_norm, attended, output, middle, mlp_norm, gate_up, hidden)


def block_back(
    setting: Setting,
    slope: Tensor,
    x: Tensor,
    tape: Tape,
    backwards: Block,
    cosines: Tensor,
    sines: Tensor,
    row_keys: Tensor,
    column_keys: Tensor,
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The gradient of the block's input, and those of its six tensors."""
    keys = [(site, column_keys) for site in row_keys]
    hidden_slope, down = _narrowing_back(setting, tape.hidden, backwards.down, slope, keys[0:2])
    gate, up = _halves(tape.gate_up)
    open_ = sigmoid(gate)
    swish = gate.mul_(open_)
    gate_slope = (1.0 - open_).mul_(swish).add_(open_).mul_(up).mul_(hidden_slope)
    wide = [gate_slope, swish.mul_(hidden_slope)]
    inner, mlp_gain, gate_up = _widening_back(
        setting, tape.middle, tape.mlp_norm, backwards.mlp_gain, backwards.gate_up, wide, keys[2:4]
    )
    slope = inner.add_(slope)
    mixed_slope, out = _narrowing_back(setting, tape.output, backwards.out, slope, keys[4:6])
    wide = attention_back(setting.kernels, setting.config, mixed_slope, tape.attended, cosines, sines)
    inner, attention_gain, qkv = _widening_back(
        setting, x, tape.attention_norm, backwards.attention_gain, backwards.qkv, wide, keys[6:8]
    )
    return inner.add_(slope), (attention_gain, qkv, out, mlp_gain, gate_up, down)
