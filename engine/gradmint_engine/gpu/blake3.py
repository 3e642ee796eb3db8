"""BLAKE3 of many arrays at once, where they live. One launch hashes every chunk, then one joins each tree level."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

IV = (0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19)
CHUNK_START, CHUNK_END, PARENT, ROOT = (tl.constexpr(flag) for flag in (1, 2, 4, 8))
KEYED_HASH = 16
CHUNK_BYTES = 1024
NODES = tl.constexpr(128)  # to a program, one for each thread


@triton.jit
def _mix(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    a += b + x
    d ^= a
    d = (d >> 16) | (d << 16)
    c += d
    b ^= c
    b = (b >> 12) | (b << 20)
    a += b + y
    d ^= a
    d = (d >> 8) | (d << 24)
    c += d
    b ^= c
    return a, (b >> 7) | (b << 25), c, d


@triton.jit
def _compress(chain: tl.tuple, m: tl.tuple, counter: tl.tensor, size: tl.tensor, flags: tl.tensor) -> tl.tuple:
    a0, a1, a2, a3, b0, b1, b2, b3 = chain
    zero = tl.zeros((NODES,), tl.uint32)
    c0, c1, c2, c3 = zero + 0x6A09E667, zero + 0xBB67AE85, zero + 0x3C6EF372, zero + 0xA54FF53A
    d0, d1, d2, d3 = zero + counter.to(tl.uint32), zero, zero + size.to(tl.uint32), zero + flags.to(tl.uint32)
    for _ in tl.static_range(7):
        a0, b0, c0, d0 = _mix(a0, b0, c0, d0, m[0], m[1])
        a1, b1, c1, d1 = _mix(a1, b1, c1, d1, m[2], m[3])
        a2, b2, c2, d2 = _mix(a2, b2, c2, d2, m[4], m[5])
        a3, b3, c3, d3 = _mix(a3, b3, c3, d3, m[6], m[7])
        a0, b1, c2, d3 = _mix(a0, b1, c2, d3, m[8], m[9])
        a1, b2, c3, d0 = _mix(a1, b2, c3, d0, m[10], m[11])
        a2, b3, c0, d1 = _mix(a2, b3, c0, d1, m[12], m[13])
        a3, b0, c1, d2 = _mix(a3, b0, c1, d2, m[14], m[15])
        m = m[2], m[6], m[3], m[10], m[7], m[0], m[4], m[13], m[1], m[11], m[12], m[5], m[9], m[14], m[15], m[8]
    return a0 ^ c0, a1 ^ c1, a2 ^ c2, a3 ^ c3, b0 ^ d0, b1 ^ d1, b2 ^ d2, b3 ^ d3


@triton.jit
def _four(base: tl.tensor, at: tl.tensor, present: tl.tensor) -> tl.tuple:
    """Four words for each thread, in one 16-byte load."""
    words = tl.load(base + at[:, None] + tl.arange(0, 4)[None, :], present[:, None], 0).to(tl.uint32, bitcast=True)
    even, odd = tl.split(tl.reshape(words, (NODES, 2, 2)))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def _eight(base: tl.tensor, at: tl.tensor, left: tl.tensor) -> tl.tuple:
    """Eight words for each thread, of which `left` bytes exist."""
    return _four(base, at, left > 0) + _four(base, at + 4, left > 16)


@triton.jit
def _keep(nodes: tl.tensor, at: tl.tensor, chain: tl.tuple, present: tl.tensor) -> None:
    for word in tl.static_range(8):
        tl.store(nodes + at + word, chain[word].to(tl.int32, bitcast=True), present)


@triton.jit
def _task(tasks: tl.tensor, arrays: tl.tensor) -> tl.tuple:
    """This program's nodes, and its array's address, bytes and first place among all the nodes."""
    array = arrays + 3 * tl.load(tasks + 2 * tl.program_id(0))
    index = tl.load(tasks + 2 * tl.program_id(0) + 1) * NODES + tl.arange(0, NODES)
    return index, tl.load(array), tl.load(array + 1), tl.load(array + 2)


@triton.jit(do_not_specialize=["mode"], do_not_specialize_on_alignment=["tasks"])
def chunk_kernel(tasks: tl.tensor, arrays: tl.tensor, key: tl.tensor, nodes: tl.tensor, mode: tl.tensor) -> None:
    chunk, address, size, first = _task(tasks, arrays)
    words = tl.multiple_of(address.to(tl.pointer_type(tl.int32)), 16)
    own = tl.minimum(size - chunk * 1024, 1024).to(tl.int32)
    # An empty array still has one block.
    last = tl.where(own > 0, (own - 1) // 64, tl.where(chunk == 0, 0, -1))
    chain = _eight(key, tl.zeros((NODES,), tl.int32), tl.full((NODES,), 32, tl.int32))
    for block in range(tl.max(last, 0) + 1):
        at, left = chunk * 256 + block * 16, own - block * 64
        flags = mode | tl.where(block == 0, CHUNK_START, 0)
        flags = flags | tl.where(block == last, tl.where(size <= 1024, CHUNK_END + ROOT, CHUNK_END), 0)
        message = _eight(words, at, left) + _eight(words, at + 8, left - 32)
        chain = _compress(chain, message, chunk, tl.minimum(left, 64), flags)
        if tl.max((block == last).to(tl.int32), 0) > 0:
            _keep(nodes, (first + chunk) * 8, chain, block == last)


@triton.jit(do_not_specialize=["mode", "span"], do_not_specialize_on_alignment=["tasks"])
def parent_kernel(
    tasks: tl.tensor, arrays: tl.tensor, key: tl.tensor, nodes: tl.tensor, mode: tl.tensor, span: tl.tensor
) -> None:
    """Join subtrees of `span` chunks in pairs, each into its left one's place. One with no partner waits."""
    pair, _, size, first = _task(tasks, arrays)
    chunks, left = tl.cdiv(size, 1024), pair * 2 * span
    paired = left + span < chunks
    present = tl.where(paired, 32, 0)
    message = _eight(nodes, (first + left) * 8, present) + _eight(nodes, (first + left + span) * 8, present)
    chain = _eight(key, tl.zeros((NODES,), tl.int32), tl.full((NODES,), 32, tl.int32))
    flags = mode | tl.where(chunks <= 2 * span, PARENT + ROOT, PARENT)
    joined = _compress(chain, message, tl.zeros((NODES,), tl.int32), tl.full((NODES,), 64, tl.int32), flags)
    _keep(nodes, (first + left) * 8, joined, paired)


