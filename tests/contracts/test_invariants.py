"""Random histories of two runs, with a quorum that signs anything. The contracts must hold their lines regardless."""

import contextlib
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from gradmint_contracts import Reverted, events
from gradmint_contracts.chain import address_of
from gradmint_protocol.chain import Order, OrderKind
from gradmint_protocol.records import NOBODY
from support.deployment import (
    CREATOR,
    DAY_S,
    GENESIS,
    MINER,
    OTHER,
    TERMS,
    VALIDATORS,
    next_settlement,
    pay_tree,
    refused,
    signatures,
)

WALLETS = [MINER, OTHER]
numbers, wallets, amounts = st.sampled_from([0, 1]), st.sampled_from(WALLETS), st.integers(1, 100)
leaves = st.tuples(amounts, amounts, amounts, amounts)
orders = st.builds(
    Order,
    kind=st.sampled_from(OrderKind),
    account=st.sampled_from([address_of(account) for account in (*WALLETS, VALIDATORS[3])]),
    own=amounts,
    granted=amounts,
    retained=amounts,
    beneficiary=st.sampled_from([NOBODY, address_of(OTHER)]),
    bounty=amounts,
    reference=st.sampled_from([bytes(32), (1).to_bytes(32)]),
)


class History(RuleBasedStateMachine):
    def __init__(self, evm, network, start, seen):
        super().__init__()
        evm.rewind(start)
        self.evm, self.network, self.seen, self.read_to = evm, network, seen, -1
        self.runs = [network.run(0), network.create_run(CREATOR, bytes(32), TERMS)]
        self.proofs, self.settlements, self.messages = [], [], []
        self.closed = set()
        # All rebuilt from events alone, as a ledger would.
        self.balances, self.bonds, self.owed, self.claimed = Counter(), Counter(), Counter(), Counter()
        self.deposits = 0
        self.promised = Counter()

    @initialize(pay=leaves, orders=st.lists(orders, min_size=2, max_size=4))
    def start(self, pay, orders):
        for run in self.runs:
            run.fund(CREATOR, 60)
            run.bond(MINER, 150)
            run.challenge(OTHER, bytes(32), 0, 50)
        self.approve(0, 200)
        self.settle(0, 50, pay, orders, closes=False)

    @contextlib.contextmanager
    def refused_if_closed(self, number):
        with refused("the run is closed") if number in self.closed else contextlib.nullcontext():
            yield

    @rule(number=numbers, wallet=wallets, amount=amounts, how=st.sampled_from(["fund", "bond", "grant", "challenge"]))
    def put_in(self, number, wallet, amount, how):
        run = self.runs[number]
        with self.refused_if_closed(number):
            if how == "grant":
                run.grant(CREATOR, wallet.address, amount)
            elif how == "challenge":
                run.challenge(wallet, bytes(32), 0, amount)
            else:
                getattr(run, how)(wallet, amount)

    @rule(number=numbers, amount=st.sampled_from([200, GENESIS.released(0), GENESIS.released(20), GENESIS.cap]))
    def approve(self, number, amount):
        with contextlib.suppress(Reverted):
            for validator in VALIDATORS[:3]:
                self.runs[number].approve(validator, amount)

    @rule(number=numbers, wallet=wallets, amount=st.none() | amounts)
    def relay(self, number, wallet, amount):
        run = self.runs[number]
        message = run.sign_bond(wallet, amount) if amount else run.sign_unbond(wallet)
        with contextlib.suppress(Reverted) if number in self.closed else contextlib.nullcontext():
            run.relay(CREATOR, message)
            self.messages.append(message)

    @rule(
        number=numbers,
        percent=st.sampled_from([50, 100, 10, 200]),
        pay=leaves,
        orders=st.lists(orders, max_size=4),
        closes=st.sampled_from([False] * 5 + [True]),
    )
    def settle(self, number, percent, pay, orders, closes):
        run = self.runs[number]
        state, (root, proofs) = run.state(), pay_tree((MINER, *pay[:2]), (OTHER, *pay[2:]))
        total = state.pay_total + (state.funds - state.pay_total) * percent // 100
        settlement = next_settlement(run, pay_root=root, pay_total=total, orders=orders, closes=closes)
        signed = signatures(run, settlement)
        try:
            run.settle(CREATOR, settlement, signed)
        except Reverted:
            assert state.closed or total > state.funds, "something blocked a sound settlement"
            return
        self.settlements.append((settlement, signed))
        self.proofs += [(number, proof) for proof in proofs]
        for proof in proofs:
            key = number, proof.pay.wallet
            self.promised[key] = max(self.promised[key], proof.pay.released + proof.pay.retained)

    @rule(pick=st.integers(0, 99))
    def claim(self, pick):
        if self.proofs:
            number, proof = self.proofs[-1 - pick % len(self.proofs)]
            with contextlib.suppress(Reverted):
                self.runs[number].claim(CREATOR, proof)
            with refused("nothing to claim"):
                self.runs[number].claim(CREATOR, proof)

    @rule(number=numbers, pick=st.integers(0, 99))
    def no_signature_works_twice_or_elsewhere(self, number, pick):
        run = self.runs[number]
        if self.settlements:
            settlement, signed = self.settlements[pick % len(self.settlements)]
            with refused("closed|not a quorum"):
                run.settle(CREATOR, settlement.but(round=run.state().round), signed)
        if self.messages:
            message = self.messages[pick % len(self.messages)]
            call = ("bond_for", number, message.wallet, message.amount)
            if message.action == "unbond":
                call = ("request_unbond_for", number, message.wallet)
            with refused("expired|or was used"):
                self.network.contract.write(CREATOR, *call, message.deadline, message.signature)

    @rule(number=numbers, wallet=wallets, days=st.sampled_from([1, 2, 5, 30]))
    def try_to_get_out(self, number, wallet, days):
        self.evm.advance(days * DAY_S)
        with contextlib.suppress(Reverted):
            self.runs[number].abandon(wallet)
        self.take_out(self.runs[number], wallet)

    def take_out(self, run, wallet):
        for attempt in (run.withdraw_bond, run.refund, lambda account: run.withdraw_deposit(account, 0)):
            with contextlib.suppress(Reverted):
                attempt(wallet)

    def read_events(self):
        head = self.network.chain.head()
        log, self.read_to = self.network.events(self.read_to + 1, head), head
        settled = {(event.run, event.transaction) for event in log if isinstance(event, events.Settled)}
        for event in log:
            self.seen[type(event)] += 1
            match event:
                case events.Transfer():
                    self.balances[event.sender] -= event.amount
                    self.balances[event.receiver] += event.amount
                case events.Bonded():
                    self.bonds[event.run, event.wallet] += event.own + event.granted
                case events.BondReleased() | events.MinerSlashed():
                    assert event.run in self.closed or (event.run, event.transaction) in settled
                    self.bonds[event.run, event.wallet] -= event.own + event.granted
                    self.owed[event.run] -= getattr(event, "retained", 0)
                case events.Funded():
                    self.owed[event.run] += event.amount
                case events.Refunded():
                    self.owed[event.run] -= event.amount
                case events.Settled():
                    self.owed[event.run] += event.minted
                case events.Challenged():
                    self.deposits += event.deposit
                case events.ChallengeClosed():
                    self.deposits -= event.fee + event.returned
                    self.owed[event.run] += event.fee
                case events.Claimed():
                    self.claimed[event.run, event.wallet] += event.amount
                    self.owed[event.run] -= event.amount
                case events.Closed():
                    self.closed.add(event.run)
        return bool(log)

    @invariant()
    def tokens_are_conserved_and_each_run_keeps_to_its_own(self):
        if not self.read_events():
            return
        supply = self.network.token.supply()
        assert supply.minted <= supply.released <= supply.cap - supply.genesis
        assert supply.total == -self.balances[NOBODY]
        held = self.network.token.balance_of(self.network.address)
        assert held == self.balances[self.network.address]
        assert held == self.bonds.total() + self.owed.total() + self.deposits
        assert min([0, *self.bonds.values(), *self.owed.values()]) == 0
        assert all(amount <= self.promised[key] for key, amount in self.claimed.items())

    def teardown(self):
        """However it went, everyone can get out in the end."""
        self.evm.advance(GENESIS.dead_timeout_days * DAY_S)
        for number, run in enumerate(self.runs):
            if number not in self.closed:
                run.abandon(OTHER)
            for wallet in (*WALLETS, CREATOR):
                self.take_out(run, wallet)
        self.claim(0)
        self.tokens_are_conserved_and_each_run_keeps_to_its_own()
        assert self.bonds.total() == 0
        for address, balance in self.balances.items():
            assert address == NOBODY or self.network.token.balance_of(address) == balance
        for (number, wallet), bond in self.bonds.items():
            position = self.runs[number].position(wallet)
            assert position.own + position.granted == bond
        assert self.balances[self.network.stakes.address] == sum(m.stake for m in self.network.stakes.committee())
        states = [run.state() for run in self.runs]
        committed = sum(state.minted if state.closed else state.reserved for state in states)
        assert self.network.unreserved_emission() == self.network.token.supply().released - committed >= 0


def test_random_histories(deployed):
    seen = Counter()
    run_state_machine_as_test(
        lambda: History(*deployed, seen), settings=settings(max_examples=20, stateful_step_count=30)
    )
    # The invariants say little unless the histories reach every way that tokens move.
    moves = ("Reserved", "Claimed", "MinerSlashed", "ValidatorSlashed", "BondReleased", "ChallengeClosed", "Refunded")
    assert all(seen[getattr(events, name)] for name in moves), seen
