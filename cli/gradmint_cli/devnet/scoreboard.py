"""What a devnet shows: a line for each settled round, and the closing table. All of it is read from public data."""

import time
from collections import Counter
from typing import Any

from gradmint_cli.devnet.layout import Layout, Plan
from gradmint_cli.output import say, table
from gradmint_contracts.events import ValidatorSlashed
from gradmint_network.run_view import RunView
from gradmint_node.history import TRAFFIC, History, run_folder
from gradmint_protocol.book import Summary
from gradmint_protocol.hashing import Hash
from gradmint_protocol.units import checksummed, format_tokens
from gradmint_protocol.verdicts import STINT_OUTCOMES, Outcome, Verdict


def rounded(amount: int) -> str:
    return format_tokens(round(amount, -14))


class Scoreboard:
    def __init__(self, layout: Layout, plan: Plan, view: RunView, began: float) -> None:
        self._layout, self._plan, self._view, self._began = layout, plan, view, began
        self._names = {miner.wallet: f"miner {index}" for index, miner in enumerate(plan.miners)}
        self._summaries: list[Summary] = []
        self._verdicts: list[Verdict] = []

    def follow(self, settled: int) -> None:
        for round in range(len(self._summaries), settled):
            summary = self._view.summary_of(round)
            verdicts = self._view.all_verdicts(summary)
            self._summaries.append(summary)
            self._verdicts += verdicts
            self._announce(summary, verdicts)

    def _total(self, outcome: Outcome, field: str, wallet: str | None = None) -> int:
        return sum(getattr(v, field) for v in self._verdicts if v.outcome is outcome and wallet in (None, v.wallet))

    def _announce(self, summary: Summary, verdicts: tuple[Verdict, ...]) -> None:
        jobs = Counter(verdict.outcome for verdict in verdicts if verdict.outcome not in STINT_OUTCOMES)
        audits = ", ".join(f"{count} {outcome}" for outcome, count in jobs.items()) or "no jobs"
        earned = sum(self._total(outcome, "pay") for outcome in (Outcome.MERGED, Outcome.PASSED, Outcome.HELD))
        loss = "-" if summary.eval_loss is None else f"{summary.eval_loss:.4f}"
        say(
            f"{time.monotonic() - self._began:4.0f} s  round {summary.round:<3} held-out loss {loss}  "
            f"audits: {audits:<10}  pay: {rounded(earned)} earned, {rounded(self._total(Outcome.VESTED, 'pay'))} vested"
        )
        for verdict in verdicts:
            name = self._names.get(verdict.wallet, checksummed(verdict.wallet))
            if verdict.outcome is Outcome.SLASHED:
                say(f"        {name} is slashed {rounded(verdict.lost)} tokens: {verdict.reason}")
            elif verdict.outcome is Outcome.REPLAYING:
                say(f"        {name}'s stint is being replayed: {verdict.reason}")

    def _validator_slashes(self) -> list[ValidatorSlashed]:
        network = self._view.network
        return [event for event in network.events(0, network.confirmed()) if isinstance(event, ValidatorSlashed)]

    def evidence(self) -> set[Hash]:
        of_miners = {verdict.evidence for verdict in self._verdicts if verdict.outcome is Outcome.SLASHED}
        return of_miners | {slash.evidence for slash in self._validator_slashes()}

    def _miner(self, index: int) -> dict[str, Any]:
        miner = self._plan.miners[index]
        history = History(run_folder(self._layout.miner(index), self._view.run.id))
        return {
            "address": checksummed(miner.wallet),
            "cheat": miner.cheat,
            "jobs": sum(v.wallet == miner.wallet and v.tokens > 0 for v in self._verdicts),
            "earned": str(self._total(Outcome.VESTED, "pay", miner.wallet)),
            "slashed": str(self._total(Outcome.SLASHED, "lost", miner.wallet)),
            "balance": str(self._view.network.token.balance_of(miner.wallet)),
            "bytes": {name: history.number(name) for name in TRAFFIC},
        }

    def document(self, parameters: int) -> dict[str, Any]:
        accounts, slashes = self._view.book(self._view.state()).accounts, self._validator_slashes()
        return {
            "parameters": parameters,
            "model_hash": self._summaries[-1].model.hex(),
            "first_eval_loss": self._summaries[0].eval_loss,
            "rounds": [
                {"round": summary.round, "eval_loss": summary.eval_loss, "training_tokens": summary.training_tokens}
                for summary in self._summaries
                if summary.training_tokens
            ],
            "miners": [self._miner(index) for index in range(len(self._plan.miners))],
            "validators": [
                {
                    "address": checksummed(each.address),
                    "rogue": each.rogue,
                    "earned": str(accounts[each.address].released if each.address in accounts else 0),
                    "slashed": str(sum(slash.amount for slash in slashes if slash.validator == each.address)),
                }
                for each in self._plan.validators
            ],
            "dir": str(self._layout.folder),
        }


def closing_table(document: dict[str, Any]) -> list[str]:
    def amounts(row: dict[str, Any], *names: str) -> list[str]:
        return [rounded(int(row[name])) for name in names]

    miners = [
        [
            f"miner {index}",
            row["address"],
            row["cheat"] or "honest",
            row["jobs"],
            *amounts(row, "earned", "slashed", "balance"),
        ]
        for index, row in enumerate(document["miners"])
    ]
    validators = [
        [f"validator {index}", row["address"], row["rogue"] or "honest", "", *amounts(row, "earned", "slashed"), ""]
        for index, row in enumerate(document["validators"])
    ]
    return table(["", "address", "kind", "jobs", "earned", "slashed", "balance"], miners + validators)
