"""A network for a ledger to follow: real contracts, real settlements and a real blob server, but no training."""

import copy
import threading
from contextlib import ExitStack, closing, contextmanager

import httpx
from eth_account import Account
from fastapi import Response
from sqlalchemy import select

from gradmint_cli.devnet.chain import ChainServer
from gradmint_cli.devnet.chain_rpc import EmbeddedChain
from gradmint_contracts import Allocation, Chain, Founder, Genesis, deploy
from gradmint_ledger.app import ledger_app
from gradmint_ledger.database import Database
from gradmint_ledger.indexer import Indexer
from gradmint_ledger.schema import checkpoints, metadata
from gradmint_network.blob_routes import blob_routes
from gradmint_network.blobs import BlobStore
from gradmint_network.server import make_app, serving
from gradmint_network.transport import Transport
from gradmint_protocol.chain import PayProof
from gradmint_protocol.hashing import derive
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import TOKEN
from support.deployment import CREATOR, OTHER, STAKE, WEALTH, signatures
from support.ports import wait_until
from support.rules import Game, make_spec

VALIDATORS = [Account.from_key(derive("validator", number)) for number in range(4)]
WALLETS = [Account.from_key(derive("wallet", 0, number)) for number in range(1, 7)]  # of a Game's first miners
EVERYONE = [account.address.lower() for account in (*VALIDATORS, *WALLETS, CREATOR, OTHER)]


def wallet_of(miner):
    return Account.from_key(miner.wallet_secret)


class Training:
    """A run that a Game plays, with every move also made on the chain."""

    def __init__(self, world, spec, escrow, emission):
        self.world, self.run = world, world.network.create_run(CREATOR, spec.hash(), spec.terms)
        self.game = Game(spec, funds=escrow + emission, run=self.run.id)
        world.store.put(spec.encode())
        world.trainings.append(self)
        self.run.fund(CREATOR, escrow * TOKEN)
        for validator in VALIDATORS[:3] if emission else []:
            self.run.approve(validator, emission * TOKEN)

    def miner(self, bond=0, grant=0, **options):
        miner = self.game.miner(bond, grant, **options)
        if bond:
            self.run.bond(wallet_of(miner), bond * TOKEN)
        if grant:
            self.run.grant(CREATOR, miner.wallet, grant * TOKEN)
        return miner

    def play(self, conduct=None, publish=True, orders=(), **changes):
        """Like a validator, it then keeps only the newest book. `orders` are added to the settlement's."""
        played, store = self.game.play(conduct), self.world.store
        if self.world.embedded:
            self.world.embedded.advance(60)  # or rounds would share a second, and have no speed
        if publish:
            self.publish(played)
        settlement = played.settled.settlement
        settlement = settlement.but(orders=(*settlement.orders, *orders), **changes)
        if played.seal:
            seal = (settlement.round, played.seal.hash())
            self.run.seal(CREATOR, *seal, [self.run.sign_seal(signer, *seal) for signer in VALIDATORS[:3]])
        self.run.settle(CREATOR, settlement, signatures(self.run, settlement, VALIDATORS[:3]))
        for earlier in self.game.rounds[-2:-1]:
            store.delete(earlier.settled.summary.book)
        return played

    def publish(self, played):
        for blob in played.settled.blobs:
            self.world.store.put(blob)

    def proof(self, wallet):
        leaves, tree = self.game.book.pay_leaves(), self.game.book.pay_tree()
        return next((PayProof(pay=p, proof=tree.proof(i)) for i, p in enumerate(leaves) if p.wallet == wallet), None)

    def verdicts(self):
        return [verdict for played in self.game.rounds for verdict in played.settled.verdicts.verdicts]

    @contextmanager
    def undone(self):
        """Afterwards the game is where it was, for a chain that has dropped the same rounds."""
        names = ("chain", "book", "commitments", "false_jobs", "_found", "_bondings", "_challenges")
        before = {name: copy.deepcopy(getattr(self.game, name)) for name in names} | {"rounds": self.game.rounds[:]}
        yield
        vars(self.game).update(before)
        self.publish(self.game.rounds[-1])


class World(ExitStack):
    """On the embedded chain, unless it is given another chain's URL and a way to post to it."""

    def __init__(self, folder, confirmations=0, rpc=None):
        super().__init__()
        self.store, self.trainings, self.embedded = BlobStore(folder / "blobs"), [], None
        self.app = make_app("validator")
        self.app.include_router(blob_routes(self.store, lambda _: None, folder / "uploads"))
        self.app.get("/v1/evidence/{name}")(lambda name: Response(f"evidence {name}"))
        self.validator_url = self.enter_context(serving(self.app))
        if rpc is None:
            self.embedded = EmbeddedChain(fund=EVERYONE)
            rpc = self.serve_rpc(self.embedded), self.embedded.post
        self.rpc_url, post = rpc
        genesis = Genesis(
            validators=[Founder(address=v.address, stake=STAKE, url=self.validator_url) for v in VALIDATORS],
            allocations=[Allocation(address=holder.address, amount=WEALTH) for holder in (CREATOR, OTHER, *WALLETS)],
            confirmations=confirmations,
        )
        self.network = deploy(Chain(post), CREATOR, genesis)
        self.invite = Invite(run=self.network.run(0).id, rpc_urls=[self.rpc_url])

    def serve_rpc(self, chain):
        """`chain` is anything with a `post`."""
        server = self.enter_context(ChainServer(chain))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.callback(server.shutdown)
        return server.url

    def train(self, spec=None, escrow=1000, emission=0):
        return Training(self, spec or make_spec(terms={"window_rounds": 2}, stint_jobs=2), escrow, emission)


class Ledger(ExitStack):
    """The indexer and its server, in this process."""

    def __init__(self, world, database, rpc_urls=()):
        super().__init__()
        self.world, self.database = world, self.enter_context(closing(Database(database)))
        transport = self.enter_context(Transport(allow_private=True))
        self.indexer = Indexer(self.database, transport, world.invite, rpc_urls, poll_s=0.05)
        self.url = self.enter_context(serving(ledger_app(self.database, world.invite, self.indexer.status)))
        self.http = self.enter_context(httpx.Client(base_url=self.url, trust_env=False, timeout=60))
        self.enter_context(self.indexer.running())

    def get(self, path, **query):
        return self.http.get("/v1" + path, params=query).raise_for_status().json()

    def every(self, path, limit=200, **query):
        pages = [self.get(path, limit=limit, **query)]
        while pages[-1]["next"]:
            pages.append(self.get(path, limit=limit, cursor=pages[-1]["next"], **query))
        return [item for page in pages for item in page["items"]]

    def catch_up(self, runs_behind=()):
        block = self.world.network.confirmed()
        wanted = (block, "0x" + self.world.network.chain.header(block).hash.hex())

        def is_there():
            assert not self.indexer.stopping.is_set()
            with self.database.reading() as connection:
                tip = connection.execute(select(checkpoints).order_by(checkpoints.c.block.desc())).first()
            status = self.indexer.status()
            is_read = tip and tip[:2] == wanted and status.indexed_block == block
            return is_read and (status.behind, status.runs_behind) == (bool(runs_behind), list(runs_behind))

        wait_until(is_there, "the ledger")
        return self

    def contents(self):
        """Every row but the checkpoints, which record when the ledger happened to look."""
        with self.database.reading() as connection:
            tables = (table for table in metadata.sorted_tables if table is not checkpoints)
            return {t.name: connection.execute(select(t).order_by(*t.primary_key)).all() for t in tables}
