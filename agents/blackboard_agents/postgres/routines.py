"""Finds stored functions that name something which the migration took away.

The server keeps a function's body as text, so no rename reaches it, and no DROP is refused for its sake. Each
query and expression in such a body is prepared, but not run, before and after. For a statement that the server
looks into only as it runs, such as TRUNCATE, the catalog says what its names stand for.
"""

from collections.abc import Iterator, Sequence, Set

from psycopg.pq import DiagnosticField

from .catalog import Connection, as_the_application, attempt
from .changes import TableChange
from .objects import Objects
from .report import Problem, clipped
from .script import scan
from .syntax import Tokens, before, enclosed, find, names, references, skip, split, starts, take_name, text

_BODIES = """
SELECT p.oid, prosrc, coalesce(proargnames, '{}'),
  (SELECT substr(each, 13) FROM unnest(proconfig) each WHERE each ~ '^search_path=')
FROM pg_proc p JOIN pg_language l ON l.oid = prolang
WHERE p.oid = ANY (%s::oid[]) AND lanname IN ('sql', 'plpgsql')"""
_REFERRERS = """
WITH emptied AS (SELECT to_regclass(name) FROM unnest(%s::text[]) name)
SELECT conrelid::regclass::text FROM pg_constraint
WHERE contype = 'f' AND conparentid = 0 AND confrelid IN (TABLE emptied) AND conrelid NOT IN (TABLE emptied)"""
# A column, a table, a function, a type, a schema, and an enum's label.
_NOT_THERE = ("42703", "42P01", "42883", "42704", "3F000", "22P02")
# A write that a view does not take.
_NOT_A_TABLE = ("42809", "55000", "0A000")
_RELKINDS = {"v": "a view", "m": "a materialized view", "S": "a sequence", "": "gone"}
_RELKINDS |= dict.fromkeys("rpf", "a table")
# The kinds of relation that each statement takes.
_TAKES = {
    "truncate": "rpf",
    "alter table": "rpf",
    "copy": "rpf",
    "lock": "rpv",
    "analyze": "rpfmv",
    "refresh materialized view": "m",
    **dict.fromkeys(["reindex table", "cluster"], "rpm"),
    **dict.fromkeys(["insert into", "update", "delete from", "merge into"], "rpfv"),
}
_VERBS = ("select", "insert", "update", "delete", "merge", "with", "perform", "call")
_BEFORE_A_NAME = (".", "::", "as", "from", "join", "into", "update", "only", "using")
_BEFORE_A_VALUE = ("return", "if", "elsif", "while", ":")
_BEFORE_A_STATEMENT = ("begin", "then", "else", "loop", "(", ")")


def find_broken(
    migrated: Connection,
    reference: Connection,
    changes: Sequence[TableChange],
    was: Objects,
    now: Objects,
) -> Iterator[Problem]:
    gone = set(_gone(changes, was, now))
    older = {(item.schema, item.name) for item in was.of(0) if item.kind == "function"}
    kept = [item.oid for item in now.of(0) if item.kind == "function" and (item.schema, item.name) in older]
    for oid, body, arguments, path in migrated.execute(_BODIES, [kept]).fetchall() if kept else ():
        sql = body.encode()
        if not (gone or "truncate" in body.lower()):
            continue
        tokens = list(scan(sql))
        if (tables := _in_the_way(migrated, sql, tokens, path)) and not _in_the_way(
            reference, sql, tokens, path
        ):
            yield Problem(
                "stop",
                f"BROKEN FUNCTION: {now.label(oid)} runs TRUNCATE on a table that {clipped(tables[0])} now has a "
                "foreign key to. Replace the function, or drop it.",
            )
        variables = {*arguments, *_declared(tokens)}
        for field in _lost_fields(tokens, variables, changes):
            yield Problem(
                "stop",
                f"BROKEN FUNCTION: {now.label(oid)} names {field}, whose column is gone. Replace it, or drop it.",
            )
        variables |= {"new", "old"}
        # In a function that is unchanged, a name that both a column and a variable had meant the column.
        if was.by_oid.get(oid) == now.by_oid[oid]:
            variables -= gone
        for query in (_without(variables, each) for each in _queries(sql, tokens, gone)):
            error = _error(migrated, query, path)
            # A temporary table is not there either, so the error must be new, and about a name that is gone.
            if any(name in error for name in gone) and error != _error(reference, query, path):
                yield Problem(
                    "stop",
                    f"BROKEN FUNCTION: {now.label(oid)} would now get: {clipped(error)}. Replace it, or drop it.",
                )
                break
        else:
            for verb, name in dict.fromkeys(_targets(sql, tokens, gone)):
                kind = _relkind(migrated, name, path)
                if kind not in {*_TAKES[verb]} and _relkind(reference, name, path) in {*_TAKES[verb]}:
                    yield Problem(
                        "stop",
                        f"BROKEN FUNCTION: {now.label(oid)} runs {verb.upper()} on {clipped(name)}, which is "
                        f"{'now ' if kind else ''}{_RELKINDS.get(kind, 'no table')}. Replace the function, or drop it.",
                    )


def _gone(changes: Sequence[TableChange], was: Objects, now: Objects) -> Iterator[str]:
    """Names and labels that may no longer mean what they did."""
    for change in changes:
        if change.old and change.new:
            yield from {each.name for each in change.old.columns} - {each.name for each in change.new.columns}
    there = {(item.oid, item.schema, item.name, item.shape) for item in now.of(0)}
    for item in was.of(0):
        if (item.oid, item.schema, item.name, item.shape) not in there:
            yield item.name
            if item.kind == "type":
                yield from (token.value for token in scan(item.shape.encode()) if token.kind == "string")


