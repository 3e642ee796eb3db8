"""First weights, and the way to and from the tensors of a Hugging Face Llama."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from gradmint_engine.arithmetic import F32, hadamard
from gradmint_engine.config import ModelConfig, tensor_specs
from gradmint_engine.errors import EngineError
from gradmint_engine.optimisers import WEIGHT_LIMIT
from gradmint_engine.state import check_count, check_tensor
from gradmint_engine.tables import random_words

DEVIATION = 0.02


def initial_weights(config: ModelConfig, seed: int) -> list[Tensor]:
    """Gains of 1 and uniform matrices. Those that add to the residual start smaller in a deeper model."""
    weights = []
    for spec in tensor_specs(config):
        if len(spec.shape) == 1:
            weights.append(torch.ones(spec.shape, dtype=F32, device="cpu"))
            continue
        deviation = DEVIATION / math.sqrt(2 * config.layers) if spec.name.endswith((".out", ".down")) else DEVIATION
        words = random_words(f"weights {seed} {spec.name}", math.prod(spec.shape))
        weights.append(words.to(F32).mul_(deviation * math.sqrt(3.0) * 2.0**-31).view(spec.shape))
    return weights


def _llama_rows(config: ModelConfig) -> list[dict[str, int]]:
    """For each of our tensors, the Llama tensors stacked in it and how many rows each has."""
    width, queries, keys = config.width, config.heads * config.head_size, config.kv_heads * config.head_size
    layer = [
        {"input_layernorm": width},
        {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys},
        {"self_attn.o_proj": width},
        {"post_attention_layernorm": width},
        {"mlp.gate_proj": config.hidden, "mlp.up_proj": config.hidden},
        {"mlp.down_proj": width},
    ]
    stacks = [{"model.embed_tokens.weight": config.vocabulary}]
    for index in range(config.layers):
        stacks += [{f"model.layers.{index}.{name}.weight": rows for name, rows in stack.items()} for stack in layer]
    stacks.append({"model.norm.weight": width})
    return stacks if config.tied else [*stacks, {"lm_head.weight": config.vocabulary}]


def _change_basis(config: ModelConfig, weight: Tensor) -> Tensor:
    """The engine's rotation, on a grid of 2**-36 that float64 adds exactly."""
    if not config.rotate or weight.ndim == 1:
        return weight
    signs = hadamard(weight.shape[1], weight.device).double()
    whole = weight.double().mul_(2.0**36).round_().reshape(-1, len(signs))
    return (whole @ signs).add_(0.0).mul_(2.0**-36 / math.sqrt(len(signs))).to(F32).view(weight.shape)


def to_llama(config: ModelConfig, weights: Sequence[Tensor]) -> dict[str, Tensor]:
    """float32 copies on the CPU. A tied model has no `lm_head.weight`."""
    specs = tensor_specs(config)
    tensors: dict[str, Tensor] = {}
    check_count("the list of weights", weights, len(specs))
    for spec, stack, weight in zip(specs, _llama_rows(config), weights, strict=True):
        check_tensor(spec.name, weight, spec.shape)
        pieces = _change_basis(config, weight.cpu()).split(list(stack.values()))
        tensors |= {name: piece.contiguous().clone() for name, piece in zip(stack, pieces, strict=True)}
    return tensors


def from_llama(config: ModelConfig, tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """Reads each tensor once, so the mapping may load them lazily."""
    weights = []
    for spec, stack in zip(tensor_specs(config), _llama_rows(config), strict=True):
        pieces = []
        for name, rows in stack.items():
            if name not in tensors:
                raise EngineError(f"the checkpoint has no tensor {name}: is it a whole Llama model?")
            pieces.append(tensors[name].detach().to("cpu", F32))
            check_tensor(name, pieces[-1], (rows, *spec.shape[1:]))
        weights.append(_change_basis(config, torch.cat(pieces)))
        if not weights[-1].abs().max() <= WEIGHT_LIMIT:
            raise EngineError(f"{' or '.join(stack)} holds a value that is not a number within ±{WEIGHT_LIMIT:.0f}")
    return weights
