"""A daemon's small SQLite file: versioned, durable, and safe to share between threads."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gradmint_protocol.errors import BadInput

BUSY_SECONDS = 60
NUMBERS = "CREATE TABLE IF NOT EXISTS numbers (name TEXT PRIMARY KEY, value INTEGER NOT NULL);"


class Database:
    """Every one has a table of named numbers, which start at zero."""

    def __init__(self, path: Path, version: int, schema: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._lock = path, threading.Lock()
        with self._turn():
            self._connection = sqlite3.connect(path, BUSY_SECONDS, check_same_thread=False)
            found = self._connection.execute("PRAGMA user_version").fetchone()[0]
            if found > version:
                raise BadInput(f"{path} was written by a newer release; upgrade gradmint")
            self._connection.execute("PRAGMA synchronous = FULL")
            if found < version:
                self._connection.executescript(
                    f"PRAGMA journal_mode = WAL; {NUMBERS} {schema} PRAGMA user_version = {version};"
                )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A full disk shows as it does for any other file."""
        try:
            with self._lock:
                yield
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self._path}: {error}") from None

    def run(self, sql: str, *values: Any) -> list[Any]:
        return self.run_together((sql, *values))

    def run_together(self, *statements: tuple[Any, ...]) -> list[Any]:
        """All or none, giving the rows of the last."""
        with self._turn(), self._connection:
            return [self._connection.execute(sql, values).fetchall() for sql, *values in statements][-1]

    def number(self, name: str) -> int:
        return next((value for (value,) in self.run("SELECT value FROM numbers WHERE name = ?", name)), 0)

    def set(self, name: str, value: int) -> None:
        self.run("INSERT OR REPLACE INTO numbers VALUES (?, ?)", name, value)

    def add(self, name: str, more: int) -> None:
        self.run("INSERT INTO numbers VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = value + ?2", name, more)
