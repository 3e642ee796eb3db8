"""What the optimiser keeps for a tensor, and the view of it that gradients depend on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gradmint_engine.config import ModelConfig, Part, tensor_specs
from gradmint_engine.errors import EngineError


@dataclass
class TensorState:
    """float32 throughout. Only Adam has a variance."""

    weight: Tensor
    momentum: Tensor
    variance: Tensor | None

    def rows(self, part: Part) -> "TensorState":
        rows = slice(part.start, part.stop)
        return TensorState(
            self.weight[rows], self.momentum[rows], None if self.variance is None else self.variance[rows]
        )

    def to(self, device: torch.device | str) -> "TensorState":
        return TensorState(
            self.weight.to(device),
            self.momentum.to(device),
            None if self.variance is None else self.variance.to(device),
        )


@dataclass
class TensorView:
    """A matrix as int8 values with a float32 scale for each row, or a gain as float32 values alone."""

    values: Tensor
    scales: Tensor | None

    def rows(self, part: Part) -> "TensorView":
        rows = slice(part.start, part.stop)
        return TensorView(self.values[rows], None if self.scales is None else self.scales[rows])

    def to(self, device: torch.device | str) -> "TensorView":
        return TensorView(self.values.to(device), None if self.scales is None else self.scales.to(device))


def check_tensor(name: str, tensor: Tensor | None, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> None:
    if tensor is None or tensor.shape != shape or tensor.dtype != dtype:
        found = "missing" if tensor is None else f"{tensor.dtype} {list(tensor.shape)}"
        raise EngineError(f"{name} is {found}, but this model needs {dtype} {list(shape)}")


def check_count(name: str, items: Sequence[object], count: int) -> None:
    if len(items) != count:
        raise EngineError(f"{name} has {len(items)} tensors, but this model has {count}")


def fresh_state(config: ModelConfig, weights: Sequence[Tensor], device: torch.device | str) -> list[TensorState]:
    """Copies of the weights, with moments of zero."""
    specs = tensor_specs(config)
    check_count("the list of weights", weights, len(specs))
    state = []
    for spec, weight in zip(specs, weights, strict=True):
        check_tensor(spec.name, weight, spec.shape)
        weight = weight.detach().to(device, copy=True, memory_format=torch.contiguous_format)
        variance = torch.zeros_like(weight) if spec.optimiser == "adam" else None
        state.append(TensorState(weight, torch.zeros_like(weight), variance))
    return state
