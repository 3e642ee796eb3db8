"""What a round costs outside its steps, in nanoseconds a parameter on one core. `gradmint plan` scales these up.

OMP_NUM_THREADS=1 python benchmarks/round_costs.py
"""

import time
from collections.abc import Callable

import torch

from gradmint_cli.planning.inputs import NANOSECONDS
from gradmint_engine.config import ModelConfig, OptimiserConfig, parameter_count, parts, tensor_specs
from gradmint_engine.engine import Engine
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec.update import compress_part, pack_update
from gradmint_training.codec.view import decode_view, encode_view
from gradmint_training.job import hash_error, rows_of
from gradmint_training.merge import Contribution, apply_merge, merge
from gradmint_training.snapshot import model_hash

CONFIG = ModelConfig(vocabulary=256, width=1024, hidden=3072, layers=1, heads=16, kv_heads=4, head_size=64)


def nanoseconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return (time.process_time() - began) * 1e9 / parameter_count(CONFIG)


def main() -> None:
    torch.manual_seed(0)
    recipe, public = Recipe(), [0.02 * torch.randn(spec.shape) for spec in tensor_specs(CONFIG)]
    trained = [weight + 0.005 * torch.randn_like(weight) for weight in public]

    def compress() -> bytes:
        sent = [compress_part(recipe, rows_of(public, part), rows_of(trained, part), None) for part in parts(CONFIG)]
        for _, error in sent:
            hash_error(error)
        return pack_update([piece for piece, _ in sent])

    view = list(map(Engine(CONFIG, OptimiserConfig(), 64, "cpu", "never").view, trained))
    update, opened = compress(), encode_view(view, public)
    updates = [Contribution(1, lambda: update)]
    first = merge(recipe, CONFIG, None, updates, 0, 10)
    three, six = (nanoseconds(lambda n=n: merge(recipe, CONFIG, first.outer, n * updates, 1, 10)) for n in (3, 6))
    measured = {
        "compress": nanoseconds(compress),
        "encode_view": nanoseconds(lambda: encode_view(view, public)),
        "decode_view": nanoseconds(lambda: decode_view(opened, public)),
        "merge": 2 * three - six,
        "merge_each": (six - three) / 3,
        "apply_merge": nanoseconds(lambda: model_hash(apply_merge(CONFIG, public, first.download))),
    }
    print(f"{parameter_count(CONFIG):,} parameters   measured   in plan")
    for name, value in measured.items():
        print(f"{name:<24}{value:8.1f}{NANOSECONDS[name]:10.1f}")


if __name__ == "__main__":
    main()
