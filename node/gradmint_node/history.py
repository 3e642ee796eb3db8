"""What a node remembers across restarts: its rounds, their verdicts and its traffic."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from gradmint_network.run_view import RunView
from gradmint_protocol.chain import RunId
from gradmint_protocol.errors import BadInput
from gradmint_protocol.verdicts import JobPay, Verdict, explain_pay

VERSION = 1
TRAFFIC = ("updates", "openings", "downloaded")
SCHEMA = """
CREATE TABLE IF NOT EXISTS numbers (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS tickets (round INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS verdicts (round INTEGER, place INTEGER, body BLOB NOT NULL, PRIMARY KEY (round, place));
"""
# A stint and its window are far shorter, so older verdicts can't concern open work unless a replay is overdue.
RECENT_VERDICTS = 2000


def run_folder(folder: Path, run: RunId) -> Path:
    return folder / "runs" / run.hash().hex()[:16]


class History:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / "history.sqlite"
        with closing(sqlite3.connect(self._path, timeout=60)) as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                raise BadInput(f"{self._path} was written by a newer release; upgrade gradmint")
            database.executescript(f"{SCHEMA} PRAGMA user_version = {VERSION};")

    def _run(self, *statements: tuple[Any, ...]) -> list[Any]:
        """All or none, giving the rows of the last."""
        with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
            return [database.execute(sql, values).fetchall() for sql, *values in statements][-1]

    def number(self, name: str) -> int:
        return next((value for (value,) in self._run(("SELECT value FROM numbers WHERE name = ?", name))), 0)

    def set(self, name: str, value: int) -> None:
        self._run(("INSERT OR REPLACE INTO numbers VALUES (?, ?)", name, value))

    def add(self, name: str, more: int) -> None:
        self._run(("INSERT INTO numbers VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = value + ?2", name, more))

    def note_ticket(self, round: int) -> None:
        self._run(("INSERT OR IGNORE INTO tickets VALUES (?)", round))

    def asked_in(self, round: int) -> bool:
        return bool(self._run(("SELECT 1 FROM tickets WHERE round = ?", round)))

    def jobs(self, verdicts: int = -1) -> list[JobPay]:
        """From the latest `verdicts` verdicts, or from all."""
        rows = self._run(("SELECT body FROM verdicts ORDER BY round DESC, place DESC LIMIT ?", verdicts))
        return explain_pay(Verdict.decode(body) for (body,) in reversed(rows))

    def collect(self, view: RunView, miner: bytes, settled: int) -> list[Verdict]:
        """Fetches the verdicts of rounds before `settled` that can concern this miner, and returns the new ones."""
        found: list[Verdict] = []
        round = self.number("collected")
        while True:
            if not any(job.state == "vesting" for job in self.jobs(RECENT_VERDICTS)):
                ((asked,),) = self._run(("SELECT min(round) FROM tickets WHERE round >= ?", round - 1))
                round = settled if asked is None else asked + 1
            if round >= settled:
                return found
            verdicts = view.verdicts(view.summary_of(round), miner)
            self._run(
                *(
                    ("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?)", round, i, v.encode())
                    for i, v in enumerate(verdicts)
                ),
                ("DELETE FROM tickets WHERE round < ?", round),
                ("INSERT OR REPLACE INTO numbers VALUES ('collected', ?)", round + 1),
            )
            found += verdicts
            round += 1
