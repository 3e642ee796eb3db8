"""How Inductor lays out GPU kernels that reduce along rows. Its own choices read wide rows twice, or spill."""

from typing import Any

from torch._inductor.choices import InductorChoices
from torch._inductor.codegen.triton import FixedTritonConfig
from torch._inductor.runtime.hints import ReductionHint


def row_layout(length: int) -> tuple[bool, int, int, int]:
    """Whether a row stays in registers, the values of it taken at once, the rows to a program, and its warps."""
    padded = 1 << (length - 1).bit_length()
    block = padded if padded <= 8192 else 2048
    # Rows of this length are the keys' gradients, each summed from so many loads that 16 to a thread would spill.
    values = 512 if 64 < block <= 512 else max(block, 2048)
    return block == padded, block, values // block, max(values // 512, 4)


class RowChoices(InductorChoices):
    def triton_kernel_kwargs(
        self, kernel_cls: Any, features: Any, groups: Any, kernel_kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        if not features.is_reduction() or len(groups[0]) != 2 or int(features.numel) < 256:
            return kernel_kwargs
        if features.get_reduction_hint() not in (ReductionHint.INNER, ReductionHint.DEFAULT):
            return kernel_kwargs
        kernel_cls.want_no_x_dim = lambda kernel: False  # a shortcut for single rows, which crashes in torch 2.11
        whole, block, rows, warps = row_layout(int(features.reduction_numel))
        sizes = {"XBLOCK": rows, "num_warps": warps, "num_stages": 1} | ({} if whole else {"R0_BLOCK": block})
        return kernel_kwargs | {"override_persistent_reduction": whole, "fixed_config": FixedTritonConfig(sizes)}
