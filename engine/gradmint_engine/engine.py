"""The training step that miners take and validators recompute."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from gradmint_engine import hashing, optimisers
from gradmint_engine.arithmetic import F32, LN_2
from gradmint_engine.backend import Backend
from gradmint_engine.config import (
    ModelConfig,
    OptimiserConfig,
    Part,
    Rates,
    TensorSpec,
    check_bounds,
    check_optimiser,
    check_rates,
    parts,
    tensor_specs,
)
from gradmint_engine.errors import EngineError
from gradmint_engine.head import LOSS_UNIT
from gradmint_engine.kernels import Int8Kernels, Kernels, int8_is_exact
from gradmint_engine.model import Model, accumulate
from gradmint_engine.state import TensorState, TensorView, check_count, check_tensor

__all__ = ["Engine", "Gradient", "LaneSum", "Rates", "StepHashes"]

STACK_ELEMENTS = 2**18  # small tensors of one shape are advanced together, up to about a core's cache


@dataclass
class Gradient:
    """The mean over all tokens; the loss is in nats. If it is not finite, the loss is infinite and the tensors zero."""

    loss: float
    tensors: list[Tensor]
    finite: bool


@dataclass
class LaneSum:
    """Sums over one lane's tokens. The loss is in fixed point, and `valid` says that the view was in range."""

    loss: int
    tokens: int
    tensors: list[Tensor]
    valid: bool


@dataclass
class StepHashes:
    """For each part, the hashes of the view that a step used and of the state that it left."""

    loss: float
    views: list[bytes]
    gradient: bytes
    states: list[bytes]
    finite: bool


