"""Every GPU figure in docs/speed.md: the bits, a step's speed and memory, a second start, and quality from scratch.

    python benchmarks/gpu.py [bits] [135m] [1b] [quality] [--fp32]

With no names it takes them all. Each is first warmed in a process of its own, all at once where the card has room, and
then measured alone in a new process, which must find everything compiled. Exit status 1 if a target is missed.
"""

import argparse
import gc
import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import torch

from gradmint_engine.baseline import Baseline
from gradmint_engine.bench import RATES, SIZES, measure_step
from gradmint_engine.compiling.pool import shared_pool
from gradmint_engine.config import OptimiserConfig
from gradmint_engine.engine import Engine
from gradmint_engine.selftest import check_backends, sample_tokens
from gradmint_engine.state import fresh_state
from gradmint_engine.weights import initial_weights

FIGURES = ("bits", "135m", "1b", "quality")
SPEED_TARGETS = {"135m": 0.75, "1b": 1.0}
# What a card of 8 or 24 GB leaves to PyTorch's allocator, after CUDA's own context.
CARD_BYTES = {"135m": int(7.0 * 2**30), "1b": int(22.5 * 2**30)}
ROOMY_BYTES = 70 * 2**30


def bits() -> dict:
    results = check_backends("cuda", compiled=True)
    return {"backends": [asdict(result) for result in results], "met": all(result.ok for result in results)}


def three_steps(size: str, limit: int, way: str) -> dict:
    """Steps from the first weights with the allocator capped, as on a smaller card."""
    shape = SIZES[size]
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_per_process_memory_fraction(min(1.0, limit / torch.cuda.mem_get_info()[1]))
    engine = Engine(shape.config, OptimiserConfig(), shape.sequence_length, "cuda", way, memory_limit=limit)
    engine.prove(shape.rows)
    state = fresh_state(shape.config, initial_weights(shape.config, 0), "cuda")
    batches = sample_tokens(size, shape.config.vocabulary, shape.micro_batches, shape.rows, shape.sequence_length + 1)
    for seed in range(3):
        started = time.perf_counter()
        step = engine.step(state, batches, 1, seed, RATES)
    seconds = time.perf_counter() - started
    torch.cuda.set_per_process_memory_fraction(1.0)
    return {
        "backend": engine.backend,
        "refused_stages": engine.refused_stages,
        "tokens_per_s": shape.tokens / seconds,
        "peak_reserved_bytes": torch.cuda.max_memory_reserved(),
        "last_gradient": step.gradient.hex(),
    }


def warm(size: str) -> dict:
    """Fills the compile caches of both sides. Four layers of the largest baseline meet the same shapes as sixteen."""
    shape = SIZES[size]
    config = replace(shape.config, layers=4) if size == "1b" else shape.config
    batches = sample_tokens(size, config.vocabulary, 1, shape.rows, shape.sequence_length + 1).long()
    weights = initial_weights(config, 0)
    with suppress(torch.OutOfMemoryError):
        Baseline(config, OptimiserConfig(), weights, shape.sequence_length, "cuda", torch.bfloat16).step(batches, RATES)
    return three_steps(size, CARD_BYTES[size], "always")


def speed(size: str, fp32: bool) -> dict:
    timed = measure_step(size, "cuda", ["exact", "bf16", *["fp32"] * fp32])
    exact, bf16 = timed.tokens_per_s["exact"], timed.tokens_per_s["bf16"]
    capped, eager = three_steps(size, CARD_BYTES[size], "auto"), three_steps(size, 2**40, "never")
    same_bits, built = capped["last_gradient"] == eager["last_gradient"], shared_pool().built
    ratio = exact / bf16 if exact and bf16 else None
    met = same_bits and not built and (ratio is None or ratio >= SPEED_TARGETS[size])
    return {**asdict(timed), "ratio": ratio, "capped": capped, "eager": eager, "stages_compiled": built, "met": met}


def quality(*options: str) -> dict:
    command = [sys.executable, str(Path(__file__).with_name("quality.py")), "--device", "cuda", *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    return {**json.loads(done.stdout), "met": done.returncode == 0}


def work(task: str, name: str, fp32: bool) -> dict:
    if name == "bits":
        return bits()
    if name == "quality":
        return quality()
    return warm(name) if task == "warm" else speed(name, fp32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--fp32", action="store_true", help="time float32 too, which takes minutes at 1b")
    parser.add_argument("--task", choices=["warm", "measure"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available() or not set(options.names) <= set(FIGURES):
        parser.error(f"this needs a CUDA device, and names from {', '.join(FIGURES)}")
    if options.task:
        print(json.dumps(work(options.task, options.names[0], options.fp32)))
        return

    def start(task: str, name: str) -> subprocess.Popen:
        command = [sys.executable, __file__, name, "--task", task, *["--fp32"] * options.fp32]
        return subprocess.Popen(command, stdout=subprocess.PIPE)

    def finish(name: str, process: subprocess.Popen) -> bool:
        result = json.loads(process.communicate()[0] or '{"met": false}')
        print(json.dumps({name: result}), flush=True)
        return result.get("met", True)

    # Bits and quality are not timed, so their first run is their result.
    names = options.names or FIGURES
    warming = ((name, start("warm", name)) for name in names)
    roomy = torch.cuda.get_device_properties(0).total_memory >= ROOMY_BYTES
    met = [finish(name, process) for name, process in (list(warming) if roomy else warming)]
    met += [finish(name, start("measure", name)) for name in names if name in SPEED_TARGETS]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
