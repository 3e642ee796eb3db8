"""Time of the codec and the merge on the `1b` preset's tensors: python benchmarks/recipe_speed.py [LAYERS]

One thread. The vocabulary is cut to keep the embedding's share of the parameters, and time is linear in the layers.
"""

import dataclasses
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gradmint_engine.config import ModelConfig, OptimiserConfig, parameter_count, parts, tensor_specs
from gradmint_engine.engine import Engine
from gradmint_protocol.presets import PRESETS
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec.update import compress_part, pack_update, read_update
from gradmint_training.codec.view import decode_view, encode_view
from gradmint_training.merge import Contribution, apply_merge, merge


def main(layers: int = 1) -> None:
    torch.set_num_threads(1)
    whole, recipe = ModelConfig(**PRESETS["1b"].model.model_dump()), Recipe()
    config = dataclasses.replace(whole, layers=layers, vocabulary=whole.vocabulary * layers // whole.layers)
    count = parameter_count(config)
    public = [torch.randn(spec.shape) * 0.02 for spec in tensor_specs(config)]
    moved = [weight + torch.randn_like(weight) * 0.0006 for weight in public]
    view = list(map(Engine(config, OptimiserConfig(), 8, "cpu", "never").view, moved))

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        started = time.process_time()
        yield
        print(f"{name:20} {(time.process_time() - started) * 1e9 / count:5.1f} ns a parameter")

    print(f"{count:,} parameters")
    with timed("compress an update"):
        rows = ([weights[part.tensor][part.start : part.stop] for weights in (public, moved)] for part in parts(config))
        update = pack_update([compress_part(recipe, start, end, None)[0] for start, end in rows])
    for miners in (3, 5):
        with timed(f"merge {miners} updates"):
            download = merge(recipe, config, None, [Contribution(1, lambda: update)] * miners).download
    with timed("apply a merge"):
        apply_merge(config, public, download)
    with timed("encode a view"):
        data = encode_view(view, public, read_update(recipe, config, update))
    with timed("decode a view"):
        decode_view(config, data, public, read_update(recipe, config, update))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
