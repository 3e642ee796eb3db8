"""The training step that miners take and validators recompute."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor

from gradmint_engine import advance, hashing, optimisers
from gradmint_engine.ambient import open_device, plain_arithmetic
from gradmint_engine.arithmetic import F32, LN_2
from gradmint_engine.backend import Backend, Compile, candidate_kernels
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
from gradmint_engine.kernels import Kernels
from gradmint_engine.memory import Memory
from gradmint_engine.model import Model, accumulate
from gradmint_engine.state import TensorState, TensorView, check_count, check_tensor

__all__ = ["Engine", "Gradient", "LaneSum", "Rates", "StepHashes"]

DIVERGED = 2.0**60  # a sum this large counts as not finite, so that nothing hangs on just where float32 overflows

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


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


def _exact(
    method: Callable[Concatenate["Engine", Arguments], Result],
) -> Callable[Concatenate["Engine", Arguments], Result]:
    @functools.wraps(method)
    def guarded(engine: "Engine", /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with plain_arithmetic(engine.device):
            return method(engine, *arguments, **keywords)

    return guarded


class Engine:
    """One model's step on one device. No option after `sequence_length` changes a bit of any result.

    With compile="auto" a stage is compiled in the background once it has run long enough to repay that. With "always"
    each step waits for the stages it met, so that the next runs compiled. `memory.Memory` explains the memory options.
    """

    def __init__(
        self,
        config: ModelConfig,
        optimiser: OptimiserConfig,
        sequence_length: int,
        device: str = "auto",
        compile: Compile = "auto",
        *,
        memory_limit: int | None = None,
        recompute: bool | None = None,
        offload: bool | None = None,
        logits_at_once: int | None = None,
        kernels: Kernels | None = None,
    ) -> None:
        check_bounds(config, sequence_length, 1)
        check_optimiser(optimiser)
        if compile not in ("auto", "never", "always"):
            raise EngineError(f"compile is {compile!r}, but must be auto, never or always")
        self.config, self.optimiser, self.sequence_length = config, optimiser, sequence_length
        self.device, self._compile = open_device(device), compile
        self._specs, self._parts = tensor_specs(config), parts(config)
        self._room = Memory(memory_limit, recompute, offload, logits_at_once)
        with plain_arithmetic(self.device):
            self._backend = Backend(config, self.device, kernels or candidate_kernels(self.device)[0], compile)

    @property
    def backend(self) -> str:
        return self._backend.name

    @property
    def compiled_stages(self) -> list[str]:
        return self._backend.stages.in_use if self._backend.stages else []

    @property
    def refused_stages(self) -> list[str]:
        """Compiled stages that failed to load or disagreed with their eager twins."""
        return self._backend.stages.refused if self._backend.stages else []

    def prove(self, rows: int) -> None:
        """Move to the fastest kernels that pass the self-test for micro-batches of `rows`, or raise EngineError."""
        from gradmint_engine.selftest import proven_kernels  # it runs engines of its own

        check_bounds(self.config, self.sequence_length, rows)
        current = self._backend.setting.kernels
        kernels = proven_kernels(self.config, self.sequence_length, rows, self.device, current)
        if kernels != current:
            self._backend = Backend(self.config, self.device, kernels, self._compile)

    @_exact
    def view(self, weight: Tensor) -> TensorView:
        weight = weight.to(self.device, F32).contiguous()
        if weight.ndim == 1:
            return TensorView(optimisers.view_gain(weight), None)
        return TensorView(*self._backend.run(optimisers.view_matrix, weight))

    def step(self, state: list[TensorState], batches: Tensor, lanes: int, seed: int, rates: Rates) -> StepHashes:
        """Advance `state` by replacing its items, unless the gradient is not finite."""
        view = self._views(state)
        return self.apply(state, view, self.gradient(view, batches, lanes, seed), rates)

    @_exact
    def gradient(self, view: Sequence[TensorView], batches: Tensor, lanes: int, seed: int) -> Gradient:
        """`batches` is [size, rows, sequence_length + 1], split into `lanes` contiguous groups."""
        batches, model = self._tokens(batches, 3), Model(self._backend, view, self._room)
        if lanes < 1 or len(batches) % lanes:
            raise EngineError(f"{lanes} lanes can't share {len(batches)} micro-batches equally")
        each = len(batches) // lanes
        return self.join_lanes(
            self._lane(model, batches[first : first + each], first, seed) for first in range(0, len(batches), each)
        )

    @_exact
    def lane_gradient(self, view: Sequence[TensorView], batches: Tensor, first_index: int, seed: int) -> LaneSum:
        """One lane's share of a step: `batches` are the step's micro-batches from number `first_index` on."""
        return self._lane(Model(self._backend, view, self._room), self._tokens(batches, 3), first_index, seed)

    @_exact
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
        if not (finite and (torch.stack(extremes).abs() < DIVERGED).all()):
            return Gradient(math.inf, [tensor.zero_() for tensor in tensors], False)
        torch._foreach_mul_(tensors, 1 / tokens)
        for tensor in tensors:
            torch.ops.aten.hardshrink.out(tensor, optimisers.TINY, out=tensor)
        self._settle()
        return Gradient(_nats(loss, tokens), tensors, True)

    @_exact
    def apply(
        self, state: list[TensorState], view: Sequence[TensorView], gradient: Gradient, rates: Rates
    ) -> StepHashes:
        """Finish a step whose gradient is known: advance `state` and hash everything."""
        check_count("the state", state, len(self._specs))
        check_count("the gradient", gradient.tensors, len(self._specs))
        for spec, tensor, slope in zip(self._specs, state, gradient.tensors, strict=True):
            _check_state(spec, spec.shape, tensor, slope)
        check_rates(rates)
        if gradient.finite:
            for stack in advance.stacks(self._specs, self.device):
                after = self._advance(stack[0], [state[i] for i in stack], [gradient.tensors[i] for i in stack], rates)
                for index, tensor in zip(stack, after, strict=True):
                    state[index] = tensor
        self._settle()
        views = [hashing.view_group(view[part.tensor].rows(part)) for part in self._parts]
        states_after = [hashing.state_group(state[part.tensor].rows(part)) for part in self._parts]
        whole, *hashes = hashing.hash_groups([hashing.gradient_group(gradient.tensors), *views, *states_after])
        return StepHashes(gradient.loss, hashes[: len(views)], whole, hashes[len(views) :], gradient.finite)

    @_exact
    def advance(self, part: Part, state: TensorState, gradient: Tensor, rates: Rates) -> TensorState:
        """What a step does to one part, given that part's rows of the state and of the gradient."""
        if part not in self._parts:
            raise EngineError(f"{part} is not a part of this model")
        spec = self._specs[part.tensor]
        _check_state(spec, (part.stop - part.start, *spec.shape[1:]), state, gradient)
        check_rates(rates)
        return self._advance(part.tensor, [state], [gradient], rates)[0]

    @_exact
    def loss(self, view: Sequence[TensorView], batches: Tensor) -> float:
        """Nats a token on one micro-batch, [rows, sequence_length + 1]; infinite if the view is out of range."""
        batch, model = self._tokens(batches, 2), Model(self._backend, view, self._room)
        return _nats(int(model.loss(batch)), batch[:, 1:].numel()) if model.in_range else math.inf

    @_exact
    def logits(self, view: Sequence[TensorView], tokens: Tensor) -> Tensor:
        """float32 scores for the token that follows `tokens`."""
        model = Model(self._backend, view, self._room)
        if not model.in_range:
            raise EngineError("the model's weights are out of range or not finite, so it predicts nothing")
        return model.logits(self._tokens(tokens, 1))

    @_exact
    def _views(self, state: Sequence[TensorState]) -> list[TensorView]:
        """As `view` does each tensor, but in stacks, which keeps a GPU from waiting on Python."""
        check_count("the state", state, len(self._specs))
        for spec, tensor in zip(self._specs, state, strict=True):
            check_tensor(f"the weight of {spec.name}", tensor.weight, spec.shape)
        views: dict[int, TensorView] = {}
        for stack in advance.stacks(self._specs, self.device):
            weights = advance.stacked(self.device, (state[index].weight for index in stack))
            if weights.ndim == 2:
                found = [TensorView(gain, None) for gain in optimisers.view_gain(weights)]
            else:
                found = list(map(TensorView, *self._backend.run(optimisers.view_matrix, weights)))
            views.update(zip(stack, found, strict=True))
        return [views[index] for index in range(len(state))]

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
        plan = model.plan(tokens // len(batches))
        losses = [
            model.add_gradient(sums, batch, seed, index, plan) for index, batch in enumerate(batches, first_index)
        ]
        return LaneSum(sum(map(int, losses)), tokens, [tensor for tensor in sums if tensor is not None], True)

    def _advance(self, index: int, states: list[TensorState], slopes: list[Tensor], rates: Rates) -> list[TensorState]:
        return advance.advance_stack(self._backend, self.optimiser, self._specs[index], states, slopes, rates)

    def _settle(self) -> None:
        if self._backend.stages:
            self._backend.stages.settle()


def _nats(loss: int, tokens: int) -> float:
    return loss / tokens * (LOSS_UNIT * LN_2)


def _check_state(spec: TensorSpec, shape: tuple[int, ...], state: TensorState, gradient: Tensor) -> None:
    arrays: dict[str, Tensor | None] = {"weight": state.weight, "momentum": state.momentum, "gradient": gradient}
    if spec.optimiser == "adam":
        arrays["variance"] = state.variance
    for name, array in arrays.items():
        check_tensor(f"the {name} of {spec.name}", array, shape)
