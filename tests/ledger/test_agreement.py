"""Every figure in the API against the contracts' own answers, and against what `node status` explains."""

from collections import Counter

import pytest

from gradmint_contracts import events
from gradmint_protocol.chain import PayProof
from gradmint_protocol.hashing import digest
from gradmint_protocol.records import TOKEN
from gradmint_protocol.verdicts import Outcome, explain_pay
from support.anvil import anvil, poster, rpc
from support.deployment import CREATOR, DAY_S, OTHER, events_of
from support.ledger import EVERYONE, VALIDATORS, WALLETS, Ledger, World, wallet_of
from support.rules import Act, make_spec


def assert_amounts(answer, **expected):
    assert {name: answer[name] for name in expected} == {name: str(value) for name, value in expected.items()}


def expected_position(training, wallet):
    run, proof = training.run, training.proof(wallet)
    held, closed = run.position(wallet), run.state().closed
    jobs = [job for job in explain_pay(training.verdicts()) if job.job.wallet == wallet]
    retained = proof.pay.retained if proof and not closed else 0
    return Counter(
        own_bond=held.own,
        granted_bond=held.granted,
        retained=retained,
        bonded=held.own + held.granted + retained,
        claimed=held.claimed,
        claimable=run.claimable(proof) if proof else 0,
        vesting=sum(job.pay for job in jobs if job.state == "vesting"),
        earned=sum(job.pay for job in jobs if job.state == "paid"),
        forfeited=sum(job.job.pay for job in jobs if job.state == "unpaid"),
    )


def check_accounts(ledger):
    network, trainings, bonded, pay = ledger.world.network, ledger.world.trainings, 0, {}
    for wallet in [*EVERYONE, network.address, network.stakes.address]:
        sums = Counter()
        for training in trainings:
            sums.update(expected_position(training, wallet))
        balance, staked = network.token.balance_of(wallet), network.stakes.status(wallet).stake
        assert_amounts(ledger.get(f"/accounts/{wallet}"), **sums, balance=balance, staked=staked)
        bonded, pay[wallet] = bonded + sums["bonded"], sums["earned"] + sums["vesting"]
        shown = [(j["run"], j["round"], j["miner"], j["verdict"], j["state"], j["pay"], j["why"])
                 for j in ledger.every(f"/accounts/{wallet}/jobs")]  # fmt: skip
        assert sorted(shown) == sorted(
            (training.run.id.number, j.job.round, j.job.miner.hex(), j.job.outcome, j.state, str(j.pay), j.why)
            for training in trainings
            for j in explain_pay(training.verdicts())
            if j.job.wallet == wallet
        )
    leaders = [(int(leader["pay"]), leader["address"]) for leader in ledger.every("/leaderboard", limit=2)]
    assert [each for each in leaders if each[0]] == sorted(((p, w) for w, p in pay.items() if p), reverse=True)
    supply, token = network.token.supply(), ledger.get("/token")
    staked = network.token.balance_of(network.stakes.address)
    assert_amounts(token, **supply.model_dump(exclude={"released"}), total_supply=supply.total)
    assert_amounts(token, bonded=bonded, staked=staked)
    holders = [*EVERYONE, network.address, network.stakes.address]
    assert token["holders"] == sum(network.token.balance_of(holder) > 0 for holder in holders)


def check_runs(ledger):
    assert len(ledger.every("/runs")) == ledger.world.network.run_count()
    for training in ledger.world.trainings:
        state, path = training.run.state(), f"/runs/{training.run.id.number}"
        run = ledger.get(path)
        assert_amounts(run, **state.model_dump(include={"escrow", "reserved", "minted", "pay_total", "paid_out"}))
        assert (run["round"], run["model"], run["pay_root"]) == (state.round, state.model.hex(), state.pay_root.hex())
        assert (run["state"] == "closed", run["creator"]) == (state.closed, state.creator)
        summaries = [played.settled.summary for played in training.game.rounds]
        assert run["work"]["training_tokens"] == sum(summary.training_tokens for summary in summaries)
        assert [(r["summary"], r["block"], r["eval_loss"]) for r in ledger.every(f"{path}/rounds")][::-1] == [
            (s.hash().hex(), training.run.round(s.round).block, s.eval_loss) for s in summaries
        ]
        for leaf in training.game.book.pay_leaves():
            claim = ledger.get(f"/accounts/{leaf.wallet}/claims/{run['id']}")
            given = PayProof(
                pay={name: claim[name] for name in ("wallet", "released", "retained")}, proof=claim["proof"]
            )
            assert given == training.proof(leaf.wallet)
            assert_amounts(claim, claimable=training.run.claimable(given))


def check_network(ledger):
    network = ledger.world.network
    assert sorted((v["address"], int(v["stake"])) for v in ledger.every("/validators")) == [
        (member.address, member.stake) for member in network.stakes.committee()
    ]
    assert [(t["block"], t["sender"], t["receiver"], int(t["amount"])) for t in ledger.every("/transfers")][::-1] == [
        (event.block, event.sender, event.receiver, event.amount) for event in events_of(network, events.Transfer)
    ]
    assert [(s["account"], s["evidence"], int(s["amount"])) for s in ledger.every("/slashes")][::-1] == [
        (e.wallet, e.evidence.hex(), e.own + e.granted + e.retained)
        if isinstance(e, events.MinerSlashed)
        else (e.validator, e.evidence.hex(), e.amount)
        for e in events_of(network, (events.MinerSlashed, events.ValidatorSlashed))
    ]


def check(ledger):
    ledger.catch_up()
    check_accounts(ledger)
    check_runs(ledger)
    check_network(ledger)


