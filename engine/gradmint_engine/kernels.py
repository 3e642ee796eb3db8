"""The heavy operations, which a device may do its own way so long as the integers come out the same."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from gradmint_engine import tiles
from gradmint_engine.arithmetic import F32, I8, I32, I64, dither, levels

INT32_TERMS = 2**17  # of 127 × 128 each
FLOAT32_TERMS = 2**10


def scaled(exact: Tensor, row_scales: Tensor | None, column_scales: Tensor | None, addend: Tensor | None) -> Tensor:
    result = exact.to(F32)
    if row_scales is not None:
        result.mul_(row_scales.reshape(*exact.shape[:-1], 1))
    if column_scales is not None:
        result.mul_(column_scales.reshape(*exact.shape[:-2], 1, -1))
    return result if addend is None else result.add_(addend)


@dataclass(frozen=True)
class Kernels:
    """Integer products as float32 products short enough to be exact. Works on any torch device."""

    name: ClassVar[str] = "float"
    carrier: ClassVar[torch.dtype] = F32  # holds attention's integers

    def integers(self, a: Tensor, b: Tensor) -> Tensor:
        """a @ b.mT in int32, for int8 matrices or stacks of them."""
        pieces = zip(a.split(FLOAT32_TERMS, -1), b.split(FLOAT32_TERMS, -1), strict=True)
        return functools.reduce(torch.add, ((x.to(F32) @ y.to(F32).mT).to(I32) for x, y in pieces))

    def product(
        self,
        a: Tensor,
        row_scales: Tensor | None,
        b: Tensor,
        column_scales: Tensor | None,
        dtype: torch.dtype = F32,
        addend: Tensor | None = None,
    ) -> Tensor:
        """a @ b.mT, times a scale for each row and then one for each column, plus `addend`."""
        if a.shape[-1] <= INT32_TERMS:
            exact = self.integers(a, b)
        else:
            pieces = zip(a.split(INT32_TERMS, -1), b.split(INT32_TERMS, -1), strict=True)
            exact = functools.reduce(torch.add, (self.integers(x, y).to(I64) for x, y in pieces))
        return scaled(exact, row_scales, column_scales, addend).to(dtype)

    def transpose(self, x: Tensor) -> Tensor:
        """x.mT, laid out as `product` likes it."""
        return x.mT

    def quantise_columns(
        self, x: Tensor, row_factors: Tensor, row_keys: Tensor, column_keys: Tensor
    ) -> tuple[Tensor, Tensor]:
        """x × row_factors, dithered with a scale for each column, then transposed."""
        y, scales = levels(x * row_factors, 0)
        return dither(y, row_keys, column_keys).T, scales[0]

    def attend(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return tiles.attend(*inputs)

    def attend_back(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return tiles.attend_back(*inputs)


@dataclass(frozen=True)
class Int8Kernels(Kernels):
    """The CPU's own int8 instructions. Without VNNI they saturate silently, so see `int8_is_exact` first."""

    name: ClassVar[str] = "int8"

    def integers(self, a: Tensor, b: Tensor) -> Tensor:
        if 1 in (*a.shape[-2:], b.shape[-2]):  # torch misreads the strides of a single row or column
            return super().integers(a, b)
        if a.ndim == 3:
            return torch.stack([torch._int_mm(x, y.T) for x, y in zip(a, b, strict=True)])
        return torch._int_mm(a, b.T)


@functools.cache
def int8_is_exact() -> bool:
    if not torch.cpu._is_vnni_supported():  # torch would run a plain loop, far slower than float32
        return False
    extremes = torch.tensor([127, -127, 126, -128], dtype=I8, device="cpu").repeat(16)[:, None].repeat(1, 256)
    return torch.equal(Int8Kernels().integers(extremes, extremes), Kernels().integers(extremes, extremes))
