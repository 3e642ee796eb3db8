"""Settled rounds in the index: their summaries, their verdicts, and each wallet's running sums."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, select

from gradmint_ledger.index.edits import Edits, Fields
from gradmint_ledger.schema import COUNTS, EVERY_RUN, earnings, jobs, stints, summaries
from gradmint_protocol.book import Summary
from gradmint_protocol.records import NOBODY
from gradmint_protocol.verdicts import STINT_OUTCOMES, Outcome, Verdict

WORKED = frozenset({Outcome.MERGED, Outcome.PASSED, Outcome.HELD, Outcome.FRAUD})
SUMS = ("jobs", "tokens", "pay", "vesting", "forfeited")


@dataclass(frozen=True)
class PublishedRound:
    block: int
    summary: Summary
    verdicts: Sequence[Verdict]


def newest_summary(connection: Connection, run: int) -> Fields | None:
    query = select(summaries).where(summaries.c.run == run).order_by(summaries.c.round.desc()).limit(1)
    found = connection.execute(query).first()
    return found._asdict() if found else None


def _sum_up(edits: Edits, run: int, verdicts: Sequence[Fields], sign: int) -> None:
    """The sums of what `job_pay` says of each job, kept without reading any job again."""
    by_wallet: dict[str, list[int]] = {}
    for verdict in verdicts:
        outcome, pay, lost = verdict["outcome"], verdict["pay"], verdict["lost"]
        if outcome in WORKED:
            change = (1, verdict["tokens"], pay, pay, 0)
        elif outcome == Outcome.VESTED:
            change = (0, 0, -lost, -pay - lost, 0)
        elif outcome == Outcome.SLASHED:
            change = (0, 0, -pay, -pay, pay)
        else:
            continue
        sums = by_wallet.setdefault(verdict["wallet"], [0] * len(SUMS))
        for index, amount in enumerate(change):
            sums[index] += sign * amount
    for scope in (run, EVERY_RUN):
        edits.load(earnings, sorted(by_wallet), scope)
        for wallet, sums in by_wallet.items():
            edits.count(earnings, wallet, scope, **dict(zip(SUMS, sums, strict=True)))


def _counts(published: PublishedRound) -> dict[str, int]:
    outcomes = Counter(verdict.outcome for verdict in published.verdicts)
    return {
        "training_tokens": published.summary.training_tokens,
        "jobs": sum(outcomes[outcome] for outcome in WORKED),
        "merged": outcomes[Outcome.MERGED],
        "held": outcomes[Outcome.HELD],
        "spot_checks": sum(verdict.auditor != NOBODY for verdict in published.verdicts),
        "replays": outcomes[Outcome.REPLAYING],
        "frauds": outcomes[Outcome.SLASHED],
    }


def store_rounds(connection: Connection, run: int, batch: Sequence[PublishedRound]) -> None:
    """They follow the last round that is stored."""
    edits, rows = Edits(connection), []
    before = newest_summary(connection, run)
    totals = {name: before[f"total_{name}"] if before else 0 for name in COUNTS}
    for published in batch:
        summary, counts = published.summary, _counts(published)
        where = {"run": run, "round": summary.round, "block": published.block}
        totals = {name: totals[name] + counts[name] for name in COUNTS}
        head = summary.model_dump(mode="json", include={"progress", "download_bytes", "book", "eval_loss"})
        edits.add(summaries, **where, **head, **counts, **{f"total_{name}": total for name, total in totals.items()})
        for place, verdict in enumerate(published.verdicts):
            row = {**vars(verdict), **where, "place": place, "miner": verdict.miner.hex()}
            row["outcome"] = verdict.outcome.value
            row["evidence"] = verdict.evidence.hex() if verdict.outcome is Outcome.SLASHED else None
            edits.add(stints if verdict.outcome in STINT_OUTCOMES else jobs, **row)
            rows.append(row)
    _sum_up(edits, run, rows, 1)
    edits.write()


def forget_rounds(connection: Connection, run: int, first_round: int) -> None:
    edits, rows = Edits(connection), []
    for table in (jobs, stints, summaries):
        later = (table.c.run == run) & (table.c.round >= first_round)
        if table is not summaries:
            summed = select(table.c.wallet, table.c.outcome, table.c.tokens, table.c.pay, table.c.lost)
            rows += [row._asdict() for row in connection.execute(summed.where(later))]
        connection.execute(delete(table).where(later))
    _sum_up(edits, run, rows, -1)
    edits.write()
