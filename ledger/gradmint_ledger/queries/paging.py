"""Pages by key, so the millionth row costs what the first does, and new rows never shift a later page."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, literal, tuple_

from gradmint_ledger.columns import ChainHex, Whole
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import derive

DEFAULT_LIMIT, MAX_LIMIT = 50, 200
MAX_CURSOR_CHARACTERS = 256
CHECKSUM_BYTES = 4
Order = Sequence[ColumnElement[Any]]


class Missing(BadInput):
    """The request is well formed, and names nothing that is indexed."""


def _encode(listing: str, numbers: Sequence[int]) -> str:
    body = ".".join(f"{number:x}" for number in numbers).encode()
    return base64.urlsafe_b64encode(body + derive("cursor", listing, body)[:CHECKSUM_BYTES]).decode().rstrip("=")


def _decode(listing: str, cursor: str, order: Order) -> list[Any]:
    wrong = BadInput("the cursor is not one of this list's; pass `next` unchanged, or leave it out to start again")
    try:
        body = base64.urlsafe_b64decode(cursor[:MAX_CURSOR_CHARACTERS] + "==")[:-CHECKSUM_BYTES].decode()
    except ValueError:
        raise wrong from None
    numbers = [int(digits, 16) for digits in re.findall("[0-9a-f]+", body)]
    if len(numbers) != len(order) or _encode(listing, numbers) != cursor:
        raise wrong
    values = []
    for number, column in zip(numbers, order, strict=True):
        is_address = isinstance(column.type, ChainHex)
        if number >> (160 if is_address else 512 if isinstance(column.type, Whole) else 63):
            raise wrong
        values.append(literal(f"0x{number:040x}" if is_address else number, column.type))
    return values


@dataclass(frozen=True)
class Window:
    """The page that a visitor asks for."""

    cursor: str | None = None
    limit: int = DEFAULT_LIMIT

    def narrow(self, query: Select[Any], listing: str, order: Order) -> Select[Any]:
        """Falling in `order`, with one row more than the page holds. `listing` names the list and its filters."""
        if self.cursor is not None:
            query = query.where(tuple_(*order) < tuple_(*_decode(listing, self.cursor, order)))
        return query.order_by(*(column.desc() for column in order)).limit(self.limit + 1)

    def cut(self, rows: Sequence[Row[Any]], listing: str, order: Order) -> tuple[Sequence[Row[Any]], str | None]:
        if len(rows) <= self.limit:
            return rows, None
        last = [getattr(rows[self.limit - 1], column.name) for column in order]
        return rows[: self.limit], _encode(listing, [int(key, 16) if isinstance(key, str) else key for key in last])

    def read(
        self, connection: Connection, query: Select[Any], listing: str, *order: ColumnElement[Any]
    ) -> tuple[Sequence[Row[Any]], str | None]:
        return self.cut(connection.execute(self.narrow(query, listing, order)).all(), listing, order)
