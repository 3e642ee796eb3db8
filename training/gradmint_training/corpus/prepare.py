"""Writes a corpus into a folder, whole or not at all, and opens such a folder again."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.hashing import Hash, digest
from gradmint_training.corpus.documents import Document, pieces
from gradmint_training.corpus.reader import MANIFEST_LIMIT_BYTES, Corpus
from gradmint_training.corpus.split import HELD_OUT_SHARE, Splitter, check_share
from gradmint_training.corpus.tokenizer import TOKENIZER_LIMIT_BYTES, ByteTokenizer, Tokenizer
from gradmint_training.corpus.tree import CHUNK_TOKENS, PAGE_HASHES, Manifest, TreeWriter, token_type

MANIFEST_FILE = "corpus.json"
BATCH_CHARACTERS = 1 << 20
BATCH_TEXTS = 1 << 14


def prepare(
    documents: Iterable[Document],
    out: Path,
    tokenizer: Tokenizer,
    held_out: float = HELD_OUT_SHARE,
    chunk_tokens: int = CHUNK_TOKENS,
    page_hashes: int = PAGE_HASHES,
) -> Manifest:
    """Tokenise into `out`, which must be new or empty."""
    check_share(held_out)
    with _staged(out) as folder:
        store = partial(_store, folder)
        tokenizer_address = None if isinstance(tokenizer, ByteTokenizer) else store(_blob_of(tokenizer))
        dtype = token_type(tokenizer.vocabulary)
        training, held = (TreeWriter(store, dtype, chunk_tokens, page_hashes) for _ in range(2))
        splitter, separators = Splitter(training, held, held_out), 0
        for batch in _batches(documents, tokenizer.adds_space):
            separators += batch.count(None)
            splitter.write(tokenizer.encode_all(batch))
        splitter.finish()
        if not training.tokens:
            raise BadInput("the input is empty, or too short to hold any of it out; give more text")
        manifest = Manifest(
            tokenizer=tokenizer_address or "bytes",
            vocabulary=tokenizer.vocabulary,
            documents=separators + 1,
            training_tokens=training.tokens,
            held_out_tokens=held.tokens,
            chunk_tokens=chunk_tokens,
            page_hashes=page_hashes,
            training_index=training.finish(),
            held_out_index=held.finish(),
        )
        store(manifest.encode())
        (folder / MANIFEST_FILE).write_bytes(manifest.encode())
    return manifest


def is_prepared(folder: Path) -> bool:
    return (folder / MANIFEST_FILE).is_file() and (folder / "blobs").is_dir()


def open_prepared(folder: Path) -> Corpus:
    if not is_prepared(folder):
        raise BadInput(f"{folder} is not a prepared corpus; make one with 'gradmint data prepare'")
    with (folder / MANIFEST_FILE).open("rb") as file:
        return Corpus(Manifest.decode(file.read(MANIFEST_LIMIT_BYTES)).hash(), partial(_fetch, folder.absolute()))


def _batches(documents: Iterable[Document], drop_space: bool) -> Iterator[list[str | None]]:
    """Pieces of text, with None between two documents. Empty documents leave nothing."""
    batch: list[str | None] = []
    characters, started = 0, False
    for document in documents:
        needs_separator = started
        for piece in pieces(document, drop_space):
            if needs_separator:
                batch.append(None)
            batch.append(piece)
            characters += len(piece)
            needs_separator, started = False, True
            if characters >= BATCH_CHARACTERS or len(batch) >= BATCH_TEXTS:
                yield batch
                batch, characters = [], 0
    yield batch


def _blob_of(tokenizer: Tokenizer) -> bytes:
    if len(blob := tokenizer.stored().encode()) > TOKENIZER_LIMIT_BYTES:
        raise BadInput(f"the tokenizer takes over {TOKENIZER_LIMIT_BYTES >> 20} MiB when stored; use a smaller one")
    return blob


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A hidden folder whose contents become `out` only if the work ends well."""
    existed = out.exists()
    if existed and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} already exists and is not an empty folder; remove it or choose another --out")
    # An empty `out` may be a mount point or someone's working folder, so it is filled, never replaced.
    folder = (out if existed else out.parent) / f".unfinished-corpus-{uuid.uuid4().hex[:8]}"
    folder.mkdir(parents=True)
    try:
        yield folder
        if existed:
            for name in ("blobs", MANIFEST_FILE):
                (folder / name).rename(out / name)
        else:
            folder.rename(out)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _path(folder: Path, address: Hash) -> Path:
    return folder.joinpath("blobs", address[:1].hex(), address.hex())


def _store(folder: Path, data: bytes) -> Hash:
    path = _path(folder, address := digest(data))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return address


def _fetch(folder: Path, address: Hash, limit_bytes: int) -> bytes:
    path = _path(folder, address)
    if not path.is_file() or path.stat().st_size > limit_bytes or digest(data := path.read_bytes()) != address:
        raise Unreachable(f"{path} is missing or damaged; prepare the corpus again")
    return data
