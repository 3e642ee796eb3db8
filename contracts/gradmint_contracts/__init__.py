"""The Vyper contracts, their artifacts and a typed client."""

import sys

from gradmint_contracts.chain import Chain
from gradmint_contracts.genesis import Allocation, Founder, Genesis, deploy
from gradmint_contracts.network import Network
from gradmint_contracts.rpc import Reverted
from gradmint_contracts.run import Run
from gradmint_contracts.signing import Relayed
from gradmint_contracts.state import RunState

__all__ = ["Allocation", "Chain", "Founder", "Genesis", "Network", "Relayed", "Reverted", "Run", "RunState", "deploy"]

# web3 imports py_ecc, which raises the limit to 100,000. The C stack ends before that, so deeply nested JSON from any
# peer would crash the process instead of raising RecursionError. This is the depth that py-evm needs.
sys.setrecursionlimit(12 * 1024)
