"""Finds an IF NOT EXISTS, or a block that does the same, that passed over an object with another definition.

The object is put out of the way, the statement is run as it was written, and the server's own account of the
two is compared. All of that is rolled back.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import psycopg
from psycopg.sql import Identifier

from . import catalog
from .catalog import Connection, Table
from .intent import Declaration, Intent
from .objects import Item, Objects
from .report import Problem, clipped

_NAME_BYTES_MAX = 63
_KINDS = (
    "table",
    "index",
    "column",
    "constraint",
    "type",
    "sequence",
    "view",
    "trigger",
    "policy",
    "statistics",
)
_PARTS = ("constraint", "NOT NULL", "default", "parent")
_NOT_FOUND = re.compile(r'relation "(.*)" does not exist, skipping')


class State(NamedTuple):
    tables: dict[int, Table]
    objects: Objects

    @classmethod
    def read(cls, connection: Connection) -> "State":
        return cls(catalog.read_tables(connection), Objects(connection))


def find_skipped(connection: Connection, before: State, after: State, intent: Intent) -> Iterator[Problem]:
    for declared in intent.declarations:
        declared = declared._replace(name=declared.name.encode()[:_NAME_BYTES_MAX].decode(errors="ignore"))
        found = _identity(after, declared) if declared.kind in _KINDS else None
        said = any(
            f'"{declared.name}"' in each and "already exists" in each
            for each in declared.command.step.reply.notices
        )
        if found is None or not (said or found == _identity(before, declared)):
            continue
        name = f"{declared.table}.{declared.name}" if declared.kind == "column" else declared.name
        opening = f"SKIPPED: {declared.command.step.place} did nothing, as the {declared.kind} {name} exists"
        try:
            wanted = _as_written(connection, after, declared, found)
        except psycopg.Error as error:
            if connection.broken:
                raise
            yield Problem(
                "stop",
                f"{opening}, and it does not run in its place: {clipped(error.diag.message_primary or '')}",
            )
            continue
        # Later statements may have brought it up to date, or moved it on.
        was, now = _definition(before, declared), _definition(after, declared)
        missing = wanted - was - now
        extra = {each for each in (was & now) - wanted if each[0] in ("column", "NOT NULL", "default")}
        extra = {each for each in extra if not _declared_later(intent, declared, each[1])}
        if missing or extra:
            sides = [
                f"{title} {clipped(', '.join(sorted(map(_words, side))))}"
                for title, side in (
                    ("It lacks", missing),
                    ("It has", extra or (now - wanted if declared.kind != "table" else set())),
                )
                if side
            ]
            yield Problem(
                "fail", f"{opening} with another definition. {'. '.join(sides)}. Use ALTER, or drop it first."
            )


def find_missed(after: State, intent: Intent) -> Iterator[Problem]:
    """An ALTER TABLE IF EXISTS that looked in the wrong schema."""
    for step in intent.altered_if_exists:
        for name in (found[1] for found in map(_NOT_FOUND.search, step.reply.notices) if found):
            for table in after.tables.values():
                if table.name == name and table.schema not in intent.lineage.search_path:
                    yield Problem(
                        "stop",
                        f"SKIPPED: {step.place} did nothing, as {table.sql} is not on the search_path.",
                    )


def _declared_later(intent: Intent, declared: Declaration, column: str) -> bool:
    added = (each for each in intent.declarations if each.kind == "column" and each.table == declared.name)
    return declared.kind == "table" and any(each.name == column for each in added)


def _table(state: State, declared: Declaration) -> Table | None:
    return next(
        (
            each
            for each in state.tables.values()
            if (each.schema, each.name) == (declared.schema, declared.table)
        ),
        None,
    )


def _item(state: State, declared: Declaration) -> Item | None:
    if declared.table:
        table = _table(state, declared)
        items = state.objects.of(table.oid) if table else []
        return next(
            (each for each in items if (each.kind, each.name) == (declared.kind, declared.name)), None
        )
    # These share their names, so an IF NOT EXISTS for one kind skips any other too.
    relations = ("table", "view", "index", "sequence")
    kinds = relations if declared.kind in relations else (declared.kind,)
    named = state.objects.named.get(declared.name, [])
    return next((each for each in named if each.kind in kinds and each.schema == declared.schema), None)


def _identity(state: State, declared: Declaration) -> tuple[int, int] | None:
    if declared.kind != "column":
        item = _item(state, declared)
        return (item.oid, 0) if item else None
    table = _table(state, declared)
    return (
        next(((table.oid, each.number) for each in table.columns if each.name == declared.name), None)
        if table
        else None
    )


def _as_written(
    connection: Connection, state: State, declared: Declaration, found: tuple[int, int]
) -> set[tuple[str, str, str]]:
    item = state.objects.by_oid[found[0]]
    name = Identifier(declared.name).as_string()
    table = _table(state, declared) or state.tables.get(item.owner)
    with connection.transaction(force_rollback=True):
        if table:  # so that nothing is built, or checked against its rows
            connection.execute("SAVEPOINT emptied")
            try:
                connection.execute(f"TRUNCATE {table.sql} CASCADE")
            except psycopg.Error:
                connection.execute("ROLLBACK TO emptied")
        whole = Identifier(declared.schema, declared.name).as_string()
        if table and declared.kind in ("column", "constraint"):
            connection.execute(f"ALTER TABLE {table.sql} DROP {declared.kind} {name} CASCADE")
        elif table and declared.table:
            connection.execute(f"DROP {declared.kind} {name} ON {table.sql}")
        elif item.kind in ("index", "view"):
            connection.execute(f"ALTER TABLE {whole} RENAME TO blackboard_aside")
        else:
            connection.execute(f"DROP {item.kind} {whole} CASCADE")
        catalog.as_the_application(connection)
        connection.execute("SELECT set_config('search_path', %s, true)", [declared.search_path])
        connection.execute(re.sub(r"(?i)^(create\s+(unique\s+)?index\s+)concurrently\b", r"\1", declared.sql))
        connection.execute(catalog.STEADY)
        return _definition(State.read(connection), declared)


def _definition(state: State, declared: Declaration) -> set[tuple[str, str, str]]:
    """Its parts, each as a kind, the column that it is about if any, and what it says."""
    item = None if declared.kind == "column" else _item(state, declared)
    table = (
        _table(state, declared) if declared.kind == "column" else state.tables.get(item.oid if item else 0)
    )
    if table is None:
        on = f" on {state.objects.label(item.owner)}" if item and item.kind == "index" else ""
        return {(item.kind, "", item.shape.removesuffix(" NOT VALID") + on)} if item else set()
    columns = {
        each.number: each for each in table.columns if declared.kind != "column" or each.name == declared.name
    }
    parts = {("column", each.name, each.type) for each in columns.values()}
    for each in state.objects.of(table.oid):
        if each.kind in (*_PARTS, "index") and (
            declared.kind != "column" or columns.keys() & set(each.columns)
        ):
            column = columns[each.columns[0]].name if each.kind in ("NOT NULL", "default") else ""
            shape = "serial" if each.shape.startswith("nextval(") else each.shape.removesuffix(" NOT VALID")
            parts.add(("constraint" if each.kind == "index" else each.kind, column, shape))
    return parts


def _words(part: tuple[str, str, str]) -> str:
    kind, column, shape = part
    return " ".join(filter(None, [column, "" if kind in ("column", "constraint") else kind, shape]))
