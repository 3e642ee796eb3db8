"""Which of the other auditors' settled passes a validator checks again.

The draws come from its own key: no auditor can foresee them, and a restart finds the same ones.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache

from gradmint_protocol.chain import Member
from gradmint_protocol.draws import happens, recheck_chance, stake_share
from gradmint_protocol.hashing import derive
from gradmint_protocol.reports import Evidence, Proposal, Report, Vouch
from gradmint_validator.context import Context
from gradmint_validator.sealed_jobs import SealedJobs


def draw_rechecks(context: Context, jobs: SealedJobs, round: int, committee: Sequence[Member]) -> Iterator[Evidence]:
    view, share = context.view, stake_share(committee, {context.address})
    if share in (0, 1):
        return
    for report in Proposal.load(view.fetch, view.summary_of(round).proposal).reports:
        if report.auditor != context.address:
            of_peers = share / (1 - stake_share(committee, {report.auditor}))
            yield from _draw_from(context, jobs, report, recheck_chance(context.spec.pay.recheck_ppm, of_peers))


def _draw_from(context: Context, jobs: SealedJobs, report: Report, chance: Fraction) -> Iterator[Evidence]:
    key = derive("checks again", context.secret, report.run.encode(), report.round, report.auditor)

    @cache  # a report grows with its passes, so storing it for each one drawn would take quadratic time
    def vouch(by_replay: bool) -> Vouch:
        kept = context.store.put(report.encode())
        return Vouch(auditor=report.auditor, round=report.round, report=kept, by_replay=by_replay)

    for passed in report.passes:
        if happens(chance, derive("spot check again", key, passed.miner)):
            job = jobs.of_round(report.round)[passed.miner]
            yield Evidence(commitments=(job,), opening=passed.opening, vouch=vouch(by_replay=False))
    for replayed in report.replays:
        is_drawn = happens(chance, derive("replay again", key, replayed.miner, replayed.first_round))
        if is_drawn and (last := jobs.last_replayed(replayed, report.round)):
            yield Evidence(commitments=jobs.stint_through(last), vouch=vouch(by_replay=True))
