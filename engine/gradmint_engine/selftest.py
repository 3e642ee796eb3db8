"""Short training runs whose hashes are stored with the arithmetic's version. A backend must reproduce them.

`python -m gradmint_engine.selftest` prints what this machine computes, in the form of vectors.json.
"""

import functools
import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import count, islice

import torch
from blake3 import blake3
from torch import Tensor

from gradmint_engine.ambient import open_device, plain_arithmetic
from gradmint_engine.backend import Compile, candidate_kernels
from gradmint_engine.config import ARITHMETIC_VERSION, ModelConfig, OptimiserConfig, Rates
from gradmint_engine.engine import Engine
from gradmint_engine.errors import EngineError
from gradmint_engine.hashing import hash_gradient
from gradmint_engine.kernels import Kernels
from gradmint_engine.state import fresh_state
from gradmint_engine.tables import random_words
from gradmint_engine.weights import initial_weights

STEPS = 100
QUICK_STEPS = 10
OPTIMISER = OptimiserConfig(weight_decay=0.1)


@dataclass(frozen=True)
class Case:
    config: ModelConfig
    length: int
    rows: int
    size: int
    lanes: int


CASES = {
    "plain": Case(ModelConfig(128, 64, 64, 2, heads=2, kv_heads=1, head_size=32), length=136, rows=2, size=1, lanes=1),
    "rotated": Case(
        ModelConfig(83, 272, 40, 1, 3, 3, 10, tied=True, rope_scaling="llama3", rope_factor=8.0, rotate=True),
        length=19,
        rows=1,
        size=4,
        lanes=2,
    ),
}


@dataclass(frozen=True)
class BackendResult:
    name: str
    ok: bool
    digest: str


def sample_tokens(label: str, vocabulary: int, *shape: int) -> Tensor:
    """The least of two uniform draws, so that some tokens are rare and there is something to learn."""
    draws = random_words(f"tokens {label}", 2 * torch.Size(shape).numel()).view(2, *shape)
    return (draws % vocabulary).amin(0)


def step_inputs(case: Case, age: int) -> tuple[Tensor, int, int, Rates]:
    batches = sample_tokens(str(age), case.config.vocabulary, case.size, case.rows, case.length + 1)
    return batches, case.lanes, age, Rates(0.4 / (19 + age), 0.1 / (19 + age), age)


def digests(engine: Engine, case: Case) -> Iterator[str]:
    """After each step, a hash of every loss, view, gradient and state so far."""
    state, hasher = fresh_state(case.config, initial_weights(case.config, 0), engine.device), blake3()
    for age in count(1):
        step = engine.step(state, *step_inputs(case, age))
        hasher.update(struct.pack("<d", step.loss) + b"".join([*step.views, step.gradient, *step.states]))
        yield hasher.hexdigest()


def compute_vectors(
    device: str, kernels: Kernels | None = None, steps: int = STEPS, compile: Compile = "never"
) -> dict[str, list[str]]:
    """For each case, the digest after every tenth step."""
    found = {}
    for name, case in CASES.items():
        engine = Engine(case.config, OPTIMISER, case.length, device, compile, kernels=kernels)
        found[name] = list(islice(digests(engine, case), QUICK_STEPS - 1, steps, QUICK_STEPS))
        if compile == "always" and not engine.compiled_stages:
            raise EngineError(f"nothing could be compiled for {device}: is a C++ compiler installed?")
    return found


def stored_vectors() -> dict[str, list[str]]:
    stored = json.loads(files("gradmint_engine").joinpath("vectors.json").read_text())
    if stored["version"] != ARITHMETIC_VERSION:
        raise EngineError("the stored vectors are for another version of the arithmetic: reinstall gradmint")
    return stored["digests"]


def check_backends(device: str = "auto", compiled: bool = False) -> list[BackendResult]:
    """Run the vectors on each backend that the device offers, fastest first. Compiling for them takes minutes."""
    opened, results = open_device(device), []
    with plain_arithmetic(opened):
        candidates = candidate_kernels(opened)
    ways: list[tuple[Kernels, Compile]] = [(kernels, "never") for kernels in candidates]
    if compiled:
        ways.insert(0, (candidates[0], "always"))
    for kernels, way in ways:
        found = compute_vectors(str(opened), kernels, STEPS, way)
        name = f"{opened.type}-{kernels.name}-{'eager' if way == 'never' else 'compiled'}"
        digest = blake3("".join(each[-1] for each in found.values()).encode()).hexdigest()
        results.append(BackendResult(name, found == stored_vectors(), digest))
    return results


@functools.cache
def _passes_quickly(device: torch.device, kernels: Kernels) -> bool:
    found = compute_vectors(str(device), kernels, QUICK_STEPS)
    return found == {name: stored[:1] for name, stored in stored_vectors().items()}


def _one_layer_hash(config: ModelConfig, length: int, rows: int, device: torch.device, kernels: Kernels) -> bytes:
    """One layer meets every shape that the whole model does: in its gradient, and in the optimiser."""
    config = replace(config, layers=1)
    engine = Engine(config, OPTIMISER, length, str(device), "never", kernels=kernels)
    state = fresh_state(config, initial_weights(config, 0), device)
    step = engine.step(
        state, sample_tokens("proof", config.vocabulary, 1, rows, length + 1), 1, 0, Rates(0.01, 0.01, 1)
    )
    # The smallest matrix again from the host's memory, in case the device's own hashing is at fault.
    agrees = hash_gradient([state[3].weight]) == hash_gradient([state[3].weight.cpu()])
    return b"".join([step.gradient, *step.states]) if agrees and step.finite else b""


def proven_kernels(config: ModelConfig, length: int, rows: int, device: torch.device, preferred: Kernels) -> Kernels:
    """The first kernels that reproduce the first stored vectors, and agree with the reference at these shapes."""
    with plain_arithmetic(device):
        candidates = dict.fromkeys([preferred, *candidate_kernels(device)])
    one_layer = functools.cache(functools.partial(_one_layer_hash, config, length, rows, device))
    for kernels in candidates:
        if _passes_quickly(device, kernels) and one_layer(kernels) and one_layer(kernels) == one_layer(Kernels()):
            return kernels
    raise EngineError(
        f"{device} fails the arithmetic's self-test, so its work would be refused: "
        "undo any overclocking, update its driver, or choose another device"
    )


if __name__ == "__main__":
    print(json.dumps({"version": ARITHMETIC_VERSION, "digests": compute_vectors("cpu", Kernels())}, indent=2))
