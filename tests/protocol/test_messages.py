import pytest
from eth_account import Account

from gradmint_protocol.errors import BadInput, CheckFailed
from gradmint_protocol.hashing import derive
from gradmint_protocol.invite import Invite
from gradmint_protocol.messages import Delegation, delegate, delegation_holds
from gradmint_protocol.reports import Evidence, Proposal
from gradmint_protocol.tally import SealedRound
from gradmint_protocol.verdicts import Outcome
from support.rules import RUN, Act, Draft, Game

OTHER_RUNS = [RUN.but(number=1), RUN.but(chain=1), RUN.but(contract="0x" + "ee" * 20)]


def at_round(round, run=RUN):
    """The same keys every time."""
    game = Game(run=run)
    game.miner(bond=100), game.miner(bond=100)
    for _ in range(round):
        game.play()
    return game


def resealed(draft, commitments):
    seal = draft.seal.but(commitments=tuple(commitments))
    return Draft(seal, SealedRound(draft.sealed.book, seal), draft.proposal)


@pytest.mark.parametrize(("round", "run"), [(1, RUN), *((2, run) for run in OTHER_RUNS)])
def test_messages_from_another_round_run_or_chain_are_refused(round, run):
    game, other = at_round(2), at_round(round, run).draft()
    draft, here = game.draft(), {"run": RUN, "round": 2}
    for changes, cause in [
        ({"tickets": other.proposal.tickets}, "not for round 2"),
        ({"tickets": [ticket.but(**here) for ticket in other.proposal.tickets]}, "not signed by its mining key"),
        ({"reports": other.proposal.reports}, "another run, round or seal"),
        ({"reports": [each.but(**here, seal=draft.sealed.seal) for each in other.proposal.reports]}, "not signed"),
    ]:
        with pytest.raises(CheckFailed, match=cause):
            game.settle(draft, **changes)
    relabelled = [old.but(job=new.job) for old, new in zip(other.seal.commitments, draft.seal.commitments, strict=True)]
    for commitments in (other.seal.commitments, relabelled):
        with pytest.raises(CheckFailed, match="no miner signed for this round"):
            game.settle(resealed(draft, commitments))
    with pytest.raises(CheckFailed, match="seal is for another"):
        game.settle(Draft(other.seal, SealedRound(game.book, other.seal), draft.proposal))
    game.settle(draft)


@pytest.mark.parametrize("run", OTHER_RUNS)
def test_delegations_and_evidence_from_another_run_are_refused(run):
    game, other = at_round(1), at_round(1, run)
    draft = game.draft()
    with pytest.raises(CheckFailed, match="delegation"):
        game.settle(draft, tickets=(game.ticket(game.miners[0], delegation=other.miners[0].delegation),))
    signer = next(each for each in game.validators if each.address == draft.proposal.reports[0].auditor)
    evidence = Evidence(commitments=other.draft().seal.commitments[:1])
    with pytest.raises(CheckFailed, match="evidence from another run"):
        report = draft.proposal.reports[0].but(confirmed=(evidence,)).signed(signer.secret)
        game.settle(draft, reports=(report, *draft.proposal.reports[1:]))


def test_a_ticket_needs_its_wallets_unexpired_delegation():
    game = at_round(1)
    thief, victim = game.miners
    for delegation in (thief.delegation.but(wallet=victim.wallet), delegate(RUN, thief.wallet_secret, thief.key, 1)):
        with pytest.raises(CheckFailed, match="false or has expired"):
            game.settle(game.draft(), tickets=(game.ticket(thief, delegation=delegation),))


