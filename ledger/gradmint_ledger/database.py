"""The index's database. Each read sees one moment, and writers take turns."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError, SQLAlchemyError

from gradmint_protocol.errors import BadInput, Unreachable

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

FILE = "ledger.sqlite3"
MIGRATIONS = Path(__file__).parent / "migrations"
WRITE_LOCK = int.from_bytes(b"gradmint")
CACHE_KIB = 32 << 10
CONNECT_S = 10


def cause_of(error: SQLAlchemyError) -> str:
    """Without the statement and its values."""
    return " ".join(str(error.orig if isinstance(error, DBAPIError) else error).split())[:200]


def _parse(text: str) -> URL:
    unusable = BadInput(
        "--database is not usable; write it like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE"
    )
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise unusable from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg", query={"connect_timeout": str(CONNECT_S), **url.query})
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:") or url.host:
        raise unusable
    return url


def _prepare_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # the driver would begin no transaction for a read
    # A power cut may lose the newest transactions, which are read from the network again.
    for setting in ("journal_mode=WAL", "synchronous=NORMAL", f"cache_size=-{CACHE_KIB}"):
        connection.execute(f"PRAGMA {setting}")


class Database:
    """Opening it brings its schema up to date."""

    def __init__(self, url: str | Path) -> None:
        self.url = URL.create("sqlite", database=str(url)) if isinstance(url, Path) else _parse(url)
        self._is_sqlite = self.url.drivername == "sqlite"
        self._writing = threading.Lock()
        if self._is_sqlite:
            self._readers = create_engine(self.url, max_overflow=-1, pool_use_lifo=True)
            self._writer = create_engine(self.url)
            for engine in (self._readers, self._writer):
                event.listen(engine, "connect", _prepare_sqlite)
        else:
            self._readers = create_engine(self.url, isolation_level="REPEATABLE READ", pool_size=16, pool_use_lifo=True)
            self._writer = create_engine(self.url, pool_pre_ping=True)
        try:
            self._migrate()
        except (BadInput, Unreachable):
            self.close()
            raise

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        name = self.url.set(query={}).render_as_string(hide_password=True)
        try:
            with self.writing() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError:
            raise BadInput(f"{name} was written by a newer gradmint; upgrade, or use an empty database") from None
        except DBAPIError as error:
            if isinstance(error, OperationalError) and not self._is_sqlite:
                raise Unreachable(f"can't open {name} ({cause_of(error)}); check --database") from None
            raise BadInput(f"can't use {name} ({cause_of(error)}); give the ledger an empty database") from None

    def close(self) -> None:
        self._readers.dispose()
        self._writer.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._readers.connect() as connection:
            if self._is_sqlite:
                connection.connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        turn = "BEGIN IMMEDIATE" if self._is_sqlite else f"SELECT pg_advisory_xact_lock({WRITE_LOCK})"
        with self._writing, self._writer.begin() as connection:
            connection.exec_driver_sql(turn)
            yield connection

    async def ask(
        self,
        query: Callable[Concatenate[Connection, Arguments], Answer],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Answer:
        """SQLite's readers never wait, and answer in less time than a hand-over to a thread takes."""

        def read() -> Answer:
            try:
                with self.reading() as connection:
                    return query(connection, *arguments, **options)
            except OperationalError:
                raise Unreachable("the ledger's database does not answer; try again shortly") from None

        return read() if self._is_sqlite else await asyncio.to_thread(read)
