"""Held-out loss from scratch: the exact step beside bf16, from the same weights and on the same tokens.

    python benchmarks/quality.py [--size small|large] [--device cuda] [--seeds 2] [--steps N]

The text is the Python source installed on this machine, as bytes. Files are held out whole, and no token is trained
on twice. Both models are scored by the same float32 code. Exit status 1 if exact's mean is over 1% above bf16's.
"""

import argparse
import json
import random
import statistics
import sys
import sysconfig
from pathlib import Path

import torch
from torch import Tensor

from gradmint_engine.baseline import Baseline
from gradmint_engine.config import ModelConfig, OptimiserConfig, Rates, parameter_count
from gradmint_engine.engine import Engine
from gradmint_engine.state import fresh_state
from gradmint_engine.weights import initial_weights

TARGET = 1.01
FILE_BYTES = 1 << 16  # The rest of a longer file is left out, so that generated tables don't dominate.
# The model, its sequence length, rows a step, steps, and held-out batches.
SIZES = {
    "small": (ModelConfig(256, 128, 384, 4, heads=4, kv_heads=4, head_size=32), 128, 16, 600, 128),
    "large": (ModelConfig(256, 512, 1536, 8, heads=8, kv_heads=8, head_size=64), 512, 64, 1000, 32),
}


def source_rows(length: int, *counts: int) -> list[Tensor]:
    """For each count, that many rows of bytes from files of their own."""
    folders = {Path(folder) for folder in [sysconfig.get_path("stdlib"), Path(torch.__file__).parents[1]]}
    files = sorted({file for folder in folders for file in folder.rglob("*.py") if file.is_file()})
    random.Random(0).shuffle(files)
    seen, splits = set(), []
    for count in counts:
        text = bytearray()
        while len(text) < count * length:
            if not files:
                sys.exit("This machine has too little Python source for so many steps; lower --steps.")
            if (content := files.pop().read_bytes()[:FILE_BYTES]) not in seen:
                seen.add(content)
                text += content
        splits.append(torch.frombuffer(text, dtype=torch.uint8)[: count * length].view(count, length).long())
    return splits


def rates_at(step: int, steps: int, muon: float, adam: float) -> Rates:
    scale = min((step + 1) / (0.05 * steps), 1.0, (steps - step) / (0.4 * steps))
    return Rates(muon * scale, adam * scale, step + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--size", choices=SIZES, help="large on a GPU, small on a CPU")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--muon", type=float, default=0.01)
    parser.add_argument("--adam", type=float, default=0.003)
    parser.add_argument("--eager", action="store_true", help="compile nothing")
    options = parser.parse_args()
    device, optimiser = options.device, OptimiserConfig()
    config, length, rows, steps, scored = SIZES[options.size or ("small" if device == "cpu" else "large")]
    steps = options.steps or steps
    held_out, training = source_rows(length + 1, scored * rows, steps * rows)
    engine = Engine(config, optimiser, length, device, "never" if options.eager else "always")

    def score(weights: list[Tensor]) -> float:
        judge = Baseline(config, optimiser, weights, length, device, torch.float32, compiled=False)
        with torch.no_grad():
            return statistics.mean(float(judge.loss(batch)) for batch in held_out.split(rows))

    losses: dict[str, list[float]] = {"exact": [], "bf16": []}
    for seed in range(options.seeds):
        weights = initial_weights(config, seed)
        state = fresh_state(config, weights, device)
        baseline = Baseline(config, optimiser, weights, length, device, torch.bfloat16, not options.eager)
        order = torch.randperm(len(training), generator=torch.Generator().manual_seed(seed))
        for step, chosen in enumerate(order.split(rows)):
            batches, rates = training[chosen][None], rates_at(step, steps, options.muon, options.adam)
            engine.step(state, batches, 1, seed * steps + step, rates)
            baseline.step(batches, rates)
        losses["exact"].append(score([tensor.weight for tensor in state]))
        losses["bf16"].append(score(baseline.weights))
        print(f"seed {seed}: exact {losses['exact'][-1]:.4f}, bf16 {losses['bf16'][-1]:.4f}", file=sys.stderr)
    ratio = sum(losses["exact"]) / sum(losses["bf16"])
    shape = {"parameters": parameter_count(config), "tokens": steps * rows * length, "backend": engine.backend}
    print(json.dumps({**shape, "held_out_loss": losses, "ratio": ratio}))
    sys.exit(0 if ratio <= TARGET else 1)


if __name__ == "__main__":
    main()
