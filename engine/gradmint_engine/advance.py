"""Runs the optimisers over a state, in pieces that suit the device. The pieces don't change the bits."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from gradmint_engine import optimisers
from gradmint_engine.backend import Backend
from gradmint_engine.config import OptimiserConfig, Rates, TensorSpec
from gradmint_engine.state import TensorState


def _piece_elements(device: torch.device) -> int:
    """About a core's cache, or enough to fill a GPU."""
    return 2**18 if device.type == "cpu" else 2**25


def stacks(specs: Sequence[TensorSpec], device: torch.device) -> Iterator[list[int]]:
    """Tensors of one shape to advance together, in stacks of one height so that each shape is compiled once."""
    alike = defaultdict(list)
    for index, spec in enumerate(specs):
        alike[spec.shape, spec.optimiser].append(index)
    for (shape, _), indices in alike.items():
        most = max(1, _piece_elements(device) // math.prod(shape))
        height = max(each for each in range(1, min(most, len(indices)) + 1) if len(indices) % each == 0)
        yield from (indices[start : start + height] for start in range(0, len(indices), height))


def stacked(device: torch.device, tensors: Iterable[Tensor | None]) -> Tensor:
    moved = [tensor.to(device).contiguous() for tensor in tensors if tensor is not None]
    return moved[0][None] if len(moved) == 1 else torch.stack(moved)


def advance_stack(
    backend: Backend,
    optimiser: OptimiserConfig,
    spec: TensorSpec,
    states: Sequence[TensorState],
    gradients: Sequence[Tensor],
    rates: Rates,
) -> list[TensorState]:
    stack = functools.partial(stacked, backend.device)
    weight, momentum = stack(each.weight for each in states), stack(each.momentum for each in states)
    if spec.optimiser == "adam":
        numbers = backend.upload(optimisers.adam_numbers(optimiser, rates, spec.shape))
        arrays = weight, momentum, stack(each.variance for each in states), stack(gradients)
        return [TensorState(*each) for each in zip(*_adam(backend, arrays, numbers), strict=True)]
    numbers = backend.upload(optimisers.muon_numbers(optimiser, rates, spec.shape))
    momentum, x = backend.run(optimisers.muon_start, momentum, stack(gradients), numbers)
    hollow = x.new_ones(x.shape[1], x.shape[1]).fill_diagonal_(0.0)
    for _ in range(optimisers.NEWTON_SCHULZ_STEPS):
        x = backend.run(optimisers.newton_schulz, x, hollow)
    weight = backend.run(optimisers.muon_finish, weight, x, numbers)
    return [TensorState(*each, None) for each in zip(weight, momentum, strict=True)]


def _adam(backend: Backend, arrays: Sequence[Tensor], numbers: Tensor) -> list[Tensor]:
    size = 4 * _piece_elements(backend.device) if backend.device.type == "cpu" else _piece_elements(backend.device)
    pieces = list(zip(*(array.view(-1).split(size) for array in arrays), strict=True))
    if len(pieces) == 1:
        return [result.view_as(arrays[0]) for result in backend.run(optimisers.adam, *pieces[0], numbers)]
    results = [torch.empty_like(array) for array in arrays[:3]]
    for index, piece in enumerate(pieces):
        for result, part in zip(results, backend.run(optimisers.adam, *piece, numbers), strict=True):
            result.view(-1)[index * size : (index + 1) * size] = part
    return results
