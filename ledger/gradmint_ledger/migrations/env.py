"""Alembic runs this inside the transaction that Database opened for it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="ledger_version")
context.run_migrations()
