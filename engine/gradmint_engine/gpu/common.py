"""What the kernels share."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

ROUNDER = tl.constexpr(12582912.0)  # 1.5 × 2**23: adding it leaves the nearest integer in a float's low bits


@triton.jit
def times(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a × b, in a form that no compiler can fuse with an add that follows."""
    return tl.fma(a, b, 0.0)


def launcher(kernel: Any, example: Tensor) -> Any:
    """While a stage is being traced its tensors are stand-ins, and the launch must be recorded instead."""
    return kernel if type(example) is Tensor else torch.library.wrap_triton(kernel)
