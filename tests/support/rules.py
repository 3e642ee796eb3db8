"""Plays a run through the real `settle`, with real keys and hash chains but made-up traces and no training.

game = Game()
honest, cheat = game.miner(bond=500), game.miner(bond=500)
game.play()                                   # round 0 seats them
played = game.play({cheat: Act.CAUGHT})       # whoever isn't named behaves
played.settled, played.seal, game.spec, game.rounds, game.fetch
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gradmint_protocol.book import first_book
from gradmint_protocol.chain import Bonding, Challenge, Facts, Member, OrderKind, RunId
from gradmint_protocol.draws import CHAIN_ROUNDS, earlier_link, own_link, spot_draw
from gradmint_protocol.hashing import ZERO_HASH, derive, digest
from gradmint_protocol.messages import FOREVER, Commitment, Delegation, Opening, Seal, Ticket, delegate, find_work
from gradmint_protocol.records import TOKEN
from gradmint_protocol.reports import Doubt, Doubted, Evidence, Merge, Pass, Proposal, Replayed, Report
from gradmint_protocol.settlement import Settled, settle
from gradmint_protocol.signing import recover, sign_hash
from gradmint_protocol.spec import Model, Pay, Spec, Work
from gradmint_protocol.tally import SealedRound, count_reports

RUN = RunId(chain=1337, contract="0x" + "c0" * 20, number=0)
STAKE = 100_000 * TOKEN
REACH = 128


class Act(Enum):
    """What a miner does in a round. Unless it says otherwise, it commits and asks for the next seat."""

    HONEST = auto()
    RESTARTS = auto()  # asks for a new stint, having lost its state
    LEAVES = auto()  # asks for no seat
    ABSENT = auto()  # doesn't commit
    GONE = auto()  # neither commits nor asks
    TWICE = auto()  # signs two commitments
    WITHHOLDS = auto()  # sends no opening
    ODD = auto()  # honest, but the merge finds its update odd
    CAUGHT = auto()  # false work that its spot check finds
    HIDDEN = auto()  # false work that only a replay finds


class Stance(Enum):
    HONEST = auto()
    SILENT = auto()  # sends no report, or has it left out
    COLLUDES = auto()  # passes every job that comes to it, and never replays or confirms
    STAMPS = auto()  # passes every job and replay that comes to it, without computing
    ACCUSES = auto()  # doubts and accuses every job


@dataclass(eq=False)
class Validator:
    secret: bytes
    address: str
    stake: int


@dataclass(eq=False)
class Miner:
    signer: Ed25519PrivateKey
    wallet_secret: bytes
    delegation: Delegation
    size: int = 1
    lanes: int = 1
    proves_work: bool = True

    @property
    def key(self):
        return self.delegation.miner

    @property
    def wallet(self):
        return self.delegation.wallet


@dataclass(frozen=True)
class Draft:
    seal: Seal | None
    sealed: SealedRound
    proposal: Proposal


@dataclass(frozen=True)
class Played(Draft):
    settled: Settled

    def outcomes(self, miner):
        return [verdict.outcome for verdict in self.settled.verdicts.verdicts if verdict.miner == miner.key]

    def orders(self, kind):
        return [order for order in self.settled.settlement.orders if order.kind is kind]


@dataclass
class Chain:
    """The contracts' side of the money. It refuses an order that would move more than is there."""

    funds: int
    own: Counter = field(default_factory=Counter)
    granted: Counter = field(default_factory=Counter)
    deposits: dict = field(default_factory=dict)
    challenges: int = 0
    received: Counter = field(default_factory=Counter)  # bonds, deposits and bounties paid out
    forfeited_retained: int = 0
    pay_total: int = 0

    def carry_out(self, settlement, validators):
        for order in settlement.orders:
            if order.kind is OrderKind.SLASH_VALIDATOR:
                for validator in validators:
                    validator.stake -= validator.stake // 100 * (validator.address == order.account)
            elif order.kind is OrderKind.CLOSE_CHALLENGE:
                challenge = self.deposits.pop(int.from_bytes(order.reference))
                assert order.own <= challenge.deposit and order.account == challenge.challenger
                self.funds += order.own
                self.received[order.account] += challenge.deposit - order.own
            else:
                self.own[order.account] -= order.own
                self.granted[order.account] -= order.granted
                assert min(self.own[order.account], self.granted[order.account], order.own - order.bounty) >= 0
                self.forfeited_retained += order.retained
                if order.kind is OrderKind.RELEASE_BOND:
                    self.received[order.account] += order.own
                self.received[order.beneficiary] += order.bounty
        assert self.pay_total <= settlement.pay_total <= self.funds
        self.pay_total = settlement.pay_total


