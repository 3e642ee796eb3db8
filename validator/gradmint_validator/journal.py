"""What a validator has promised. Each promise is on disk before it is made, so that a crash can't break it."""

import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import Hash

VERSION = 1
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS promises (round INTEGER, kind TEXT, body BLOB, PRIMARY KEY (round, kind, body));
CREATE TABLE IF NOT EXISTS disposable (blob BLOB PRIMARY KEY, kind TEXT NOT NULL, round INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS disposable_by_age ON disposable (kind, round);
CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
"""


class Journal:
    """One run's."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        self._lock = threading.Lock()
        if self._run("PRAGMA user_version")[0][0] > VERSION:
            raise BadInput(f"{path} was written by a newer release; upgrade gradmint")
        self._database.executescript(f"{SCHEMA} PRAGMA user_version = {VERSION};")

    def _run(self, sql: str, *values: Any) -> list[Any]:
        with self._lock:
            try:
                return self._database.execute(sql, values).fetchall()
            except sqlite3.OperationalError as error:
                raise OSError(f"the journal can't be written: {error}") from None

    def promise(self, round: int, kind: str, body: bytes = b"") -> None:
        self._run("INSERT OR IGNORE INTO promises VALUES (?, ?, ?)", round, kind, body)

    def promises(self, round: int, kind: str) -> list[bytes]:
        return [body for (body,) in self._run("SELECT body FROM promises WHERE round = ? AND kind = ?", round, kind)]

    def forget_before(self, round: int) -> None:
        self._run("DELETE FROM promises WHERE round < ?", round)

    def note_disposable(self, blob: Hash, kind: str, round: int) -> None:
        """`round` is the last in which the blob was in use."""
        sql = "INSERT INTO disposable VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET kind = ?2, round = max(round, ?3)"
        self._run(sql, blob, kind, round)

    def disposable(self, kind: str, before_round: int) -> Iterator[Hash]:
        """Oldest first. Each is forgotten once the caller has dealt with it and asks for the next."""
        sql = "SELECT blob FROM disposable WHERE kind = ? AND round < ? ORDER BY round"
        for (blob,) in self._run(sql, kind, before_round):
            yield blob
            self._run("DELETE FROM disposable WHERE blob = ?", blob)

    def mark(self, name: str) -> int:
        return next((value for (value,) in self._run("SELECT value FROM marks WHERE name = ?", name)), 0)

    def set_mark(self, name: str, value: int) -> None:
        self._run("INSERT OR REPLACE INTO marks VALUES (?, ?)", name, value)
