"""The HTTP client. It follows no redirect, reads no proxy from the environment and inflates nothing."""

import base64
import io
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import httpcore

from gradmint_network.dialler import Call, Dialler, current_call
from gradmint_network.files import make_folder, remove_abandoned
from gradmint_network.limits import BLOBS_PATH, FLOOR_BYTES_PER_S, HEADER_S, MAX_PIECE_BYTES, PART_SUFFIX, STALL_S
from gradmint_network.urls import parse_proxy, parse_url
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.hashing import Hash, derive, digest
from gradmint_protocol.records import Count, Record
from gradmint_protocol.text import plain

MAX_CUTS = 16  # in one download, or in a row in an upload
MAX_REASON_BYTES = 4096
FRAMING_BYTES = 256 << 10
MIN_PIECE_BYTES, FIRST_PIECE_BYTES = 32 << 10, 256 << 10
PIECE_S = 8.0  # what an upload's piece should take, and so the most that a cut loses
FAULTS = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError)


class Refused(BadInput):
    """The server understood the request and said no. Asking again won't help."""

    def __init__(self, message: str, status: int = 400, reason: str = "") -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class Damaged(Unreachable):
    """A blob was found, but only with other bytes than its hash names."""


class Cut(Unreachable):
    """The connection broke, so trying again at once may work."""


class UploadProgress(Record):
    received: Count
    stored: bool


class _Answer:
    def __init__(self, origin: str, response: httpcore.Response) -> None:
        self.origin, self.status = origin, response.status
        self.headers = {name.lower(): value.lower() for name, value in response.headers}
        self._response = response

    def chunks(self, limit_bytes: int) -> Iterator[bytes]:
        oversized = Unreachable(f"{self.origin} sent more than the {limit_bytes} bytes expected; try another server")
        if self.headers.get(b"content-encoding", b"identity") != b"identity":
            raise Unreachable(f"{self.origin} sent a compressed answer, which is never accepted; try another server")
        declared = self.headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared) > limit_bytes:
            raise oversized
        for chunk in self._response.iter_stream():
            limit_bytes -= len(chunk)
            if limit_bytes < 0:
                raise oversized
            yield chunk

    def read(self, limit_bytes: int) -> bytes:
        body = io.BytesIO()
        body.writelines(self.chunks(limit_bytes))
        return body.getvalue()

    def reason(self) -> str:
        try:
            detail = str(json.loads(self.read(MAX_REASON_BYTES))["detail"])
        except (Unreachable, ValueError, LookupError, TypeError, RecursionError):
            return f"HTTP status {self.status}"
        return plain(detail[:500])

    def check(self) -> Self:
        if self.status // 100 == 2:
            return self
        reason = self.reason()
        if self.status // 100 == 4 and self.status not in (408, 429):
            raise Refused(f"{self.origin} refused: {reason}", self.status, reason)
        if self.status == 408:
            raise Cut(f"{self.origin} answered: {reason} (try again)")
        cure = "redirects are not followed, so give the final URL" if self.status // 100 == 3 else "try again later"
        raise Unreachable(f"{self.origin} answered: {reason} ({cure})")


