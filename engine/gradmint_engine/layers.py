"""The Llama model, forwards and backwards, as stages that are pure functions of tensors and so can be compiled whole.

A weight's gradient sums over tokens, so a scale for each token can't stay outside that sum. The wide, heavy-tailed side
of each linear layer is quantised once, by token, and its scales are folded into the narrow side, quantised by channel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gradmint_engine import arithmetic
from gradmint_engine.arithmetic import BF16, F32, binade, largest, over, quantise, rsqrt, sigmoid, total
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

    def rotate(self, x: Tensor, dim: int = -1) -> Tensor:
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


def transposed(setting: Setting, weight: Quantised) -> Quantised:
    """The matrix that carries a gradient backwards: the view's, quantised again by column."""
    values, scales = quantise(weight.values.to(F32).mul_(weight.scales[:, None]), 0)
    return Quantised(setting.kernels.transpose(values), scales[0])


def look_up(setting: Setting, embedding: Quantised, tokens: Tensor) -> Tensor:
    return setting.rotate(embedding.values[tokens].to(F32).mul_(embedding.scales[tokens, None]))


def norm_factor(setting: Setting, x: Tensor) -> Tensor:
    """1 / the root mean square of each row. Large rows are shrunk first, so that their squares stay finite."""
    shrink = over(1.0, binade(largest(x, 1)).clamp_min_(1.0))
    small = x * shrink
    softening = (shrink.clamp_min(2.0**-30) * setting.config.norm_epsilon) * shrink.clamp_min(2.0**-30)
    return rsqrt(total(small.mul_(small), 1) * (1 / x.shape[1]) + softening) * shrink


def norm_back(unit: Tensor, factor: Tensor, gain: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    along = slope * unit
    gain_slope = total(along, 0)[0]
    mean = total(along.mul_(gain), 1) * (1 / unit.shape[1])
    return (slope * gain).sub_(unit * mean).mul_(factor), gain_slope


def linear(setting: Setting, x: Tensor, weight: Quantised) -> tuple[Tensor, Quantised]:
    rounded = Quantised(*quantise(setting.rotate(x), 1))
    return setting.kernels.product(*rounded, *weight, BF16), rounded


def input_slope(setting: Setting, slope: Quantised, backwards: Quantised) -> Tensor:
    return setting.rotate(setting.kernels.product(*slope, *backwards, BF16).to(F32))


def widening_weight_slope(setting: Setting, x: Tensor, slope: Quantised, keys: Keys) -> Tensor:
    values, scales = quantise(setting.rotate(x) * slope.scales, 0, keys)
    return setting.kernels.product(slope.values.T, None, values.T, scales)


def _widening_back(
    setting: Setting, x: Tensor, factor: Tensor, gain: Tensor, backwards: Quantised, slope: Tensor, keys: list[Keys]
) -> tuple[Tensor, Tensor, Tensor]:
    """Back through a norm and the linear layer after it: the gradients of x, the gain and the weight."""
    rounded, unit = Quantised(*quantise(slope, 1, keys[0])), x * factor
    weight_slope = widening_weight_slope(setting, unit * gain, rounded, keys[1])
    return *norm_back(unit, factor, gain, input_slope(setting, rounded, backwards)), weight_slope


def _narrowing_back(
    setting: Setting, x: Quantised, backwards: Quantised, slope: Tensor, keys: list[Keys]
) -> tuple[Tensor, Tensor]:
    """Back through a linear layer that adds to the residual: the gradients of x and the weight."""
    values, scales = quantise(slope * x.scales, 0, keys[1])
    weight_slope = setting.kernels.product(values.T, scales, x.values.T, None)
    return input_slope(setting, Quantised(*quantise(slope, 1, keys[0])), backwards), weight_slope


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
    wide = torch.cat([gate_slope, swish.mul_(hidden_slope)], 1)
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
