"""One table's rows as the snapshot has them, beside the migrated table, so that one query can compare the two.

They are copied as text, which can be read whatever types the migration has dropped. In a query, `o` is an old
row and `n` a new one.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from .casts import comparable
from .catalog import Column, Connection, Table, as_the_application, attempt, one_row
from .lineage import Reach

Pair = tuple[Column, Column]

# Types whose text can be read back whatever the migration has dropped.
_READ_BACK = {"int2", "int4", "int8", "numeric", "float4", "float8", "money"}
_CHUNK_BYTES = 64 * 1024
REPLAYS_MAX = 200  # of the statements that wrote to one table or column


class Difference(NamedTuple):
    changed: int = 0
    lost: int = 0  # of those, the values that had content
    nulled: int = 0  # of those, the ones that are now NULL


def old_text(column: Column) -> str:
    return f'o.c{column.number} COLLATE "C"'


def new_text(column: Column) -> str:
    return f'n.{column.sql}::text COLLATE "C"'


def _text_lists(pairs: Sequence[Pair]) -> tuple[str, str]:
    return ", ".join(old_text(was) for was, _ in pairs), ", ".join(new_text(now) for _, now in pairs)


class OldRows:
    """It lives in a transaction of `migrated` that is rolled back. `key` is empty if rows can't be matched."""

    def __init__(
        self, migrated: Connection, reference: Connection, old: Table, new: Table | None, key: Sequence[Pair]
    ) -> None:
        self.connection = migrated
        self.keyed = bool(key)
        self.after = f"{new.rows_sql} n" if new else ""
        self.on = " AND ".join(f'o.c{was.number} = n.{now.sql}::text COLLATE "default"' for was, now in key)
        self._reference = reference
        self._old = old

    @cached_property
    def before(self) -> str:
        """Copied on first use, which must not be inside a savepoint."""
        columns = self._old.columns
        self.connection.execute(
            f"CREATE TEMP TABLE blackboard_before ({', '.join(f'c{each.number} text' for each in columns)})"
        )
        query = f"SELECT {', '.join(f'{each.sql}::text' for each in columns)} FROM {self._old.rows_sql}"
        with (
            self._reference.cursor().copy(f"COPY ({query}) TO STDOUT") as source,
            self.connection.cursor().copy("COPY pg_temp.blackboard_before FROM STDIN") as target,
        ):
            chunk = bytearray()
            for row in source:
                chunk += row
                if len(chunk) > _CHUNK_BYTES:
                    target.write(bytes(chunk))
                    chunk.clear()
            target.write(bytes(chunk))
        self.connection.execute("ANALYZE pg_temp.blackboard_before")
        return "pg_temp.blackboard_before o"

    @property
    def joined(self) -> str:
        return f"{self.before} JOIN {self.after} ON {self.on}"

    @cached_property
    def typed(self) -> str:
        """A query for the old rows under their old names and types, for the migration's own SQL to read."""
        return f"SELECT {self._typed_columns} FROM {self.before}"

    @cached_property
    def _typed_columns(self) -> str:
        known = "SELECT each FROM unnest(%s::text[]) each WHERE to_regtype(each) IS NOT NULL"
        types = {
            name for (name,) in self.connection.execute(known, [[each.type for each in self._old.columns]])
        }
        values = [
            f"o.c{each.number}::{each.type if each.type in types else 'text'} AS {each.sql}"
            for each in self._old.columns
        ]
        return ", ".join(values)

    def beyond(self, rows: str, reaches: Sequence[Reach]) -> int | None:
        """How many of `rows`, a query for `o.ctid`, none of these statements picked. None if that can't be told."""
        if not (self.keyed and all(each.repeatable for each in reaches)) or len(reaches) > REPLAYS_MAX:
            return None
        old = f"(SELECT o.ctid AS blackboard_row, {self._typed_columns} FROM {self.before})"
        with attempt(self.connection):
            self.connection.execute(f"CREATE TEMP TABLE blackboard_rows (place) AS {rows}")
            as_the_application(self.connection)
            picks = [f"SELECT blackboard_row FROM {old} {each.alias} WHERE {each.where}" for each in reaches]
            return self.count(f"({' EXCEPT '.join(['TABLE pg_temp.blackboard_rows', *picks])}) _")
        return None

    def count(self, rows: str) -> int:
        return int(one_row(self.connection, f"SELECT count(*) FROM {rows}")[0])

    def compare(self, pairs: Sequence[Pair]) -> tuple[int | None, list[Difference]]:
        """The rows that were found again, and each column's differences. A change of form alone is none."""
        matched, found = self._compare([(*pair, old_text(pair[0]), new_text(pair[1])) for pair in pairs])
        for at, (was, now) in enumerate(pairs):
            if found[at].changed and was.type != now.type:
                # After a USING expression, the old values need not be castable at all.
                with attempt(self.connection):
                    self.connection.execute("SET LOCAL timezone TO DEFAULT")
                    found[at] = self._compare([(was, now, *_as_values(was, now))])[1][0]
        return matched, found

    def _compare(
        self, values: Sequence[tuple[Column, Column, str, str]]
    ) -> tuple[int | None, list[Difference]]:
        if not self.keyed:
            return None, [Difference(*one_row(self.connection, self._bag_counts(*each))) for each in values]
        counts = [
            f"""ARRAY[count(*) FILTER (WHERE {old} IS DISTINCT FROM {new}),
                count(*) FILTER (WHERE {old} IS DISTINCT FROM {new} AND o.c{was.number} <> ''),
                count(*) FILTER (WHERE n.{now.sql}::text IS NULL AND o.c{was.number} <> '')]"""
            for was, now, old, new in values
        ]
        matched, *found = one_row(
            self.connection, f"SELECT {', '.join(['count(*)', *counts])} FROM {self.joined}"
        )
        return matched, [Difference(*each) for each in found]

    def _bag_counts(self, was: Column, now: Column, old_value: str, new_value: str) -> str:
        """With no key: the values that are missing, beyond those that went with deleted rows."""
        return f"""SELECT greatest(0, missing - gone), greatest(0, least(had, held) - gone), greatest(0,
            had - has - gone)
            FROM (SELECT count(*), count(nullif(v::text, '')) FROM (SELECT {old_value} FROM {self.before}
                  EXCEPT ALL SELECT {new_value} FROM {self.after}) _ (v)) a (missing, held),
            (SELECT count(*), count(nullif(o.c{was.number}, '')) FROM {self.before}) b (rows_before, had),
            (SELECT count(*), count(n.{now.sql}) FROM {self.after}) c (rows_after, has),
            greatest(0, rows_before - rows_after) gone"""

    def alike(self, pairs: Sequence[Pair], how: str = "INTERSECT ALL") -> int:
        """The old rows that are there, unchanged in all of these columns. Or with EXCEPT, those that are not."""
        olds, news = _text_lists(pairs)
        return self.count(f"(SELECT {olds} FROM {self.before} {how} SELECT {news} FROM {self.after}) _")

    def found_again(self, pairs: Sequence[Pair]) -> int:
        """The new rows that equal some old one."""
        olds, news = _text_lists(pairs)
        return self.count(
            f"{self.after} WHERE EXISTS (SELECT FROM {self.before} WHERE ROW({olds})::text = ROW({news})::text)"
        )

    def absent(self, was: Column, places: Sequence[tuple[Table, Column]], *, distinct: bool) -> int:
        """The old values that are in none of these columns."""
        source = f"FROM {self.before} WHERE o.c{was.number} <> ''"

        def count(values: Sequence[tuple[str, str]]) -> int:
            news = [
                f"SELECT {new} FROM {table.rows_sql} n"
                for (table, _), (_, new) in zip(places, values, strict=True)
            ]
            kept = f"{'EXCEPT' if distinct else 'EXCEPT ALL'} ({' UNION ALL '.join(news)})"
            return self.count(f"(SELECT {values[0][0]} {source} {kept}) _")

        found = count([(old_text(was), new_text(now)) for _, now in places])
        if found and was.type != places[0][1].type:
            with attempt(self.connection):
                self.connection.execute("SET LOCAL timezone TO DEFAULT")
                found = count([_as_values(was, now) for _, now in places])
        return found


def _as_values(was: Column, now: Column) -> tuple[str, str]:
    typed = f"::{was.holds}" if was.holds.removesuffix("[]") in _READ_BACK else ""
    old = f"o.c{was.number}{typed}"
    if was.holds == "timestamptz" and now.holds == "timestamp":
        old += "::timestamptz"
    cast = f'CAST({old} AS {now.type})::text COLLATE "C"', new_text(now)
    return comparable(old, was.holds, f"n.{now.sql}", now.holds) or cast
