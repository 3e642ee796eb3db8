"""How much of a micro-batch's forward pass to keep for its backward pass. No choice here changes a bit."""

from dataclasses import dataclass

import torch

from gradmint_engine.config import ModelConfig

CPU_TAPE_BYTES = 2**31
USABLE = 0.96  # of what is free: the allocator wastes the rest


@dataclass(frozen=True)
class Memory:
    limit: int | None = None  # bytes of a GPU that this process may fill; by default, whatever is free
    recompute: bool | None = None  # keep only each block's input; by default, for as many blocks as need it
    offload: bool | None = None  # and keep that input in the host's memory; by default, for as many as need it
    logits_at_once: int | None = None


@dataclass(frozen=True)
class Plan:
    recomputed: int  # the first so many blocks
    offloaded: int


def _spare_bytes(memory: Memory, device: torch.device) -> int:
    ceiling = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return int(min(ceiling, memory.limit or ceiling) * USABLE) - torch.cuda.memory_allocated(device)


def head_rows(memory: Memory, config: ModelConfig, device: torch.device) -> int:
    logits = memory.logits_at_once or (2**26 if device.type == "cuda" else 2**20)
    return 1 << (max(logits // config.vocabulary, 1 if memory.logits_at_once else 128).bit_length() - 1)


def plan(memory: Memory, config: ModelConfig, device: torch.device, tokens: int, bytes_to_come: int) -> Plan:
    """Working space is sized for the eager path, which needs the most."""
    attended, rows = (config.heads + config.kv_heads) * config.head_size, head_rows(memory, config, device)
    inputs = 4 * config.width * tokens
    tape = (4 * config.width + (5 if device.type == "cuda" else 8) * attended + 5 * config.hidden) * tokens
    if device.type == "cuda":
        block = tape + (34 * config.hidden + 32 * config.width) * tokens
        head = config.vocabulary * max(2 * tokens + 4 * config.width, tokens + 20 * rows) + 40 * config.width * tokens
        spare = _spare_bytes(memory, device) - bytes_to_come - max(block, head) - config.layers * inputs
    else:
        spare = CPU_TAPE_BYTES
    kept = min(max(spare // tape, 0), config.layers)
    if memory.recompute is not None:
        kept = 0 if memory.recompute else config.layers
    offloaded = min(max(-(spare // inputs), 0), config.layers)
    if memory.offload is not None:
        offloaded = config.layers if memory.offload else 0
    return Plan(config.layers - kept, offloaded)