def _lost_fields(tokens: Tokens, variables: Set[str], changes: Sequence[TableChange]) -> Iterator[str]:
    """As `r.tier` after `FOR r IN SELECT * FROM accounts`, where nothing else in the body has that name."""
    said, found = names(tokens), list(references(tokens))
    had = {
        each.name
        for change in changes
        if change.old and change.old.name in said
        for each in change.old.columns
    }
    has = {
        each.name
        for change in changes
        if change.new and change.new.name in said
        for each in change.new.columns
    }
    lost = had - has - {each.column for each in found if each.table not in variables}
    yield from sorted({f"{each.table}.{each.column}" for each in found if each.column in lost})


def _declared(tokens: Tokens) -> Iterator[str]:
    for at, token in enumerate(tokens):
        if token.key == "declare":
            yield from (part[0].value for part in split(before(tokens[at + 1 :], "begin"), ";") if part)


def _without(variables: Set[str], query: str) -> str:
    """With NULL for each variable, since the server would stop at the first."""
    sql = query.encode()
    tokens, parts, end = list(scan(sql)), [], 0
    targets = range(find(tokens, ")")) if starts(tokens, "insert") else ()
    for at, token in enumerate(tokens[1:], 1):
        name, rest = take_name(tokens[at : at + 4])
        assigned = starts(rest, "=") and tokens[at - 1].key in ("set", ",")
        named = at in targets or assigned or tokens[at - 1].key in _BEFORE_A_NAME or starts(rest, "(")
        if name and token.value in variables and not named:
            parts += [sql[end : token.start], b"NULL"]
            end = name[-1].end
    return b"".join([*parts, sql[end:]]).decode()


def _queries(sql: bytes, tokens: Tokens, gone: Set[str]) -> Iterator[str]:
    for piece in split(tokens, ";"):
        at = 0
        while at < len(piece):
            word = piece[at].key
            rest = enclosed(piece[at:]) if word in (*_VERBS, *_BEFORE_A_VALUE) else ()
            if word in _VERBS:
                query = before(rest, "loop")
                at += len(query)
                if gone & {token.value for token in query}:
                    yield _as_sql(sql, query)
                continue
            at += 1
            value = before(skip(rest[1:], "=", "next"), "then", "loop") if word in _BEFORE_A_VALUE else ()
            if gone & {token.value for token in value}:
                yield f"select {text(sql, value)}"


def _statements(sql: bytes, tokens: Tokens) -> Iterator[tuple[str, list[Tokens], bytes]]:
    """Each statement's verb, the parts that start with what it acts on, and their source. A constant that is
    EXECUTEd is read too."""
    for piece in split(tokens, ";"):
        if starts(piece[-2:], "execute") and piece[-1].kind == "string":
            inner = piece[-1].value.encode()
            yield from _statements(inner, list(scan(inner)))
        for at in range(len(piece)):
            if at and piece[at - 1].key not in _BEFORE_A_STATEMENT:
                continue
            for verb in (each for each in _TAKES if starts(piece[at : at + 3], *each.split())):
                parts = split(skip(piece[at:], verb, "table", "concurrently", "verbose"), ",")
                listed = parts if parts[0] and verb in ("truncate", "lock", "analyze") else parts[:1]
                yield verb, [skip(part, "only") for part in listed], sql


def _targets(sql: bytes, tokens: Tokens, gone: Set[str]) -> Iterator[tuple[str, str]]:
    for verb, parts, source in _statements(sql, tokens):
        yield from ((verb, text(source, name)) for name, _ in map(take_name, parts) if gone & names(name))


def _in_the_way(connection: Connection, sql: bytes, tokens: Tokens, search_path: str | None) -> list[str]:
    """The tables whose foreign keys make a TRUNCATE in this body fail."""
    found: list[str] = []
    for verb, parts, source in _statements(sql, tokens):
        if verb == "truncate" and parts[-1] and parts[-1][-1].key != "cascade":
            tables = [text(source, name) for name, _ in map(take_name, parts) if name]
            with attempt(connection):
                _as_the_function(connection, search_path)
                found += (table for (table,) in connection.execute(_REFERRERS, [tables]))
    return found


def _as_sql(sql: bytes, query: Tokens) -> str:
    """Without what only PL/pgSQL has: PERFORM, and INTO a list of variables."""
    start = 2 if query[0].key in ("insert", "merge") else 1
    into = start + find(query[start:], "into")
    rest = take_name(skip(query[into + 1 :], "strict"))[1]
    while starts(rest, ","):
        rest = take_name(rest[1:])[1]
    if starts(query, "with") and starts(query[into - 1 :], "insert"):
        into, rest = len(query), ()
    verb = "select" if starts(query, "perform") else query[0].key
    return f"{verb} {text(sql, query[1:into])} {text(sql, rest)}"


def _as_the_function(connection: Connection, search_path: str | None) -> None:
    as_the_application(connection)
    if search_path is not None:
        connection.execute("SELECT set_config('search_path', %s, true)", [search_path])


def _relkind(connection: Connection, name: str, search_path: str | None) -> str:
    """Empty if there is no such relation."""
    with attempt(connection):
        _as_the_function(connection, search_path)
        for (kind,) in connection.execute("SELECT relkind FROM pg_class WHERE oid = to_regclass(%s)", [name]):
            return str(kind)
    return ""


def _error(connection: Connection, query: str, search_path: str | None) -> str:
    with connection.transaction(force_rollback=True):
        _as_the_function(connection, search_path)
        result = connection.pgconn.prepare(b"", query.encode())
        sqlstate, message = (
            (result.error_field(field) or b"").decode()
            for field in (DiagnosticField.SQLSTATE, DiagnosticField.MESSAGE_PRIMARY)
        )
    return message if sqlstate in (*_NOT_THERE, *_NOT_A_TABLE) else ""
