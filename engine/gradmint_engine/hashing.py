"""BLAKE3 hashes of views, states and gradients.

Each array's raw bytes are hashed alone, where they live. Then a label, the shapes and the digests are hashed.
"""

import struct
from collections.abc import Sequence

import torch
from blake3 import blake3
from torch import Tensor

from gradmint_engine.backend import candidate_kernels
from gradmint_engine.errors import EngineError
from gradmint_engine.state import TensorState, TensorView

Group = tuple[bytes, Sequence[Tensor | None]]


def _hasher(data: bytes | memoryview, key: bytes | None) -> blake3:
    return blake3(data) if key is None else blake3(data, key=key)


def _digests(arrays: Sequence[Tensor], key: bytes | None) -> list[bytes]:
    devices = {array.device for array in arrays}
    if len(devices) == 1 and (device := devices.pop()).type == "cuda" and len(candidate_kernels(device)) > 1:
        from gradmint_engine.gpu.blake3 import digests

        with torch.cuda.device(device):
            return digests(arrays, key)
    return [_hasher(array.detach().cpu().numpy().reshape(-1).view("u1").data, key).digest() for array in arrays]


def hash_groups(groups: Sequence[Group], key: bytes | None = None) -> list[bytes]:
    """One hash for each labelled group of arrays. Many at once cost a GPU only one wait."""
    if key is not None and len(key) != 32:
        raise EngineError(f"a hash key has 32 bytes, not {len(key)}")
    present = [[array for array in arrays if array is not None] for _, arrays in groups]
    digests = iter(_digests([array.contiguous() for arrays in present for array in arrays], key))
    hashes = []
    for (label, _), arrays in zip(groups, present, strict=True):
        hasher = _hasher(b"gradmint " + label + b"\0", key)
        for array in arrays:
            hasher.update(struct.pack(f"<BB{array.ndim}Q", array.element_size(), array.ndim, *array.shape))
            hasher.update(next(digests))
        hashes.append(hasher.digest())
    return hashes


def view_group(view: TensorView) -> Group:
    return b"view", (view.values, view.scales)


def state_group(state: TensorState) -> Group:
    return b"state", (state.weight, state.momentum, state.variance)


def gradient_group(tensors: Sequence[Tensor]) -> Group:
    return b"gradient", tensors


def hash_view(view: TensorView) -> bytes:
    return hash_groups([view_group(view)])[0]


def hash_state(state: TensorState) -> bytes:
    return hash_groups([state_group(state)])[0]


def hash_gradient(tensors: Sequence[Tensor], key: bytes | None = None) -> bytes:
    """With a key, the raw bytes themselves are hashed under it, so only someone who holds them can find the result."""
    return hash_groups([gradient_group(tensors)], key)[0]
