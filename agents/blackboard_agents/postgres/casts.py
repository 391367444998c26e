"""Tells whether a cast loses part of a value: it does if old and new differ in a type wide enough for both.

So 'abcdef' to 'abc', 1.25 to 1 and a timestamp to its date are losses, and '42' to 42 is not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .catalog import Connection, attempt, one_row, read_holds
from .script import decode, scan
from .syntax import (
    Tokens,
    after,
    before,
    is_column,
    keys,
    names,
    references,
    skip,
    split,
    starts,
    take_group,
    take_name,
    text,
    uncast,
)

_NUMBERS = {"int2", "int4", "int8", "numeric", "float4", "float8"}
_MOMENTS = {"date", "timestamp", "timestamptz"}
_EXAMPLE_CHARS_MAX = 200


# With one of these, a cast inside the expression may be guarded or meant.
_DELIBERATE = {"case", "round", "trunc", "floor", "ceil", "ceiling", "left", "substr", "substring"}


class Retyping(NamedTuple):
    """One ALTER COLUMN ... TYPE. The fields that end in _sql are as they were written."""

    table_sql: str
    column: str
    type_sql: str
    value: Tokens
    value_sql: str
    plain: bool  # it has no USING, or one that only casts the column


@dataclass(frozen=True)
class Cut:
    table: int
    column: int
    retyping: Retyping
    count: int
    example: str


def retypings(sql: bytes, tokens: Tokens) -> Iterator[Retyping]:
    if not starts(tokens, "alter", "table"):
        return
    table, actions = take_name(skip(before(tokens[2:], ";"), "if exists", "only"))
    for action in split(skip(actions, "*"), ","):
        rest = skip(action[1:], "column")
        change = skip(rest[1:], "set data")
        if table and starts(action, "alter") and starts(change, "type"):
            target, value = before(change[1:], "using", "collate"), after(change, "using") or rest[:1]
            plain = is_column(uncast(value)) and uncast(value)[-1].value == rest[0].value
            yield Retyping(text(sql, table), rest[0].value, text(sql, target), value, text(sql, value), plain)


def comparable(old: str, old_holds: str, new: str, new_holds: str) -> tuple[str, str] | None:
    """SQL for both values, equal if nothing was lost. None where a cast either keeps the value or fails."""
    source, target = old_holds.removesuffix("[]"), new_holds.removesuffix("[]")
    array = "[]" if old_holds != source and new_holds != target else ""
    if new_holds == "text":
        return f'rtrim({old}::text) COLLATE "C"', f'rtrim({new}::text) COLLATE "C"'
    if (source == "money" and target in _NUMBERS) or (source in _NUMBERS and target == "money"):
        return f"{old}::numeric{array}", f"{new}::numeric{array}"
    if source in _NUMBERS and new_holds == "bool":
        return f"{old}::numeric", f"{new}::int::numeric"
    if old_holds in ("int4", "int8") and new_holds == "bit":  # it keeps the rightmost bits
        bits = 32 if old_holds == "int4" else 64
        return old, f"substring({new} FROM length({new}) - {bits - 1})::{old_holds}"
    if old_holds == "float8" and new_holds in _NUMBERS - {"float8"}:
        # Past 15 digits a fraction is noise: 0.1 + 0.2 was meant as 0.3.
        meant = f"CASE WHEN {old} = trunc({old}) THEN {old}::text::numeric ELSE {old}::numeric END"
        return meant, f"{new}::text::numeric"
    if (source, target) == ("float4", "float8"):
        return f"{old}::float8{array}", new
    wide = _wide_type(source, target)
    return (f"{old}::text::{wide}{array}", f"{new}::text::{wide}{array}") if wide else None


def _wide_type(source: str, target: str) -> str | None:
    if target in _NUMBERS and source in {*_NUMBERS, "text", "json", "jsonb"}:
        return "numeric"
    if target in _MOMENTS and source in {*_MOMENTS, "text"}:
        return "timestamptz"
    if target in ("time", "timetz"):
        return "timetz" if source in ("time", "timetz", "text") else "text"
    if target == "interval" and source in ("interval", "text"):
        return "interval"
    if target == "cidr":
        return "inet"
    if target in ("bit", "varbit") and source in ("bit", "varbit", "text"):
        return "varbit"
    return "text" if target == "text" else None


def foresee(connection: Connection, retyping: Retyping) -> Cut | None:
    """Count what a change of type is about to lose, in the migration's own session. None if that can't be told."""
    with attempt(connection):
        connection.execute("SET LOCAL row_security = off; SET LOCAL extra_float_digits = 1")
        connection.execute("SET LOCAL statement_timeout = '1min'")
        place = connection.execute(
            "SELECT attrelid, attnum FROM pg_attribute WHERE attrelid = %s::regclass AND attname = %s",
            [retyping.table_sql, retyping.column],
        ).fetchone()
        if place:
            lost = count_cut(connection, retyping.table_sql, retyping.value_sql, retyping.type_sql)
            return Cut(place[0], place[1], retyping, *lost)
    return None


def count_cut(connection: Connection, rows: str, value: str, target: str) -> tuple[int, str]:
    """For how many of the rows a cast loses something as `value` is stored as `target`, and one example."""
    for inner, cast in _casts(value, target):
        # OFFSET keeps the expression from being worked out twice, with two results.
        source = f"(SELECT {inner} AS v FROM {rows} OFFSET 0) _"
        described = connection.execute(f"SELECT v, {cast} FROM {source} LIMIT 0").description or []
        types = [column.type_code for column in described]
        holds = read_holds(connection, types)
        if pair := comparable("v", holds[types[0]], cast, holds[types[1]]):
            lossy = f"FROM {source} WHERE {pair[0]} IS DISTINCT FROM {pair[1]}"
            if count := one_row(connection, f"SELECT count(*) {lossy}")[0]:
                values = one_row(connection, f"SELECT v::text, {cast}::text {lossy} LIMIT 1")
                return count, " became ".join(repr(each and each[:_EXAMPLE_CHARS_MAX]) for each in values)
    return 0, ""


def _casts(value: str, target: str) -> Iterator[tuple[str, str]]:
    """Each expression that is cast, and its cast, applied to `v`."""
    sql = value.encode()
    tokens = list(scan(sql))
    inner = uncast(tokens)
    if "nextval" in keys(tokens) or not list(references(inner)):
        return
    yield (
        text(sql, inner),
        f"CAST(({decode(sql[: inner[0].start])}v{decode(sql[inner[-1].end :])}) AS {target})",
    )
    for reference in () if names(inner) & _DELIBERATE else references(inner):
        name, rest = take_name(inner[reference.end + 1 :])
        if (
            starts(inner[reference.end :], "::")
            and name
            and name[-1].value not in ("date", "time", "timestamp")
        ):
            size = len(name) + len(rest) - len(take_group(rest)[1])
            if not starts(inner[reference.end + 1 + size :], "precision"):
                yield (
                    text(sql, inner[reference.start : reference.end]),
                    f"v{text(sql, inner[reference.end :][: size + 1])}",
                )
