"""The training recipe beside one-machine AdamW and SparseLoCo on equal tokens, and under poison.

    python benchmarks/recipe.py compare --data TEXT
    python benchmarks/recipe.py poison --data TEXT
    python benchmarks/recipe.py alone --data TEXT --model nano --miners 4

Rows are printed as they finish. Each rival shows the best of the settings given. The exit status is 1 if a target is
missed. Gradmint's losses are the same on every machine, except under poison; the rivals' vary in the last digits.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
import torch
from recipe_network import network, traffic
from recipe_poisons import POISONS
from recipe_rivals import held_out_loss, one_machine, sparse_loco
from torch import Tensor

from gradmint_engine.config import ARITHMETIC_VERSION
from gradmint_engine.weights import initial_weights
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.presets import PRESETS
from gradmint_protocol.recipe import Recipe
from gradmint_protocol.spec import Spec
from gradmint_training.corpus.prepare import open_prepared, prepare
from gradmint_training.corpus.sources import Sources
from gradmint_training.corpus.tokenizer import ByteTokenizer
from gradmint_training.task import Workshop, make_engine

NANO = PRESETS["nano"]
# The small model has 0.14M parameters, so that the whole table fits on one core.
SMALL = NANO.settings.but(
    work=NANO.settings.work.but(sequence_length=32, rows=8, stint_jobs=8),
    recipe=Recipe(muon_rate=0.015, adam_rate=0.008),
)
MODELS = {"small": (NANO.model.but(width=64, hidden=192, layers=2, heads=2, kv_heads=2), SMALL)} | {
    name: (preset.model, preset.settings) for name, preset in PRESETS.items() if preset.tokenizer == "bytes"
}
LENGTHS = {
    "short": {"rounds": 20, "steps": 12},
    "medium": {"rounds": 30, "steps": 30},
    "long": {"rounds": 90, "steps": 30},
    "preset": {},
}
TRAFFIC_TARGETS = {"update": 1.1, "download": 2.2, "opening": 4}
SPARSE_LOCO = [(0.003, 2.0, False), (0.003, 0.7, True)]
SCORED_BYTES = 2**17
ADAMW_MARGIN, POISON_MARGIN = 1.03, 1.05


class Bench:
    def __init__(self, corpus: Path, held_out: bytes, model: str, recipe: str, device: str, seed: int) -> None:
        shape, settings = MODELS[model]
        settings = settings.but(seed=seed, recipe=Recipe(**settings.recipe.model_dump() | json.loads(recipe)))
        self.corpus, self.held_out = open_prepared(corpus), held_out
        blobs = {"corpus": self.corpus.manifest.hash(), "first_model": ZERO_HASH, "imported": False}
        self.spec = Spec(**dict(settings), **blobs, arithmetic=ARITHMETIC_VERSION, model=shape)
        self.engine = make_engine(self.spec, device)
        self.first = initial_weights(self.engine.config, seed)

    def workshop(self, length: str) -> Workshop:
        spec = self.spec.but(work=self.spec.work.but(**LENGTHS[length]))
        workshop = Workshop(spec, {}.__getitem__, self.engine)
        workshop.corpus = self.corpus
        return workshop

    def ours(self, length: str, miners: int, poison: str | None = None) -> tuple[float, bool]:
        """The loss, and whether traffic was within its targets and no honest miner was called odd."""
        workshop = self.workshop(length)
        outcome = network(workshop, self.first, miners, poison)
        loss, bits = held_out_loss(workshop, outcome.weights, self.held_out), traffic(workshop, outcome)
        tokens = workshop.spec.work.tokens(miners) * workshop.spec.work.rounds
        print(
            f"{length}, {miners} miners, {tokens:,} tokens: Gradmint {loss:.4f}{f' under {poison}' if poison else ''};",
            *(f"{name} {value:.2f}," for name, value in bits.items()),
            f"honest jobs called odd {outcome.honest_called_odd}",
        )
        return loss, not outcome.honest_called_odd and all(bits[name] <= most for name, most in TRAFFIC_TARGETS.items())

    def best(self, rival: Callable[..., list[Tensor]], length: str, miners: int, settings: list[tuple]) -> float:
        workshop, losses = self.workshop(length), []
        for setting in settings:
            losses.append(held_out_loss(workshop, rival(workshop, self.first, miners, *setting), self.held_out))
            print(f"{length}, {miners} miners: {rival.__name__}{setting} {losses[-1]:.4f}")
        return min(losses)


@contextmanager
def _bench(data: Path, **options) -> Iterator[Bench]:
    """Trains on the first nine tenths and scores on the last, as nanoGPT does."""
    text = data.read_text(encoding="utf-8")
    cut = len(text) * 9 // 10
    with tempfile.TemporaryDirectory() as folder:
        (training := Path(folder, "training.txt")).write_text(text[:cut], encoding="utf-8")
        prepare(Sources([training], "text"), Path(folder, "corpus"), ByteTokenizer())
        yield Bench(Path(folder, "corpus"), text[cut:].encode()[:SCORED_BYTES], **options)


def _shared(command: Callable) -> Callable:
    option = partial(click.option, show_default=True)
    for add in (
        option("--data", type=click.Path(exists=True, dir_okay=False, path_type=Path), required=True, help="Text."),
        option("--model", type=click.Choice(list(MODELS)), default="small"),
        option("--recipe", default="{}", help="Changes to the model's recipe, as JSON."),
        option("--device", default="auto"),
        option("--seed", default=0),
    ):
        command = add(command)
    return main.command()(command)


@click.group(help=__doc__)
def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    torch.manual_seed(0)
    torch._dynamo.config.recompile_limit = 32


@_shared
@click.option("--length", "lengths", type=click.Choice(list(LENGTHS)), multiple=True, default=["short", "long"])
@click.option("--miners", "counts", type=int, multiple=True, default=[2, 8, 32])
@click.option("--adamw", type=float, multiple=True, default=[0.002, 0.003, 0.005], help="A learning rate to try.")
@click.option("--sparse", type=(float, float, bool), multiple=True, default=SPARSE_LOCO, help="RATE OUTER BY_SENDERS")
def compare(lengths, counts, adamw, sparse, **options) -> None:
    """Lower than SparseLoCo everywhere, and within 3% of AdamW at 8 miners on the long run."""
    met = True
    with _bench(**options) as bench:
        for length, miners in ((length, miners) for length in lengths for miners in counts):
            loss, sound = bench.ours(length, miners)
            central = bench.best(one_machine, length, miners, [(rate,) for rate in adamw])
            rival = bench.best(sparse_loco, length, miners, sparse)
            print(
                f"{length}, {miners} miners: {loss / central - 1:+.1%} on AdamW, {loss / rival - 1:+.1%} on SparseLoCo"
            )
            met &= sound and loss < rival and ((length, miners) != ("long", 8) or loss <= ADAMW_MARGIN * central)
    sys.exit(not met)


@_shared
@click.option("--length", type=click.Choice(list(LENGTHS)), default="short")
@click.option("--kind", "kinds", type=click.Choice(list(POISONS)), multiple=True, default=list(POISONS))
def poison(length, kinds, **options) -> None:
    """One poisoner in eight raises the loss by under 5%."""
    with _bench(**options) as bench:
        clean, met = bench.ours(length, 8)
        for kind in kinds:
            loss, sound = bench.ours(length, 8, kind)
            print(f"{kind}: {loss / clean - 1:+.1%}")
            met &= sound and loss < POISON_MARGIN * clean
    sys.exit(not met)


@_shared
@click.option("--length", type=click.Choice(list(LENGTHS)), default="preset")
@click.option("--miners", "counts", type=int, multiple=True, default=[4])
def alone(length, counts, **options) -> None:
    """The recipe's loss and traffic, with no rivals."""
    with _bench(**options) as bench:
        results = [bench.ours(length, miners) for miners in counts]
    sys.exit(not all(sound for _, sound in results))


if __name__ == "__main__":
    main()
