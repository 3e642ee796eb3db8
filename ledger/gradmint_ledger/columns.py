"""Column types that hold the same values, in the same order, in SQLite and in PostgreSQL."""

from typing import Any

from sqlalchemy import Dialect, LargeBinary, Numeric, Text, TypeDecorator
from sqlalchemy.types import TypeEngine

from gradmint_protocol.text import plain


class Whole(TypeDecorator[int]):
    """A natural number of any size. SQLite has none, so there it is bytes behind their count, which sort alike."""

    impl = LargeBinary
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(LargeBinary() if dialect.name == "sqlite" else Numeric())

    def process_bind_param(self, value: int | None, dialect: Dialect) -> Any:
        if value is None or dialect.name != "sqlite":
            return value
        length = (value.bit_length() + 7) // 8
        return (length << 8 * length | value).to_bytes(length + 1)

    def process_result_value(self, value: Any, dialect: Dialect) -> int | None:
        if value is None:
            return None
        return int.from_bytes(value[1:]) if dialect.name == "sqlite" else int(value)


class Hex(TypeDecorator[str]):
    """Bytes on disk and hexadecimal digits in Python."""

    impl = LargeBinary
    cache_ok = True
    prefix = ""

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else bytes.fromhex(value.removeprefix("0x"))

    def process_result_value(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else self.prefix + value.hex()


class ChainHex(Hex):
    """An address, or the hash of a block or a transaction."""

    cache_ok = True
    prefix = "0x"


class Printable(TypeDecorator[str]):
    """A stranger's text. Controls are spelt out: they could drive a terminal, and PostgreSQL refuses NUL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and plain(value)
