"""Whether this machine and its link suit one run. Nothing is enrolled, signed or uploaded."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch

from gradmint_cli.checks.evidence import LEAST_BYTES_A_PARAMETER
from gradmint_engine.config import parameter_count
from gradmint_engine.peak_memory import PeakMemory, free_bytes
from gradmint_engine.state import fresh_state
from gradmint_engine.weights import initial_weights
from gradmint_network.peers import Peer, ask_all
from gradmint_network.run_view import RunView
from gradmint_node.rig import compiled_pace, trial_step_seconds
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import Hash
from gradmint_protocol.spec import SPEC_LIMIT_BYTES, Spec
from gradmint_training.codec.update import update_limit
from gradmint_training.corpus.reader import Corpus
from gradmint_training.snapshot import snapshot_bytes
from gradmint_training.task import model_config, proven_engine

SAMPLE_BLOBS = 64
SAMPLE_SECONDS = 5
DOWNLOADS_AT_ONCE = 4


@dataclass(frozen=True)
class Memory:
    """Of the first device. `peak_bytes` is None if a step doesn't fit."""

    free_bytes: int
    peak_bytes: int | None


@dataclass(frozen=True)
class Speed:
    """`size` is what a node would pick. The smallest job's time is projected from its steps."""

    backend: str
    tokens_per_s: float
    size: int
    smallest_job_seconds: float
    allowed_job_seconds: float


@dataclass(frozen=True)
class Link:
    """A validator that doesn't answer has None for its round trip, and there is no merge before the first round."""

    round_trip_seconds: dict[str, float | None]
    download_bytes_per_s: float
    model_bytes: int
    merge_bytes: int | None
    update_limit_bytes: int


def try_steps(spec: Spec, device: str, max_vram_bytes: int | None) -> tuple[Memory, Speed | None]:
    """Steps at the run's own shapes, on drawn weights and tokens, so that no model need be downloaded."""
    engine = proven_engine(spec, device, max_vram_bytes)
    work, lanes, free = spec.work, len(device.split(",")), free_bytes(engine.device)
    if LEAST_BYTES_A_PARAMETER * parameter_count(engine.config) > free and engine.device.type == "cpu":
        return Memory(free, None), None  # Trying would end in the system killing something.
    seconds: dict[int, float] = {}
    try:
        with PeakMemory(engine.device) as peak:
            state = fresh_state(engine.config, initial_weights(engine.config, spec.seed), engine.device)

            def step_seconds(size: int) -> float:
                seconds[size] = trial_step_seconds(engine, work, state, lanes, size)
                return seconds[size]

            size = compiled_pace(step_seconds, spec, lanes).size(spec)
            step_seconds(size)
    except torch.OutOfMemoryError:
        return Memory(free, None), None
    tokens_per_s = size * work.rows * work.sequence_length / seconds[size]
    speed = Speed(engine.backend, tokens_per_s, size, seconds[lanes] * work.steps, spec.timing.job_seconds)
    return Memory(free, peak.bytes), speed


def try_link(view: RunView) -> Link:
    spec, state = view.spec, view.state()
    config = model_config(spec)
    trips = ask_all(view.peers(), partial(_round_trip, spec=spec))
    return Link(
        {peer.url: answer if isinstance(answer, float) else None for peer, answer in trips},
        _download_rate(view),
        snapshot_bytes(config),
        view.summary(state.summary).download_bytes if state.summary else None,
        update_limit(spec.recipe, config),
    )


def _round_trip(peer: Peer, spec: Spec) -> float:
    for _ in range(2):  # The first request also pays for connecting.
        began = time.perf_counter()
        if peer.transport.download(peer.url, spec.hash(), SPEC_LIMIT_BYTES) is None:
            raise Unreachable(f"{peer.url} lacks the run's spec")
    return time.perf_counter() - began


def _download_rate(view: RunView) -> float:
    """Over corpus chunks, which are small, so a fast link does better on a merge."""
    blobs = dict(islice(Corpus(view.spec.corpus, view.fetch).blobs(), SAMPLE_BLOBS))
    urls, began = view.blob_urls(), time.perf_counter()

    def download(address: Hash) -> int:
        if time.perf_counter() - began > SAMPLE_SECONDS:
            return 0
        return len(view.sources.download(address, blobs[address], urls))

    with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
        return sum(pool.map(download, blobs)) / (time.perf_counter() - began)
