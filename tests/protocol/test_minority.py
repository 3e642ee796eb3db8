"""What validators with under a third of the stake can't do."""

import pytest

from gradmint_protocol.book import Cause
from gradmint_protocol.chain import OrderKind
from gradmint_protocol.draws import Anchor, draws_replay, replay_chance, replay_rate, stake_share
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.hashing import derive, digest
from gradmint_protocol.records import TOKEN
from gradmint_protocol.replays import patience_rounds
from gradmint_protocol.reports import Doubt, Doubted, Evidence, ReportName, Vouch
from gradmint_protocol.tally import count_reports
from gradmint_protocol.verdicts import Outcome
from support.rules import Act, Game, Stance, link_of, make_spec


def started(count=1, bond=10_000, spec=None, **options):
    game = Game(spec, **options)
    miners = [game.miner(bond=bond) for _ in range(count)]
    game.play()
    return game, miners


def rewritten(draft, validators, **changes):
    secrets = {validator.address: validator.secret for validator in validators}
    reports = draft.proposal.reports
    return tuple(r.but(**changes).signed(secrets[r.auditor]) if r.auditor in secrets else r for r in reports)


def by_address(game, address):
    return next(validator for validator in game.validators if validator.address == address)


def chance_of(game, stint, validator):
    rate = replay_rate(game.spec.terms, stint.jobs * game.spec.job_pay(stint.size), stint.bond)
    return replay_chance(rate, stake_share(game.book.committee, {validator.address}))


@pytest.mark.parametrize("stakes", [(1, 1, 1, 1), (3, 2, 2, 2)])
def test_a_third_cannot_hold_slash_or_charge_a_miner(stakes):
    game, miners = started(6, spec=make_spec(rounds=3), stakes=stakes)
    game.play_until(lambda: game.book.closed, {game.validators[0]: Stance.ACCUSES})
    assert all(played.outcomes(miner)[0] is Outcome.MERGED for played in game.rounds[1:4] for miner in miners)
    assert {(game.account(m).own, game.account(m).released) for m in miners} == {(10_000 * TOKEN, 3 * TOKEN)}


@pytest.mark.parametrize(("accusers", "slashed"), [(2, False), (3, True)])
def test_only_a_quorums_evidence_slashes(accusers, slashed):
    game, (miner,) = started()
    played = game.play(dict.fromkeys(game.validators[:accusers], Stance.ACCUSES))
    assert bool(played.orders(OrderKind.SLASH_MINER)) == slashed
    assert played.outcomes(miner)[0] is (Outcome.FRAUD if slashed else Outcome.HELD)


def test_a_fee_needs_a_third_to_say_that_the_opening_was_missing():
    game, (miner,) = started()
    draft = game.draft()
    for validator, doubt in zip(game.validators, (Doubt.NO_OPENING, Doubt.LOSS), strict=False):
        reports = rewritten(draft, [validator], doubts=(Doubted(miner=miner.key, doubt=doubt),))
        draft = type(draft)(draft.seal, draft.sealed, draft.proposal.but(reports=reports))
    assert game.settle(draft).outcomes(miner)[0] is Outcome.HELD
    assert not game.stints(miner)[0].owes_fee


def test_fraud_known_to_less_than_a_quorum_does_not_vest():
    game, (miner,) = started()
    game.play({miner: Act.HIDDEN})
    while game.book.round < 7:
        game.play()
    evidence = Evidence(commitments=(game.commitments[miner.key, 1],))
    draft = game.draft()
    played = game.settle(draft, reports=rewritten(draft, game.validators[:2], confirmed=(evidence,)))
    assert played.outcomes(miner) == [Outcome.MERGED, Outcome.REPLAYING]
    assert Outcome.SLASHED in game.play().outcomes(miner)


def test_failing_one_auditors_draw_does_not_win_another():
    game, (miner,) = started()
    first, second, *_ = (by_address(game, address) for address in game.draft().sealed.auditors[miner.key])
    as_if_silent = game.draft({first: Stance.SILENT})
    doubting = rewritten(game.draft(), [first], passes=(), doubts=(Doubted(miner=miner.key, doubt=Doubt.NO_OPENING),))
    reports = [*as_if_silent.proposal.reports, *(report for report in doubting if report.auditor == first.address)]
    sealed, committee = as_if_silent.sealed, as_if_silent.proposal.facts.committee
    assert count_reports(sealed, as_if_silent.proposal.reports, committee).passed == {miner.key: second.address}
    assert count_reports(sealed, reports, committee).undecided == [miner.key]


def test_a_silent_auditor_loses_its_fees_to_the_next():
    game, miners = started(12)
    played = game.play({game.validators[0]: Stance.SILENT})
    assert all(played.outcomes(miner) == [Outcome.MERGED] for miner in miners)
    assert {fee.auditor for fee in game.book.fees} == {validator.address for validator in game.validators[1:]}


def test_half_of_the_stake_settles_nothing():
    game, _ = started()
    with pytest.raises(CheckFailed, match="quorum"):
        game.play(dict.fromkeys(game.validators[:2], Stance.SILENT))