def _aligned(array: Tensor) -> Tensor:
    """The kernel reads 16 bytes at a time."""
    if array.data_ptr() % 16 == 0 and array.nbytes % 16 == 0:
        return array
    raw = array.detach().reshape(-1).view(torch.uint8)
    return torch.cat([raw, raw.new_zeros(16 - len(raw) % 16)])


def _tasks(nodes: np.ndarray) -> np.ndarray:
    """For each program, its array and which group of that array's nodes it takes."""
    programs = -(-nodes // NODES.value)
    array = np.repeat(np.arange(len(nodes)), programs)
    return np.stack([array, np.arange(len(array)) - (programs.cumsum() - programs)[array]], 1)


def digests(arrays: Sequence[Tensor], key: bytes | None) -> list[bytes]:
    """The BLAKE3 hash of each contiguous array. All are on the current device."""
    device, held = arrays[0].device, [_aligned(array) for array in arrays]
    sizes = np.array([array.nbytes for array in arrays], np.int64)
    chunks = np.maximum(-(-sizes // CHUNK_BYTES), 1)
    firsts = chunks.cumsum() - chunks
    spans = [1 << level for level in range(int(chunks.max() - 1).bit_length())]
    levels = [_tasks(chunks), *(_tasks((chunks + span - 1) // (2 * span)) for span in spans)]
    table = torch.from_numpy(np.stack([np.array([array.data_ptr() for array in held]), sizes, firsts], 1)).to(device)
    leaves, *parents = torch.from_numpy(np.concatenate(levels)).to(device).split([len(level) for level in levels])
    words = np.array(IV, "<u4").tobytes() if key is None else key
    start = torch.frombuffer(bytearray(words), dtype=torch.int32).to(device)
    nodes, mode = start.new_empty((int(chunks.sum()), 8)), 0 if key is None else KEYED_HASH
    chunk_kernel[(len(leaves),)](leaves, table, start, nodes, mode)
    for span, tasks in zip(spans, parents, strict=True):
        parent_kernel[(len(tasks),)](tasks, table, start, nodes, mode, span)
    return [root.tobytes() for root in nodes[table[:, 2]].cpu().numpy()]
