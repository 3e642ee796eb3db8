"""Blob storage on any S3-compatible service, configured by the usual AWS_* environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from obstore.exceptions import BaseError, NotFoundError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from gradmint_protocol.errors import BadInput, Unreachable

RETRIES = 3
STALL = timedelta(seconds=60)
LONGEST_REQUEST = timedelta(hours=1)  # obstore's own 30 s would cut off a slow link


class Bucket:
    def __init__(self, url: str, chunk_bytes: int) -> None:
        self._url, self._chunk_bytes = url, chunk_bytes
        key, secret = os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")
        if not key or not secret:  # without them obstore would ask the instance-metadata address
            raise BadInput(f"{url} needs credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        plain_http = any(
            os.environ.get(name, "").startswith("http://")
            for name in ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
        )
        try:
            self._store = S3Store.from_url(
                url,
                access_key_id=key,
                secret_access_key=secret,
                client_options={"allow_http": plain_http, "read_timeout": STALL, "timeout": LONGEST_REQUEST},
                retry_config={"max_retries": RETRIES},
            )
        except (BaseError, ValueError) as error:
            raise BadInput(f"{url} is not usable ({_first_line(error)}); give s3://BUCKET/PREFIX") from None

    @contextmanager
    def _explained(self, missing_is_normal: bool = True) -> Iterator[None]:
        try:
            yield
        except (PermissionDeniedError, UnauthenticatedError):
            raise BadInput(f"{self._url} refused access; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY") from None
        except (FileNotFoundError, BaseError) as error:
            if "NoSuchBucket" in str(error):
                raise BadInput(f"the bucket of {self._url} does not exist; create it first") from None
            if missing_is_normal and isinstance(error, FileNotFoundError | NotFoundError):
                raise FileNotFoundError from None
            raise Unreachable(f"{self._url} failed ({_first_line(error)}); check AWS_ENDPOINT_URL") from None

    def write(self, key: str, data: bytes) -> None:
        with self._explained(missing_is_normal=False):
            self._store.put(key, data)

    def read(self, key: str) -> bytes:
        with self._explained():
            return self._store.get(key).bytes().to_bytes()

    def chunks(self, key: str, start: int, stop: int) -> Iterator[bytes]:
        with self._explained():
            yield from map(bytes, self._store.get(key, options={"range": (start, stop)}).stream(self._chunk_bytes))

    def size(self, key: str) -> int:
        with self._explained():
            return self._store.head(key)["size"]

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._explained():
            self._store.delete(key)

    def listing(self) -> Iterator[tuple[str, int, float]]:
        with self._explained(missing_is_normal=False):
            for page in self._store.list(chunk_size=1000):
                for item in page:
                    yield item["path"].rpartition("/")[2], item["size"], item["last_modified"].timestamp()


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
