"""The operations that the step is built from. Each has one result on every device.

Floats meet only in single IEEE float32 adds, multiplies and divides, in the order written; long sums are taken in
integers. `addcmul` and `alpha=` appear only where the product is exact, so that fusing it changes nothing. A NaN or an
infinity always survives in a scale, so no cast to an integer can hide one.
"""

import math

import torch
from torch import Tensor

F32, BF16, I8, I32, I64 = torch.float32, torch.bfloat16, torch.int8, torch.int32, torch.int64

LOG2_E = 1.4426950408889634
LN_2 = 0.6931471805599453
FLOOR = 2.0**-40  # no scale is smaller, which keeps denormals from mattering
STEP = 1 / 126.9  # just over 1/127, so that dither can't round the largest value up to 128
EXPONENT_BITS = 0x7F800000
EXP_ORIGIN = 4096.0 + 127.0  # floats near this have 11 fraction bits, and a float's exponent field just above them
EXP_RANGE = 30.0
ROTATION = 64
FLOAT_TERMS = 256
ROUNDER = 1.5 * 2.0**23  # adding this leaves the nearest integer in a float's low bits
ROUNDER_BITS = 0x4B400000


def over(numerator: float, x: Tensor) -> Tensor:
    """A true division: `numerator / x` would round twice."""
    return x.new_full((), numerator) / x


def largest(x: Tensor, dim: int | tuple[int, ...], floor: float = FLOOR) -> Tensor:
    """The largest magnitude, or the floor; NaN if there is one."""
    return x.abs().amax(dim, keepdim=True).clamp_min_(floor)


def binade(x: Tensor) -> Tensor:
    """The greatest power of two not above a positive x; infinite if x is not finite."""
    return (x.view(I32) & EXPONENT_BITS).view(F32)


def _term_bits(terms: int) -> int:
    return 16 if terms <= FLOAT_TERMS else 22


def _whole_sum(x: Tensor, dim: int) -> Tensor:
    """Round, then add exactly. Short sums fit a float32, which compiled code reduces much faster than integers."""
    if x.shape[dim] <= FLOAT_TERMS:
        return x.round_().sum(dim, keepdim=True)
    return (x.add_(ROUNDER).view(I32).sum(dim, keepdim=True, dtype=I64) - ROUNDER_BITS * x.shape[dim]).to(F32)


def total(x: Tensor, dim: int) -> Tensor:
    """A sum that no order can change: each term is rounded to 16 or 22 bits of the largest."""
    unit = binade(largest(x, dim)) * 2.0 ** (1 - _term_bits(x.shape[dim]))
    return _whole_sum(x * over(1.0, unit), dim) * unit


def inverse_rms(x: Tensor, epsilon: float) -> Tensor:
    """1 / √(the mean square of each row + epsilon). Rows are scaled first, so that their squares stay finite."""
    gain = over(2.0 ** (_term_bits(x.shape[1]) // 2 - 1), binade(largest(x, 1)))
    scaled, bounded = x * gain, gain.clamp_min(FLOOR)
    return rsqrt(_whole_sum(scaled.mul_(scaled), 1) * (1 / x.shape[1]) + (bounded * epsilon) * bounded) * gain


def rsqrt(x: Tensor) -> Tensor:
    """1/√x within 5e-6, by Newton's method: the library's square root is not correctly rounded on every CPU."""
    y = (0x5F375A86 - (x.view(I32) >> 1)).view(F32)
    half = x * -0.5
    for _ in range(2):
        y = (half * y).mul_(y).add_(1.5).mul_(y)
    return y


def exponential(shifted: Tensor) -> Tensor:
    """1.5 × 2**x within 0.35%, given x + EXP_ORIGIN. With x = n + f, it is 2**n × (1 + (1 + f)² / 2)."""
    bits = shifted.view(I32) << 12
    mantissa = (bits & 0x007FFFFF).bitwise_or_(0x3F800000).view(F32)
    return binade(bits.view(F32)).addcmul_(bits.view(F32), mantissa, value=0.5)


def sigmoid(x: Tensor) -> Tensor:
    shifted = (x * -LOG2_E).add_(EXP_ORIGIN).clamp_(EXP_ORIGIN - EXP_RANGE, EXP_ORIGIN + EXP_RANGE)
    return over(1.5, exponential(shifted).add_(1.5))


def log2(x: Tensor) -> Tensor:
    """The logarithm of a positive normal float, from the series of artanh."""
    mantissa = x / binade(x)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    square = z * z
    series = (((square * (1 / 9) + 1 / 7) * square + 1 / 5) * square + 1 / 3) * square + 1.0
    return ((x.view(I32) >> 23) - 127).to(F32) + (series * z) * (2 * LOG2_E)


def levels(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """x over a scale that brings it inside ±127 along `dim`, not yet rounded, and that scale."""
    scale = largest(x, dim) * STEP
    return x * over(1.0, scale), scale


def dither(x: Tensor, row_keys: Tensor, column_keys: Tensor) -> Tensor:
    """x as int8, after noise from ±1/2 that makes the rounding unbiased. The keys' product wraps. Overwrites x."""
    noise = (row_keys[:, None] * column_keys[: x[0].numel()]).view(x.shape)
    return x.add_(noise.to(F32), alpha=2.0**-32).round_().to(I8)


def quantise(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """int8 values and their scales, one for each line along `dim`."""
    y, scale = levels(x, dim)
    return y.round_().to(I8), scale


def hadamard(size: int, device: torch.device) -> Tensor:
    """Sylvester's matrix of ±1, of the greatest order up to 64 that divides `size`."""
    places = torch.arange(math.gcd(size, ROTATION), dtype=I32, device=device)
    parity = places[:, None] & places
    for shift in (4, 2, 1):
        parity = parity ^ (parity >> shift)
    return (1 - 2 * (parity & 1)).to(F32)


def rotate(x: Tensor, dim: int = 1) -> Tensor:
    """An orthonormal Hadamard transform, its own inverse, of each block of a matrix along `dim`.

    Values are rounded to 18 bits of their line's largest, so float32 adds any 64 of them exactly.
    """
    signs = hadamard(x.shape[dim], x.device)
    unit = binade(largest(x, dim)) * 2.0**-17
    whole = (x * over(1.0, unit)).round_()
    mixed = whole.reshape(-1, len(signs)) @ signs if dim else signs @ whole.reshape(-1, len(signs), x.shape[1])
    return mixed.view(x.shape).mul_(unit * (1 / math.sqrt(len(signs))))


def merge_rows(index: Tensor, rows: Tensor, size: int) -> Tensor:
    """The sum of all rows with one index, in the first of them, and zeros in the others.

    `index_add_` can then take them in any order. The sums are in int64, at 40 bits of the largest value.
    """
    places = torch.arange(len(index), device=index.device)
    first = places.new_full((size,), len(index)).scatter_reduce_(0, index, places, "amin")[index]
    unit = binade(largest(rows, (0, 1))) * 2.0**-39
    fixed = (rows * over(1.0, unit)).to(I64)
    return torch.zeros_like(fixed).index_add_(0, first, fixed).to(F32) * unit
