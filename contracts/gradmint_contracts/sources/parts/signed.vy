# pragma version 0.4.3
"""@notice EIP-712 signatures, and the nonces that let a wallet's signature work only once."""

DOMAIN: constant(bytes32) = keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
HALF_CURVE_ORDER: constant(uint256) = 57896044618658097711785492504343953926418782139537452191302581570759080747168

nonces: HashMap[uint256, HashMap[address, uint256]]


@internal
@view
def _digest(message: bytes32) -> bytes32:
    domain: bytes32 = keccak256(abi_encode(DOMAIN, keccak256("Gradmint"), keccak256("1"), chain.id, self))
    return keccak256(concat(b"\x19\x01", domain, message))


@internal
@pure
def _signer(digest: bytes32, signature: Bytes[65]) -> address:
    s: uint256 = extract32(signature, 32, output_type=uint256)
    v: uint256 = convert(slice(signature, 64, 1), uint256)
    signer: address = ecrecover(digest, v, extract32(signature, 0, output_type=uint256), s)
    # Each signature has a twin with the other s, which anyone can work out.
    assert signer != empty(address) and s <= HALF_CURVE_ORDER, "a signature is malformed"
    return signer


@internal
def _spend(run: uint256, wallet: address, message: bytes32, deadline: uint256, signature: Bytes[65]):
    """@dev The message must hold the wallet's current nonce in this run."""
    assert block.timestamp <= deadline, "the signature has expired"
    assert self._signer(self._digest(message), signature) == wallet, "the signature is not the wallet's, or was used"
    self.nonces[run][wallet] += 1
