"""A deployed run with one validator, and miners that a script plays by hand."""

import os
import threading
from contextlib import contextmanager

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gradmint_cli.devnet.chain import ChainServer
from gradmint_cli.devnet.chain_rpc import EmbeddedChain
from gradmint_cli.devnet.layout import Layout, Options
from gradmint_cli.devnet.plan_run import plan_run
from gradmint_cli.devnet.setup import set_up
from gradmint_network.transport import Transport
from gradmint_protocol.hashing import digest
from gradmint_protocol.messages import Commitment, Ticket, delegate
from support.devnet import prose


def options(folder, changes):
    sets = tuple(f"{key}={value}" for key, value in changes.items())
    return Options(data=str(prose(folder / "text.txt")), miners=1, changes=sets)


@contextmanager
def deployed(folder, changes):
    """Gives the devnet's plan while its chain is served. Nothing else is started."""
    layout, chosen, servers = Layout(folder), options(folder, changes), []

    def start_chain(port, funded):
        servers.append(ChainServer(EmbeddedChain(layout.chain, funded), port))
        threading.Thread(target=servers[0].serve_forever, daemon=True).start()
        return servers[0].url

    with layout.planning():
        launch = plan_run(layout, chosen)
    with Transport(allow_private=True) as transport:
        plan = set_up(layout, chosen, launch, transport, start_chain)
    with servers[0]:
        try:
            yield plan
        finally:
            servers[0].shutdown()


class Hand:
    def __init__(self, run):
        self.run, self.key = run, Ed25519PrivateKey.generate()
        self.miner = self.key.public_key().public_bytes_raw()
        self.delegation = delegate(run, os.urandom(32), self.miner)

    def ticket(self, round, **fields):
        ticket = Ticket(
            run=self.run, round=round, serial=0, delegation=self.delegation, size=1, lanes=1, continues=False
        )
        return ticket.but(**fields).signed(self.key)

    def commit(self, job, update_bytes=2000):
        """A commitment to random bytes, and those bytes."""
        blobs = os.urandom(400), os.urandom(update_bytes)
        return Commitment(job=job, trace=digest(blobs[0]), update=digest(blobs[1])).signed(self.key), blobs
