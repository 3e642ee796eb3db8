"""Lengths, scales and framing, and a reader that checks each of them."""

import struct
from collections.abc import Iterable
from typing import SupportsFloat

from gradmint_protocol.errors import BadInput

# Every scale lies between these, so no product or sum in the codec is denormal or overflows.
TINY = 2.0**-60
HUGE = 2.0**20
NUMBER_BYTES = 6
HEADER_BYTES = 4


def number(value: int) -> bytes:
    """LEB128: seven bits a byte, lowest first."""
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def sized(data: bytes) -> bytes:
    return number(len(data)) + data


def scale(value: SupportsFloat) -> bytes:
    return struct.pack("<f", value)


def nearest_scale(value: float) -> float:
    """The float32 within the bounds that is closest to `value`."""
    return struct.unpack("<f", scale(min(max(value, TINY), HUGE)))[0]


class Reader:
    def __init__(self, data: bytes | memoryview, what: str) -> None:
        self._rest = memoryview(data)
        self._what = what

    def fault(self, cause: str) -> BadInput:
        return BadInput(f"not a valid {self._what}: {cause}")

    def take(self, count: int) -> memoryview:
        if count > len(self._rest):
            raise self.fault("it is cut short")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def number(self, most: int) -> int:
        value = 0
        for place in range(NUMBER_BYTES):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << 7 * place
            if value > most:
                raise self.fault(f"a count is above its limit of {most}")
            if byte < 0x80 and (byte or not place):
                return value
            if byte == 0:
                break
        raise self.fault("a count is padded")

    def sized(self) -> memoryview:
        return self.take(self.number(2**40))

    def scale(self) -> float:
        (value,) = struct.unpack("<f", self.take(4))
        if not TINY <= value <= HUGE:
            raise self.fault("a scale is out of range")
        return value

    def finish(self) -> None:
        if len(self._rest):
            raise self.fault("it has bytes left over")


def pack(header: bytes, frames: Iterable[bytes]) -> bytes:
    """`header` is three letters that name the format and one byte for its version."""
    return b"".join([header, *(piece for frame in frames for piece in (number(len(frame)), frame))])


def unpack(header: bytes, data: bytes, count: int, what: str) -> list[memoryview]:
    reader = Reader(data, what)
    found = reader.take(HEADER_BYTES)
    if found[:-1] != header[:-1]:
        raise reader.fault("its header is wrong")
    if found[-1] != header[-1]:
        raise reader.fault(f"it has format version {found[-1]} and this program reads {header[-1]}; match the releases")
    frames = [reader.sized() for _ in range(count)]
    reader.finish()
    return frames


def packed_limit(frame_limits: Iterable[int]) -> int:
    return HEADER_BYTES + sum(NUMBER_BYTES + limit for limit in frame_limits)
