"""Entropy codes for arrays of int8 and of float32.

Of int8 go which entries aren't zero, their signs, and their magnitudes. The positions are a bitmap, coded a byte at a
time; the signs are raw bits; the magnitudes are coded by their histogram. So the work follows the entries that aren't
zero, and independent, symmetric entries cost just their entropy. Of a float only the exponent is coded, since the other
bits are as good as random.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import constriction
import numpy as np
from numpy.typing import NDArray

from gradmint_training.codec.wire import NUMBER_BYTES, Reader, number, sized

_PRECISION_BITS = 24
_SET_BITS = [byte.bit_count() for byte in range(256)]


@dataclass(frozen=True)
class Sparse:
    """The entries of an int8 array that aren't zero."""

    positions: NDArray[np.intp]
    levels: NDArray[np.int8]

    @classmethod
    def of(cls, dense: NDArray[np.int8]) -> "Sparse":
        positions = np.flatnonzero(dense != 0)
        return cls(positions, dense[positions])

    def dense(self, count: int) -> NDArray[np.int8]:
        out = np.zeros(count, np.int8)
        out[self.positions] = self.levels
        return out


def frequencies(counts: Sequence[int]) -> list[int]:
    """Whole numbers in proportion to `counts`, each at least 1, that add up to 2^24."""
    free, total = 2**_PRECISION_BITS - len(counts), sum(counts)
    shares = [count * free // total for count in counts]
    shares[counts.index(max(counts))] += free - sum(shares)
    return [share + 1 for share in shares]


def _model(counts: Sequence[int]) -> constriction.stream.model.Categorical:
    # The library scales its table to 2^24 less one for each symbol, then adds the ones back. Handed whole numbers with
    # just that sum it has nothing to round. (`perfect=True` would call a logarithm.)
    table = np.array(frequencies(counts), np.float64) - 1
    return constriction.stream.model.Categorical(table, perfect=False)


def _bitmap_counts(filled: int, count: int) -> list[int]:
    by_set_bits = [filled**bits * (count - filled) ** (8 - bits) for bits in range(9)]
    return [by_set_bits[bits] for bits in _SET_BITS]


def _encode_symbols(symbols: NDArray[np.uint8], counts: Sequence[int]) -> bytes:
    coder = constriction.stream.stack.AnsCoder()
    coder.encode_reverse(symbols.astype(np.int32), _model(counts))
    return sized(coder.get_compressed().astype("<u4").tobytes())


def _decode_symbols(reader: Reader, length: int, counts: Sequence[int]) -> NDArray[np.uint8]:
    words = reader.sized()
    if len(words) % 4 or words[-4:] == bytes(4):
        raise reader.fault("an entropy-coded stream is malformed")
    coder = constriction.stream.stack.AnsCoder(np.frombuffer(words, "<u4").astype(np.uint32))
    symbols = coder.decode(_model(counts), length).astype(np.uint8)
    if not coder.is_empty():
        raise reader.fault("an entropy-coded stream has words left over")
    return symbols


def _encode_counted(values: NDArray[np.uint8]) -> tuple[bytes, bytes]:
    """Their histogram, which runs from 0 to the largest, and the values coded by it."""
    histogram = np.bincount(values).tolist()
    table = b"".join(map(number, [len(histogram) - 1, *histogram]))
    return table, _encode_symbols(values, histogram) if len(histogram) > 1 else b""


def _read_histogram(reader: Reader, count: int, largest: int) -> list[int]:
    histogram = [reader.number(count) for _ in range(reader.number(largest) + 1)]
    if sum(histogram) != count:
        raise reader.fault("a histogram doesn't add up")
    return histogram


def _decode_counted(reader: Reader, histogram: list[int]) -> NDArray[np.uint8]:
    count = sum(histogram)
    return _decode_symbols(reader, count, histogram) if len(histogram) > 1 else np.zeros(count, np.uint8)


def encode_floats(values: NDArray[np.float32]) -> bytes:
    """Bit for bit, whatever they are."""
    bits = values.view(np.uint32)
    planes = (bits << 1 | bits >> 31).astype("<u4").view(np.uint8).reshape(-1, 4)  # the exponent fills the last byte
    least = int(planes[:, 3].min())
    return b"".join([planes[:, :3].tobytes(), number(least), *_encode_counted(planes[:, 3] - np.uint8(least))])


def decode_floats(reader: Reader, count: int) -> NDArray[np.float32]:
    planes = np.empty((count, 4), np.uint8)
    planes[:, :3] = np.frombuffer(reader.take(3 * count), np.uint8).reshape(-1, 3)
    least = reader.number(255)
    planes[:, 3] = _decode_counted(reader, _read_histogram(reader, count, 255 - least)) + np.uint8(least)
    bits = planes.reshape(-1).view("<u4")
    return (bits >> 1 | bits << 31).astype(np.uint32).view(np.float32)


def floats_limit(count: int) -> int:
    return 3 * count + levels_limit(8 * count, 256)


def encode_levels(dense: NDArray[np.int8]) -> bytes:
    present = dense != 0
    levels = dense[np.flatnonzero(present)]
    filled = len(levels)
    if not filled:
        return number(0)
    # As uint8, the magnitude of -128 is 128.
    extra = np.abs(levels).view(np.uint8) - np.uint8(1)
    histogram, magnitudes = _encode_counted(extra)
    pieces = [number(filled), histogram, np.packbits(levels < 0).tobytes(), magnitudes]
    if filled < len(dense):
        pieces.append(_encode_symbols(np.packbits(present), _bitmap_counts(filled, len(dense))))
    return b"".join(pieces)


def decode_levels(reader: Reader, count: int, top: int = 128, most: int | None = None) -> Sparse:
    """`count` entries, of which at most `most` aren't zero and none has a magnitude above `top`."""
    filled = reader.number(count if most is None else most)
    if not filled:
        return Sparse(np.zeros(0, np.intp), np.zeros(0, np.int8))
    histogram = _read_histogram(reader, filled, top - 1)
    negative = np.unpackbits(np.frombuffer(reader.take((filled + 7) // 8), np.uint8), count=filled).view(np.int8)
    levels = (np.int8(1) - negative - negative) * (_decode_counted(reader, histogram) + np.uint8(1)).view(np.int8)
    if filled == count:
        return Sparse(np.arange(count), levels)
    bitmap = _decode_symbols(reader, (count + 7) // 8, _bitmap_counts(filled, count))
    positions = np.flatnonzero(np.unpackbits(bitmap).view(np.bool_))
    if len(positions) != filled or positions[-1] >= count:
        raise reader.fault("its positions don't match their count")
    return Sparse(positions, levels)


def levels_limit(bits: int, top: int) -> int:
    """The most bytes that entries with an entropy of `bits` in all can take: tables, rounding and the coder's loss."""
    return bits // 8 + bits // 512 + NUMBER_BYTES * (top + 4) + 32