def test_a_malformed_proposal_is_refused():
    game = at_round(1)
    draft = game.draft()
    reports, tickets, secrets = (
        draft.proposal.reports,
        draft.proposal.tickets,
        {v.address: v.secret for v in game.validators},
    )
    passer = next(report for report in reports if report.passes)
    passed, facts = passer.passes[0], draft.proposal.facts

    def passing(*passes):
        return {"reports": [r.but(passes=passes).signed(secrets[r.auditor]) if r is passer else r for r in reports]}

    for changes, cause in [
        ({"reports": (*reports, reports[-1])}, "one report each"),
        ({"reports": reports[::-1]}, "in order"),
        ({"tickets": tickets * 2}, "two tickets"),
        ({"facts": facts.but(committee=facts.committee[1:])}, "not signed by a validator"),
        (passing(), "no verdict yet"),
        (passing(passed, passed), "same work twice"),
        (passing(passed.but(opening=passed.opening.but(draw=derive("easy")))), "not drawn"),
        (passing(passed.but(opening=passed.opening.but(commitment=derive("other")))), "not drawn"),
        (passing(passed.but(link=derive("chosen"))), "not drawn"),
        (passing(passed.but(miner=derive("nobody"))), "not drawn"),
    ]:
        with pytest.raises(CheckFailed, match=cause):
            game.settle(draft, **changes)
    with pytest.raises(CheckFailed, match="no seal"):
        game.settle(Draft(None, SealedRound(game.book, None), draft.proposal))
    assert Proposal.decode(draft.proposal.encode()) == draft.proposal


def test_two_commitments_void_both_and_slash_nothing():
    game = at_round(2)
    twice, honest = game.miners
    played = game.play({twice: Act.TWICE})
    assert (played.outcomes(twice), played.outcomes(honest)) == ([Outcome.VOID], [Outcome.MERGED])
    assert game.stints(twice)[0].jobs == 1 and not played.settled.settlement.orders


def test_repeating_a_commitment_in_the_seal_voids_nothing():
    draft = at_round(1).draft()
    assert resealed(draft, draft.seal.commitments * 2).sealed.jobs == draft.sealed.jobs


def test_a_delegation_is_what_a_wallet_signs_as_eip_712():
    secret, miner, run = derive("wallet"), derive("machine"), RUN.but(number=7)
    domain = {"name": "Gradmint", "version": "1", "chainId": run.chain, "verifyingContract": run.contract}
    fields = {"run": "uint256", "miner": "bytes32", "lastRound": "uint256"}
    types = {"Delegation": [{"name": name, "type": kind} for name, kind in fields.items()]}
    signed = Account.sign_typed_data(secret, domain, types, {"run": 7, "miner": miner, "lastRound": 99})
    wallet = Account.from_key(secret).address.lower()
    theirs = Delegation(wallet=wallet, miner=miner, last_round=99, signature=bytes(signed.signature))
    ours = delegate(run, secret, miner, 99)
    assert delegation_holds(run, theirs) and delegation_holds(run, ours)
    assert (ours.wallet, ours.signature[:64]) == (wallet, theirs.signature[:64])
    for changes in (
        {"last_round": 100},
        {"miner": derive("thief")},
        {"signature": bytes(65)},
        {"signature": bytes(64)},
    ):
        assert not delegation_holds(run, theirs.but(**changes))


def test_an_invite_survives_wrapping_and_shows_any_damage():
    invite = Invite(run=RUN, rpc_urls=("https://rpc.example/a?b=c", "http://127.0.0.1:8545"))
    text = invite.text()
    assert Invite.parse(f"  {text[:40]}\r\n{text[40:]}\n") == invite
    for place in range(len("gradmint:"), len(text) - 1):
        for damaged in (text[:place], text[:place] + ("A" if text[place] != "A" else "B") + text[place + 1 :]):
            with pytest.raises(BadInput, match="cut short or mistyped"):
                Invite.parse(damaged)
    for other in ("", "https://rpc.example", text + "A" * 5000):
        with pytest.raises(BadInput, match="is not an invite"):
            Invite.parse(other)
    with pytest.raises(BadInput, match="rpc_urls"):
        Invite.parse(invite.but(rpc_urls=("ftp://rpc.example",)).text())