def test_a_run_with_every_kind_of_verdict(story, ledger):
    assert {verdict.outcome for verdict in story.training.verdicts()} == set(Outcome)
    assert any(verdict.outcome is Outcome.VESTED and verdict.lost for verdict in story.training.verdicts())
    token = ledger.get("/token")
    assert all(int(token[name]) for name in ("minted", "burned", "retained"))
    check(ledger)


def test_both_databases_hold_the_same(ledger, site):
    assert ledger.contents() == site.contents()


def test_through_a_reorganisation_and_a_restart_to_the_end_of_a_run(world, new_database):
    database, network = new_database(), world.network
    training = world.train(make_spec(terms={"window_rounds": 2}, stint_jobs=2, rounds=4), escrow=1, emission=100)
    honest, cheat, leaver = training.miner(bond=50), training.miner(bond=50), training.miner(bond=10, grant=5)
    training.play()
    training.play()
    with Ledger(world, database) as ledger:
        before, fork = ledger.catch_up().contents(), network.chain.head()
        with training.undone():
            network.token.transfer(OTHER, "0x" + "12" * 20, TOKEN)
            network.stakes.leave(VALIDATORS[3])
            network.create_run(OTHER, training.game.spec.hash(), training.game.spec.terms).bond(OTHER, TOKEN)
            training.play({honest: Act.CAUGHT})
            ledger.catch_up()
            training.play()
            training.play()
            training.run.claim(wallet_of(cheat), training.proof(cheat.wallet))
            assert [slash["account"] for slash in ledger.catch_up().every("/slashes")] == [honest.wallet]
            world.embedded.rewind(fork)
        assert ledger.catch_up().contents() == before
        network.token.burn(OTHER, 5)
        ledger.catch_up()
    world.embedded.rewind(fork)  # again, while no ledger runs, and this time the new branch is the longer
    training.game.challenge(cheat, 1, deposit=5, challenger=OTHER.address.lower())
    training.run.challenge(OTHER, cheat.key, 1, 5 * TOKEN)
    training.game.false_jobs.add((cheat.key, 1))
    training.game.unbond(leaver)
    training.run.request_unbond(wallet_of(leaver))
    network.stakes.join(OTHER, network.stakes.min_stake(), world.validator_url)
    with Ledger(world, database) as ledger:
        assert ledger.catch_up().get(f"/accounts/{leaver.wallet}")["runs"][0]["leaving"]
        while not training.game.book.closed:
            training.play()
        training.run.claim(wallet_of(honest), training.proof(honest.wallet))
        training.run.withdraw_bond(OTHER, honest.wallet)
        network.stakes.add_stake(OTHER, 3)
        network.stakes.leave(OTHER)
        world.embedded.advance(15 * DAY_S)
        network.stakes.withdraw(OTHER)
        check(ledger)
        (slash,) = ledger.every("/slashes")
        assert (slash["account"], slash["challenger"]) == (cheat.wallet, OTHER.address.lower())
        assert [v["address"] for v in ledger.every("/validators", active=False)] == [OTHER.address.lower()]
        with Ledger(world, new_database()) as rebuilt:
            assert rebuilt.catch_up().contents() == ledger.contents()


def test_an_abandoned_run_frees_retained_pay_and_pays_nothing_more(world, tmp_path):
    training = world.train()
    miner = training.miner()
    for _ in range(5):
        training.play()
    with Ledger(world, tmp_path / "index") as ledger:
        before = ledger.catch_up().get(f"/accounts/{miner.wallet}")
        assert int(before["retained"]) > 0 and int(before["vesting"]) > 0
        world.embedded.advance(31 * DAY_S)
        training.run.abandon(OTHER)
        claimable = training.run.claimable(training.proof(miner.wallet))
        assert_amounts(ledger.catch_up().get(f"/accounts/{miner.wallet}"), bonded=0, vesting=0, claimable=claimable)
        newest = ledger.every(f"/accounts/{miner.wallet}/jobs")[0]
        assert (newest["state"], newest["pay"]) == ("unpaid", "0") and "abandoned" in newest["why"]
        assert (ledger.get("/runs/0")["state"], ledger.get("/token")["bonded"]) == ("abandoned", "0")


@pytest.mark.services
def test_on_anvil_only_confirmed_blocks_count_and_a_deeper_reorganisation_is_undone(tmp_path):
    with (
        anvil(fund=EVERYONE) as url,
        World(tmp_path, confirmations=3, rpc=(url, poster(url))) as world,
        Ledger(world, tmp_path / "index") as ledger,
    ):
        receiver = "0x" + "34" * 20
        world.network.create_run(CREATOR, digest(b""), make_spec().terms)
        rpc(url, "anvil_mine", 3)
        ledger.catch_up()
        snapshot = rpc(url, "evm_snapshot")
        world.network.token.transfer(WALLETS[0], receiver, 5)
        rpc(url, "anvil_mine", 2)
        assert ledger.catch_up().get(f"/accounts/{receiver}")["balance"] == "0"
        rpc(url, "anvil_mine", 1)
        assert ledger.catch_up().get(f"/accounts/{receiver}")["balance"] == "5"
        rpc(url, "evm_revert", snapshot)
        world.network.token.transfer(WALLETS[0], receiver, 6)
        rpc(url, "anvil_mine", 3)
        assert ledger.catch_up().get(f"/accounts/{receiver}")["balance"] == "6"
        status = ledger.get("/status")
        assert status["indexed_block"] == status["confirmed_block"] == status["head_block"] - 3
        check_network(ledger)
