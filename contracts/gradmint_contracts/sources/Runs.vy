# pragma version 0.4.3
# pragma evm-version shanghai
"""
@title Training runs: their rounds, funds, bonds and pay
@notice The contract checks a quorum's signatures, not the training. A dishonest quorum can take a
        run's funds and bonds; it can't touch wallets or mint beyond the emission.
@dev The only contracts called are the token and Stakes, which call no others, so nothing can re-enter.
"""

from .parts import IToken
from .parts import bonds
from .parts import challenges
from .parts import claims
from .parts import funding
from .parts import registry
from .parts import signed

initializes: registry
initializes: signed
initializes: funding[registry := registry]
initializes: challenges[registry := registry]
initializes: bonds[registry := registry, signed := signed]
initializes: claims[registry := registry, signed := signed]

exports: (registry.__interface__, funding.__interface__, challenges.__interface__, bonds.__interface__, claims.__interface__)

MAX_ORDERS: constant(uint256) = 32
SLASH_MINER: constant(uint8) = 1
SLASH_VALIDATOR: constant(uint8) = 2
RELEASE_BOND: constant(uint8) = 3
CLOSE_CHALLENGE: constant(uint8) = 4

SEAL: constant(bytes32) = keccak256("Seal(uint256 run,uint256 round,bytes32 seal)")
ORDER: constant(bytes32) = keccak256(
    "Order(uint8 kind,address account,uint256 own,uint256 granted,uint256 retained,address beneficiary,uint256 bounty,bytes32 reference)"
)
SETTLEMENT: constant(bytes32) = keccak256(
    "Settlement(uint256 run,bytes32 seal,uint256 round,bytes32 summary,bytes32 model,bytes32 verdicts_root,bytes32 roster_root,bytes32 pay_root,uint256 pay_total,bool closes,Order[] orders)Order(uint8 kind,address account,uint256 own,uint256 granted,uint256 retained,address beneficiary,uint256 bounty,bytes32 reference)"
)

struct Order:
    kind: uint8
    account: address
    own: uint256
    granted: uint256
    retained: uint256
    beneficiary: address
    bounty: uint256
    reference: bytes32

struct Outcome:
    round: uint256
    summary: bytes32
    model: bytes32
    verdicts_root: bytes32
    roster_root: bytes32
    pay_root: bytes32
    pay_total: uint256
    closes: bool

struct Round:
    seal: bytes32
    summary: bytes32
    settled_block: uint256

struct Position:
    own: uint256
    granted: uint256
    leaving: bool
    claimed: uint256
    nonce: uint256
    funded: uint256

struct Config:
    token: address
    stakes: address
    confirmations: uint256
    dead_timeout_s: uint256
    first_block: uint256

event Sealed:
    run: indexed(uint256)
    round: uint256
    seal: bytes32

event Settled:
    run: indexed(uint256)
    round: uint256
    summary: bytes32
    model: bytes32
    verdicts_root: bytes32
    roster_root: bytes32
    pay_root: bytes32
    pay_total: uint256
    minted: uint256

event MinerSlashed:
    run: indexed(uint256)
    wallet: indexed(address)
    round: uint256
    evidence: bytes32
    own: uint256
    granted: uint256
    retained: uint256
    beneficiary: address
    bounty: uint256

event ValidatorSlashed:
    run: indexed(uint256)
    validator: indexed(address)
    round: uint256
    evidence: bytes32
    amount: uint256

event Closed:
    run: indexed(uint256)
    abandoned: bool

confirmations: immutable(uint256)
dead_timeout_s: immutable(uint256)

rounds: public(HashMap[uint256, HashMap[uint256, Round]])
last_settled_at: uint256


@deploy
def __init__(token: IToken, confirmations_: uint256, dead_timeout_s_: uint256):
    registry.__init__(token)
    confirmations = confirmations_
    dead_timeout_s = dead_timeout_s_
    self.last_settled_at = block.timestamp


@external
def seal(run: uint256, round: uint256, root: bytes32, signatures: DynArray[Bytes[65], registry.MAX_VALIDATORS]):
    self._require_round(run, round)
    assert self.rounds[run][round].seal == empty(bytes32), "the round is already sealed"
    assert root != empty(bytes32), "the seal is zero"
    self._require_quorum(keccak256(abi_encode(SEAL, run, round, root)), signatures)
    self.rounds[run][round].seal = root
    log Sealed(run=run, round=round, seal=root)


@external
def settle(
    run: uint256,
    outcome: Outcome,
    orders: DynArray[Order, MAX_ORDERS],
    signatures: DynArray[Bytes[65], registry.MAX_VALIDATORS],
):
    """@notice Orders move at most what is there, so no one can block a settlement by moving first."""
    self._require_round(run, outcome.round)
    root: bytes32 = self.rounds[run][outcome.round].seal
    assert root != empty(bytes32) or registry.runs[run].roster_root == empty(bytes32), "the round is not sealed"
    self._require_quorum(keccak256(abi_encode(SETTLEMENT, run, root, outcome, self._hash_orders(orders))), signatures)
    assert outcome.pay_total >= registry.runs[run].pay_total, "the pay total shrinks"
    self._record(run, outcome)

    # Pay is covered after the orders and burning comes last, so one settlement can spend
    # a challenge's fee and slash the pay that it vests.
    to_burn: uint256 = 0
    for order: Order in orders:
        to_burn += self._carry_out(run, outcome.round, order)
    minted: uint256 = funding._cover_pay(run)
    registry._burn(to_burn)

    log Settled(
        run=run,
        round=outcome.round,
        summary=outcome.summary,
        model=outcome.model,
        verdicts_root=outcome.verdicts_root,
        roster_root=outcome.roster_root,
        pay_root=outcome.pay_root,
        pay_total=outcome.pay_total,
        minted=minted,
    )
    if outcome.closes:
        self._close(run, False)


