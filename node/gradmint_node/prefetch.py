"""Fetches a job's text ahead of its steps, several chunks at a time, so that no step waits a round trip for each."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gradmint_node.sizing import PREFETCHED_CHUNKS
from gradmint_protocol.errors import GradmintError
from gradmint_training.corpus.reader import Corpus
from gradmint_training.task import Task


@contextmanager
def prefetching(task: Task) -> Iterator[None]:
    """Chunks land in the cache behind the workshop's `fetch`. What fails here is left for the step to report."""
    corpus, done = Corpus(task.spec.corpus, task.workshop.fetch), threading.Event()
    chunks = task.chunks()

    def fetch(share: list[int]) -> None:
        with suppress(GradmintError, OSError):
            for chunk in share:
                if not done.is_set():
                    corpus.read(chunk * corpus.manifest.chunk_tokens, 1)

    for first in range(PREFETCHED_CHUNKS):
        threading.Thread(target=fetch, args=(chunks[first::PREFETCHED_CHUNKS],), daemon=True).start()
    try:
        yield
    finally:
        done.set()
