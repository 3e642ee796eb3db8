"""What the chain said about a run at each settlement. It is rebuilt from events, so no archive node is needed."""

from collections import defaultdict, deque

from gradmint_contracts import events
from gradmint_contracts.state import RunState
from gradmint_network.run_view import RunView
from gradmint_protocol.chain import Facts, Member, Order, OrderKind, Settlement
from gradmint_protocol.errors import CheckFailed, Unreachable
from gradmint_protocol.hashing import ZERO_HASH, Hash

FACT_EVENTS = *events.FACT_EVENTS, events.Funded, events.Reserved
ORDER_EVENTS = events.MinerSlashed, events.ValidatorSlashed, events.BondReleased, events.ChallengeClosed
SLASHED_AMOUNTS = "own", "granted", "retained", "bounty"
ROOTS = "summary", "model", "verdicts_root", "roster_root", "pay_root", "pay_total"


def _stake_events(view: RunView, block: int) -> list[events.Event]:
    """Any run's settlement can slash a stake."""
    network, stakes, runs = view.network, view.network.stakes.contract, view.network.contract
    slashed = "0x" + runs.artifact.topics[events.ValidatorSlashed.__name__].hex()
    found = [stakes.event(log) for log in network.chain.logs([stakes.address], [], network.first_block, block)]
    found += [runs.event(log) for log in network.chain.logs([runs.address], [slashed], network.first_block, block)]
    return sorted(found, key=lambda event: (event.block, event.index))


def _carries_out(event: events.RunEvent, order: Order) -> bool:
    """An order moves at most what is there."""
    match order.kind, event:
        case OrderKind.SLASH_MINER, events.MinerSlashed():
            named = event.wallet, event.evidence, event.beneficiary
            within = all(getattr(event, name) <= getattr(order, name) for name in SLASHED_AMOUNTS)
            return within and named == (order.account, order.reference, order.beneficiary)
        case OrderKind.SLASH_VALIDATOR, events.ValidatorSlashed():
            return (event.validator, event.evidence) == (order.account, order.reference)
        case OrderKind.RELEASE_BOND, events.BondReleased():
            return event.wallet == order.account and event.own <= order.own and event.granted <= order.granted
        case OrderKind.CLOSE_CHALLENGE, events.ChallengeClosed():
            return event.number == int.from_bytes(order.reference) and event.fee <= order.own
    return False


class ChainLog:
    def __init__(self, view: RunView, block: int, state: RunState) -> None:
        kinds: list[type[events.RunEvent]] = [*FACT_EVENTS, *ORDER_EVENTS, events.Sealed, events.Settled, events.Closed]
        found = view.run.events(kinds, state.created_block, block)
        self.settled = [event for event in found if isinstance(event, events.Settled)]
        if [event.round for event in self.settled] != list(range(state.round)):
            raise Unreachable("the chain's RPC lacks the logs of some settlements; try another --rpc")
        self._seals = {event.round: event.seal for event in found if isinstance(event, events.Sealed)}
        self._closing = {
            event.transaction for event in found if isinstance(event, events.Closed) and not event.abandoned
        }
        self._orders: dict[int, list[events.RunEvent]] = defaultdict(list)
        round = 0
        for event in found:
            round += isinstance(event, events.Settled)
            # Only a settlement can cause these while a run is open, and they precede its own event.
            if isinstance(event, ORDER_EVENTS):
                self._orders[round].append(event)
        self._unread, self._unread_stakes = deque(found), deque(_stake_events(view, block))
        self._funds, self._members = 0, dict[str, Member]()

    def seal(self, round: int) -> Hash:
        return self._seals.get(round, ZERO_HASH)

    def facts_through(self, block: int) -> Facts:
        """What has happened since the block of the call before."""
        found = []
        while self._unread and self._unread[0].block <= block:
            found.append(event := self._unread.popleft())
            match event:
                case events.Funded() | events.Reserved():
                    self._funds += event.amount
                case events.ChallengeClosed():
                    self._funds += event.fee
        while self._unread_stakes and self._unread_stakes[0].block <= block:
            self._change_committee(self._unread_stakes.popleft())
        committee = tuple(member for _, member in sorted(self._members.items()))
        return events.facts_of(found, block, committee, self._funds)

    def _change_committee(self, event: events.Event) -> None:
        members = self._members
        member = members.get(getattr(event, "validator", ""))
        match event:
            case events.Joined():
                members[event.validator] = Member(address=event.validator, stake=event.stake, url=event.url)
            case events.Left():
                members.pop(event.validator, None)
            case events.UrlChanged() if member:
                members[member.address] = member.but(url=event.url)
            case events.StakeAdded() if member:
                members[member.address] = member.but(stake=member.stake + event.amount)
            case events.ValidatorSlashed() if member:
                members[member.address] = member.but(stake=member.stake - event.amount)

    def check_facts(self, round: int, facts: Facts) -> None:
        earliest = self.settled[round - 1].block if round else 0
        if not earliest <= facts.block < self.settled[round].block:
            raise CheckFailed(f"it reads the chain at block {facts.block}, outside its round")
        true = self.facts_through(facts.block)
        for name in Facts.model_fields:
            if getattr(facts, name) != getattr(true, name):
                raise CheckFailed(f"it disagrees with the chain's events about the {name}")

    def check_settlement(self, settlement: Settlement) -> None:
        event, carried_out = self.settled[settlement.round], self._orders[settlement.round]
        for name in ROOTS:
            if getattr(event, name) != getattr(settlement, name):
                raise CheckFailed(f"its {name.replace('_', ' ')} on chain is not the one that the rules give")
        if len(carried_out) != len(settlement.orders) or not all(map(_carries_out, carried_out, settlement.orders)):
            raise CheckFailed("its slashes, releases and deposits on chain are not those that the rules give")
        if settlement.closes != (event is self.settled[-1] and event.transaction in self._closing):
            raise CheckFailed("the chain and the rules disagree about whether it closes the run")