def test_leaving_a_report_out_only_delays_its_draws():
    game, _ = started(16, bond=60)
    quiet = game.validators[0]
    game.play(), game.play()
    link = link_of(quiet, game.run, 2, 3)
    for _ in range(game.spec.terms.window_rounds):
        game.play({quiet: Stance.SILENT})
    stints = [stint for stint in game.book.stints if stint.last_round == 3 and len(stint.passed) < 2]
    drawn = {stint.key for stint in stints if draws_replay(link, *stint.key, chance_of(game, stint, quiet))}
    game.play()
    assert drawn and drawn == {s.key for s in game.book.stints if s.last_round == 3 and s.awaits(quiet.address)}


def test_a_validator_cannot_drop_or_swap_its_link():
    game, _ = started(0)
    draft = game.draft()
    for link, cause in [(None, "keeps back its link"), (derive("other"), "not the one that its validator anchored")]:
        with pytest.raises(CheckFailed, match=cause):
            game.settle(draft, reports=rewritten(draft, game.validators[:1], link=link))


@pytest.mark.parametrize("bond", [10, 60])
def test_a_validator_that_never_replays_only_delays_vesting(bond):
    game, miners = started(10, bond, make_spec(rounds=3))
    game.play_until(lambda: game.book.closed, {game.validators[0]: Stance.COLLUDES})
    vested = [v.round for each in game.rounds for v in each.settled.verdicts.verdicts if v.outcome is Outcome.VESTED]
    assert max(vested) == 3 + patience_rounds(game.spec, 3) + 1
    assert {game.account(miner).released + game.account(miner).retained for miner in miners} == {3 * TOKEN}


def test_a_certain_replay_is_dealt_to_validators_that_are_there():
    game, _ = started(10, bond=10, spec=make_spec(rounds=3))
    game.play_until(lambda: game.book.closed, {game.validators[0]: Stance.SILENT})
    assert game.book.round == 3 + 1 + game.spec.terms.window_rounds + 1
    assert {len(stint.replayers) for stint in game.rounds[3].settled.book.stints} == {2}


@pytest.mark.parametrize("stance", [Stance.COLLUDES, Stance.STAMPS])
@pytest.mark.parametrize("act", [Act.HIDDEN, Act.CAUGHT])
def test_a_colluder_gets_no_small_bonds_false_work_vested(stance, act):
    game, cheats = started(8, bond=10)
    game.play(dict.fromkeys(cheats, act) | {game.validators[0]: stance})
    game.miners.clear()
    game.play_until(lambda: not game.book.stints, {game.validators[0]: stance})
    assert {(game.account(cheat).released, game.account(cheat).retained) for cheat in cheats} == {(0, 0)}


def test_with_one_validator_down_a_colluder_can_only_put_off_a_slash():
    game, (cheat,) = started(bond=12)
    game.unbond(cheat)
    for _ in range(20):
        game.play({cheat: Act.HIDDEN, game.validators[0]: Stance.STAMPS, game.validators[1]: Stance.SILENT})
    assert (game.account(cheat).own, game.account(cheat).retained, game.account(cheat).released) == (12 * TOKEN, 0, 0)
    assert game.play({game.validators[0]: Stance.STAMPS}).outcomes(cheat) == [Outcome.SLASHED]


def test_abandoning_a_stint_does_not_dodge_its_draw():
    game, cheats = started(30, bond=24)
    game.play(dict.fromkeys(cheats, Act.HIDDEN))
    game.miners.clear()
    game.play()
    assert not any(stint.cause for stint in game.book.stints)
    game.play()
    drawn = sum(stint.cause is Cause.DRAWN for stint in game.book.stints)
    assert 0 < drawn == len(game.play().orders(OrderKind.SLASH_MINER))


def test_a_false_pass_slashes_its_auditor_once_and_forfeits_the_reports_fees():
    game, (miner,) = started()
    report = next(report for report in game.play().proposal.reports if report.passes)
    vouch = Vouch(auditor=report.auditor, round=1, report=report.hash(), by_replay=False)
    evidence = Evidence(commitments=(game.commitments[miner.key, 1],), opening=report.passes[0].opening, vouch=vouch)
    both = (evidence, evidence.but(opening=None))
    for confirmers, slashes in [(2, 0), (3, 1), (4, 0)]:
        draft = game.draft()
        played = game.settle(draft, reports=rewritten(draft, game.validators[:confirmers], confirmed=both))
        assert [order.account for order in played.settled.settlement.orders] == [report.auditor] * slashes
    assert all(fee.round > 1 for fee in game.book.fees)
    assert game.stints(miner)[0].cause is None


def test_a_pass_that_earned_nothing_can_still_be_slashed():
    game, (miner,) = started()
    first = by_address(game, game.draft().sealed.auditors[miner.key][0])
    draft, others = game.draft(), [validator for validator in game.validators if validator is not first]
    game.settle(draft, reports=rewritten(draft, others, doubts=(Doubted(miner=miner.key, doubt=Doubt.LOSS),)))
    assert [(fee.auditor, fee.amount) for fee in game.book.fees] == [(first.address, 0)]


