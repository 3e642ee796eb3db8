"""A device, its kernels, and the way stages are run on it."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradmint_engine import tables
from gradmint_engine.config import ModelConfig, tensor_specs
from gradmint_engine.kernels import Kernels
from gradmint_engine.layers import Setting

Result = TypeVar("Result")


class Backend:
    def __init__(
        self, config: ModelConfig, device: torch.device, kernels: Kernels, recompute: bool, logits_at_once: int
    ) -> None:
        self.setting, self.device = Setting(kernels, config), device
        self.recompute, self.logits_at_once = recompute, logits_at_once
        self.column_keys = tables.column_keys(max(max(spec.shape) for spec in tensor_specs(config))).to(device)
        self._rotary = (self.column_keys[:0], self.column_keys[:0])

    @property
    def name(self) -> str:
        return f"{self.device.type}-{self.setting.kernels.name}-eager"

    def run(self, stage: Callable[..., Result], *inputs: Any) -> Result:
        return stage(self.setting, *inputs)

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device)

    def rotary(self, length: int) -> tuple[Tensor, Tensor]:
        if len(self._rotary[0]) < length:
            cosines, sines = tables.rotary(self.setting.config, length)
            self._rotary = cosines.to(self.device), sines.to(self.device)
        return self._rotary[0][:length], self._rotary[1][:length]