def make_spec(terms=None, pay=None, **work):
    """A job of size 1 pays 1 token and needs a bond of 10. `terms` and `pay` are dicts of changes."""
    work = {"rounds": 1000, "sequence_length": 100, "rows": 10, "steps": 10, "stint_jobs": 3} | work
    pay = {"per_million_tokens": Decimal(100), "minimum_bond": Decimal(10), "newcomer_work_bits": 4} | (pay or {})
    spec = Spec(
        name="made up",
        work=Work(**work),
        pay=Pay(**pay),
        arithmetic=1,
        model=Model(vocabulary=256, width=8, hidden=8, layers=1, heads=1, kv_heads=1, head_size=8),
        corpus=derive("corpus"),
        first_model=derive("first model"),
        imported=False,
    )
    return spec.but(terms=spec.terms.but(**terms or {}))


def address_of(secret):
    return recover(ZERO_HASH, sign_hash(secret, ZERO_HASH))


@lru_cache(maxsize=1 << 14)
def _far_link(secret, run, anchor_round):
    return own_link(secret, run, anchor_round, anchor_round + min(REACH, CHAIN_ROUNDS))


def link_of(validator, run, anchor_round, round):
    """`own_link`, with the long part of each chain walked once for all tests."""
    if round - anchor_round > REACH:
        return own_link(validator.secret, run, anchor_round, round)
    return earlier_link(_far_link(validator.secret, run, anchor_round), anchor_round + REACH - round)


