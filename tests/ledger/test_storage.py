from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from gradmint_ledger.database import Database
from gradmint_ledger.index.pay import GROUP_LEAVES, PayTree, proof_of, store_book
from gradmint_ledger.schema import balances, metadata, pay_leaves
from gradmint_protocol.book import Account, first_book
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import derive
from support.rules import RUN, make_spec


@pytest.fixture
def database(new_database):
    with closing(Database(new_database())) as database:
        yield database


def test_the_migrations_build_the_schema(database):
    with database.reading() as connection:
        options = {"version_table": "ledger_version", "compare_type": False}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []


def test_an_index_of_a_newer_program_is_left_alone(new_database):
    url = new_database()
    with closing(Database(url)) as database, database.writing() as connection:
        connection.exec_driver_sql("UPDATE ledger_version SET version_num = '9999'")
    with pytest.raises(BadInput, match="newer gradmint"):
        Database(url)


def test_amounts_of_any_size_are_exact_and_sort_as_numbers(database):
    amounts = [0, 1, 255, 256, 2**53 + 1, 2**63, 10**27 + 1, 2**256 - 1, 2**300]
    with database.writing() as connection:
        connection.execute(
            balances.insert(), [{"address": f"{-n % 99:040x}", "balance": a} for n, a in enumerate(amounts)]
        )
        assert connection.scalars(select(balances.c.balance).order_by(balances.c.balance)).all() == amounts


def test_a_read_sees_one_moment(database):
    with database.reading() as reader:
        assert reader.execute(select(balances)).all() == []
        with database.writing() as writer:
            writer.execute(balances.insert(), {"address": "0x" + "11" * 20, "balance": 1})
        assert reader.execute(select(balances)).all() == []


def test_proofs_from_groups_are_those_of_the_whole_tree_as_it_grows_and_shrinks(database):
    book = first_book(RUN, make_spec(), 1)
    for size in (1, GROUP_LEAVES, GROUP_LEAVES + 1, 4 * GROUP_LEAVES + 5, 2 * GROUP_LEAVES + 18, 0):
        book.accounts = {"0x" + derive("w", n)[:20].hex(): Account(released=size, retained=n) for n in range(size)}
        leaves, tree = book.pay_leaves(), book.pay_tree()
        with database.writing() as connection:
            store_book(connection, 0, size, size, PayTree.of(book))
            stored = connection.execute(select(pay_leaves).order_by(pay_leaves.c.wallet)).all()
            assert stored == [(pay.wallet, 0, pay.released, pay.retained) for pay in leaves]
            assert [proof_of(connection, 0, pay) for pay in leaves] == [tree.proof(n) for n in range(size)]
