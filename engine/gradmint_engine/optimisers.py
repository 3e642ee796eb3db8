"""Muon, Adam and the view, over stacks of tensors of one shape.

Inputs are bounded and tiny results zeroed, so any state and gradient lead to one finite state, whether or not the
device flushes denormals.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import hardshrink

from gradmint_engine.arithmetic import F32, I8, levels, quantise, rsqrt, total
from gradmint_engine.config import OptimiserConfig, Rates
from gradmint_engine.layers import Setting

WEIGHT_LIMIT = 2.0**8
GRADIENT_LIMIT = 2.0**20
MUON_LIMIT = 2.0**30
TINY = 2.0**-50
ADAM_EPSILON = 1e-10
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 5


def _power(base: float, exponent: int) -> float:
    result = 1.0
    for bit in bin(exponent)[2:]:
        result = result * result * (base if bit == "1" else 1.0)
    return result


def _numbers(*numbers: float) -> Tensor:
    return torch.tensor([number if abs(number) > TINY else 0.0 for number in numbers], dtype=F32, device="cpu")


def muon_numbers(optimiser: OptimiserConfig, rates: Rates, shape: tuple[int, ...]) -> Tensor:
    rate = rates.muon * math.sqrt(max(1.0, shape[0] / shape[1]))
    return _numbers(optimiser.muon_momentum, rate, max(0.0, 1.0 - rates.muon * optimiser.weight_decay))


def adam_numbers(optimiser: OptimiserConfig, rates: Rates, shape: tuple[int, ...]) -> Tensor:
    first, second = optimiser.adam_beta1, optimiser.adam_beta2
    rate = rates.adam * math.sqrt(1.0 - _power(second, rates.age)) / (1.0 - _power(first, rates.age))
    kept = max(0.0, 1.0 - rates.adam * optimiser.weight_decay) if len(shape) == 2 else 1.0
    return _numbers(first, 1.0 - first, second, 1.0 - second, rate, kept)


def _bounded(x: Tensor, limit: float) -> Tensor:
    return x.nan_to_num(0.0).clamp_(-limit, limit)


def _moved(weight: Tensor, kept: Tensor, change: Tensor) -> Tensor:
    return hardshrink(_bounded(weight, WEIGHT_LIMIT).mul_(kept).sub_(change).clamp_(-WEIGHT_LIMIT, WEIGHT_LIMIT), TINY)


def adam(
    setting: Setting, weight: Tensor, momentum: Tensor, variance: Tensor, gradient: Tensor, numbers: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    first, first_rest, second, second_rest, rate, kept = numbers
    gradient = hardshrink(_bounded(gradient, GRADIENT_LIMIT), TINY)
    momentum = hardshrink(_bounded(momentum, GRADIENT_LIMIT).mul_(first).add_(gradient * first_rest), TINY)
    variance = _bounded(variance, GRADIENT_LIMIT**2).abs_().mul_(second)
    variance = hardshrink(variance.add_(gradient.mul_(gradient).mul_(second_rest)), TINY**2)
    change = rsqrt(variance + ADAM_EPSILON * ADAM_EPSILON).mul_(momentum).mul_(rate)
    return _moved(weight, kept, change), momentum, variance


def muon_start(setting: Setting, momentum: Tensor, gradient: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
    """The new momentum, and Nesterov's direction: no taller than wide, with a Frobenius norm of 1."""
    gradient = _bounded(gradient, GRADIENT_LIMIT)
    momentum = hardshrink(_bounded(momentum, MUON_LIMIT).mul_(numbers[0]).add_(gradient), TINY)
    x = hardshrink(gradient.add_(momentum * numbers[0]), TINY).mul_(2.0**16)
    x = x.mul_(rsqrt(total(total(x * x, 2), 1) + 2.0**-20))  # more than all the squares that the sums round away
    return momentum, x.mT.contiguous() if x.shape[1] > x.shape[2] else x


def newton_schulz(setting: Setting, x: Tensor, hollow: Tensor) -> Tensor:
    """x ← (a + bG + cG²) x, with G = x xᵀ. Diagonals stay in float32: in int8 they would drown the rest.

    `hollow` is a square of ones with zeros on its diagonal. The clamp stops crafted rounding errors from overflowing.
    """
    a, b, c = NEWTON_SCHULZ
    product = setting.kernels.product
    values, scales = quantise(x, 2)
    gram = product(values, scales, values, scales)
    diagonal = gram.diagonal(0, 1, 2)[:, :, None].clone()
    rest = quantise(gram.mul_(hollow), 2)
    square = product(*rest, *rest)
    own = (diagonal * c + b) * diagonal + a + square.diagonal(0, 1, 2)[:, :, None] * c
    half = diagonal * c + 0.5 * b
    mixing = square.mul_(hollow * c).add_(gram.mul_(half + half.mT)).mul_(scales.mT)
    return product(*quantise(mixing, 2), values.mT, None).add_(x * own).clamp_(-2.0, 2.0)


def muon_finish(setting: Setting, weight: Tensor, x: Tensor, numbers: Tensor) -> Tensor:
    return _moved(weight, numbers[2], (x.mT if weight.shape[1] > weight.shape[2] else x) * numbers[1])


def view_matrix(setting: Setting, weight: Tensor) -> tuple[Tensor, Tensor]:
    """int8 values and a scale for each row. A row that is not finite becomes zeros with an infinite scale."""
    values, scales = levels(weight, -1)
    scales = scales.nan_to_num_(torch.inf, torch.inf)
    return values.nan_to_num_(0.0).round_().to(I8), scales.squeeze(-1)


def view_gain(weight: Tensor) -> Tensor:
    return weight.nan_to_num(torch.inf, torch.inf, torch.inf)