@external
def abandon(run: uint256):
    """@notice The way out of a dead network. Pay that had not vested is lost."""
    registry._require_open(run)
    assert block.timestamp >= registry.runs[run].active_at + dead_timeout_s, "the run has not been dead for long enough"
    self._close(run, True)


@external
@view
def is_dead() -> bool:
    return block.timestamp >= self.last_settled_at + dead_timeout_s


@external
@view
def config() -> Config:
    return Config(
        token=registry.token.address,
        stakes=registry.stakes.address,
        confirmations=confirmations,
        dead_timeout_s=dead_timeout_s,
        first_block=staticcall registry.token.first_block(),
    )


@external
@view
def state(run: uint256) -> (registry.Run, bytes32, Round):
    """@return The run, the open round's seal, and the last settled round."""
    registry._require_exists(run)
    round: uint256 = registry.runs[run].round
    # Before the first settlement the index wraps, to a round that is empty.
    return registry.runs[run], self.rounds[run][round].seal, self.rounds[run][unsafe_sub(round, 1)]


@external
@view
def position(run: uint256, wallet: address) -> Position:
    registry._require_exists(run)
    held: bonds.Bond = bonds.bonds[run][wallet]
    return Position(
        own=held.own,
        granted=held.granted,
        leaving=held.leaving,
        claimed=claims.claimed[run][wallet],
        nonce=signed.nonces[run][wallet],
        funded=funding.funded[run][wallet],
    )


@internal
@view
def _require_round(run: uint256, round: uint256):
    registry._require_open(run)
    assert round == registry.runs[run].round, "that round is not the open one"


@internal
@view
def _require_quorum(message: bytes32, signatures: DynArray[Bytes[65], registry.MAX_VALIDATORS]):
    digest: bytes32 = signed._digest(message)
    signers: DynArray[address, registry.MAX_VALIDATORS] = []
    previous: uint256 = 0
    for signature: Bytes[65] in signatures:
        signer: address = signed._signer(digest, signature)
        assert convert(signer, uint256) > previous, "signers must be distinct and in ascending order"
        previous = convert(signer, uint256)
        signers.append(signer)
    assert staticcall registry.stakes.is_quorum(signers), "the signers are not a quorum"


@internal
@pure
def _hash_orders(orders: DynArray[Order, MAX_ORDERS]) -> bytes32:
    hashes: DynArray[bytes32, MAX_ORDERS] = []
    for order: Order in orders:
        hashes.append(keccak256(abi_encode(ORDER, order)))
    # The encoding starts with the length, which EIP-712 leaves out.
    return keccak256(slice(abi_encode(hashes, ensure_tuple=False), 32, 32 * len(hashes)))


@internal
def _record(run: uint256, outcome: Outcome):
    self.rounds[run][outcome.round].summary = outcome.summary
    self.rounds[run][outcome.round].settled_block = block.number
    self.last_settled_at = block.timestamp
    claims.settled_roots[run][outcome.pay_root] = True
    registry.runs[run].round = outcome.round + 1
    registry.runs[run].model = outcome.model
    registry.runs[run].roster_root = outcome.roster_root
    registry.runs[run].verdicts_root = outcome.verdicts_root
    registry.runs[run].pay_root = outcome.pay_root
    registry.runs[run].pay_total = outcome.pay_total
    registry.runs[run].active_at = block.timestamp


@internal
def _carry_out(run: uint256, round: uint256, order: Order) -> uint256:
    """@return What is left for the caller to burn."""
    if order.kind == SLASH_MINER:
        return self._slash_miner(run, round, order)
    if order.kind == SLASH_VALIDATOR:
        amount: uint256 = extcall registry.stakes.slash(order.account)
        log ValidatorSlashed(run=run, validator=order.account, round=round, evidence=order.reference, amount=amount)
    elif order.kind == RELEASE_BOND:
        bonds._release(run, order.account, order.own, order.granted)
    else:
        assert order.kind == CLOSE_CHALLENGE, "unknown kind of order"
        challenges._close(run, convert(order.reference, uint256), order.own)
    return 0


@internal
def _slash_miner(run: uint256, round: uint256, order: Order) -> uint256:
    own: uint256 = 0
    granted: uint256 = 0
    own, granted = bonds._deduct(run, order.account, order.own, order.granted)
    retained: uint256 = min(order.retained, registry.runs[run].pay_total - registry.runs[run].paid_out)
    registry.runs[run].paid_out += retained
    bounty: uint256 = 0 if order.beneficiary == empty(address) else min(order.bounty, own)
    registry._give(order.beneficiary, bounty)
    log MinerSlashed(
        run=run,
        wallet=order.account,
        round=round,
        evidence=order.reference,
        own=own,
        granted=granted,
        retained=retained,
        beneficiary=order.beneficiary,
        bounty=bounty,
    )
    return own + granted + retained - bounty


@internal
def _close(run: uint256, abandoned: bool):
    registry.runs[run].closed = True
    funding._wind_up(run)
    log Closed(run=run, abandoned=abandoned)
