"""Pays the gas for wallets' bonds and claims, within limits that keep strangers from draining it."""

import threading
import time

from gradmint_contracts.signing import Relayed
from gradmint_protocol.errors import BadInput
from gradmint_protocol.units import format_tokens
from gradmint_validator.context import Context

SAME_WALLET_SECONDS = 3600
SAME_WALLET_RELAYS = 6


class Relay:
    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, threading.Lock()
        self._recent: list[tuple[float, str]] = []

    def send(self, relayed: Relayed) -> None:
        run, least = self._context.view.run, self._context.spec.pay.bond_per_size
        if relayed.amount is not None and relayed.amount < least:
            raise BadInput(f"only bonds of at least {format_tokens(least)} tokens are relayed; send this one yourself")
        with self._lock:
            now = time.monotonic()
            self._recent = [(at, wallet) for at, wallet in self._recent if now - at < SAME_WALLET_SECONDS]
            if sum(wallet == relayed.wallet for _, wallet in self._recent) >= SAME_WALLET_RELAYS:
                raise BadInput(f"a wallet gets {SAME_WALLET_RELAYS} relays an hour; wait, or send this one yourself")
            run.relay(self._context.account, relayed)
            self._recent.append((now, relayed.wallet))
