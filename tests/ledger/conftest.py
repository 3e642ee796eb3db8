import itertools
from types import SimpleNamespace

import pytest

from gradmint_protocol.chain import Order, OrderKind
from gradmint_protocol.hashing import digest
from gradmint_protocol.records import TOKEN
from support.deployment import CREATOR, OTHER
from support.ledger import VALIDATORS, Ledger, World, wallet_of
from support.postgres import postgres
from support.rules import Act, make_spec

NAME = '<script>alert(1)</script><img src=x> \x1b[2J\x9b\x00\u202e"&'


@pytest.fixture(scope="session")
def postgres_server():
    with postgres() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def new_database(request, tmp_path_factory):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_server").new_database
    folder, numbers = tmp_path_factory.mktemp("indexes"), itertools.count()
    return lambda: folder / f"{next(numbers)}.sqlite3"


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as world:
        yield world


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    """A run under way that has seen every kind of verdict, and a second whose spec nobody has. Tests only read it."""
    with World(tmp_path_factory.mktemp("story")) as world:
        spec = make_spec(terms={"window_rounds": 2}, stint_jobs=2).but(name=NAME)
        training = world.train(spec, escrow=3, emission=500)
        honest, cheat, flaky = training.miner(bond=50), training.miner(bond=40, grant=20), training.miner(bond=50)
        newcomer = training.miner()
        training.miner(beside=honest)
        for conduct in ({}, {flaky: Act.WITHHOLDS}, {newcomer: Act.TWICE}, {cheat: Act.CAUGHT}, {flaky: Act.ABSENT}):
            training.play(conduct)
        training.run.claim(wallet_of(honest), training.proof(honest.wallet))
        order = Order(kind=OrderKind.SLASH_VALIDATOR, account=VALIDATORS[3].address.lower(), reference=digest(b"pass"))
        training.play(orders=[order])
        training.play()
        world.network.token.transfer(wallet_of(honest), honest.wallet, 7)
        world.network.token.transfer(wallet_of(honest), OTHER.address, TOKEN)
        world.network.create_run(CREATOR, digest(b"never published"), spec.terms)
        world.network.stakes.set_url(VALIDATORS[3], "javascript:alert(1)//\x00\x1b<b>")
        yield SimpleNamespace(world=world, training=training, honest=honest, cheat=cheat, name=NAME)


@pytest.fixture(scope="session")
def ledger(story, new_database):
    with Ledger(story.world, new_database()) as ledger:
        yield ledger.catch_up()


@pytest.fixture(scope="session")
def site(story, tmp_path_factory):
    """The same, for tests that don't depend on the database."""
    with Ledger(story.world, tmp_path_factory.mktemp("site") / "index") as ledger:
        yield ledger.catch_up()
