"""The process that compiles. It takes jobs from its parent on standard input, and ends when that closes.

For a CPU it leaves a shared library, which loads in milliseconds without importing the compiler. For a GPU it leaves
Inductor's Python module, which needs no CUDA toolkit.
"""

import os
import pickle
import queue
import shutil
import signal
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor
from torch._inductor.compile_fx import compile_fx
from torch._inductor.cpp_builder import is_gcc
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from gradmint_engine.compiling.jobs import Job, fill, outline
from gradmint_engine.compiling.rows import RowChoices

EXACT = {
    "emulate_precision_casts": True,  # also stops Triton from fusing a multiply with an add
    "eager_numerics.division_rounding": True,
    "eager_numerics.disable_ftz": True,
    "cpp.enable_unsafe_math_opt_flag": False,
    "pattern_matcher": False,
    "triton.mix_order_reduction": False,  # it adds even integers in float32
    "joint_graph_constant_folding": False,
    "compile_threads": 1,
    "fx_graph_cache": False,
}
# Inductor casts between floats and bits through small arrays, which GCC keeps in registers only when told to.
GCC_FLAGS = " --param=max-completely-peel-times=64"
AVX512_FLAGS = " -mprefer-vector-width=512"


def _options(job: Job) -> dict[str, Any]:
    if job.device.type != "cpu":
        # Reading a wide row's inputs again costs a GPU less than storing what was made of them in float32.
        recompute = {"realize_opcount_threshold": 120, "realize_reads_threshold": 16, "realize_acc_reads_threshold": 32}
        return EXACT | recompute | {"size_asserts": False, "alignment_asserts": False}
    flags = "off -fwrapv"  # the only option that reaches the compiler's command line
    if is_gcc():
        flags += GCC_FLAGS + (AVX512_FLAGS if torch.backends.cpu.get_cpu_capability() == "AVX512" else "")
    return EXACT | {
        "cpp.enable_floating_point_contract_flag": flags,
        "cpp.threads": job.threads,
        "cpp.vec_isa_ok": True,
        "aot_inductor.compile_wrapper_opt_level": "O0",
    }


def build(job: Job, path: Path) -> None:
    def flat(*tensors: Tensor) -> tuple[Tensor, ...]:
        results: list[Tensor] = []
        outline(job.stage(job.setting, *fill(job.inputs, iter(tensors))), results)
        return tuple(results)

    torch.set_num_threads(job.threads)
    with FakeTensorMode():
        inputs = [torch.empty_strided(*layout[:2], dtype=layout.dtype, device=job.device) for layout in job.layouts]
    partial = path.with_suffix(".partial")
    with torch._inductor.config.patch(_options(job)), torch.no_grad():
        graph = make_fx(flat, tracing_mode="fake")(*inputs)
        if job.device.type == "cpu":
            shutil.move(str(torch._inductor.aot_compile(graph, tuple(inputs), options=_options(job))), partial)
        else:
            modules: list[str] = []
            GraphLowering.save_output_code = modules.append
            with V.set_choices_handler(RowChoices()):
                compile_fx(graph, inputs)
            partial.write_text(modules[-1])
    partial.replace(path)


def _listen(jobs: "queue.SimpleQueue[tuple[Job, Path]]") -> None:
    try:
        with os.fdopen(os.dup(0), "rb") as orders:
            while True:
                jobs.put(pickle.load(orders))  # from this program's own parent process
    finally:
        if os.name == "posix" and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)  # the C++ compiler too
        os._exit(0)


def main() -> None:
    warnings.simplefilter("ignore")
    jobs: queue.SimpleQueue[tuple[Job, Path]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    replies = os.dup(1)
    os.dup2(sys.stderr.fileno(), 1)
    while True:
        build(*jobs.get())
        os.write(replies, b"\n")


if __name__ == "__main__":
    main()
