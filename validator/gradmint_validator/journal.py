"""What a validator has promised. Each promise is on disk before it is made, so that a crash can't break it."""

import threading
from collections.abc import Iterator
from pathlib import Path

from gradmint_network.database import Database
from gradmint_protocol.hashing import Hash

VERSION = 1
SCHEMA = """
CREATE TABLE IF NOT EXISTS promises (round INTEGER, kind TEXT, body BLOB, PRIMARY KEY (round, kind, body));
CREATE TABLE IF NOT EXISTS disposable (blob BLOB PRIMARY KEY, kind TEXT NOT NULL, round INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS disposable_by_age ON disposable (kind, round);
"""


class Journal(Database):
    """One run's."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, VERSION, SCHEMA)
        self._waiting: list[tuple[int, str, bytes]] = []
        self._writing = threading.Lock()

    def promise(self, round: int, kind: str, body: bytes = b"") -> None:
        """On disk on return. Promises made meanwhile on other threads share one wait for the disk."""
        self._waiting.append((round, kind, body))
        with self._writing:
            if batch := self._waiting[:]:
                self.run_together(*(("INSERT OR IGNORE INTO promises VALUES (?, ?, ?)", *row) for row in batch))
                del self._waiting[: len(batch)]

    def promises(self, round: int, kind: str) -> list[bytes]:
        return [body for (body,) in self.run("SELECT body FROM promises WHERE round = ? AND kind = ?", round, kind)]

    def forget_before(self, round: int) -> None:
        self.run("DELETE FROM promises WHERE round < ?", round)

    def note_disposable(self, blob: Hash, kind: str, round: int) -> None:
        """`round` is the last in which the blob was in use."""
        sql = "INSERT INTO disposable VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET kind = ?2, round = max(round, ?3)"
        self.run(sql, blob, kind, round)

    def disposable(self, kind: str, before_round: int) -> Iterator[Hash]:
        """Oldest first. Each is forgotten once the caller has dealt with it and asks for the next."""
        sql = "SELECT blob FROM disposable WHERE kind = ? AND round < ? ORDER BY round"
        for (blob,) in self.run(sql, kind, before_round):
            yield blob
            self.run("DELETE FROM disposable WHERE blob = ?", blob)
