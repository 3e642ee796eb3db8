# pragma version 0.4.3
# pragma evm-version shanghai
"""
@title Gradmint's token
@notice An ERC-20 with a fixed cap. Beyond the genesis allocation, only settlements mint.
@dev Runs and Stakes take tokens without an allowance. Neither can be replaced, and each takes
     only from its caller or from a wallet that signed for that amount.
"""

from ethereum.ercs import IERC20

implements: IERC20

MAX_ALLOCATIONS: constant(uint256) = 257

struct Allocation:
    holder: address
    amount: uint256

struct Supply:
    cap: uint256
    genesis: uint256
    minted: uint256
    burned: uint256
    released: uint256

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    amount: uint256

event Approval:
    owner: indexed(address)
    spender: indexed(address)
    amount: uint256

name: public(constant(String[8])) = "Gradmint"
symbol: public(constant(String[4])) = "GRAD"
decimals: public(constant(uint8)) = 18

cap: public(immutable(uint256))
genesis: public(immutable(uint256))
first_block: public(immutable(uint256))
started_at: public(immutable(uint256))
period_s: public(immutable(uint256))
halving_periods: public(immutable(uint256))
stakes: public(immutable(address))
runs: public(immutable(address))

minted: public(uint256)
burned: public(uint256)
balanceOf: public(HashMap[address, uint256])
allowance: public(HashMap[address, HashMap[address, uint256]])


@deploy
def __init__(
    stakes_: address,
    runs_: address,
    cap_: uint256,
    period_s_: uint256,
    halving_periods_: uint256,
    allocations: DynArray[Allocation, MAX_ALLOCATIONS],
):
    assert period_s_ > 0 and halving_periods_ > 0, "the emission needs a period"
    total: uint256 = 0
    for allocation: Allocation in allocations:
        total += allocation.amount
        self.balanceOf[allocation.holder] += allocation.amount
        log Transfer(sender=empty(address), receiver=allocation.holder, amount=allocation.amount)
    assert total <= cap_, "the genesis allocation is above the cap"
    cap = cap_
    genesis = total
    first_block = block.number
    started_at = block.timestamp
    period_s = period_s_
    halving_periods = halving_periods_
    stakes = stakes_
    runs = runs_


@external
@view
def totalSupply() -> uint256:
    return genesis + self.minted - self.burned


@external
@view
def supply() -> Supply:
    return Supply(cap=cap, genesis=genesis, minted=self.minted, burned=self.burned, released=self._released())


@external
@view
def released() -> uint256:
    """@notice The emission so far, minted or not. A period's share is released at its start."""
    return self._released()


@external
def transfer(receiver: address, amount: uint256) -> bool:
    self._move(msg.sender, receiver, amount)
    return True


@external
def approve(spender: address, amount: uint256) -> bool:
    self.allowance[msg.sender][spender] = amount
    log Approval(owner=msg.sender, spender=spender, amount=amount)
    return True


@external
def transferFrom(sender: address, receiver: address, amount: uint256) -> bool:
    allowed: uint256 = self.allowance[sender][msg.sender]
    assert allowed >= amount, "the allowance is too small"
    if allowed != max_value(uint256):
        self.allowance[sender][msg.sender] = allowed - amount
    self._move(sender, receiver, amount)
    return True


@external
def burn(amount: uint256):
    """@notice Burned tokens are never emitted again."""
    self._debit(msg.sender, amount)
    self.burned += amount
    log Transfer(sender=msg.sender, receiver=empty(address), amount=amount)


@external
def collect(owner: address, amount: uint256):
    assert msg.sender == runs or msg.sender == stakes, "only Runs and Stakes collect"
    self._move(owner, msg.sender, amount)


@external
def mint(amount: uint256):
    assert msg.sender == runs, "only settlements mint"
    self.minted += amount
    assert self.minted <= self._released(), "more than the emission has released"
    self.balanceOf[runs] += amount
    log Transfer(sender=empty(address), receiver=runs, amount=amount)


@internal
@view
def _released() -> uint256:
    periods: uint256 = (block.timestamp - started_at) // period_s + 1
    unreleased: uint256 = (cap - genesis) >> (periods // halving_periods)
    return cap - genesis - unreleased + (unreleased // 2) * (periods % halving_periods) // halving_periods


@internal
def _debit(owner: address, amount: uint256):
    held: uint256 = self.balanceOf[owner]
    assert held >= amount, "the wallet holds too few tokens"
    self.balanceOf[owner] = held - amount


@internal
def _move(sender: address, receiver: address, amount: uint256):
    assert receiver != empty(address), "the receiver is the zero address"
    self._debit(sender, amount)
    self.balanceOf[receiver] += amount
    log Transfer(sender=sender, receiver=receiver, amount=amount)
