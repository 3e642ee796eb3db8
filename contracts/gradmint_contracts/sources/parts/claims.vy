# pragma version 0.4.3
"""
@notice Pay, claimed with a Merkle proof. Released pay only grows, so a proof against any of the
        run's roots stays good. Retained pay can still be slashed, so it needs the closed run's last root.
"""

from . import registry
from . import signed

uses: registry
uses: signed

MAX_DEPTH: constant(uint256) = 32
CLAIM: constant(bytes32) = keccak256(
    "Claim(uint256 run,address wallet,uint256 released,uint256 retained,address to,uint256 nonce,uint256 deadline)"
)

struct PayLeaf:
    wallet: address
    released: uint256
    retained: uint256

event Claimed:
    run: indexed(uint256)
    wallet: indexed(address)
    to: address
    amount: uint256

settled_roots: HashMap[uint256, HashMap[bytes32, bool]]
claimed: HashMap[uint256, HashMap[address, uint256]]


@external
def claim(run: uint256, pay: PayLeaf, proof: DynArray[bytes32, MAX_DEPTH], to: address):
    assert msg.sender == pay.wallet or to == pay.wallet, "only the wallet may send its pay elsewhere"
    self._claim(run, pay, proof, to)


@external
def claim_for(
    run: uint256, pay: PayLeaf, proof: DynArray[bytes32, MAX_DEPTH], to: address, deadline: uint256, signature: Bytes[65]
):
    message: bytes32 = keccak256(abi_encode(CLAIM, run, pay, to, signed.nonces[run][pay.wallet], deadline))
    signed._spend(run, pay.wallet, message, deadline, signature)
    self._claim(run, pay, proof, to)


@external
@view
def claimable(run: uint256, pay: PayLeaf, proof: DynArray[bytes32, MAX_DEPTH]) -> uint256:
    return self._claimable(run, pay, proof)


@internal
@view
def _claimable(run: uint256, pay: PayLeaf, proof: DynArray[bytes32, MAX_DEPTH]) -> uint256:
    node: bytes32 = keccak256(keccak256(abi_encode(pay)))
    for sibling: bytes32 in proof:
        if convert(node, uint256) < convert(sibling, uint256):
            node = keccak256(concat(node, sibling))
        else:
            node = keccak256(concat(sibling, node))
    assert self.settled_roots[run][node], "the proof fits no settlement of this run"
    due: uint256 = pay.released
    if registry.runs[run].closed and node == registry.runs[run].pay_root:
        due += pay.retained
    due -= min(due, self.claimed[run][pay.wallet])
    # Whatever its leaves say, a run never pays out of other runs' tokens or anyone's bond.
    return min(due, registry.runs[run].pay_total - registry.runs[run].paid_out)


@internal
def _claim(run: uint256, pay: PayLeaf, proof: DynArray[bytes32, MAX_DEPTH], to: address):
    amount: uint256 = self._claimable(run, pay, proof)
    assert amount > 0, "nothing to claim"
    self.claimed[run][pay.wallet] += amount
    registry.runs[run].paid_out += amount
    registry._give(to, amount)
    log Claimed(run=run, wallet=pay.wallet, to=to, amount=amount)