class Engine:
    def __init__(
        self,
        config: ModelConfig,
        optimiser: OptimiserConfig,
        sequence_length: int,
        device: str = "auto",
        compile: Literal["auto", "never", "always"] = "auto",
        *,
        recompute: bool = False,
        logits_at_once: int | None = None,
    ) -> None:
        check_bounds(config, sequence_length, 1)
        check_optimiser(optimiser)
        self.config, self.optimiser, self.sequence_length = config, optimiser, sequence_length
        self.device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)
        self._specs, self._parts = tensor_specs(config), parts(config)
        kernels = Int8Kernels() if self.device.type == "cpu" and int8_is_exact() else Kernels()
        self._backend = Backend(config, self.device, kernels, recompute, logits_at_once or 2**23)

    @property
    def backend(self) -> str:
        return self._backend.name

    def view(self, weight: Tensor) -> TensorView:
        weight = weight.to(self.device, F32).contiguous()
        if weight.ndim == 1:
            return TensorView(optimisers.view_gain(weight), None)
        return TensorView(*self._backend.run(optimisers.view_matrix, weight))

    def step(self, state: list[TensorState], batches: Tensor, lanes: int, seed: int, rates: Rates) -> StepHashes:
        """Advance `state` by replacing its items, unless the gradient is not finite."""
        view = [self.view(tensor.weight) for tensor in state]
        return self.apply(state, view, self.gradient(view, batches, lanes, seed), rates)

    def gradient(self, view: Sequence[TensorView], batches: Tensor, lanes: int, seed: int) -> Gradient:
        """`batches` is [size, rows, sequence_length + 1], split into `lanes` contiguous groups."""
        batches, model = self._tokens(batches, 3), Model(self._backend, view)
        if lanes < 1 or len(batches) % lanes:
            raise EngineError(f"{lanes} lanes can't share {len(batches)} micro-batches equally")
        each = len(batches) // lanes
        return self.join_lanes(
            self._lane(model, batches[first : first + each], first, seed) for first in range(0, len(batches), each)
        )

    def lane_gradient(self, view: Sequence[TensorView], batches: Tensor, first_index: int, seed: int) -> LaneSum:
        """One lane's share of a step: `batches` are the step's micro-batches from number `first_index` on."""
        return self._lane(Model(self._backend, view), self._tokens(batches, 3), first_index, seed)

    def join_lanes(self, lanes: Iterable[LaneSum]) -> Gradient:
        """Add the lanes in order, into the first one's tensors. Takes one at a time, so they may arrive lazily."""
        sums: list[Tensor | None] = [None] * len(self._specs)
        loss, tokens, finite = 0, 0, True
        for lane in lanes:
            loss, tokens, finite = loss + lane.loss, tokens + lane.tokens, finite and lane.valid
            tensors = [accumulate(sums, index, tensor.to(self.device)) for index, tensor in enumerate(lane.tensors)]
            del lane
        if not tokens:
            raise EngineError("a step needs at least one lane")
        extremes = [extreme for tensor in tensors for extreme in tensor.aminmax()]
        if not (finite and torch.stack(extremes).isfinite().all()):
            return Gradient(math.inf, [tensor.zero_() for tensor in tensors], False)
        for index, tensor in enumerate(tensors):
            tensors[index] = torch.nn.functional.hardshrink(tensor.mul_(1 / tokens), optimisers.TINY)
            sums[index] = None
        return Gradient(_nats(loss, tokens), tensors, True)

    def apply(
        self, state: list[TensorState], view: Sequence[TensorView], gradient: Gradient, rates: Rates
    ) -> StepHashes:
        """Finish a step whose gradient is known: advance `state` and hash everything."""
        check_count("the state", state, len(self._specs))
        check_count("the gradient", gradient.tensors, len(self._specs))
        for spec, tensor, slope in zip(self._specs, state, gradient.tensors, strict=True):
            _check_state(spec, spec.shape, tensor, slope)
        if gradient.finite:
            for stack in self._stacks():
                states, slopes = [state[i] for i in stack], [gradient.tensors[i] for i in stack]
                for index, after in zip(
                    stack, self._advance(self._specs[stack[0]], states, slopes, rates), strict=True
                ):
                    state[index] = after
        views = [hashing.view_group(view[part.tensor].rows(part)) for part in self._parts]
        states_after = [hashing.state_group(state[part.tensor].rows(part)) for part in self._parts]
        whole, *hashes = hashing.hash_groups([hashing.gradient_group(gradient.tensors), *views, *states_after])
        return StepHashes(gradient.loss, hashes[: len(views)], whole, hashes[len(views) :], gradient.finite)

    def advance(self, part: Part, state: TensorState, gradient: Tensor, rates: Rates) -> TensorState:
        """What a step does to one part, given that part's rows of the state and of the gradient."""
        if part not in self._parts:
            raise EngineError(f"{part} is not a part of this model")
        spec = self._specs[part.tensor]
        _check_state(spec, (part.stop - part.start, *spec.shape[1:]), state, gradient)
        return self._advance(spec, [state], [gradient], rates)[0]

    def loss(self, view: Sequence[TensorView], batches: Tensor) -> float:
        """Nats a token on one micro-batch, [rows, sequence_length + 1]; infinite if the view is out of range."""
        batch, model = self._tokens(batches, 2), Model(self._backend, view)
        return _nats(int(model.loss(batch)), batch[:, 1:].numel()) if model.in_range else math.inf

    def logits(self, view: Sequence[TensorView], tokens: Tensor) -> Tensor:
        """float32 scores for the token that follows `tokens`."""
        model = Model(self._backend, view)
        if not model.in_range:
            raise EngineError("the model's weights are out of range or not finite, so it predicts nothing")
        return model.logits(self._tokens(tokens, 1))

    def _tokens(self, tokens: Tensor, dimensions: int) -> Tensor:
        if tokens.ndim != dimensions or not tokens.numel() or tokens.is_floating_point():
            raise EngineError(f"tokens must be integers in {dimensions} dimensions, not {list(tokens.shape)}")
        length = tokens.shape[-1]
        if length > self.sequence_length if dimensions == 1 else length != self.sequence_length + 1:
            raise EngineError(f"rows of {length} tokens don't fit a sequence length of {self.sequence_length}")
        if dimensions > 1:
            check_bounds(self.config, self.sequence_length, tokens.shape[-2])
        tokens = tokens.to(torch.int64)
        if tokens.min() < 0 or tokens.max() >= self.config.vocabulary:
            raise EngineError(f"a token is outside the model's vocabulary of {self.config.vocabulary}")
        return self._backend.upload(tokens.contiguous())

    def _lane(self, model: Model, batches: Tensor, first_index: int, seed: int) -> LaneSum:
        tokens = batches[:, :, 1:].numel()
        if not model.in_range:
            zeros = [torch.zeros(spec.shape, dtype=F32, device=self.device) for spec in self._specs]
            return LaneSum(0, tokens, zeros, False)
        sums: list[Tensor | None] = [None] * len(self._specs)
        losses = [model.add_gradient(sums, batch, seed, index) for index, batch in enumerate(batches, first_index)]
        return LaneSum(sum(map(int, losses)), tokens, [tensor for tensor in sums if tensor is not None], True)

    def _stacks(self) -> Iterable[list[int]]:
        alike = defaultdict(list)
        for index, spec in enumerate(self._specs):
            alike[spec.shape, spec.optimiser].append(index)
        for (shape, _), indices in alike.items():
            count = max(1, STACK_ELEMENTS // math.prod(shape))
            yield from (indices[start : start + count] for start in range(0, len(indices), count))

    def _advance(
        self, spec: TensorSpec, states: list[TensorState], gradients: list[Tensor], rates: Rates
    ) -> list[TensorState]:
        def stacked(tensors: Iterable[Tensor | None]) -> Tensor:
            moved = [tensor.to(self.device).contiguous() for tensor in tensors if tensor is not None]
            return moved[0][None] if len(moved) == 1 else torch.stack(moved)

        check_rates(rates)
        run, gradient = self._backend.run, stacked(gradients)
        weight, momentum = stacked(each.weight for each in states), stacked(each.momentum for each in states)
        if spec.optimiser == "adam":
            numbers = self._backend.upload(optimisers.adam_numbers(self.optimiser, rates, spec.shape))
            after = run(optimisers.adam, weight, momentum, stacked(each.variance for each in states), gradient, numbers)
            return [TensorState(*each) for each in zip(*after, strict=True)]
        numbers = self._backend.upload(optimisers.muon_numbers(self.optimiser, rates, spec.shape))
        momentum, x = run(optimisers.muon_start, momentum, gradient, numbers)
        for _ in range(optimisers.NEWTON_SCHULZ_STEPS):
            x = run(optimisers.newton_schulz, x)
        weight = run(optimisers.muon_finish, weight, x, numbers)
        return [TensorState(*each, None) for each in zip(weight, momentum, strict=True)]


def _nats(loss: int, tokens: int) -> float:
    return loss / tokens * (LOSS_UNIT * LN_2)


def _check_state(spec: TensorSpec, shape: tuple[int, ...], state: TensorState, gradient: Tensor) -> None:
    arrays: dict[str, Tensor | None] = {"weight": state.weight, "momentum": state.momentum, "gradient": gradient}
    if spec.optimiser == "adam":
        arrays["variance"] = state.variance
    for name, array in arrays.items():
        check_tensor(f"the {name} of {spec.name}", array, shape)