@pytest.mark.parametrize(
    ("says", "rounds_said", "then", "vests_after"),
    [
        ("rechecking", 0, Stance.HONEST, 4),
        ("rechecking", 2, Stance.HONEST, 4),
        ("rechecking", 6, Stance.HONEST, 7),
        ("rechecking", 1, Stance.SILENT, 4 + 2 * 3),
        ("rechecking", 99, Stance.HONEST, 4 + 2 * 3),
        ("confirmed", 6, Stance.HONEST, 7),
    ],
)
def test_a_fee_waits_for_one_who_questions_it_but_no_longer_than_two_replays_take(says, rounds_said, then, vests_after):
    game, (miner,) = started()
    report = next(report for report in game.play().proposal.reports if report.passes)
    auditor = by_address(game, report.auditor)
    checker = next(validator for validator in game.validators if validator is not auditor)
    vouch = Vouch(auditor=report.auditor, round=1, report=report.hash(), by_replay=False)
    evidence = Evidence(commitments=(game.commitments[miner.key, 1],), vouch=vouch)
    question = {says: (evidence if says == "confirmed" else ReportName(auditor=report.auditor, round=1),)}
    for waited in range(1, vests_after + 1):
        assert [fee.round for fee in game.book.fees if fee.round < waited - 3] == [1] * (waited > 4)
        draft = game.draft({checker: then} if waited > rounds_said else None)
        game.settle(draft, reports=rewritten(draft, [checker] * (waited <= rounds_said), **question))
    assert all(fee.round > 1 for fee in game.book.fees) and game.account(auditor).released > 0


@pytest.mark.parametrize(("bond", "round"), [(10_000, 3), (10, 4)], ids=["spot check", "replay"])
def test_a_questioned_pass_keeps_its_whole_stint_open_after_the_pay_has_vested(bond, round):
    game, (miner,) = started(bond=bond)
    game.play(), game.play(), game.play({miner: Act.LEAVES}), game.miners.clear()
    names = tuple(ReportName(auditor=validator.address, round=round) for validator in game.validators)
    while game.book.stints:
        draft = game.draft()
        game.settle(draft, reports=rewritten(draft, game.validators[:1], rechecking=names))
    assert {fee.round for fee in game.book.fees} == {round} and game.book.oldest_open_round() == 1


def test_drawing_ones_own_miner_earns_no_more_than_chance_would():
    game, (miner,) = started()
    grinder = game.validators[0]
    game.play(), game.play()
    chance = chance_of(game, game.stints(miner)[0].but(jobs=3), grinder)
    link = next(link for n in range(10**5) if draws_replay(link := derive("grind", n), miner.key, 1, chance))
    draft = game.draft({grinder: Stance.ACCUSES})
    draft.sealed.book.anchors[grinder.address] = Anchor(round=2, value=digest(link))
    game.settle(draft, reports=rewritten(draft, [grinder], link=link, doubts=(), confirmed=()))
    assert game.stints(miner)[0].replayers == (grinder.address,)
    game.miners.clear(), game.play()
    (fee,) = (fee for fee in game.book.fees if fee.round == 4)
    assert 0 < fee.amount <= 2 * chance * 3 * TOKEN / 2


def test_splitting_a_stake_into_many_seats_does_not_multiply_replay_fees():
    game, _ = started(bond=0, stakes=[1] * 24)
    game.play(), game.miners.clear(), game.play()
    fees = [fee.amount for fee in game.book.fees if fee.round == 2]
    assert len(fees) == 9 and 0.99 * TOKEN < sum(fees) <= TOKEN


def test_a_validator_that_joins_draws_from_its_second_round():
    game, _ = started(24)
    joiner = game.validator()
    for has_link in (False, True):
        (report,) = (report for report in game.play().proposal.reports if report.auditor == joiner.address)
        assert bool(report.link) == bool(report.passes) == has_link


def test_stints_are_replayed_when_too_little_of_the_stake_can_draw():
    game, (miner,) = started()
    game.play(), game.play(), game.validator(stake=2)
    assert game.play().outcomes(miner) == [Outcome.MERGED, Outcome.REPLAYING]


def test_a_whole_new_committee_finishes_the_old_ones_work():
    game, (miner,) = started(bond=10, spec=make_spec(rounds=4))
    game.play(), game.play(), game.play()
    old, game.validators = game.validators, []
    for _ in range(4):
        game.validator()
    assert game.play().outcomes(miner)[0] is Outcome.HELD
    game.play_until(lambda: game.book.closed)
    assert game.account(miner).released + game.account(miner).retained == 5 * TOKEN
    assert sum(game.account(each).released for each in old if game.account(each)) == 3 * TOKEN // 20
    assert game.book.credit.keys() == {validator.address for validator in game.validators}
