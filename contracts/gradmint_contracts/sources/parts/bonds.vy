# pragma version 0.4.3
"""@notice Miners' bonds. While a run is open, only a settlement lets one out."""

from . import registry
from . import signed

uses: registry
uses: signed

BOND: constant(bytes32) = keccak256("Bond(uint256 run,address wallet,uint256 amount,uint256 nonce,uint256 deadline)")
UNBOND: constant(bytes32) = keccak256("Unbond(uint256 run,address wallet,uint256 nonce,uint256 deadline)")

struct Bond:
    own: uint256
    granted: uint256
    leaving: bool

event Bonded:
    run: indexed(uint256)
    wallet: indexed(address)
    own: uint256
    granted: uint256

event UnbondRequested:
    run: indexed(uint256)
    wallet: indexed(address)

event BondReleased:
    run: indexed(uint256)
    wallet: indexed(address)
    own: uint256
    granted: uint256

bonds: HashMap[uint256, HashMap[address, Bond]]


@external
def bond(run: uint256, amount: uint256):
    self._add(run, msg.sender, msg.sender, amount, 0)


@external
def bond_for(run: uint256, wallet: address, amount: uint256, deadline: uint256, signature: Bytes[65]):
    message: bytes32 = keccak256(abi_encode(BOND, run, wallet, amount, signed.nonces[run][wallet], deadline))
    signed._spend(run, wallet, message, deadline, signature)
    self._add(run, wallet, wallet, amount, 0)


@external
def grant(run: uint256, wallet: address, amount: uint256):
    """@notice Lend a bond. It is either burned or goes back to the creator, never to the wallet."""
    assert msg.sender == registry.runs[run].creator, "only the run's creator grants"
    self._add(run, msg.sender, wallet, 0, amount)


@external
def request_unbond(run: uint256):
    self._request(run, msg.sender)


@external
def request_unbond_for(run: uint256, wallet: address, deadline: uint256, signature: Bytes[65]):
    """@notice In a closed run there is no one left to ask, so this withdraws the bond."""
    message: bytes32 = keccak256(abi_encode(UNBOND, run, wallet, signed.nonces[run][wallet], deadline))
    signed._spend(run, wallet, message, deadline, signature)
    if registry.runs[run].closed:
        self._withdraw(run, wallet)
    else:
        self._request(run, wallet)


@external
def withdraw_bond(run: uint256, wallet: address):
    """@notice Once the run is closed, anyone may send a bond back to those who put it up."""
    registry._require_closed(run)
    self._withdraw(run, wallet)


@internal
def _withdraw(run: uint256, wallet: address):
    assert self.bonds[run][wallet].own + self.bonds[run][wallet].granted > 0, "no bond to withdraw"
    self._release(run, wallet, max_value(uint256), max_value(uint256))


@internal
def _add(run: uint256, payer: address, wallet: address, own: uint256, granted: uint256):
    registry._take(run, payer, own + granted)
    self.bonds[run][wallet].own += own
    self.bonds[run][wallet].granted += granted
    registry.runs[run].facts_block = block.number
    log Bonded(run=run, wallet=wallet, own=own, granted=granted)


@internal
def _request(run: uint256, wallet: address):
    # A wallet with no bond here may still have pay retained as bond, which only the validators know of.
    registry._require_open(run)
    self.bonds[run][wallet].leaving = True
    registry.runs[run].facts_block = block.number
    log UnbondRequested(run=run, wallet=wallet)


@internal
def _deduct(run: uint256, wallet: address, most_own: uint256, most_granted: uint256) -> (uint256, uint256):
    own: uint256 = min(most_own, self.bonds[run][wallet].own)
    granted: uint256 = min(most_granted, self.bonds[run][wallet].granted)
    self.bonds[run][wallet].own -= own
    self.bonds[run][wallet].granted -= granted
    return own, granted


@internal
def _release(run: uint256, wallet: address, most_own: uint256, most_granted: uint256):
    own: uint256 = 0
    granted: uint256 = 0
    own, granted = self._deduct(run, wallet, most_own, most_granted)
    self.bonds[run][wallet].leaving = False
    registry._give(wallet, own)
    registry._give(registry.runs[run].creator, granted)
    log BondReleased(run=run, wallet=wallet, own=own, granted=granted)
