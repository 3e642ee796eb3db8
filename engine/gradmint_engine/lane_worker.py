"""The process that takes lanes on one further device, and its link to its parent."""

import json
import os
import queue
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import IO, Any

import torch
from torch import Tensor, distributed

from gradmint_engine.config import ModelConfig, OptimiserConfig, tensor_specs
from gradmint_engine.engine import Engine
from gradmint_engine.errors import EngineError
from gradmint_engine.state import TensorView

# A peer that dies is noticed at once by its closed socket, so no slow step or compile need ever time out.
PATIENCE = timedelta(days=7)
MEETING_PATIENCE = timedelta(minutes=1)
READY = "ready"


class Link:
    """Two processes that met through a file, so that no store listens on a port."""

    def __init__(self, meeting: str, rank: int) -> None:
        gloo: Any = distributed.ProcessGroupGloo
        options = gloo._Options()
        options._devices, options._timeout = [gloo.create_device(hostname="127.0.0.1")], MEETING_PATIENCE
        self._group, self._peer = gloo(distributed.FileStore(meeting, 2), rank, 2, options), 1 - rank

    def send(self, tensor: Tensor) -> None:
        self._group.send([tensor.cpu().contiguous()], self._peer, 0).wait(PATIENCE)

    def receive(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        self._group.recv([tensor], self._peer, 0).wait(PATIENCE)
        return tensor.to(device)


def view_layout(shape: tuple[int, ...]) -> list[tuple[tuple[int, ...], torch.dtype]]:
    """The arrays in the view of a tensor of this shape."""
    return [(shape, torch.float32)] if len(shape) == 1 else [(shape, torch.int8), (shape[:1], torch.float32)]


def _orders_until_orphaned() -> "queue.SimpleQueue[Any]":
    orders: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        # Not sys.stdin, whose lock this thread would hold while the interpreter exits or a compiler forks.
        with os.fdopen(os.dup(0)) as lines:
            for line in lines:
                orders.put(json.loads(line))
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    return orders


def _serve(orders: "queue.SimpleQueue[Any]", replies: IO[str]) -> None:
    def reply(message: object) -> None:
        print(json.dumps(message), file=replies, flush=True)

    device, config, optimiser, sequence_length, options, proven_rows = orders.get()
    engine = Engine(ModelConfig(**config), OptimiserConfig(**optimiser), sequence_length, device, **options)
    if proven_rows:
        engine.prove(proven_rows)
    reply(READY)
    link = Link(orders.get(), 1)
    reply(READY)
    while order := orders.get():
        batches, view = link.receive(order["shape"], torch.int64, torch.device("cpu")), []
        for spec in tensor_specs(engine.config):
            values, *scales = (link.receive(*layout, engine.device) for layout in view_layout(spec.shape))
            view.append(TensorView(values, scales[0] if scales else None))
        for first in order["firsts"]:
            lane = engine.lane_gradient(view, batches[first : first + order["each"]], first, order["seed"])
            reply([lane.loss, lane.tokens, lane.valid])
            while lane.tensors:
                link.send(lane.tensors.pop(0))


def _main() -> None:
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # Whatever a library prints must not pass for a reply.
        try:
            _serve(_orders_until_orphaned(), replies)
        except (EngineError, RuntimeError) as error:
            with suppress(OSError):
                print(json.dumps({"error": str(error).partition("\n")[0]}), file=replies, flush=True)
            os._exit(1)


if __name__ == "__main__":
    _main()
