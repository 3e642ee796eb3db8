"""Which of the other auditors' settled passes a validator checks again.

The draws come from its own key: no auditor can foresee them, and a restart finds the same ones.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache

from gradmint_network.seals import Seals
from gradmint_protocol.chain import Member
from gradmint_protocol.draws import happens, recheck_chance, stake_share
from gradmint_protocol.hashing import derive
from gradmint_protocol.messages import Commitment
from gradmint_protocol.reports import Evidence, Proposal, Replayed, Report, Vouch
from gradmint_protocol.spec import MAX_STINT_JOBS
from gradmint_validator.context import Context


def draw_rechecks(context: Context, seals: Seals, round: int, committee: Sequence[Member]) -> Iterator[Evidence]:
    view, share = context.view, stake_share(committee, {context.address})
    if share in (0, 1):
        return
    for report in Proposal.load(view.fetch, view.summary_of(round).proposal).reports:
        if report.auditor != context.address:
            of_peers = share / (1 - stake_share(committee, {report.auditor}))
            yield from _draw_from(context, seals, report, recheck_chance(context.spec.pay.recheck_ppm, of_peers))


def _draw_from(context: Context, seals: Seals, report: Report, chance: Fraction) -> Iterator[Evidence]:
    key = derive("checks again", context.secret, report.run.encode(), report.round, report.auditor)

    @cache  # a report grows with its passes, so storing it for each one drawn would take quadratic time
    def vouch(by_replay: bool) -> Vouch:
        kept = context.store.put(report.encode())
        return Vouch(auditor=report.auditor, round=report.round, report=kept, by_replay=by_replay)

    for passed in report.passes:
        if happens(chance, derive("spot check again", key, passed.miner)):
            job = seals.job(passed.miner, report.round)
            yield Evidence(commitments=(job,), opening=passed.opening, vouch=vouch(by_replay=False))
    for replayed in report.replays:
        is_drawn = happens(chance, derive("replay again", key, replayed.miner, replayed.first_round))
        if is_drawn and (last := _last_replayed(seals, replayed, report.round)):
            yield Evidence(commitments=seals.stint_through(last), vouch=vouch(by_replay=True))


def _last_replayed(seals: Seals, passed: Replayed, reported_round: int) -> Commitment | None:
    for round in range(passed.first_round, min(reported_round + 1, passed.first_round + MAX_STINT_JOBS)):
        commitment = seals.find(passed.miner, round)
        if commitment is None or commitment.hash() == passed.commitment:
            return commitment
    return None
