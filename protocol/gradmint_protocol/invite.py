"""One string that holds all a miner needs, and no secret. Validators and the spec are then found on the chain."""

import base64
from typing import Annotated, Literal, Self

from pydantic import Field

from gradmint_protocol.chain import RunId
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import digest
from gradmint_protocol.records import Record

PREFIX = "gradmint:"
MAX_CHARACTERS = 4096
CHECKSUM_BYTES = 4
WRAPPING = "\"'`“”‘’<>‹›«».,"  # what is copied along with one
HttpUrl = Annotated[str, Field(pattern=r"^https?://[!-~]+$", max_length=500)]


class Invite(Record):
    version: Literal[1] = 1
    run: RunId
    rpc_urls: Annotated[tuple[HttpUrl, ...], Field(min_length=1, max_length=8)]

    def text(self) -> str:
        body = self.encode()
        return PREFIX + base64.urlsafe_b64encode(body + digest(body)[:CHECKSUM_BYTES]).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> Self:
        text = "".join(text.split()).strip(WRAPPING)  # chat programs and mail wrap long lines
        if not text.startswith(PREFIX) or len(text) > MAX_CHARACTERS:
            raise BadInput(f"{text[:60]!r} is not an invite; one starts with '{PREFIX}' and comes from 'run invite'")
        damaged = BadInput("the invite is cut short or mistyped; copy it again in full")
        try:
            raw = base64.urlsafe_b64decode(text.removeprefix(PREFIX) + "==")
        except ValueError:
            raise damaged from None
        body, checksum = raw[:-CHECKSUM_BYTES], raw[-CHECKSUM_BYTES:]
        if digest(body)[:CHECKSUM_BYTES] != checksum:
            raise damaged
        return cls.decode(body)
