"""What each of the contracts' events does to the index."""

from collections.abc import Mapping, Sequence

from gradmint_contracts import events
from gradmint_ledger.index.edits import Edits, Fields
from gradmint_ledger.schema import balances, positions, rounds, runs, slashes, totals, transfers, validators
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.records import NOBODY


def apply_events(edits: Edits, found: Sequence[events.Event], times: Mapping[int, int], genesis_block: int) -> None:
    """`times` has the time of each block that holds a settlement. CheckFailed means that an earlier log is missing."""
    moves = [event for event in found if isinstance(event, events.Transfer)]
    edits.load(balances, sorted({address for move in moves for address in (move.sender, move.receiver)}))
    for event in found:
        if isinstance(event, events.Transfer):
            _transfer(edits, event, genesis_block)
        elif isinstance(event, events.RunEvent):
            _run_event(edits, event, times)
        else:
            _stake_event(edits, event)


def _origin(event: events.Event) -> Fields:
    return {"block": event.block, "place": event.index, "transaction": event.transaction.hex()}


def _transfer(edits: Edits, event: events.Transfer, genesis_block: int) -> None:
    edits.add(transfers, **_origin(event), sender=event.sender, receiver=event.receiver, amount=event.amount)
    if event.sender != NOBODY:
        _move(edits, event.sender, -event.amount)
    elif event.block > genesis_block:
        edits.count(totals, 0, minted=event.amount)
    if event.receiver != NOBODY:
        _move(edits, event.receiver, event.amount)
    else:
        edits.count(totals, 0, burned=event.amount)


def _move(edits: Edits, address: str, change: int) -> None:
    balance = edits.count(balances, address, balance=change)["balance"]
    edits.count(totals, 0, holders=(balance > 0) - (balance - change > 0))


def _stake(edits: Edits, validator: str, change: int) -> Fields:
    edits.count(totals, 0, staked=change)
    return edits.count(validators, validator, stake=change)


def _stake_event(edits: Edits, event: events.Event) -> None:
    match event:
        case events.Joined():
            added = event.stake - edits.row(validators, event.validator)["stake"]
            _stake(edits, event.validator, added).update(active=True, url=event.url)
        case events.StakeAdded():
            _stake(edits, event.validator, event.amount)
        case events.StakeWithdrawn():
            _stake(edits, event.validator, -event.amount)
        case events.UrlChanged():
            edits.row(validators, event.validator).update(url=event.url)
        case events.Left():
            edits.row(validators, event.validator).update(active=False, unlocks_at=event.unlocks_at)


def _bond(edits: Edits, run: int, wallet: str, own: int, granted: int) -> Fields:
    edits.count(totals, 0, bonds=own + granted)
    edits.count(runs, run, bonds=own + granted)
    return edits.count(positions, wallet, run, own=own, granted=granted)


def _run_event(edits: Edits, event: events.RunEvent, times: Mapping[int, int]) -> None:
    run = edits.row(runs, event.run)
    if not run["creator"] and not isinstance(event, events.RunCreated):
        raise CheckFailed(f"run {event.run} was never created")
    match event:
        case events.RunCreated():
            run.update(creator=event.creator, spec=event.spec.hex(), created_block=event.block)
            run.update(model=ZERO_HASH.hex(), pay_root=ZERO_HASH.hex())
        case events.Funded():
            run["escrow"] += event.amount
        case events.ChallengeClosed():
            run["escrow"] += event.fee
        case events.Reserved():
            run["reserved"] += event.amount
        case events.Sealed():
            run["sealed"] = True
        case events.Settled():
            _settlement(edits, event, times[event.block])
        case events.Closed():
            run.update(closed=True, abandoned=event.abandoned)
        case events.Bonded():
            _bond(edits, event.run, event.wallet, event.own, event.granted)
        case events.UnbondRequested():
            edits.row(positions, event.wallet, event.run).update(leaving=True)
        case events.BondReleased():
            _bond(edits, event.run, event.wallet, -event.own, -event.granted).update(leaving=False)
        case events.Claimed():
            edits.count(positions, event.wallet, event.run, claimed=event.amount)
            run["paid_out"] += event.amount
        case events.MinerSlashed():
            lost = event.own + event.granted + event.retained
            _bond(edits, event.run, event.wallet, -event.own, -event.granted)["slashed"] += lost
            run["paid_out"] += event.retained
            parts = event.model_dump(include={"own", "granted", "retained", "beneficiary", "bounty"})
            _slash(edits, event, role="miner", account=event.wallet, **parts)
        case events.ValidatorSlashed():
            _stake(edits, event.validator, -event.amount)["slashed"] += event.amount
            _slash(edits, event, role="validator", account=event.validator, stake=event.amount)


def _slash(edits: Edits, event: events.MinerSlashed | events.ValidatorSlashed, **details: object) -> None:
    nothing = {"own": 0, "granted": 0, "retained": 0, "stake": 0, "bounty": 0, "beneficiary": NOBODY}
    where = {"run": event.run, "round": event.round, "evidence": event.evidence.hex()}
    edits.add(slashes, **(_origin(event) | where | nothing | details))


def _settlement(edits: Edits, event: events.Settled, time: int) -> None:
    run = edits.count(runs, event.run, round=1, minted=event.minted)
    if run["round"] != event.round + 1:
        raise CheckFailed(f"run {event.run} has no settlement before that of round {event.round}")
    run.update(model=event.model.hex(), pay_root=event.pay_root.hex(), pay_total=event.pay_total, sealed=False)
    edits.add(rounds, **event.model_dump(mode="json", exclude={"index", "block_hash"}), time=time)
