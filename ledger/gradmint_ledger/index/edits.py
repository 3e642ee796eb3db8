"""Rows edited in memory and written at once. A blank row and a missing one are the same thing."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import Boolean, Connection, Table, bindparam, delete, select
from sqlalchemy.dialects import postgresql, sqlite

from gradmint_ledger.columns import Hex, Printable
from gradmint_protocol.errors import CheckFailed

Fields = dict[str, Any]
Key = tuple[Any, ...]
KEYS_AT_ONCE = 500


@cache
def _blanks(table: Table) -> Fields:
    return {
        column.name: ""
        if isinstance(column.type, Hex | Printable)
        else False
        if isinstance(column.type, Boolean)
        else 0
        for column in table.columns
    }


@cache
def _key_names(table: Table) -> list[str]:
    return [column.name for column in table.primary_key]


def blank(table: Table, key: Key) -> Fields:
    return _blanks(table) | dict(zip(_key_names(table), key, strict=True))


def key_of(table: Table, row: Fields) -> Key:
    return tuple(row[name] for name in _key_names(table))


def upsert(connection: Connection, table: Table, rows: Sequence[Fields]) -> None:
    if rows:
        insert = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
        changes = {column.name: insert.excluded[column.name] for column in table.columns if not column.primary_key}
        connection.execute(insert.on_conflict_do_update(index_elements=_key_names(table), set_=changes), rows)


def remove(connection: Connection, table: Table, keys: Sequence[Key]) -> None:
    if keys:
        statement = delete(table).where(*(column == bindparam(column.name) for column in table.primary_key))
        connection.execute(statement, [dict(zip(_key_names(table), key, strict=True)) for key in keys])


class Edits:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._rows: dict[Table, dict[Key, Fields]] = defaultdict(dict)
        self._before: dict[Table, dict[Key, Fields]] = defaultdict(dict)
        self._added: dict[Table, list[Fields]] = defaultdict(list)

    def load(self, table: Table, firsts: Sequence[Any], *rest: Any) -> None:
        """Reads the rows whose keys differ only in their first part, in few queries."""
        rows, before, (first, *others) = self._rows[table], self._before[table], table.primary_key
        firsts = [each for each in firsts if (each, *rest) not in rows]
        query = select(table).where(first.in_(bindparam("firsts")), *map(lambda a, b: a == b, others, rest))
        names = table.columns.keys()
        for start in range(0, len(firsts), KEYS_AT_ONCE):
            some = firsts[start : start + KEYS_AT_ONCE]
            result = self._connection.execute(query, {"firsts": some}).all()
            found = {row[0]: dict(zip(names, row, strict=True)) for row in result}
            for each in some:
                key = (each, *rest)
                before[key] = found.get(each) or blank(table, key)
                rows[key] = before[key].copy()

    def row(self, table: Table, *key: Any) -> Fields:
        if key not in self._rows[table]:
            self.load(table, key[:1], *key[1:])
        return self._rows[table][key]

    def count(self, table: Table, *key: Any, **changes: int) -> Fields:
        """Adds each change to its column."""
        row = self.row(table, *key)
        for name, change in changes.items():
            row[name] += change
            if row[name] < 0:
                raise CheckFailed(f"{name} in {table.name} would fall below zero for {key[0]}")
        return row

    def add(self, table: Table, **row: Any) -> None:
        self._added[table].append(row)

    def write(self) -> dict[str, list[Fields]]:
        """Gives each changed row as it was before, under its table's name."""
        for table, added in self._added.items():
            self._connection.execute(table.insert(), added)
        undo = {}
        for table, rows in self._rows.items():
            before = self._before[table]
            changed = {key: rows[key] for key in sorted(rows) if rows[key] != before[key]}
            undo[table.name] = [before[key] for key in changed]
            emptied = [key for key, row in changed.items() if row == blank(table, key)]
            remove(self._connection, table, emptied)
            for key in emptied:
                del changed[key]
            upsert(self._connection, table, list(changed.values()))
        return undo