class _Pacer:
    """Sizes an upload's pieces: large enough to hide a round trip, small enough that a cut loses little."""

    def __init__(self) -> None:
        self.piece_bytes, self._growth = FIRST_PIECE_BYTES, float("inf")

    def arrived(self, took_s: float) -> None:
        wanted = int(self.piece_bytes * min(self._growth, PIECE_S / max(took_s, 1e-3)))
        self.piece_bytes = min(MAX_PIECE_BYTES, max(MIN_PIECE_BYTES, wanted))

    def cut(self) -> None:
        self.piece_bytes, self._growth = max(MIN_PIECE_BYTES, self.piece_bytes // 4), 1.5


class Transport:
    """A URL that can't or mustn't be dialled is Unreachable like any other, so a hostile one can't stop a daemon."""

    def __init__(
        self, proxy: str | None = None, identity: str = "", allow_private: bool = False, stall_s: float = STALL_S
    ) -> None:
        self._dialler = Dialler(None if proxy is None else parse_proxy(proxy), identity, allow_private)
        self._pool = httpcore.ConnectionPool(
            network_backend=self._dialler,
            max_connections=None,
            max_keepalive_connections=64,
            keepalive_expiry=HEADER_S * 2 / 3,  # given up before the server closes it
        )
        self._stall_s = stall_s
        self._secret = secrets.token_bytes(32)

    @property
    def sent_bytes(self) -> int:
        return self._dialler.sent_bytes

    @property
    def received_bytes(self) -> int:
        return self._dialler.received_bytes

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _ask(
        self, method: str, url: str, limit_bytes: int, headers: dict[str, str], body: bytes | None = None
    ) -> Iterator[_Answer]:
        try:
            target = parse_url(url)
        except BadInput as error:
            raise Unreachable(str(error)) from None
        headers = {"Host": target.authority, "User-Agent": "gradmint", "Accept-Encoding": "identity", **headers}
        if target.login:
            headers["Authorization"] = "Basic " + base64.b64encode(":".join(target.login).encode()).decode()
        place = httpcore.URL(scheme=target.scheme, host=target.host, port=target.port, target=target.path)
        token = current_call.set(Call(self._stall_s, 2 * limit_bytes + FRAMING_BYTES))
        try:
            with self._pool.stream(method, place, headers=list(headers.items()), content=body) as response:
                yield _Answer(target.origin, response)
        except httpcore.TimeoutException:
            raise Unreachable(f"{target.origin} stalled; check the connection and try again") from None
        except FAULTS as error:
            kind = Unreachable if isinstance(error, httpcore.ConnectError | httpcore.ProxyError) else Cut
            raise kind(f"can't reach {target.origin}: {str(error)[:200]}; it or your link may be down") from None
        finally:
            current_call.reset(token)

    def get(self, url: str, limit_bytes: int) -> bytes | None:
        with self._ask("GET", url, limit_bytes, {}) as answer:
            if answer.status == 404:
                answer.reason()  # read to its end, the connection can be used again
                return None
            return answer.check().read(limit_bytes)

    def post(self, url: str, body: bytes, limit_bytes: int) -> bytes:
        with self._ask("POST", url, limit_bytes, {"Content-Type": "application/json"}, body) as answer:
            return answer.check().read(limit_bytes)

    def download(self, base_url: str, address: Hash, limit_bytes: int, scratch: Path | None = None) -> bytes | None:
        """None if the server lacks the blob; Unreachable if it sends other bytes.

        With `scratch`, what has arrived outlives the call and the process, and any server can supply the rest.
        """
        url = _blob_url(base_url, address)
        part = scratch / (address.hex() + PART_SUFFIX) if scratch else None
        head = _read_part(part, limit_bytes)
        # An earlier server may have spoilt the head, so this one is not blamed until it has sent the whole blob.
        for start in (head, b"") if head else (b"",):
            data = self._resume(url, start, limit_bytes, part)
            if data is None:
                return None
            if part:
                part.unlink(missing_ok=True)
            if digest(data) == address:
                return data
        raise Damaged(f"{parse_url(url).origin} sent a damaged blob {address.hex()[:16]}; try another server")

    def _resume(self, url: str, head: bytes, limit_bytes: int, part: Path | None) -> bytes | None:
        data, cuts = io.BytesIO(head), 0
        while True:
            had = data.seek(0, os.SEEK_END)
            try:
                return data.getvalue() if self._extend(url, data, limit_bytes, part) else None
            except Cut:
                cuts += 1
                if cuts > MAX_CUTS or (cuts > 1 and data.tell() <= had):
                    raise

    def _extend(self, url: str, data: io.BytesIO, limit_bytes: int, part: Path | None) -> bool:
        headers = {"Range": f"bytes={data.tell()}-"} if data.tell() else {}
        with self._ask("GET", url, limit_bytes, headers) as answer, ExitStack() as stack:
            if answer.status == 404 or (answer.status == 416 and headers):  # 416: nothing is left to send
                answer.reason()
                return answer.status == 416
            if answer.check().status != 206:  # a plain mirror ignores Range
                data.truncate(data.seek(0))
            sinks: list[io.BufferedIOBase] = [data]
            if part:
                # Written in place, not appended, so two downloads of one blob write the same bytes to the same spots.
                file = stack.enter_context(open(part, "r+b", opener=_open_or_create))
                file.seek(data.tell())
                sinks.append(file)
            for chunk in answer.chunks(limit_bytes - data.tell()):
                for sink in sinks:
                    sink.write(chunk)
        return True

    def upload(self, base_url: str, data: bytes) -> None:
        """On return the server has stored the blob. A later call on this transport goes on where a failed one ended."""
        url = _blob_url(base_url, digest(data))
        # Others know the hash too. A name that only this client and this server know keeps them from adding junk.
        url += f"?upload={derive('upload', self._secret, url)[:16].hex()}&total={len(data)}"
        deadline = time.monotonic() + self._stall_s + len(data) / FLOOR_BYTES_PER_S
        pacer, offset, furthest, setbacks = _Pacer(), 0, 0, 0
        in_step = len(data) <= MIN_PIECE_BYTES  # otherwise first ask, with an empty piece, what the server has
        while setbacks <= MAX_CUTS and (started := time.monotonic()) < deadline:
            piece = data[offset : offset + pacer.piece_bytes] if in_step else b""
            try:
                progress = self._put(f"{url}&offset={offset}", piece)
            except Cut:
                if setbacks and not in_step:
                    raise
                pacer.cut()
                in_step, setbacks = False, setbacks + 1
                continue
            if progress.stored:
                return
            if piece and progress.received == offset + len(piece) > furthest:
                pacer.arrived(time.monotonic() - started)
                furthest, setbacks = progress.received, 0
            elif in_step:
                setbacks += 1
            offset, in_step = progress.received, True
        raise Unreachable(f"an upload to {parse_url(url).origin} makes no progress; try again later")

    def _put(self, url: str, piece: bytes) -> UploadProgress:
        with self._ask("PUT", url, MAX_REASON_BYTES, {"Content-Type": "application/octet-stream"}, piece) as answer:
            body = answer.check().read(MAX_REASON_BYTES)
        try:
            return UploadProgress.decode(body)
        except BadInput:
            raise Unreachable(f"{answer.origin} does not take uploads; check the address") from None


def _blob_url(base_url: str, address: Hash) -> str:
    return base_url.rstrip("/") + BLOBS_PATH + address.hex()


def _open_or_create(name: str, flags: int) -> int:
    return os.open(name, flags | os.O_CREAT, 0o600)


def _read_part(part: Path | None, limit_bytes: int) -> bytes:
    if part is None:
        return b""
    make_folder(part.parent)
    remove_abandoned(part.parent, PART_SUFFIX)
    try:
        return part.read_bytes() if part.stat().st_size <= limit_bytes else b""
    except FileNotFoundError:
        return b""
