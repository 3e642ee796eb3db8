"""Blobs over HTTP. Nothing lists them: a hash is the right to read one, so updates stay private until the seal."""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from blake3 import blake3
from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi import Path as InPath
from fastapi.responses import StreamingResponse

from gradmint_network.blobs import CHUNK_BYTES, BlobStore
from gradmint_network.files import make_folder
from gradmint_network.limits import BLOBS_PATH, MAX_PARTIAL_BYTES, MAX_PARTIAL_UPLOADS
from gradmint_network.transport import UploadProgress
from gradmint_protocol.errors import BadInput, CheckFailed
from gradmint_protocol.hashing import Hash, digest

BINARY = "application/octet-stream"
UPLOAD_SUFFIX = ".upload"
HexHash = Annotated[str, InPath(pattern="^[0-9a-f]{64}$")]
Position = Annotated[int, Query(ge=0, lt=2**53)]


class Partials:
    """Unfinished uploads on disk. Past the limits, the one that has waited longest for a piece is dropped."""

    def __init__(self, folder: Path) -> None:
        make_folder(folder)
        self._folder, self._lock = folder, threading.Lock()
        found = sorted(folder.glob(f"*{UPLOAD_SUFFIX}"), key=lambda path: path.stat().st_mtime)
        self._sizes = OrderedDict((path, path.stat().st_size) for path in found)

    def add(self, name: str, offset: int, piece: bytes) -> int:
        """Keeps the piece if it is the next one, and gives the size so far."""
        path = self._folder / (name + UPLOAD_SUFFIX)
        with self._lock:
            size = path.stat().st_size if path.exists() else 0
            if offset != size or not piece:
                return size
            self._sizes[path] = size + len(piece)
            self._sizes.move_to_end(path)
            while len(self._sizes) > 1 and (
                len(self._sizes) > MAX_PARTIAL_UPLOADS or sum(self._sizes.values()) > MAX_PARTIAL_BYTES
            ):
                self._sizes.popitem(last=False)[0].unlink(missing_ok=True)
            with path.open("ab") as file:
                file.write(piece)
            return size + len(piece)

    def take(self, name: str) -> bytes | None:
        path = self._folder / (name + UPLOAD_SUFFIX)
        with self._lock:
            if self._sizes.pop(path, None) is None:
                return None
            data = path.read_bytes()
            path.unlink()
            return data


def _span(wanted: str | None, size: int) -> tuple[int, int] | None:
    """One range of bytes. Any other Range header is ignored, as RFC 9110 allows."""
    match = re.fullmatch(r"bytes=([0-9]{0,18})-([0-9]{0,18})", wanted or "")
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    start = int(first) if first else max(0, size - int(last))
    stop = min(size, int(last) + 1) if first and last else size
    if start >= stop:
        raise HTTPException(416, f"the blob has {size} bytes", {"Content-Range": f"bytes */{size}"})
    return start, stop


def _whole(store: BlobStore, address: Hash, size: int) -> Iterator[bytes]:
    """A blob found corrupt on its way out is dropped, so that its keeper fetches it afresh."""
    hasher, left = blake3(), size
    for chunk in store.chunks(address, 0, size):
        hasher.update(chunk)
        left -= len(chunk)
        if not left and hasher.digest() != address:
            store.delete(address)
        yield chunk


async def _body(request: Request) -> bytes:
    return await request.body()


def blob_routes(store: BlobStore, expects: Callable[[Hash], int | None], scratch: Path) -> APIRouter:
    """`expects` gives the most bytes that a blob may have, or None if nobody should be uploading it."""
    router, partials = APIRouter(), Partials(scratch)
    finishing = threading.Lock()  # one large blob in memory at a time
    missing = "no blob has this hash"

    @router.get(BLOBS_PATH + "{name}", response_class=Response, responses={"2XX": {"content": {BINARY: {}}}})
    def download_blob(name: HexHash, wanted: Annotated[str | None, Header(alias="Range")] = None) -> Response:
        address = Hash(bytes.fromhex(name))
        if (size := store.size(address)) is None:
            raise HTTPException(404, missing)
        headers = {"Accept-Ranges": "bytes", "X-Content-Type-Options": "nosniff"}
        if span := _span(wanted, size):
            start, stop = span
            headers |= {"Content-Range": f"bytes {start}-{stop - 1}/{size}", "Content-Length": str(stop - start)}
            return StreamingResponse(store.chunks(address, start, stop), 206, headers, BINARY)
        if size > CHUNK_BYTES:
            headers["Content-Length"] = str(size)
            return StreamingResponse(_whole(store, address, size), 200, headers, BINARY)
        if (data := store.get(address)) is None:
            raise HTTPException(404, missing)
        return Response(data, 200, headers, BINARY)

    def holds_intact(address: Hash) -> bool:
        size = store.size(address)
        if size is None or size <= CHUNK_BYTES:
            return size is not None and store.get(address) is not None
        return sum(map(len, _whole(store, address, size))) == size and store.has(address)

    def finish(address: Hash, data: bytes | None) -> UploadProgress:
        if data is None:
            return UploadProgress(received=0, stored=False)
        if digest(data) != address:
            raise CheckFailed("the uploaded bytes don't have this hash; upload the blob again")
        store.put(data)
        return UploadProgress(received=len(data), stored=True)

    @router.put(BLOBS_PATH + "{name}")
    def upload_piece(
        name: HexHash,
        upload: Annotated[str, Query(pattern="^[0-9a-f]{32}$", description="A secret name for this upload.")],
        offset: Position,
        total: Position,
        piece: Annotated[bytes, Depends(_body)],
    ) -> UploadProgress:
        """Adds the body at `offset`. An empty body, or one out of turn, only reports how much has been received."""
        address = Hash(bytes.fromhex(name))
        limit_bytes = expects(address)
        if store.has(address) if limit_bytes is None else holds_intact(address):
            return UploadProgress(received=total, stored=True)
        if limit_bytes is None:
            raise HTTPException(403, "no blob with this hash is expected; first send the message that names it")
        if total > limit_bytes:
            raise HTTPException(413, f"this blob may have at most {limit_bytes} bytes")
        if offset + len(piece) > total:
            raise BadInput("the piece runs past the blob's stated size")
        if len(piece) == total:
            return finish(address, piece)
        received = partials.add(f"{name}-{upload}", offset, piece)
        if received < total:
            return UploadProgress(received=received, stored=False)
        with finishing:
            return finish(address, partials.take(f"{name}-{upload}"))

    return router
