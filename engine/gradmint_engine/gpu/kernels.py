"""The engine's heavy operations, on Triton."""

import functools
import logging
import subprocess
from dataclasses import dataclass
from typing import ClassVar

import torch
from blake3 import blake3
from torch import Tensor
from triton.errors import TritonError

from gradmint_engine.arithmetic import F32, STEP, largest, over
from gradmint_engine.gpu import products, tiles
from gradmint_engine.gpu.blake3 import digests
from gradmint_engine.kernels import INT32_TERMS, Kernels

log = logging.getLogger(__name__)


def _along_rows(x: Tensor) -> Tensor:
    return products.transpose(x.mT) if x.mT.is_contiguous() and not x.is_contiguous() else x.contiguous()


@dataclass(frozen=True)
class TritonKernels(Kernels):
    name: ClassVar[str] = "triton"
    carrier: ClassVar[torch.dtype] = torch.float16

    shared_bytes: int  # the most that one block may use on this card

    @classmethod
    def for_device(cls, device: torch.device) -> "TritonKernels":
        card = torch.cuda.get_device_properties(device)
        return cls(getattr(card, "shared_memory_per_block_optin", 64 * 1024))

    def product(
        self,
        a: Tensor,
        row_scales: Tensor | None,
        b: Tensor,
        column_scales: Tensor | None,
        dtype: torch.dtype = F32,
        addend: Tensor | None = None,
    ) -> Tensor:
        sliced = a.shape[-1] > INT32_TERMS
        tiling = products.product_tiling(a.shape[-2], b.shape[-2], a.shape[-1], sliced, self.shared_bytes)
        return products.product(
            _along_rows(a), row_scales, _along_rows(b), column_scales, dtype, addend, tiling, sliced
        )

    def transpose(self, x: Tensor) -> Tensor:
        return products.transpose(x)

    def quantise_columns(
        self, x: Tensor, row_factors: Tensor, row_keys: Tensor, column_keys: Tensor
    ) -> tuple[Tensor, Tensor]:
        scales = largest(x * row_factors, 0)[0] * STEP
        return products.transpose(x, row_factors, over(1.0, scales), row_keys, column_keys), scales

    def attend(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return tiles.attend(*inputs)

    def attend_back(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return tiles.attend_back(*inputs)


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
