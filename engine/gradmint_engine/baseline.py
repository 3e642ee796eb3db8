"""The same model and optimisers in ordinary PyTorch at its best, to measure the exact step against.

Blocks, head and Muon are compiled, attention and Adam are fused, and Newton-Schulz runs batched in bfloat16.
Nothing here gives the same bits twice, and nothing is hashed.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding, linear, rms_norm, scaled_dot_product_attention, silu

from gradmint_engine import tables
from gradmint_engine.arithmetic import rotate
from gradmint_engine.config import LAYER_TENSORS, ModelConfig, OptimiserConfig, Rates, tensor_specs
from gradmint_engine.optimisers import ADAM_EPSILON, NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS

MUON_STACK_ELEMENTS = 2**27


def _turned(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], -1).to(x.dtype)


def _block(config: ModelConfig, x: Tensor, weights: list[Tensor], cosines: Tensor, sines: Tensor) -> Tensor:
    attention_gain, qkv, out, mlp_gain, gate_up, down = weights
    heads = linear(rms_norm(x, [config.width], attention_gain, config.norm_epsilon), qkv)
    q, k, v = heads.unflatten(-1, (-1, config.head_size)).split([config.heads, config.kv_heads, config.kv_heads], 2)
    q, k, v = (part.transpose(1, 2) for part in (_turned(q, cosines, sines), _turned(k, cosines, sines), v))
    if q.is_cuda and q.dtype == torch.float32:  # CUDA's fused float32 attention can't share keys between heads.
        k, v = (part.repeat_interleave(config.heads // config.kv_heads, 1) for part in (k, v))
    attended = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=k.shape[1] != q.shape[1])
    x = x + linear(attended.transpose(1, 2).flatten(2), out)
    gate, up = linear(rms_norm(x, [config.width], mlp_gain, config.norm_epsilon), gate_up).chunk(2, -1)
    return x + linear(silu(gate) * up, down)


def _head(config: ModelConfig, x: Tensor, gain: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    logits = linear(rms_norm(x.flatten(0, 1), [config.width], gain, config.norm_epsilon), head)
    return cross_entropy(logits.float(), targets.flatten())


def _muon(
    weights: list[Tensor], gradients: list[Tensor], momentum: Tensor, numbers: Tensor, dtype: torch.dtype
) -> None:
    """Advances matrices of one shape together."""
    (a, b, c), (beta, rate, kept) = NEWTON_SCHULZ, numbers
    gradient, (rows, columns) = torch.stack(gradients), weights[0].shape
    x = gradient + momentum.mul_(beta).add_(gradient) * beta
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-9)).to(dtype)
    x = x.mT if rows > columns else x
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    for weight, change in zip(weights, x.mT if rows > columns else x, strict=True):
        weight.mul_(kept).sub_(change.float() * (rate * math.sqrt(max(1.0, rows / columns))))


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


class Baseline:
    """Holds its own weights. `dtype` is that of the products: bfloat16 under autocast, or float32."""

    def __init__(
        self,
        config: ModelConfig,
        optimiser: OptimiserConfig,
        weights: Sequence[Tensor],
        sequence_length: int,
        device: torch.device | str,
        dtype: torch.dtype,
        compiled: bool = True,
    ) -> None:
        self.config, self.optimiser, self.device, self.dtype = config, optimiser, torch.device(device), dtype
        plain = (rotate(weight) if config.rotate and weight.ndim == 2 else weight for weight in weights)
        self.weights = [weight.detach().to(device, copy=True).requires_grad_() for weight in plain]
        self._rotary = [
            table[:, None, config.head_size // 2 :].contiguous().to(device)
            for table in tables.rotary(config, sequence_length)
        ]
        stages: list[Callable[..., Any]] = [_block, _head, _muon]
        self._block, self._head, self._muon = map(_compiled, stages) if compiled else stages
        emulated = self.device.type == "cpu" and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
        self._muon_dtype = dtype if emulated else torch.bfloat16

        alike = defaultdict(list)
        for spec, weight in zip(tensor_specs(config), self.weights, strict=True):
            alike[spec.optimiser, spec.shape].append(weight)
        groups, self._stacks = [], []
        for (kind, shape), members in alike.items():
            if kind == "adam":
                groups.append({"params": members, "weight_decay": optimiser.weight_decay if len(shape) == 2 else 0.0})
                continue
            count = max(1, MUON_STACK_ELEMENTS // math.prod(shape))
            stacks = [members[start : start + count] for start in range(0, len(members), count)]
            self._stacks += [(stack, stack[0].new_zeros(len(stack), *shape)) for stack in stacks]
        betas = optimiser.adam_beta1, optimiser.adam_beta2
        self._adam = torch.optim.AdamW(groups, betas=betas, eps=ADAM_EPSILON, fused=True)

    def loss(self, batch: Tensor) -> Tensor:
        """Nats a token on one micro-batch, [rows, sequence_length + 1]."""
        config, weights, batch = self.config, self.weights, batch.to(self.device)
        final = 1 + LAYER_TENSORS * config.layers
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            x = embedding(batch[:, :-1], weights[0])
            for first in range(1, final, LAYER_TENSORS):
                x = self._block(config, x, weights[first : first + LAYER_TENSORS], *self._rotary)
            return self._head(config, x, weights[final], weights[0 if config.tied else -1], batch[:, 1:])

    def step(self, batches: Tensor, rates: Rates) -> float:
        """One step on micro-batches [size, rows, sequence_length + 1]. Returns their loss before it."""
        numbers = [self.optimiser.muon_momentum, rates.muon, 1.0 - rates.muon * self.optimiser.weight_decay]
        on_device, losses = torch.tensor(numbers, device=self.device), []
        for batch in batches.to(self.device):
            loss = self.loss(batch) / len(batches)
            loss.backward()
            losses.append(loss.detach())
        for stack, momentum in self._stacks:
            weights, gradients = [weight.detach() for weight in stack], [weight.grad for weight in stack]
            self._muon(weights, gradients, momentum, on_device, self._muon_dtype)
        for group in self._adam.param_groups:
            group["lr"] = rates.adam
        self._adam.step()
        for weight in self.weights:
            weight.grad = None
        return float(torch.stack(losses).sum())
