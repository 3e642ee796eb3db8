"""A view made ready to run: the stages in order, for one micro-batch at a time."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from gradmint_engine import head, layers, memory
from gradmint_engine.arithmetic import FLOOR, STEP
from gradmint_engine.backend import Backend
from gradmint_engine.config import LAYER_TENSORS, parameter_count, tensor_specs
from gradmint_engine.layers import BLOCK_SITES, Block, Quantised
from gradmint_engine.optimisers import WEIGHT_LIMIT
from gradmint_engine.state import TensorView, check_count, check_tensor
from gradmint_engine.tables import noise_words, row_keys

SCALE_RANGE = (FLOOR * STEP * 0.5, WEIGHT_LIMIT * STEP * 2.0)


def accumulate(sums: list[Tensor | None], index: int, addend: Tensor) -> Tensor:
    before = sums[index]
    sums[index] = after = addend if before is None else before.add_(addend)
    return after


class Model:
    def __init__(self, backend: Backend, view: Sequence[TensorView], room: memory.Memory) -> None:
        self.backend, self.config, self.room = backend, backend.setting.config, room
        specs = tensor_specs(self.config)
        check_count("the view", view, len(specs))
        self.gains: dict[int, Tensor] = {}
        self.matrices: dict[int, Quantised] = {}
        for index, (spec, tensor) in enumerate(zip(specs, view, strict=True)):
            tensor = tensor.to(backend.device)
            check_tensor(spec.name, tensor.values, spec.shape, torch.int8 if len(spec.shape) == 2 else torch.float32)
            if len(spec.shape) == 1:
                self.gains[index] = torch.nn.functional.hardshrink(tensor.values, FLOOR)
            else:
                check_tensor(f"the list of {spec.name}'s scales", tensor.scales, spec.shape[:1])
                assert tensor.scales is not None
                self.matrices[index] = Quantised(tensor.values.contiguous(), tensor.scales.contiguous())
        self.final = 1 + LAYER_TENSORS * self.config.layers
        self.head = 0 if self.config.tied else self.final + 1

    @cached_property
    def in_range(self) -> bool:
        """Whether a state could have this view. If so, the forward pass can't overflow."""
        scales = torch.cat([matrix.scales for matrix in self.matrices.values()])
        gains = torch.cat(list(self.gains.values())).abs()
        return bool(((scales >= SCALE_RANGE[0]) & (scales <= SCALE_RANGE[1])).all() & (gains <= WEIGHT_LIMIT).all())

    @cached_property
    def backwards(self) -> dict[int, Quantised]:
        needed = {index: matrix for index, matrix in self.matrices.items() if index or self.config.tied}
        return {
            index: self.backend.run(layers.transposed, matrix, index != self.head) for index, matrix in needed.items()
        }

    def _block(self, layer: int, matrices: dict[int, Quantised]) -> Block:
        at, gains = 1 + LAYER_TENSORS * layer, self.gains
        return Block(gains[at], matrices[at + 1], matrices[at + 2], gains[at + 3], matrices[at + 4], matrices[at + 5])

    def _chunks(self, tokens: int) -> list[slice]:
        rows = memory.head_rows(self.room, self.config, self.backend.device)
        return [slice(start, start + rows) for start in range(0, tokens, rows)]

    def _features(self, sequences: Tensor, backend: Backend) -> Tensor:
        turns = backend.rotary(sequences.shape[1])
        x = backend.run(layers.look_up, self.matrices[0], sequences.flatten())
        for layer in range(self.config.layers):
            x = backend.run(layers.block, x, self._block(layer, self.matrices), *turns)[0]
        return x

    def logits(self, tokens: Tensor) -> Tensor:
        eager = copy.copy(self.backend)
        eager.stages = None  # each length would be compiled anew
        last = self._features(tokens[None], eager)[-1:]
        return head.logits(eager.setting, last, self.gains[self.final], self.matrices[self.head])[0].to(torch.float32)

    def loss(self, batch: Tensor) -> Tensor:
        """The sum of the tokens' losses, in `head.LOSS_UNIT`s."""
        x, targets = self._features(batch[:, :-1], self.backend), batch[:, 1:].flatten()
        output = self.gains[self.final], self.matrices[self.head]
        losses = [self.backend.run(head.score, x[rows], *output, targets[rows]) for rows in self._chunks(len(x))]
        return torch.stack(losses).sum()

    def plan(self, tokens: int) -> memory.Plan:
        """Call this before a lane's first micro-batch, when its gradient and `backwards` are yet to be allocated."""
        to_come = parameter_count(self.config) * (4 if "backwards" in vars(self) else 5)
        return memory.plan(self.room, self.config, self.backend.device, tokens, to_come)

    def add_gradient(
        self, sums: list[Tensor | None], batch: Tensor, seed: int, index: int, plan: memory.Plan
    ) -> Tensor:
        """Add micro-batch number `index`'s gradient to `sums`, and return its loss as `loss` does."""
        backend, count = self.backend, self.config.layers
        run, turns, columns = backend.run, backend.rotary(batch.shape[1] - 1), backend.column_keys
        tokens, targets = batch[:, :-1].flatten(), batch[:, 1:].flatten()
        site_count = BLOCK_SITES * count + head.HEAD_SITES
        keys = row_keys(backend.upload(noise_words(seed, index, site_count, len(tokens))), site_count)
        x = run(layers.look_up, self.matrices[0], tokens)
        inputs, tapes = [], {}
        for layer in range(count):
            inputs.append(x.to("cpu", non_blocking=backend.device.type == "cuda") if layer < plan.offloaded else x)
            x, tapes[layer] = run(layers.block, x, self._block(layer, self.matrices), *turns)
            if layer < plan.recomputed:
                del tapes[layer]
        loss, slope = self._add_head_gradient(sums, x, targets, keys[-head.HEAD_SITES :])
        for layer in reversed(range(count)):
            x, first = (
                inputs.pop().to(backend.device, non_blocking=backend.device.type == "cuda"),
                1 + LAYER_TENSORS * layer,
            )
            if layer not in tapes:
                tapes[layer] = run(layers.block, x, self._block(layer, self.matrices), *turns)[1]
            weights, sites = self._block(layer, self.backwards), keys[BLOCK_SITES * layer : BLOCK_SITES * (layer + 1)]
            slope, own = run(layers.block_back, slope, x, tapes.pop(layer), weights, *turns, sites, columns)
            if sums[first] is None:
                sums[first : first + LAYER_TENSORS] = own
            else:
                torch._foreach_add_(cast(list[Tensor], sums[first : first + LAYER_TENSORS]), own)
        embedding = sums[0]
        if embedding is None:
            sums[0] = embedding = slope.new_zeros(self.matrices[0].values.shape)
        embedding.index_add_(0, tokens, run(head.look_up_back, slope, tokens))
        return loss

    def _add_head_gradient(
        self, sums: list[Tensor | None], x: Tensor, targets: Tensor, keys: Tensor
    ) -> tuple[Tensor, Tensor]:
        run, columns = self.backend.run, self.backend.column_keys
        output = self.gains[self.final], self.matrices[self.head]
        losses, chunks = zip(
            *(
                run(head.guess, x[rows], *output, targets[rows], keys[0, rows], columns)
                for rows in self._chunks(len(x))
            ),
            strict=True,
        )
        guesses = chunks[0] if len(chunks) == 1 else head.Guesses(*map(torch.cat, zip(*chunks, strict=True)))
        del chunks
        slope, gain, weight, target_rows = run(
            head.head_back, x, *output, self.backwards[self.head], targets, guesses, keys[1], columns
        )
        accumulate(sums, self.final, gain)
        accumulate(sums, self.head, weight).index_add_(0, targets, target_rows)
        return torch.stack(losses).sum(), slope
