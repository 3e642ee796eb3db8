"""A step's lanes on several devices of one machine, with the bits that one device would give.

The calling process keeps the state and the first device. Each further device has a worker process, which is sent the
view and returns its lanes' sums. They are added in lane order, never by an all-reduce, whose order is its own.
Tensors travel by torch.distributed (Gloo, on loopback, through host memory); orders go down the worker's standard
input, whose closing also tells it that its parent is gone.
"""

import json
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, distributed

from gradmint_engine.config import ModelConfig, OptimiserConfig, tensor_specs
from gradmint_engine.engine import Engine, Gradient, LaneSum
from gradmint_engine.errors import EngineError
from gradmint_engine.lane_worker import Link, view_layout
from gradmint_engine.state import TensorView, check_count, check_tensor


class Lanes(Engine):
    """An Engine on `devices[0]` that gives lane i to `devices[i % len(devices)]`.

    Workers start when first needed, and again after a failure. `close` ends them, as does the end of this process.
    """

    def __init__(
        self,
        config: ModelConfig,
        optimiser: OptimiserConfig,
        sequence_length: int,
        devices: Sequence[str],
        **options: Any,
    ) -> None:
        if not devices:
            raise EngineError("lanes need at least one device")
        if len(devices) > 1 and not (distributed.is_available() and distributed.is_gloo_available()):
            raise EngineError("this build of PyTorch lacks torch.distributed; use one device")
        super().__init__(config, optimiser, sequence_length, devices[0], **options)
        self.devices = tuple(devices)
        self._settings = [asdict(config), asdict(optimiser), sequence_length, options]
        self._proven_rows: int | None = None
        self._workers: dict[int, _Worker] = {}
        weakref.finalize(self, _stop_all, self._workers)

    def close(self) -> None:
        _stop_all(self._workers)

    def prove(self, rows: int) -> None:
        """On every device, and again whenever a worker is restarted."""
        self.close()
        self._proven_rows = rows
        with self._closed_on_failure():
            workers = self._started(len(self.devices))
            super().prove(rows)
            for worker in workers:
                worker.link()

    def gradient(self, view: Sequence[TensorView], batches: Tensor, lanes: int, seed: int) -> Gradient:
        if batches.ndim != 3 or min(lanes, len(self.devices)) < 2 or len(batches) % lanes:
            return super().gradient(view, batches, lanes, seed)  # Nothing to share, or something to refuse.
        _check_view(self.config, view)
        with self._closed_on_failure():
            return self.join_lanes(self._sums(view, batches, lanes, seed))

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        """Workers left halfway through a step would answer the next with stale sums."""
        with ExitStack() as stack:
            stack.callback(self.close)
            yield
            stack.pop_all()

    def _started(self, devices: int) -> list["_Worker"]:
        for index in range(1, devices):
            if index not in self._workers:
                self._workers[index] = _Worker(self.devices[index], [*self._settings, self._proven_rows])
        return [self._workers[index] for index in range(1, devices)]

    def _sums(self, view: Sequence[TensorView], batches: Tensor, lanes: int, seed: int) -> Iterator[LaneSum]:
        count, each = min(lanes, len(self.devices)), len(batches) // lanes
        workers = self._started(count)
        arrays = [batches.to("cpu", torch.int64), *(array.cpu() for array in _arrays(view))]
        for index, worker in enumerate(workers, 1):
            firsts = [lane * each for lane in range(index, lanes, count)]
            order = {"shape": batches.shape, "firsts": firsts, "each": each, "seed": seed}
            worker.begin(order, arrays)
        del arrays
        for lane in range(lanes):
            if lane % count:
                yield self._workers[lane % count].lane_sum(self.config, self.device)
            else:
                yield self.lane_gradient(view, batches[lane * each : (lane + 1) * each], lane * each, seed)


class _Worker:
    """The parent's end of a worker process."""

    def __init__(self, device: str, settings: list[Any]) -> None:
        self._device = device
        self._link: Link | None = None
        # In a session of its own, the worker leaves Ctrl-C to its parent.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", Link.__module__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self._orders, self._replies = self.process.stdin, self.process.stdout
        self._tell([device, *settings])

    def begin(self, order: dict[str, Any], arrays: list[Tensor]) -> None:
        try:
            link = self.link()
            self._tell(order)
            for array in arrays:
                link.send(array)
        except RuntimeError:
            self._fail()

    def lane_sum(self, config: ModelConfig, device: torch.device) -> LaneSum:
        assert self._link
        loss, tokens, valid = self._reply()
        try:
            tensors = [self._link.receive(spec.shape, torch.float32, device) for spec in tensor_specs(config)]
        except torch.OutOfMemoryError:
            raise  # This process's own device, not the worker's.
        except RuntimeError:
            self._fail()
        return LaneSum(loss, tokens, tensors, valid)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self._orders.close()
        self._replies.close()

    def link(self) -> Link:
        """The first call waits until the worker is ready."""
        if self._link is None:
            self._reply()
            with tempfile.TemporaryDirectory() as folder:
                self._tell(meeting := str(Path(folder, "meeting")))
                self._link = Link(meeting, 0)
                self._reply()
        return self._link

    def _tell(self, message: object) -> None:
        try:
            print(json.dumps(message), file=self._orders, flush=True)
        except OSError:
            self._fail()

    def _reply(self) -> Any:
        if not (line := self._replies.readline()):
            self._fail()
        if isinstance(reply := json.loads(line), dict):
            self._fail(reply["error"])
        return reply

    def _fail(self, cause: str = "its process ended; check that device's memory and driver") -> NoReturn:
        raise EngineError(f"the lane on {self._device} failed: {cause}") from None


def _stop_all(workers: dict[int, _Worker]) -> None:
    while workers:
        workers.popitem()[1].stop()


def _arrays(view: Sequence[TensorView]) -> list[Tensor]:
    pairs = [(tensor.values, tensor.scales if tensor.values.ndim == 2 else None) for tensor in view]
    return [array for pair in pairs for array in pair if array is not None]


def _check_view(config: ModelConfig, view: Sequence[TensorView]) -> None:
    """Gloo aborts a process that is sent more bytes than it expects."""
    check_count("the view", view, len(specs := tensor_specs(config)))
    for spec, tensor in zip(specs, view, strict=True):
        for array, (shape, dtype) in zip((tensor.values, tensor.scales), view_layout(spec.shape), strict=False):
            check_tensor(spec.name, array, shape, dtype)
