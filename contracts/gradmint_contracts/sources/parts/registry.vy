# pragma version 0.4.3
"""@notice The list of runs, and what the other parts of Runs share."""

from . import IToken

MAX_VALIDATORS: constant(uint256) = 64
MILLION: constant(uint256) = 10**6

interface IStakes:
    def token() -> address: view
    def validators() -> DynArray[address, MAX_VALIDATORS]: view
    def is_quorum(voters: DynArray[address, MAX_VALIDATORS]) -> bool: view
    def slash(validator: address) -> uint256: nonpayable

struct Terms:
    replay_factor: uint32
    replay_floor_ppm: uint32
    bounty_ppm: uint32
    window_rounds: uint32

struct Run:
    creator: address
    spec: bytes32
    terms: Terms
    created_block: uint256
    round: uint256  # the open one, which is also the number of settlements
    model: bytes32
    roster_root: bytes32
    verdicts_root: bytes32
    pay_root: bytes32
    pay_total: uint256
    paid_out: uint256  # of pay_total: claimed or burned
    escrow: uint256  # all ever put in by funders and as challenge fees
    reserved: uint256  # all ever reserved from the emission
    minted: uint256  # of reserved
    active_at: uint256  # the time of the last settlement, or of creation
    facts_block: uint256  # the last block with a bonding or a challenge, so that readers can tell a log is missing
    closed: bool

event RunCreated:
    run: indexed(uint256)
    creator: indexed(address)
    spec: bytes32

token: immutable(IToken)
stakes: immutable(IStakes)

run_count: public(uint256)
runs: HashMap[uint256, Run]


@deploy
def __init__(token_: IToken):
    assert staticcall token_.runs() == self, "the token names another Runs"
    token = token_
    stakes = IStakes(staticcall token_.stakes())
    assert staticcall stakes.token() == token_.address, "Stakes names another token"


@external
def create(spec: bytes32, terms: Terms) -> uint256:
    """
    @notice A cheat is replayed with probability replay_factor * pay / bond, and can win back the
            bounty by challenging itself. What it still expects to lose must be 1.5 times its pay.
    """
    bounty: uint256 = convert(terms.bounty_ppm, uint256)
    floor_ppm: uint256 = convert(terms.replay_floor_ppm, uint256)
    assert 2 * bounty <= MILLION, "the bounty is above one half"
    assert 2 * convert(terms.replay_factor, uint256) * (MILLION - bounty) >= 3 * MILLION, "skipping would pay: replay_factor * (1 - bounty) is below 1.5"
    assert floor_ppm > 0 and floor_ppm <= MILLION, "the replay floor must be above 0 and at most 1"
    assert terms.window_rounds >= 2, "the window is shorter than 2 rounds"
    run: uint256 = self.run_count
    self.run_count = run + 1
    self.runs[run].creator = msg.sender
    self.runs[run].spec = spec
    self.runs[run].terms = terms
    self.runs[run].created_block = block.number
    self.runs[run].active_at = block.timestamp
    log RunCreated(run=run, creator=msg.sender, spec=spec)
    return run


@internal
@view
def _require_exists(run: uint256):
    assert run < self.run_count, "no such run"


@internal
@view
def _require_open(run: uint256):
    self._require_exists(run)
    assert not self.runs[run].closed, "the run is closed"


@internal
@view
def _require_closed(run: uint256):
    assert self.runs[run].closed, "the run is not closed"


@internal
def _take(run: uint256, owner: address, amount: uint256):
    self._require_open(run)
    assert amount > 0, "the amount is zero"
    extcall token.collect(owner, amount)


@internal
def _give(receiver: address, amount: uint256):
    if amount > 0:
        extcall token.transfer(receiver, amount)


@internal
def _burn(amount: uint256):
    if amount > 0:
        extcall token.burn(amount)
