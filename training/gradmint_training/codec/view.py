"""A view, without loss, as its difference from the public weights rounded at the view's own scales."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradmint_engine.config import ModelConfig, tensor_specs
from gradmint_engine.state import TensorView, check_count, check_tensor
from gradmint_training.codec import wire
from gradmint_training.codec.blocks import BLOCK_ELEMENTS, Floats, flat
from gradmint_training.codec.entropy import decode_levels, encode_levels, levels_limit

HEADER = b"GMV\x01"


def _row_blocks(shape: Sequence[int]) -> list[slice]:
    rows = max(1, BLOCK_ELEMENTS // shape[1])
    return [slice(start, start + rows) for start in range(0, shape[0], rows)]


def _predictions(public: Tensor, scales: Floats) -> Iterator[tuple[slice, NDArray[np.int8]]]:
    # Bounded as integers, so that every bit pattern, NaN included, gives one harmless divisor.
    divisors = scales.view(np.int32).clip(*np.array([wire.TINY, wire.HUGE], np.float32).view(np.int32)).view(np.float32)
    for rows in _row_blocks(public.shape):
        with np.errstate(over="ignore", under="ignore"):
            levels = flat(public[rows]).reshape(-1, public.shape[1]) / divisors[rows, None]
        yield rows, np.rint(levels.clip(-127, 127, out=levels), out=levels).astype(np.int8).reshape(-1)


def _encode_tensor(view: TensorView, public: Tensor) -> bytes:
    if public.ndim == 1:
        check_tensor("a gain's view", view.values, tuple(public.shape))
        return flat(view.values).astype("<f4").tobytes()
    check_tensor("a matrix's view", view.values, tuple(public.shape), torch.int8)
    check_tensor("the list of a view's scales", view.scales, (len(public),))
    assert view.scales is not None
    scales = flat(view.scales)
    # int8 differences wrap round, and so does the sum that undoes them.
    differences = (encode_levels(flat(view.values[rows]) - guess) for rows, guess in _predictions(public, scales))
    return b"".join([scales.astype("<f4").tobytes(), *differences])


def _decode_tensor(frame: memoryview, public: Tensor) -> TensorView:
    reader = wire.Reader(frame, "view")
    floats = np.frombuffer(reader.take(4 * len(public)), "<f4").astype(np.float32)
    view = TensorView(torch.from_numpy(floats), None)
    if public.ndim == 2:
        view = TensorView(torch.empty(public.shape, dtype=torch.int8, device="cpu"), view.values)
        for rows, guess in _predictions(public, floats):
            np.add(guess, decode_levels(reader, len(guess)).dense(len(guess)), out=flat(view.values[rows]))
    reader.finish()
    return view


def encode_view(view: list[TensorView], public: list[Tensor]) -> bytes:
    check_count("the view", view, len(public))
    return wire.pack(HEADER, map(_encode_tensor, view, public))


def decode_view(data: bytes, public: list[Tensor]) -> list[TensorView]:
    """Scales and gains come back bit for bit, in range or not: a job that diverged must be able to show its view."""
    return list(map(_decode_tensor, wire.unpack(HEADER, data, len(public), "view"), public))


def _tensor_limit(shape: tuple[int, ...]) -> int:
    if len(shape) == 1:
        return 4 * shape[0]
    # A byte each, and a little more since -128 has no positive twin.
    return 4 * shape[0] + levels_limit(math.prod(shape) * 65 // 8, 0) + len(_row_blocks(shape)) * levels_limit(0, 128)


def view_limit(config: ModelConfig) -> int:
    return wire.packed_limit(_tensor_limit(spec.shape) for spec in tensor_specs(config))
