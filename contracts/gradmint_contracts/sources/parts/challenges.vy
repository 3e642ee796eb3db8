# pragma version 0.4.3
"""@notice Deposits that force a replay. The validators decide whether one covers the replay's cost."""

from . import registry

uses: registry

struct Deposit:
    challenger: address
    amount: uint256

event Challenged:
    run: indexed(uint256)
    challenger: indexed(address)
    number: uint256
    miner: bytes32
    round: uint256
    deposit: uint256

event ChallengeClosed:
    run: indexed(uint256)
    challenger: indexed(address)
    number: uint256
    fee: uint256
    returned: uint256

challenge_count: HashMap[uint256, uint256]
deposits: public(HashMap[uint256, HashMap[uint256, Deposit]])


@external
def challenge(run: uint256, miner: bytes32, round: uint256, deposit: uint256) -> uint256:
    registry._take(run, msg.sender, deposit)
    assert round <= registry.runs[run].round, "that round has not begun"
    number: uint256 = self.challenge_count[run]
    self.challenge_count[run] = number + 1
    self.deposits[run][number] = Deposit(challenger=msg.sender, amount=deposit)
    registry.runs[run].facts_block = block.number
    log Challenged(run=run, challenger=msg.sender, number=number, miner=miner, round=round, deposit=deposit)
    return number


@external
def withdraw_deposit(run: uint256, number: uint256):
    """@notice Once the run is closed, anyone may send an open deposit back to its challenger."""
    registry._require_closed(run)
    assert self.deposits[run][number].amount > 0, "no such open deposit"
    self._close(run, number, 0)


@internal
def _close(run: uint256, number: uint256, most_fee: uint256):
    deposit: Deposit = self.deposits[run][number]
    if deposit.amount == 0:
        return
    fee: uint256 = min(most_fee, deposit.amount)
    self.deposits[run][number] = empty(Deposit)
    registry.runs[run].escrow += fee
    registry._give(deposit.challenger, deposit.amount - fee)
    log ChallengeClosed(run=run, challenger=deposit.challenger, number=number, fee=fee, returned=deposit.amount - fee)
