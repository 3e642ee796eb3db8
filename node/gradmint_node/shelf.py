"""Keeps tensors on disk. The files have no names, so they go when their tensors do, or the process, however it ends."""

import mmap
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import torch
from torch import Tensor

from gradmint_engine.state import TensorState
from gradmint_training.job import State
from gradmint_training.snapshot import raw


def shelve(tensors: Sequence[Tensor], folder: Path) -> list[Tensor]:
    """Copies on the CPU, which the system reads from one file as they are used."""
    with TemporaryFile(dir=folder) as file:
        for tensor in tensors:
            file.write(raw(tensor))  # written, not mapped, so that a full disk is an error and not a crash
        file.flush()
        values = torch.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), dtype=torch.float32)
    pieces = values.split([tensor.numel() for tensor in tensors])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


def shelve_state(state: State, folder: Path) -> State:
    arrays = [array for each in state for array in (each.weight, each.momentum, each.variance) if array is not None]
    kept = iter(shelve(arrays, folder))
    return [TensorState(next(kept), next(kept), None if each.variance is None else next(kept)) for each in state]
