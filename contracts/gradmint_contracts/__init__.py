"""The Vyper contracts, their artifacts and a typed client.

The names below are imported on first use, since web3 is slow to load and `units` does not need it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradmint_contracts.chain import Chain
    from gradmint_contracts.genesis import Allocation, Founder, Genesis, deploy
    from gradmint_contracts.network import Network
    from gradmint_contracts.rpc import Reverted
    from gradmint_contracts.run import Run
    from gradmint_contracts.signing import Relayed
    from gradmint_contracts.state import RunState

__all__ = ["Allocation", "Chain", "Founder", "Genesis", "Network", "Relayed", "Reverted", "Run", "RunState", "deploy"]
_MODULES = {
    "chain": ("Chain",),
    "genesis": ("Allocation", "Founder", "Genesis", "deploy"),
    "network": ("Network",),
    "rpc": ("Reverted",),
    "run": ("Run",),
    "signing": ("Relayed",),
    "state": ("RunState",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
