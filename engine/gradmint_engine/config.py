"""The shape of a model, the tensors it holds, and the parts of them that an audit opens. Needs no torch."""

import math
from dataclasses import dataclass
from typing import Literal

from gradmint_engine.errors import EngineError

ARITHMETIC_VERSION = 1

PART_ELEMENTS = 2**20
LAYER_TENSORS = 6

# Within these limits no integer sum can wrap and the forward pass stays finite: see docs/arithmetic.md.
MAX_MICRO_BATCH_TOKENS = 2**17
SIZE_LIMITS = {
    "vocabulary": 2**20,
    "width": 2**14,
    "hidden": 2**16,
    "layers": 2**8,
    "heads": 2**8,
    "kv_heads": 2**8,
    "head_size": 2**8,
    "rope_original_length": 2**24,
}
NUMBER_LIMITS = {
    "norm_epsilon": (1e-12, 1.0),
    "rope_theta": (1.0, 1e12),
    "rope_factor": (1.0, 1e6),
    "rope_low_frequency_factor": (1e-6, 1e6),
    "rope_high_frequency_factor": (1e-6, 1e6),
}


@dataclass(frozen=True)
class ModelConfig:
    vocabulary: int
    width: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    tied: bool = False
    norm_epsilon: float = 1e-5
    rope_theta: float = 10000.0
    rope_scaling: str = "none"  # "none", "linear" or "llama3"
    rope_factor: float = 1.0
    rope_low_frequency_factor: float = 1.0
    rope_high_frequency_factor: float = 4.0
    rope_original_length: int = 8192
    context_length: int = 0  # what an imported checkpoint was trained for; only exports use it
    rotate: bool = False  # tames the outliers of pretrained weights; true for imported checkpoints


@dataclass(frozen=True)
class OptimiserConfig:
    muon_momentum: float = 0.9
    adam_beta1: float = 0.9
    adam_beta2: float = 0.95
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Rates:
    """One step's learning rates. `age` counts the steps since the moments were zero, from 1."""

    muon: float
    adam: float
    age: int


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    optimiser: Literal["muon", "adam"]


@dataclass(frozen=True)
class Part:
    """Rows start to stop of one tensor: the least that its optimiser can advance alone."""

    tensor: int
    start: int
    stop: int


def tensor_specs(config: ModelConfig) -> tuple[TensorSpec, ...]:
    """The embedding, six tensors a layer, the final gain and, unless it is tied, the head."""
    width, attended = config.width, config.heads * config.head_size
    specs = [TensorSpec("embedding", (config.vocabulary, width), "adam")]
    for layer in range(config.layers):
        specs += [
            TensorSpec(f"layers.{layer}.attention_gain", (width,), "adam"),
            TensorSpec(f"layers.{layer}.qkv", (attended + 2 * config.kv_heads * config.head_size, width), "muon"),
            TensorSpec(f"layers.{layer}.out", (width, attended), "muon"),
            TensorSpec(f"layers.{layer}.mlp_gain", (width,), "adam"),
            TensorSpec(f"layers.{layer}.gate_up", (2 * config.hidden, width), "muon"),
            TensorSpec(f"layers.{layer}.down", (width, config.hidden), "muon"),
        ]
    specs.append(TensorSpec("final_gain", (width,), "adam"))
    if not config.tied:
        specs.append(TensorSpec("head", (config.vocabulary, width), "adam"))
    return tuple(specs)


def parameter_count(config: ModelConfig) -> int:
    return sum(math.prod(spec.shape) for spec in tensor_specs(config))


def parts(config: ModelConfig) -> tuple[Part, ...]:
    found = []
    for index, spec in enumerate(tensor_specs(config)):
        rows = spec.shape[0]
        divisible = spec.optimiser == "adam" and len(spec.shape) == 2
        block = max(1, PART_ELEMENTS // spec.shape[1]) if divisible else rows
        found += [Part(index, start, min(start + block, rows)) for start in range(0, rows, block)]
    return tuple(found)


def check_bounds(config: ModelConfig, sequence_length: int, rows: int) -> None:
    """Refuse a model, or a micro-batch of `rows` sequences, that is inconsistent or could overflow."""
    for name, most in SIZE_LIMITS.items():
        _check_range(name, getattr(config, name), 1, most)
    for name, (low, high) in NUMBER_LIMITS.items():
        _check_range(name, getattr(config, name), low, high)
    _check_range("context_length", config.context_length, 0, 2**32)
    if config.heads % config.kv_heads:
        raise EngineError(f"heads ({config.heads}) must be a multiple of kv_heads ({config.kv_heads})")
    if config.head_size % 2:
        raise EngineError(f"head_size ({config.head_size}) must be even, since rotary positions turn pairs")
    _check_range("heads × head_size", config.heads * config.head_size, 1, 2**15)
    if config.rope_scaling not in ("none", "linear", "llama3"):
        raise EngineError(f"rope_scaling {config.rope_scaling!r} is not supported: use none, linear or llama3")
    if config.rope_scaling == "llama3" and config.rope_low_frequency_factor >= config.rope_high_frequency_factor:
        raise EngineError("rope_low_frequency_factor must be less than rope_high_frequency_factor")
    _check_range("the sequence length", sequence_length, 1, MAX_MICRO_BATCH_TOKENS)
    _check_range("the rows of a micro-batch", rows, 1, MAX_MICRO_BATCH_TOKENS // sequence_length)


def check_optimiser(optimiser: OptimiserConfig) -> None:
    for name in ("muon_momentum", "adam_beta1", "adam_beta2"):
        _check_range(name, getattr(optimiser, name), 0, 0.999999)
    _check_range("weight_decay", optimiser.weight_decay, 0, 1000)


def check_rates(rates: Rates) -> None:
    _check_range("Muon's learning rate", rates.muon, 0, 2**30)
    _check_range("Adam's learning rate", rates.adam, 0, 2**30)
    _check_range("the optimiser's age", rates.age, 1, 2**63)


def _check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise EngineError(f"{name} is {value}, but must be from {least} to {most}")
