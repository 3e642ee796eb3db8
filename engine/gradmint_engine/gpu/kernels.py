"""The engine's heavy operations, on Triton."""

import functools
import logging
import math
import subprocess
from dataclasses import dataclass
from typing import ClassVar

import torch
from blake3 import blake3
from torch import Tensor
from triton.errors import TritonError

from gradmint_engine.arithmetic import F32, I32, I64, STEP, largest, over
from gradmint_engine.gpu import products, tiles
from gradmint_engine.gpu.blake3 import digests
from gradmint_engine.kernels import INT32_TERMS, Kernels, scaled

LEAST_SPAN = 2048
log = logging.getLogger(__name__)


def _along_rows(x: Tensor) -> Tensor:
    return products.transpose(x.mT) if x.mT.is_contiguous() and not x.is_contiguous() else x.contiguous()


def _rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Inductor may drop a cast to bfloat16 and back, but not this."""
    if dtype == F32:
        return x
    bits = x.view(I32)
    return torch.where(x == x, ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).view(F32), x).to(dtype)


@dataclass(frozen=True)
class TritonKernels(Kernels):
    name: ClassVar[str] = "triton"
    carrier: ClassVar[torch.dtype] = torch.float16

    shared_bytes: int  # the most that one block may use on this card
    processors: int

    @classmethod
    def for_device(cls, device: torch.device) -> "TritonKernels":
        card = torch.cuda.get_device_properties(device)
        return cls(getattr(card, "shared_memory_per_block_optin", 64 * 1024), card.multi_processor_count)

    def product(
        self,
        a: Tensor,
        row_scales: Tensor | None,
        b: Tensor,
        column_scales: Tensor | None,
        dtype: torch.dtype = F32,
        addend: Tensor | None = None,
    ) -> Tensor:
        a, b, (height, depth), width = _along_rows(a), _along_rows(b), a.shape[-2:], b.shape[-2]
        tiling = products.product_tiling(depth, self.shared_bytes)
        # Integer sums can be split freely: so that none wraps, and so that a few long tiles still fill the card.
        tiles_in_all = -(-height // tiling.height) * -(-width // tiling.width) * math.prod(a.shape[:-2])
        shares = max(min(2 * self.processors // tiles_in_all, depth // LEAST_SPAN), 1)
        span = min(-(-depth // (shares * 128)) * 128, INT32_TERMS)
        if span >= depth:
            out = a.new_empty((*a.shape[:-1], width), dtype=dtype)
            return products.product(a, b, out, span, tiling, row_scales, column_scales, addend)
        partial = a.new_empty((*a.shape[:-2], -(-depth // span), height, width), dtype=I32)
        pieces = products.product(a, b, partial, span, tiling).unbind(-3)
        exact = functools.reduce(torch.add, (piece.to(I64) if depth > INT32_TERMS else piece for piece in pieces))
        return _rounded(scaled(exact, row_scales, column_scales, addend), dtype)

    def transpose(self, x: Tensor) -> Tensor:
        return products.transpose(x)

    def quantise_columns(
        self, x: Tensor, row_factors: Tensor, row_keys: Tensor, column_keys: Tensor
    ) -> tuple[Tensor, Tensor]:
        scales = largest(x * row_factors, 0)[0] * STEP
        return products.transpose(x, row_factors, over(1.0, scales), row_keys, column_keys), scales

    def attend(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return tiles.attend(*inputs) if tiles.fit(inputs[0], self.shared_bytes) else super().attend(*inputs)

    def attend_back(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return tiles.attend_back(*inputs) if tiles.fit(inputs[0], self.shared_bytes) else super().attend_back(*inputs)


@functools.cache
def triton_works(device: torch.device) -> bool:
    """Whether this card and machine can build the kernels at all, and hash as the `blake3` package does."""
    sample = (torch.arange(5003, device="cpu") % 251).to(torch.int8)
    square = sample[:4096].view(64, 64).to(device)
    try:
        with torch.cuda.device(device):
            TritonKernels.for_device(device).product(square, None, square, None)
            return digests([sample.to(device)], None) == [blake3(sample.numpy().tobytes()).digest()]
    except (RuntimeError, TritonError, OSError, subprocess.SubprocessError) as error:
        log.warning("Triton doesn't work here, so steps will be much slower, with the same results: %s", error)
        return False