class Game:
    """Amounts are in whole tokens. `stakes` are multiples of the minimum stake, and `seed` changes miners' keys."""

    def __init__(self, spec=None, stakes=(1, 1, 1, 1), funds=10**9, seed=0, run=RUN):
        self.spec, self.run, self.seed = spec or make_spec(), run, seed
        self.chain = Chain(funds=int(funds * TOKEN))
        self.book = first_book(run, self.spec, created_block=1)
        self.validators, self.miners, self.rounds = [], [], []
        self.blobs = {self.spec.hash(): self.spec.encode()}
        self.commitments, self.false_jobs = {}, set()  # both by (mining key, round)
        self._bondings, self._challenges, self._joined, self._made = [], [], 0, 0
        self._found = set()  # evidence that some validator has brought
        for stake in stakes:
            self.validator(stake)

    def validator(self, stake=1):
        """Joins the committee. To leave, take it out of `validators`."""
        secret, self._joined = derive("validator", self._joined), self._joined + 1
        self.validators.append(Validator(secret, address_of(secret), int(stake * STAKE)))
        return self.validators[-1]

    def miner(self, bond=0, grant=0, size=1, lanes=1, beside=None, last_round=FOREVER):
        """A new machine, on a new wallet or on that of the miner `beside`. To stop it, take it out of `miners`."""
        self._made += 1
        signer = Ed25519PrivateKey.from_private_bytes(derive("miner", self.seed, self._made))
        secret = beside.wallet_secret if beside else derive("wallet", self.seed, self._made)
        delegation = delegate(self.run, secret, signer.public_key().public_bytes_raw(), last_round)
        self.miners.append(miner := Miner(signer, secret, delegation, size, lanes))
        if bond or grant:
            self.bond(miner, bond, grant)
        return miner

    def bond(self, miner, own=0, grant=0):
        self._bondings.append(bonding := Bonding(wallet=miner.wallet, own=int(own * TOKEN), granted=int(grant * TOKEN)))
        self.chain.own[miner.wallet] += bonding.own
        self.chain.granted[miner.wallet] += bonding.granted

    def unbond(self, miner):
        self._bondings.append(Bonding(wallet=miner.wallet, leaves=True))

    def challenge(self, miner, round, deposit, challenger="0x" + "cc" * 20):
        number, amount = self.chain.challenges, int(deposit * TOKEN)
        challenge = Challenge(number=number, challenger=challenger, miner=miner.key, round=round, deposit=amount)
        self.chain.deposits[number], self.chain.challenges = challenge, number + 1
        self._challenges.append(challenge)
        return challenge

    def fetch(self, address, limit_bytes=0):
        return self.blobs[address]

    def seat(self, miner):
        return next((seat for seat in self.book.roster if seat.miner == miner.key), None)

    def stints(self, miner):
        return [stint for stint in self.book.stints if stint.miner == miner.key]

    def account(self, party):
        return self.book.accounts.get(party.wallet if isinstance(party, Miner) else party.address)

    def ticket(self, miner, **changes):
        round, bits = self.book.round, self.spec.pay.newcomer_work_bits
        fields = {"run": self.run, "round": round, "serial": 0, "delegation": miner.delegation, "continues": True}
        work = find_work(self.run, round, miner.key, bits) if miner.proves_work else 0
        return Ticket(**fields | {"size": miner.size, "lanes": miner.lanes, "work": work} | changes).signed(
            miner.signer
        )

    def play(self, conduct=None):
        """One round. `conduct` maps miners to an Act and validators to a Stance."""
        return self.settle(self.draft(conduct))

    def play_until(self, done, conduct=None, most=200):
        for _ in range(most):
            if done():
                return
            self.play(conduct)
        raise AssertionError(f"not done after {most} rounds")

    def draft(self, conduct=None):
        """A round up to its proposal, which a test may change before it calls `settle`."""
        conduct, book = conduct or {}, self.book
        acts = {miner.key: (miner, conduct.get(miner, Act.HONEST)) for miner in self.miners}
        seal = self._seal(acts) if book.roster else None
        sealed = SealedRound(book, seal)
        stances = {v.address: conduct.get(v, Stance.HONEST) for v in self.validators}
        present = {v.address: v for v in sorted(self.validators, key=lambda v: v.address)}
        committee = tuple(Member(address=a, stake=v.stake, url=f"http://127.0.0.1/{a}") for a, v in present.items())
        present = {address: v for address, v in present.items() if stances[address] is not Stance.SILENT}
        reports = self._reports(sealed, acts, present, stances)

        merged = [job.miner for job in count_reports(sealed, reports, committee).mergeable(sealed)]
        odd = tuple(miner for miner in merged if acts[miner][1] is Act.ODD)
        merge = Merge(model=book.model, outer=book.outer, odd=odd, eval_loss=1.5 + 4 / (1 + book.progress))
        if len(merged) > len(odd):
            model = derive("model", self.seed, book.round)
            merge = merge.but(model=model, download=digest(model), download_bytes=1000)
        tickets = tuple(
            self.ticket(miner, continues=act is not Act.RESTARTS)
            for _, (miner, act) in sorted(acts.items())
            if act not in (Act.LEAVES, Act.GONE) and miner.delegation.last_round > book.round
        )
        news = {"bondings": tuple(self._bondings), "challenges": tuple(self._challenges)}
        facts = Facts(block=book.block + 10, committee=committee, funds=self.chain.funds, **news)
        return Draft(seal, sealed, Proposal(facts=facts, reports=reports, tickets=tickets, merge=merge))

    def settle(self, draft, **changes):
        """`changes` replace fields of the draft's proposal."""
        proposal, previous = draft.proposal.but(**changes), self.rounds[-1].settled.summary if self.rounds else None
        settled = settle(self.spec, draft.sealed, proposal, previous.hash() if previous else ZERO_HASH)
        self.chain.carry_out(settled.settlement, self.validators)
        self.book, self._bondings, self._challenges = settled.book, [], []
        self.blobs |= {digest(blob): blob for blob in settled.blobs + ([draft.seal.encode()] if draft.seal else [])}
        self.rounds.append(Played(draft.seal, draft.sealed, proposal, settled))
        return self.rounds[-1]

    def _seal(self, acts):
        commitments, round = [], self.book.round
        for seat in self.book.roster:
            miner, act = acts.get(seat.miner, (None, Act.GONE))
            for copy in range(0 if act in (Act.ABSENT, Act.GONE) else 2 if act is Act.TWICE else 1):
                trace = derive("trace", seat.miner, round, copy)
                commitment = Commitment(job=self.book.job(seat), trace=trace, update=digest(trace))
                commitments.append(commitment.signed(miner.signer))
                self.commitments[seat.miner, round] = commitments[-1]
            if act in (Act.CAUGHT, Act.HIDDEN):
                self.false_jobs.add((seat.miner, round))
        return Seal(run=self.run, round=round, commitments=tuple(commitments))

    def _reports(self, sealed, acts, present, stances):
        book, links, found = self.book, {}, {address: defaultdict(list) for address in present}
        for address, validator in present.items():
            if (anchor := book.anchors.get(address)) and anchor.covers(book.round):
                links[address] = link_of(validator, self.run, anchor.round, book.round)
        for key in sealed.jobs:
            self._spot_check(sealed, *acts[key], links, stances, found)
        for stint in book.stints:
            for address in stint.replayers:
                if address in present and stint.awaits(address):
                    self._replay(stint, stances[address], found[address])
        open_stints = {stint.key for stint in book.stints}
        self._found = {evidence for evidence in self._found if evidence.stint in open_stints}
        reports = []
        for address, validator in present.items():
            if stances[address] is Stance.HONEST:
                found[address]["confirmed"] = sorted(self._found, key=Evidence.hash)
            head = {"run": self.run, "round": book.round, "seal": sealed.seal, "auditor": address, "serial": 1}
            anchor = link_of(validator, self.run, book.round, book.round)
            report = Report(**head, link=links.get(address), anchor=anchor, **found[address])
            reports.append(report.signed(validator.secret))
        return tuple(reports)

    def _spot_check(self, sealed, miner, act, links, stances, found):
        """The job goes down its order of auditors until one passes it, and keeps the first draw revealed."""
        order, commitment = [each for each in sealed.auditors[miner.key] if each in found], sealed.jobs[miner.key]
        doubted, drawn_by = (
            Doubted(miner=miner.key, doubt=Doubt.NO_OPENING),
            next((a for a in order if a in links), None),
        )
        for address in (address for address in found if stances[address] is Stance.ACCUSES):
            found[address]["doubts"].append(doubted)
            found[address]["confirmed"].append(Evidence(commitments=(commitment,)))
        if drawn_by is None:
            doubted = doubted.but(doubt=Doubt.NO_DRAW)
        else:
            draw = spot_draw(links[drawn_by], sealed.seal, miner.key)
            opening = Opening(commitment=sealed.commitment_hashes[miner.key], draw=draw, contents=digest(draw))
            opening = opening.signed(miner.signer)
            for address in order[order.index(drawn_by) :]:
                stance = stances[address]
                if stance is Stance.ACCUSES or (stance is Stance.HONEST and act is Act.WITHHOLDS):
                    continue
                if stance is Stance.HONEST and act is Act.CAUGHT:
                    self._found.add(Evidence(commitments=(commitment,), opening=opening))
                    return
                passed = Pass(miner=miner.key, drawn_by=drawn_by, link=links[drawn_by], opening=opening, proof=draw)
                found[address]["passes"].append(passed)
                return
        for address in (address for address in found if stances[address] is Stance.HONEST):
            found[address]["doubts"].append(doubted)

    def _replay(self, stint, stance, found):
        jobs = [(stint.miner, round) for round in range(stint.first_round, stint.first_round + stint.jobs)]
        false = next((index for index, job in enumerate(jobs) if job in self.false_jobs), None)
        if stance is Stance.HONEST and false is not None:
            self._found.add(Evidence(commitments=tuple(self.commitments[job] for job in jobs[: false + 1])))
        elif stance in (Stance.HONEST, Stance.STAMPS):
            last = stint.commitment
            found["replays"].append(
                Replayed(miner=stint.miner, first_round=stint.first_round, commitment=last, proof=last)
            )
