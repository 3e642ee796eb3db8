# pragma version 0.4.3
"""@notice Where pay comes from: funders' escrow first, then emission that a quorum reserved."""

from . import registry

uses: registry

event Funded:
    run: indexed(uint256)
    funder: indexed(address)
    amount: uint256

event Voted:
    run: indexed(uint256)
    validator: indexed(address)
    amount: uint256

event Reserved:
    run: indexed(uint256)
    amount: uint256

event Refunded:
    run: indexed(uint256)
    funder: indexed(address)
    amount: uint256

committed: public(uint256)  # emission that is minted, or reserved by open runs
votes: public(HashMap[uint256, HashMap[address, uint256]])
funded: HashMap[uint256, HashMap[address, uint256]]
funded_total: HashMap[uint256, uint256]


@external
def fund(run: uint256, amount: uint256):
    registry._take(run, msg.sender, amount)
    self.funded[run][msg.sender] += amount
    self.funded_total[run] += amount
    registry.runs[run].escrow += amount
    log Funded(run=run, funder=msg.sender, amount=amount)


@external
def approve(run: uint256, amount: uint256):
    """
    @notice Vote that the run may draw `amount` from the emission in all. It is reserved once a quorum
            has voted for that much or more. Being a total, a late or repeated vote adds nothing.
    """
    registry._require_open(run)
    validators: DynArray[address, registry.MAX_VALIDATORS] = staticcall registry.stakes.validators()
    assert msg.sender in validators, "not a validator"
    self.votes[run][msg.sender] = amount
    log Voted(run=run, validator=msg.sender, amount=amount)
    if amount <= registry.runs[run].reserved:
        return
    more: uint256 = amount - registry.runs[run].reserved
    assert more <= staticcall registry.token.released() - self.committed, "the emission has not released that much"
    voters: DynArray[address, registry.MAX_VALIDATORS] = []
    for validator: address in validators:
        if self.votes[run][validator] >= amount:
            voters.append(validator)
    if staticcall registry.stakes.is_quorum(voters):
        self.committed += more
        registry.runs[run].reserved = amount
        log Reserved(run=run, amount=more)


@external
def refund(run: uint256, funder: address):
    """@notice Anyone may send a funder its share of what a closed run left unspent."""
    registry._require_closed(run)
    share: uint256 = self.funded[run][funder]
    assert share > 0, "nothing to refund"
    self.funded[run][funder] = 0
    amount: uint256 = self._unspent(run) * share // self.funded_total[run]
    registry._give(funder, amount)
    log Refunded(run=run, funder=funder, amount=amount)


@internal
@view
def _unspent(run: uint256) -> uint256:
    return registry.runs[run].escrow + registry.runs[run].minted - registry.runs[run].pay_total


@internal
def _cover_pay(run: uint256) -> uint256:
    """@return What had to be minted for the run to hold its pay_total."""
    owed: uint256 = registry.runs[run].pay_total
    held: uint256 = registry.runs[run].escrow + registry.runs[run].minted
    if owed <= held:
        return 0
    assert owed <= registry.runs[run].escrow + registry.runs[run].reserved, "the pay is above the run's funds"
    registry.runs[run].minted += owed - held
    extcall registry.token.mint(owed - held)
    return owed - held


@internal
def _wind_up(run: uint256):
    self.committed -= registry.runs[run].reserved - registry.runs[run].minted
    if self.funded_total[run] == 0:
        registry._burn(self._unspent(run))  # challenge fees, with no funder to go to
