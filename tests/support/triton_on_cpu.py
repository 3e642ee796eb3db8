"""Checks of the Triton kernels that need no GPU. Each runs in its own process, as Triton picks its mode on import."""

import re

import numpy as np
import torch
import triton
import triton.language as tl
from blake3 import blake3
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gradmint_engine.config import ModelConfig
from gradmint_engine.gpu import blake3 as gpu_blake3
from gradmint_engine.gpu import products, tiles
from gradmint_engine.gpu.kernels import TritonKernels
from gradmint_engine.kernels import Kernels
from support.engines import engine_for, integers, normal, two_steps

CONSUMER_SHARED_BYTES = 101376
KERNELS = TritonKernels(CONSUMER_SHARED_BYTES, 82)
POINTERS = {
    "int8": "*i8",
    "int32": "*i32",
    "int64": "*i64",
    "float16": "*fp16",
    "bfloat16": "*bf16",
    "float32": "*fp32",
}


def _round_as_hardware_does():
    """The interpreter truncates to bfloat16, where a GPU rounds to even."""
    from triton.runtime import interpreter

    convert = interpreter._convert_float

    def rounded(values, source, target, mode):
        if target != tl.bfloat16:
            return convert(values, source, target, mode)
        return torch.from_numpy(np.array(values)).bfloat16().view(torch.uint16).numpy()

    interpreter._convert_float = rounded


def interpret_steps():
    _round_as_hardware_does()
    for config, length, magnitude in (
        (ModelConfig(131, 40, 24, 1, heads=2, kv_heads=1, head_size=10), 150, 30.0),
        (ModelConfig(3, 16, 1, 1, heads=1, kv_heads=1, head_size=16, tied=True, rotate=True), 1, 1.0),
    ):
        ours, reference = (two_steps(engine_for(config, length, kernels=k), magnitude) for k in (KERNELS, Kernels()))
        assert ours == reference and ours[1].finite


def interpret_long_products():
    _round_as_hardware_does()
    products.product_tiling = lambda *_: products.Tiling(16, 16, 128, 4, 1)
    a, b, rows, columns = integers(2, 5, 4500), integers(2, 4500, 3).mT, normal(2, 5), normal(2, 3)
    wraps = torch.full((2, 140_000), 127, dtype=torch.int8)
    for arguments in ((a, rows, b, columns, torch.bfloat16, normal(2, 5, 3)), (wraps, None, wraps, None)):
        assert torch.equal(TritonKernels(0, 2).product(*arguments), Kernels().product(*arguments))


def interpret_hashes():
    arrays = [integers(0), integers(64), integers(70)[3:], normal(129, 256)]
    for key, some in ((None, arrays), (bytes(range(32)), [integers(5000)])):
        assert gpu_blake3.digests(some, key) == [blake3(array.numpy().tobytes(), key=key).digest() for array in some]


class _Compiles:
    """Takes a launch, and compiles it for an RTX 3090 instead."""

    def __init__(self, kernel, _example=None):
        self.kernel = kernel

    def __getitem__(self, _grid):
        return self.compile

    def compile(self, *arguments, **options):
        signature, constants, hints = {}, {}, {}
        for place, (parameter, value) in enumerate(zip(self.kernel.params, arguments, strict=True)):
            if parameter.is_constexpr or value is None:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
                continue
            signature[parameter.name] = POINTERS[str(value.dtype)[6:]] if torch.is_tensor(value) else "i32"
            if torch.is_tensor(value) or value % 16 == 0:
                hints[place,] = [["tt.divisibility", 16]]
        source = ASTSource(self.kernel, signature, constants, hints)
        built = triton.compile(source, target=GPUTarget("cuda", 86, 32), options=options)
        assert built.metadata.shared <= CONSUMER_SHARED_BYTES, (self.kernel, built.metadata.shared)
        assert not re.search(r"(add|sub|mul|fma)[.a-z]*\.ftz|div\.full|\.approx", built.asm["ptx"])
        if signature.get("row_factors") == "*fp32":  # ptxas miscompiles a float's bits cut to a byte
            assert "cvt.rzi" in built.asm["ptx"]
        print(self.kernel.__name__)


def compile_for_a_consumer_card(head_sizes):
    products.launcher = tiles.launcher = _Compiles
    KERNELS.product(integers(256, 576), normal(256), integers(576, 256).T, normal(256), torch.bfloat16)
    KERNELS.quantise_columns(normal(256, 256), normal(256, 1), *integers(2, 256).int())
    for size in head_sizes:
        q, numbers = normal(1, 128, 2, size).half(), normal(1, 128, 2, 1)
        KERNELS.attend(q, numbers, q, q)
        KERNELS.attend_back(q, numbers, q, q, q, numbers, numbers, numbers)
    table, words = torch.zeros(4, dtype=torch.int64), torch.zeros(4, dtype=torch.int32)
    _Compiles(gpu_blake3.chunk_kernel).compile(table, table, words, words, 1)
    _Compiles(gpu_blake3.parent_kernel).compile(table, table, words, words, 1, 2)
