"""Reads any span of a corpus, fetching only the chunks under it and the index pages on the way to them."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gradmint_protocol.errors import BadInput, CheckFailed
from gradmint_protocol.hashing import Hash, digest
from gradmint_protocol.records import Fetch
from gradmint_training.corpus.tokenizer import TOKENIZER_LIMIT_BYTES, ByteTokenizer, Tokenizer, TrainedTokenizer
from gradmint_training.corpus.tree import HASH_BYTES, Manifest, Tokens, token_type

MANIFEST_LIMIT_BYTES = 4096
CACHED_CHUNKS = 512
CACHED_BYTES = 64 << 20
CACHED_PAGES = 64


def _proven(fetch: Fetch, address: Hash, limit_bytes: int) -> bytes:
    data = fetch(address, limit_bytes)
    if digest(data) != address:
        raise CheckFailed(f"corpus blob {address.hex()} doesn't match its hash; prepare or fetch the corpus again")
    return data


class _Split:
    """One tree of tokens. Level 0 is the chunks, and the highest level is a single blob."""

    def __init__(self, name: str, top: Hash, tokens: int, manifest: Manifest, fetch: Fetch) -> None:
        self._name, self._top, self._tokens, self._manifest, self._fetch = name, top, tokens, manifest, fetch
        self._dtype = token_type(manifest.vocabulary)
        self._counts = [-(-tokens // manifest.chunk_tokens)]
        while self._counts[-1] > 1:
            self._counts.append(-(-self._counts[-1] // manifest.page_hashes))
        self._page: Callable[[int, int], bytes] = lru_cache(CACHED_PAGES)(self._blob)
        cached = min(CACHED_CHUNKS, CACHED_BYTES // (manifest.chunk_tokens * self._dtype.itemsize))
        self._chunk: Callable[[int], Tokens] = lru_cache(cached)(self._decode)

    def read(self, start: int, count: int) -> NDArray[np.int64]:
        if start < 0 or count < 0 or start + count > self._tokens:
            raise BadInput(
                f"the corpus has {self._tokens:,} {self._name} tokens, too few to read {count:,} from {start:,}; "
                "prepare more text"
            )
        tokens, done = np.empty(count, np.int64), 0
        while done < count:
            index, offset = divmod(start + done, self._manifest.chunk_tokens)
            part = self._chunk(index)[offset : offset + count - done]
            tokens[done : done + len(part)] = part
            done += len(part)
        return tokens

    def blobs(self) -> Iterator[tuple[Hash, int]]:
        for level, count in enumerate(self._counts):
            for index in range(count):
                yield self._address(level, index), self._length(level, index)

    def _length(self, level: int, index: int) -> int:
        if level == 0:
            full = self._manifest.chunk_tokens
            return min(full, self._tokens - index * full) * self._dtype.itemsize
        full = self._manifest.page_hashes
        return min(full, self._counts[level - 1] - index * full) * HASH_BYTES

    def _address(self, level: int, index: int) -> Hash:
        if level == len(self._counts) - 1:
            return self._top
        page, slot = divmod(index, self._manifest.page_hashes)
        return Hash(self._page(level + 1, page)[slot * HASH_BYTES : (slot + 1) * HASH_BYTES])

    def _blob(self, level: int, index: int) -> bytes:
        address, length = self._address(level, index), self._length(level, index)
        data = _proven(self._fetch, address, length)
        if len(data) != length:
            raise BadInput(f"corpus blob {address.hex()} has {len(data)} bytes where its manifest implies {length}")
        return data

    def _decode(self, index: int) -> Tokens:
        tokens = np.frombuffer(self._blob(0, index), self._dtype)
        if (highest := int(tokens.max())) >= self._manifest.vocabulary:
            raise BadInput(
                f"{self._name} chunk {index} of the corpus holds token {highest}, "
                f"outside its vocabulary of {self._manifest.vocabulary}"
            )
        return tokens


class Corpus:
    def __init__(self, root: Hash, fetch: Fetch) -> None:
        self.root, self.fetch = root, fetch
        self.manifest = manifest = Manifest.decode(_proven(fetch, root, MANIFEST_LIMIT_BYTES))
        self._training = _Split("training", manifest.training_index, manifest.training_tokens, manifest, fetch)
        self._held_out = _Split("held-out", manifest.held_out_index, manifest.held_out_tokens, manifest, fetch)

    def read(self, start: int, count: int) -> NDArray[np.int64]:
        """`count` training tokens from position `start`."""
        return self._training.read(start, count)

    def held_out(self, start: int, count: int) -> NDArray[np.int64]:
        return self._held_out.read(start, count)

    def tokenizer(self) -> Tokenizer:
        address = self.manifest.tokenizer
        tokenizer: Tokenizer = ByteTokenizer()
        if address != "bytes":
            tokenizer = TrainedTokenizer.from_blob(_proven(self.fetch, address, TOKENIZER_LIMIT_BYTES))
        if tokenizer.vocabulary != self.manifest.vocabulary:
            raise BadInput(
                f"the corpus's tokenizer has {tokenizer.vocabulary} tokens where its manifest says "
                f"{self.manifest.vocabulary}"
            )
        return tokenizer

    def blobs(self) -> Iterator[tuple[Hash, int]]:
        """Each blob's address and size limit, children first: a copy made in this order is whole once it has a root."""
        yield from self._training.blobs()
        yield from self._held_out.blobs()
        if self.manifest.tokenizer != "bytes":
            yield self.manifest.tokenizer, TOKENIZER_LIMIT_BYTES
        yield self.root, MANIFEST_LIMIT_BYTES
