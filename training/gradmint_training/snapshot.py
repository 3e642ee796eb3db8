"""A model's weights as one blob. Its hash is the model's hash on chain."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gradmint_engine.config import ModelConfig, parameter_count, tensor_specs
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import Hash, digest_all

HEADER = b"GMW\x01"


def raw(tensor: Tensor) -> memoryview:
    """Little-endian float32, row by row."""
    return np.ascontiguousarray(tensor.detach().cpu().numpy(), "<f4").reshape(-1).view(np.uint8).data


def _read_tensors(data: bytes | memoryview, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    counts = [math.prod(shape) for shape in shapes]
    if len(data) != 4 * sum(counts):
        raise BadInput(f"{len(data):,} bytes can't be the {sum(counts):,} float32 values expected")
    pieces = np.split(np.frombuffer(data, "<f4"), np.cumsum(counts)[:-1])
    return [torch.from_numpy(piece.astype(np.float32)).view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def snapshot_bytes(config: ModelConfig) -> int:
    return len(HEADER) + 4 * parameter_count(config)


def encode_snapshot(weights: Sequence[Tensor]) -> bytes:
    return b"".join([HEADER, *map(raw, weights)])


def model_hash(weights: Sequence[Tensor]) -> Hash:
    return digest_all([HEADER, *map(raw, weights)])


def decode_snapshot(config: ModelConfig, data: bytes) -> list[Tensor]:
    if not data.startswith(HEADER):
        raise BadInput("not a model snapshot that this release can read")
    weights = _read_tensors(memoryview(data)[len(HEADER) :], [spec.shape for spec in tensor_specs(config)])
    if not all(weight.isfinite().all() for weight in weights):
        raise BadInput("the model has weights that are not finite")
    return weights
