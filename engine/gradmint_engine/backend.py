"""A device, its kernels, and the way stages are run on it."""

import importlib.util
import os
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from gradmint_engine import tables
from gradmint_engine.compiling.jobs import cache_folder
from gradmint_engine.compiling.pool import can_compile
from gradmint_engine.compiling.stages import CompiledStages
from gradmint_engine.config import ModelConfig, tensor_specs
from gradmint_engine.kernels import Int8Kernels, Kernels, int8_is_exact
from gradmint_engine.layers import Setting

Result = TypeVar("Result")
Compile = Literal["auto", "never", "always"]


def candidate_kernels(device: torch.device) -> list[Kernels]:
    """The kernels that this device might use, fastest first."""
    if device.type == "cpu" and int8_is_exact():
        return [Int8Kernels(), Kernels()]
    if device.type == "cuda" and importlib.util.find_spec("triton"):
        # Inductor's own choice is under /tmp, which a restart may empty.
        os.environ.setdefault("TRITON_CACHE_DIR", str(cache_folder() / "triton"))
        from gradmint_engine.gpu.kernels import TritonKernels, triton_works

        if triton_works(device):
            return [TritonKernels.for_device(device), Kernels()]
    return [Kernels()]


class Backend:
    def __init__(self, config: ModelConfig, device: torch.device, kernels: Kernels, compile: Compile) -> None:
        self.setting, self.device = Setting(kernels, config), device
        # On a GPU Inductor needs Triton too, so it is no use where Triton's kernels are not.
        compiles = compile != "never" and can_compile(device) and (device.type == "cpu" or kernels.name == "triton")
        self.stages = CompiledStages(self.setting, device, compile == "always") if compiles else None
        self.column_keys = tables.column_keys(max(max(spec.shape) for spec in tensor_specs(config))).to(device)
        self._rotary = (self.column_keys[:0], self.column_keys[:0])

    @property
    def name(self) -> str:
        way = "compiled" if self.stages and self.stages.in_use else "eager"
        return f"{self.device.type}-{self.setting.kernels.name}-{way}"

    def run(self, stage: Callable[..., Result], *inputs: Any) -> Result:
        return self.stages.run(stage, *inputs) if self.stages else stage(self.setting, *inputs)

    def upload(self, tensor: Tensor) -> Tensor:
        """A copy from pinned memory doesn't wait for the GPU to finish what it has been given."""
        if self.device.type == "cuda" and tensor.device.type == "cpu":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def rotary(self, length: int) -> tuple[Tensor, Tensor]:
        if len(self._rotary[0]) < length:
            cosines, sines = tables.rotary(self.setting.config, length)
            self._rotary = cosines.to(self.device), sines.to(self.device)
        return self._rotary[0][:length], self._rotary[1][:length]
