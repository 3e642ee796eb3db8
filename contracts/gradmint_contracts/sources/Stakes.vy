# pragma version 0.4.3
# pragma evm-version shanghai
"""
@title The validators and their stakes
@notice Whoever holds over two thirds of the active stake decides every settlement.
"""

from .parts import IToken

interface IRuns:
    def is_dead() -> bool: view

MAX_VALIDATORS: constant(uint256) = 64
MAX_URL: constant(uint256) = 192
SLASH_DIVISOR: constant(uint256) = 100

struct Member:
    validator: address
    stake: uint256
    url: String[MAX_URL]

struct Seat:
    stake: uint256
    active: bool
    unlocks_at: uint256
    url: String[MAX_URL]

event Joined:
    validator: indexed(address)
    stake: uint256
    url: String[MAX_URL]

event StakeAdded:
    validator: indexed(address)
    amount: uint256

event UrlChanged:
    validator: indexed(address)
    url: String[MAX_URL]

event Left:
    validator: indexed(address)
    unlocks_at: uint256

event StakeWithdrawn:
    validator: indexed(address)
    amount: uint256

token: public(immutable(IToken))
runs: public(immutable(address))
min_stake: public(immutable(uint256))
leave_delay_s: public(immutable(uint256))

seats: public(HashMap[address, Seat])
active_stake: public(uint256)
active: DynArray[address, MAX_VALIDATORS]


@deploy
def __init__(
    token_: IToken,
    min_stake_: uint256,
    leave_delay_s_: uint256,
    lock_s: uint256,
    founders: DynArray[Member, MAX_VALIDATORS],
):
    assert staticcall token_.stakes() == self, "the token names another Stakes"
    assert min_stake_ > 0 and len(founders) > 0, "a network needs staked validators"
    token = token_
    runs = staticcall token_.runs()
    min_stake = min_stake_
    leave_delay_s = leave_delay_s_
    for founder: Member in founders:
        self._seat(founder.validator, founder.stake, founder.url)
        self.seats[founder.validator].unlocks_at = block.timestamp + lock_s
    assert staticcall token_.balanceOf(self) >= self.active_stake, "the genesis does not cover the stakes"


@external
def join(amount: uint256, url: String[MAX_URL]):
    """
    @notice Stake that is waiting to be withdrawn counts too. When every seat is taken, a tenth
            more than the smallest stake takes that seat, so small stakes can't keep others out.
    """
    if len(self.active) == MAX_VALIDATORS and not self.seats[msg.sender].active:
        smallest: address = empty(address)
        least: uint256 = max_value(uint256)
        for validator: address in self.active:
            stake: uint256 = self.seats[validator].stake
            if stake <= least:
                smallest = validator
                least = stake
        assert (self.seats[msg.sender].stake + amount) * 10 >= least * 11, "the set is full: outbid the smallest stake by a tenth"
        self._unseat(smallest)
    self._seat(msg.sender, amount, url)
    extcall token.collect(msg.sender, amount)


@external
def add_stake(amount: uint256):
    self._require_active()
    self.seats[msg.sender].stake += amount
    self.active_stake += amount
    extcall token.collect(msg.sender, amount)
    log StakeAdded(validator=msg.sender, amount=amount)


@external
def set_url(url: String[MAX_URL]):
    self._require_active()
    self.seats[msg.sender].url = url
    log UrlChanged(validator=msg.sender, url=url)


@external
def leave():
    """@notice The vote ends at once. The stake can be slashed until it is withdrawn."""
    self._require_active()
    # With no validator left, the next to join would be a quorum over every live run's bonds.
    assert len(self.active) > 1 or staticcall IRuns(runs).is_dead(), "the last validator stays until the network is dead"
    self._unseat(msg.sender)


@external
def withdraw():
    amount: uint256 = self.seats[msg.sender].stake
    assert not self.seats[msg.sender].active, "leave before withdrawing"
    assert amount > 0, "no stake to withdraw"
    assert block.timestamp >= self.seats[msg.sender].unlocks_at, "the stake is still locked"
    self.seats[msg.sender].stake = 0
    extcall token.transfer(msg.sender, amount)
    log StakeWithdrawn(validator=msg.sender, amount=amount)


@external
def slash(validator: address) -> uint256:
    assert msg.sender == runs, "only settlements slash"
    amount: uint256 = self.seats[validator].stake // SLASH_DIVISOR
    if amount > 0:
        self.seats[validator].stake -= amount
        if self.seats[validator].active:
            self.active_stake -= amount
        extcall token.burn(amount)
    return amount


@external
@view
def validators() -> DynArray[address, MAX_VALIDATORS]:
    return self.active


@external
@view
def committee() -> DynArray[Member, MAX_VALIDATORS]:
    members: DynArray[Member, MAX_VALIDATORS] = []
    for validator: address in self.active:
        members.append(Member(validator=validator, stake=self.seats[validator].stake, url=self.seats[validator].url))
    return members


@external
@view
def is_quorum(voters: DynArray[address, MAX_VALIDATORS]) -> bool:
    """@dev The caller must not name a voter twice. One who is not active counts for nothing."""
    weight: uint256 = 0
    for voter: address in voters:
        if self.seats[voter].active:
            weight += self.seats[voter].stake
    return 3 * weight > 2 * self.active_stake


@internal
@view
def _require_active():
    assert self.seats[msg.sender].active, "not a validator"


@internal
def _seat(validator: address, amount: uint256, url: String[MAX_URL]):
    assert not self.seats[validator].active, "already a validator"
    stake: uint256 = self.seats[validator].stake + amount
    assert stake >= min_stake, "the stake is below the minimum"
    self.seats[validator].stake = stake
    self.seats[validator].active = True
    self.seats[validator].url = url
    self.active.append(validator)
    self.active_stake += stake
    log Joined(validator=validator, stake=stake, url=url)


@internal
def _unseat(validator: address):
    last: address = self.active.pop()
    for i: uint256 in range(len(self.active), bound=MAX_VALIDATORS):
        if self.active[i] == validator:
            self.active[i] = last
            break
    unlocks_at: uint256 = max(self.seats[validator].unlocks_at, block.timestamp + leave_delay_s)
    self.seats[validator].active = False
    self.seats[validator].unlocks_at = unlocks_at
    self.active_stake -= self.seats[validator].stake
    log Left(validator=validator, unlocks_at=unlocks_at)
