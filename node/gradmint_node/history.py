"""What a node remembers across restarts: its rounds, their verdicts and its traffic."""

from pathlib import Path

from gradmint_network.database import Database
from gradmint_network.run_view import RunView
from gradmint_protocol.chain import RunId
from gradmint_protocol.verdicts import JobPay, Verdict, explain_pay

VERSION = 1
TRAFFIC = ("updates", "openings", "downloaded")
SCHEMA = """
CREATE TABLE IF NOT EXISTS tickets (round INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS verdicts (round INTEGER, place INTEGER, body BLOB NOT NULL, PRIMARY KEY (round, place));
"""
# A stint and its window are far shorter, so older verdicts can't concern open work unless a replay is overdue.
RECENT_VERDICTS = 2000


def run_folder(folder: Path, run: RunId) -> Path:
    return folder / "runs" / run.hash().hex()[:16]


class History(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "history.sqlite", VERSION, SCHEMA)

    def note_ticket(self, round: int) -> None:
        self.run("INSERT OR IGNORE INTO tickets VALUES (?)", round)

    def asked_in(self, round: int) -> bool:
        return bool(self.run("SELECT 1 FROM tickets WHERE round = ?", round))

    def jobs(self, verdicts: int = -1, closed: bool = False) -> list[JobPay]:
        """From the latest `verdicts` verdicts, or from all."""
        rows = self.run("SELECT body FROM verdicts ORDER BY round DESC, place DESC LIMIT ?", verdicts)
        return explain_pay((Verdict.decode(body) for (body,) in reversed(rows)), closed)

    def collect(self, view: RunView, miner: bytes, settled: int) -> list[Verdict]:
        """Fetches the verdicts of rounds before `settled` that can concern this miner, and returns the new ones."""
        found: list[Verdict] = []
        round = self.number("collected")
        while round < settled:
            ((asked,),) = self.run("SELECT min(round) FROM tickets WHERE round >= ?", round - 1)
            if asked != round - 1 and not any(job.state == "vesting" for job in self.jobs(RECENT_VERDICTS)):
                round = settled if asked is None else asked + 1
                continue
            verdicts = view.verdicts(view.summary_of(round), miner)
            self.run_together(
                *(
                    ("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?)", round, i, v.encode())
                    for i, v in enumerate(verdicts)
                ),
                ("DELETE FROM tickets WHERE round < ?", round),
                ("INSERT OR REPLACE INTO numbers VALUES ('collected', ?)", round + 1),
            )
            found += verdicts
            round += 1
        return found
