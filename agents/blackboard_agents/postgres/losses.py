"""Judges one table's measured rows and values: which are gone, and whether the migration named them.

A statement excuses only the rows that it wrote, and only in the column and the copy that it wrote to. So a
deliberate loss can't hide another one. They are matched by key where its condition can be put to the old rows
again, and are counted in any case.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from .casts import count_cut
from .catalog import Column, Connection, Table, as_the_application, attempt, one_row
from .changes import ColumnChange, TableChange
from .commands import Command
from .indirect import IndirectWrites, words
from .lineage import Lineage, Origin, Reach, Slot, Write
from .old_rows import REPLAYS_MAX, Difference, OldRows, new_text, old_text
from .report import Problem, counted

_MAKES_KEYS = re.compile(r"nextval|uuid")
_SHORTENS = re.compile(
    r"\b(round|trunc|floor|ceil|ceiling|date_trunc|right|substr|substring|split_part)\s*\(", re.I
)
_SAY_SO = (
    "If that is meant, say so with an UPDATE first, or with a USING expression such as left() or round()."
)
_FOREIGN_KEYS = """SELECT conrelid, conkey, confrelid, confkey, confdeltype::text, confupdtype::text FROM pg_constraint
    WHERE contype = 'f' AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
      AND NOT EXISTS (SELECT FROM pg_class WHERE oid = confrelid AND relispartition AND conparentid <> 0)"""
_ATTRIBUTES = """SELECT attrelid, attnum, typname::text, quote_ident(attname) FROM pg_attribute
    JOIN pg_class c ON c.oid = attrelid JOIN pg_type t ON t.oid = reltype WHERE relkind = 'c' AND attisdropped = %s"""

Place = tuple[Table, Column, Slot]


@dataclass
class Database:
    """What is known of the whole database."""

    migrated: Connection
    reference: Connection
    tables: dict[int, Table]  # as they are now
    lineage: Lineage
    indirect: IndirectWrites
    counts_overwrites: bool  # whether it matters if an UPDATE loses anything

    @cached_property
    def written(self) -> list[Place]:
        places = [
            (table, each, self.lineage.slot_of(table, each))
            for table in self.tables.values()
            for each in table.columns
        ]
        return [place for place in places if place[2].writes]

    @cached_property
    def foreign_keys(self) -> list[tuple[int, list[int], int, list[int], str, str]]:
        """Those that act on their own table's rows, before or after."""
        found = [row for each in (self.reference, self.migrated) for row in each.execute(_FOREIGN_KEYS)]
        return [row for at, row in enumerate(found) if row not in found[:at]]

    def is_partition(self, table: Table) -> bool:
        return any(self.tables[parent].partitioned for parent in table.parents if parent in self.tables)

    def is_deleted_from(self, table: int, seen: frozenset[int] = frozenset()) -> bool:
        """By a DELETE, or by the foreign keys that one sets off. TRUNCATE sets off none."""
        relation = self.lineage.relations.get(table)
        if relation is None or table in seen:
            return False
        return any(
            not each.truncates
            for member in relation.family()
            for rows in member.holds.values()
            for each in rows
        ) or any(
            child == table and on_delete == "c" and self.is_deleted_from(parent, seen | {table})
            for child, _, parent, _, on_delete, _ in self.foreign_keys
        )

    def is_updated(self, origin: Origin, seen: frozenset[Origin] = frozenset()) -> bool:
        """By an UPDATE, or by the foreign keys that one sets off."""
        slot = self.lineage.slots.get(origin)
        return slot is not None and (
            any(not each.retype for each in slot.writes) or self.follows_update(origin, seen)
        )

    def follows_update(
        self, origin: Origin, seen: frozenset[Origin] = frozenset(), actions: str = "cnd"
    ) -> bool:
        return origin not in seen and any(
            child == origin[0] and own == origin[1] and self.is_updated((parent, other), seen | {origin})
            for child, columns, parent, parents, _, on_update in self.foreign_keys
            if on_update in actions
            for own, other in zip(columns, parents, strict=True)
        )


def foreseen_cuts(commands: Sequence[Command], tables: dict[int, Table]) -> Iterator[Problem]:
    """Casts that were counted just before they ran, unless the column is gone."""
    for step in {id(command.step): command.step for command in commands}.values():
        for cut in step.reply.cuts:
            table = tables.get(cut.table)
            for column in table.columns if table and cut.count else ():
                if table and column.number == cut.column:
                    problem = _cut(table, column, cut.count, cut.example, plain=cut.retyping.plain)
                    yield problem._replace(text=f"{problem.text}\n{step.quoted}")


def dropped_attributes(database: Database, before: dict[int, Table]) -> Iterator[Problem]:
    """ALTER TYPE ... DROP ATTRIBUTE takes part of every value of a composite type, and touches no table."""
    dropped = {row[:2] for row in database.migrated.execute(_ATTRIBUTES, [True])}
    had = database.reference.execute(_ATTRIBUTES, [False]).fetchall() if dropped else []
    for composite, attribute in (row[2:] for row in had if row[:2] in dropped):
        for table in (each for each in before.values() if not each.partitioned):
            for column in (each for each in table.columns if each.holds.removesuffix("[]") == composite):
                value = column.sql if column.holds == composite else f"unnest({column.sql})"
                query = f"SELECT count((v).{attribute}) FROM (SELECT {value} AS v FROM {table.rows_sql}) _"
                if count := one_row(database.reference, query)[0]:
                    what = f"attribute {attribute} dropped, with {counted(count, 'value')}"
                    yield Problem("loss", f"{table.label}.{column.sql}: {what}")


def unlinked_objects(database: Database) -> Iterator[Problem]:
    """Large objects are in no table of the user's."""
    query = "SELECT oid FROM pg_largeobject_metadata"
    if gone := {*database.reference.execute(query)} - {*database.migrated.execute(query)}:
        yield Problem("loss", f"{counted(len(gone), 'large object')} removed")


def _cut(table: Table, column: Column, count: int, example: str, *, plain: bool) -> Problem:
    """Whoever wrote more than a cast may have thought of it, so that is for a person."""
    harm = (
        "rounded"
        if column.holds.startswith(("int2", "int4", "int8", "numeric", "float", "money"))
        else "cut short"
    )
    return Problem(
        "fail" if plain else "stop",
        f"DATA LOST: {table.label}.{column.sql}: {counted(count, 'value')} {harm} by a cast, with no error. "
        f"{example and f'For one, {example}. '}{_SAY_SO}",
    )


def _is_counted(reach: Reach) -> bool:
    return reach.rows is not None and not reach.summed


def _uncounted(reaches: Sequence[Reach]) -> str:
    """The place of a statement whose rows are not known."""
    unknown = (each for each in reaches if not (_is_counted(each) or each.repeatable or each.everywhere))
    return next((each.step.place for each in unknown), "")


def _either(what: str, place: str, other: str) -> Problem:
    return Problem(
        "stop",
        f"DATA LOST: {what}, either by {place} or through {other}. The server does not say how many rows that "
        "statement wrote there. If it is all meant, use a plain UPDATE or DELETE of that table, outside any block.",
    )


class Losses:
    def __init__(self, database: Database, change: TableChange, rows: OldRows) -> None:
        assert change.old is not None
        self._database, self._lineage, self._change, self._rows = database, database.lineage, change, rows
        self._old = change.old
        self._all = change.before.rows
        source = database.lineage.relations[change.old.oid]
        self._source, self._target = (
            source,
            database.lineage.relation_of(change.new) if change.new else source,
        )
        self._copied = change.old.oid in self._target.holds
        self._deletions = (self._target if self._copied else source).holds[change.old.oid]
        self._rebuilt = change.replaced or self._target.refilled

    def find(self) -> Iterator[Problem]:
        change, new = self._change, self._change.new
        if new is None:
            yield from self._dropped_table()
            return
        # A partition answers for its own rows, unless its table was made again.
        if self._old.partitioned and not change.replaced:
            return
        problems = [*self._missing_rows(new), *self._repeated_rows(new)]
        yield from problems
        if change.replaced and (
            any(each.level == "stop" for each in problems) or (self._all and not change.after.rows)
        ):
            return
        for pair in change.columns:
            if pair.old and pair.new:
                yield from self._kept_column(new, pair, pair.old, pair.new)
            elif pair.old and not (
                change.aside and (self._old.oid, pair.old.number) in self._lineage.dropped_columns
            ):
                yield from self._dropped_column(new, pair.old)

    def _size(self, reach: Reach, unknown: int, *, estimate: bool = False) -> int:
        """The rows that a statement wrote: as the server said, or else as its condition picks from the old rows.

        `unknown` is for when that can't be told: all rows where it has nothing to hide, and none where it may.
        """
        if reach.rows is not None:
            return reach.rows
        if reach.maybe and not unknown:
            return 0
        if reach.everywhere:
            return self._all
        said = words(reach.where)
        # A subquery would read the table as it is now, and so pick whatever rows it has lost.
        circular = not unknown and said & {"select", "table"} and words(self._old.name) <= said
        # With a LIMIT, it is one batch of a loop.
        if reach.where and not circular and (not unknown or (estimate and "limit" not in said)):
            typed = self._rows.typed
            with attempt(self._rows.connection):
                as_the_application(self._rows.connection)
                return self._rows.count(f"({typed}) {reach.alias} WHERE {reach.where}")
        return unknown

    def _certain_size(self, reach: Reach) -> int:
        """For when something else may have written too."""
        if _is_counted(reach):
            return self._size(reach, 0)
        return self._size(reach._replace(rows=None), 0) if reach.repeatable or reach.everywhere else 0

    @cached_property
    def _other_remover(self) -> str:
        if all(map(_is_counted, self._deletions)):
            return ""
        rewritten = self._change.new is not None and self._change.new.file != self._old.file
        return self._database.indirect.remover(self._old, rewritten=rewritten and not self._rebuilt)

    def _other_updater(self, was: Column) -> str:
        writes = self._lineage.slots[self._old.oid, was.number].writes
        if was.name in self._source.adjusted or all(
            each.retype or _is_counted(each.reach) for each in writes
        ):
            return ""
        return self._database.indirect.updater(self._old, was.name)

    @cached_property
    def _deleted(self) -> int:
        if self._other_remover:
            return sum(map(self._certain_size, self._deletions))
        return sum(self._size(each, 0 if self._rebuilt else self._all) for each in self._deletions)

    @cached_property
    def _has_triggers(self) -> bool:
        query = f"SELECT FROM pg_trigger WHERE tgrelid = {self._old.oid} AND NOT tgisinternal"
        return bool(self._rows.connection.execute(query).rowcount)

    def _had(self, column: Column) -> int:
        return self._all - self._change.before.columns[column.number].nulls

    # Rows

    def _missing_rows(self, new: Table) -> Iterator[Problem]:
        change, gone = self._change, self._gone()
        if not gone:
            return
        unnamed = self._unnamed_rows(gone)
        if unnamed <= 0:
            if not change.aside:
                yield Problem("loss", f"{new.label}: {counted(gone, 'row')} deleted")
        elif self._rebuilt:
            how = (
                f"was swapped for a new table, as the old one became {change.aside.label}"
                if change.aside
                else ""
            )
            how = how or ("was dropped and made again" if change.replaced else "was emptied and filled again")
            part = "" if unnamed == self._all else f"{unnamed} of "
            yield Problem(
                "stop",
                f"DATA LOST: {new.label} {how}, without {part}its {counted(self._all, 'row')}. "
                "Copy them over, or DELETE them first if that is meant.",
            )
        elif unsure := self._other_remover and _uncounted(self._deletions):
            what = f"{new.label} lost {counted(unnamed, 'row')}"
            yield _either(what, unsure, self._other_remover)
        else:
            cause = (
                "TRUNCATE ... CASCADE"
                if new.file != self._old.file
                else "a trigger, a rule, a function or a foreign key"
            )
            yield Problem(
                "stop",
                f"DATA LOST: {new.label} lost {counted(unnamed, 'row')} that no statement names, as happens through "
                f"{cause}. Keep them, or DELETE them by name if that is meant.",
            )

    def _unnamed_rows(self, gone: int) -> int:
        rows, unnamed = self._rows, gone - self._deleted
        if all(each.rows is not None for each in self._deletions):
            # A row that was deleted and put back leaves no excuse over for another.
            expected = self._all + self._target.added.get(self._old.oid, 0) - self._deleted
            unnamed = max(unnamed, min(gone, expected - self._change.after.rows))
        orphans = self._orphans("c")
        if unnamed > 0 and orphans:
            unnamed -= rows.count(f"({orphans}) _")
        may_have_moved = self._old.parents and any(slot.writes for slot in self._source.slots.values())
        if unnamed > 0 or may_have_moved or not (rows.keyed and self._deletions):
            return unnamed
        missing = (
            f"SELECT o.ctid FROM {rows.before} WHERE NOT EXISTS (SELECT FROM {rows.after} WHERE {rows.on})"
        )
        return self._beyond(f"{missing} EXCEPT ({orphans})" if orphans else missing, self._deletions)

    def _beyond(self, rows: str, reaches: Sequence[Reach]) -> int:
        """A foreign key or a trigger may have changed what a condition reads, and then only counts tell."""
        stirred = any(
            self._database.follows_update((self._old.oid, each.number)) for each in self._old.columns
        )
        nulled = self._orphans("nd")
        return 0 if stirred or nulled or self._source.adjusted else self._rows.beyond(rows, reaches) or 0

    def _repeated_rows(self, new: Table) -> Iterator[Problem]:
        """As a join gives, where it matches more than once."""
        change, rows = self._change, self._rows
        pairs = [(was, now) for _, was, now in change.kept]
        if not (self._rebuilt and pairs and change.after.rows > self._all - change.rows_gone):
            return
        if rows.keyed:
            extra = rows.count(rows.joined) - (change.rows_matched or 0)
        else:
            extra = rows.found_again(pairs) - self._all
        # A new column may tell them apart, as when a list becomes one row for each of its items.
        if extra > 0 and len(pairs) == len(new.columns):
            yield Problem(
                "stop", f"ROWS REPEATED: {new.label} was filled again, with {counted(extra, 'row')} too many."
            )

    def _gone(self) -> int:
        change, rows = self._change, self._rows
        if not (self._all and change.after.rows):
            return 0 if self._moved() else self._all
        pairs = [(was, now) for _, was, now in change.kept]
        changed = any(pair.difference.changed for pair in change.columns)
        if change.replaced and not self._copied and (changed or not rows.keyed):
            # Nothing says that these are the old rows, so a key that is the same may be a coincidence.
            values = [(was, now) for was, now in pairs if was.number not in self._old.key] or pairs
            return self._all - (rows.alike(values) if values else 0)
        if self._rebuilt and not rows.keyed and pairs and all(was.type == now.type for was, now in pairs):
            if change.rows_gone and not rows.alike(pairs, "EXCEPT") and self._merges():
                self._deleted = change.rows_gone  # by DISTINCT, and only repeats
            elif not changed and not change.rows_gone:
                # Every column has its values, but they may be in other rows.
                return self._all - rows.alike(pairs)
        return 0 if change.rows_gone and self._moved() else change.rows_gone

    def _merges(self) -> bool:
        return any(write.merges for slot in self._target.slots.values() for write in slot.writes)

    def _moved(self) -> bool:
        """An UPDATE of the partition key moves rows to another partition, and so may a refill."""
        root = self._old
        while root.parents and root.parents[0] in self._database.tables:
            root = self._database.tables[root.parents[0]]
        updated = any(not write.retype for slot in self._source.slots.values() for write in slot.writes)
        updated |= self._source.refilled
        if root is self._old or not (root.partitioned and updated) or root.oid not in self._lineage.relations:
            return False
        was = self._lineage.relations[root.oid].table
        assert was is not None
        before = one_row(self._database.reference, f"SELECT count(*) FROM {was.sql}")[0]
        return bool(self._rows.count(root.sql) >= before)

    def _orphans(self, actions: str, column: Column | None = None) -> str:
        """A query for the old rows whose parent was deleted by name, if a foreign key acts in one of these ways."""
        tests = []
        for child, columns, parent_oid, parents, on_delete, _ in self._database.foreign_keys:
            parent = self._database.tables.get(parent_oid)
            if (
                child != self._old.oid
                or on_delete not in actions
                or (column and column.number not in columns)
            ):
                continue
            names = {each.number: each.sql for each in parent.columns} if parent else {}
            known = {each.number for each in self._old.columns} >= {*columns} and names.keys() >= {*parents}
            if parent and known and self._database.is_deleted_from(parent_oid):
                olds = ", ".join(f"o.c{number}" for number in columns)
                news = ", ".join(f'p.{names[number]}::text COLLATE "default"' for number in parents)
                absent = f"NOT EXISTS (SELECT FROM {parent.rows_sql} p WHERE ({news}) = ({olds}))"
                tests.append(
                    f"SELECT o.ctid FROM {self._rows.before} WHERE ROW({olds}) IS NOT NULL AND {absent}"
                )
        return " UNION ".join(tests)

    # Values

    def _kept_column(self, new: Table, pair: ColumnChange, was: Column, now: Column) -> Iterator[Problem]:
        difference, origin = pair.difference, (self._old.oid, was.number)
        if not difference.lost or (was.generated and (now.generated or not pair.replaced)):
            return
        slot, label = self._lineage.slot_of(new, now), f"{new.label}.{now.sql}"
        if not pair.replaced:
            unnamed, cuts = self._in_place(new, was, now, slot, difference)
            yield from cuts
            reaches = [write.reach for write in slot.writes if not write.retype]
            if unnamed and (other := self._other_updater(was)) and (unsure := _uncounted(reaches)):
                yield _either(f"{label}: {counted(unnamed, 'value')} changed", unsure, other)
            elif unnamed:
                harm = "set to NULL" if unnamed == difference.nulled else "changed"
                cause = "that no statement names, as happens through a trigger, a rule or a function"
                if harm != "changed" and slot.writes:
                    cause = "by a lookup or a CASE that found nothing"
                yield Problem(
                    "stop",
                    f"DATA LOST: {label}: {counted(unnamed, 'value')} {harm} {cause}. "
                    "Keep them, or UPDATE them by name if that is meant.",
                )
            elif not cuts and self._forgets(was, now, slot, difference):
                yield Problem("loss", f"{label}: {counted(difference.lost, 'value')} overwritten")
            return
        makers = [now.default, *(write.value for write in slot.writes)]
        new_keys = was.type != now.type and any(map(_MAKES_KEYS.search, makers))
        if (new.oid, now.number) in self._lineage.slots and not self._change.replaced:
            # An older column takes its name, which an earlier migration may have filled.
            unnamed = self._unexplained(was, now, slot, Difference(0, 0, difference.nulled))
        elif origin not in slot.carries and new_keys and not self._change.replaced:
            unnamed = 0  # a key gives way to a generated one of another type
        else:
            unnamed = self._unexplained(was, now, slot, difference)
        if swapped := self._swapped_with(was, now):
            yield Problem(
                "stop",
                f"DATA LOST: {label} now holds the values of {swapped.sql}, in place of "
                f"{counted(difference.lost, 'value')} of its own. Name the columns on both sides of the copy.",
            )
        elif unnamed:
            where = (
                f"they stayed in {pair.aside.sql}" if pair.aside else "the column that held them was dropped"
            )
            where = "the new table did not get them" if self._change.replaced else where
            yield Problem(
                "stop",
                f"DATA LOST: {label} still exists by name, but has lost {counted(unnamed, 'value')}: {where}. "
                "Copy them over, or UPDATE them to NULL first if that is meant.",
            )
        elif cuts := list(self._cut_in_copy(new, was, now, slot)):
            yield from cuts
        elif not (pair.aside or self._change.aside) and self._forgets(was, now, slot, difference):
            yield Problem("loss", f"{label}: {counted(difference.lost, 'value')} overwritten")

    def _in_place(
        self, new: Table, was: Column, now: Column, slot: Slot, difference: Difference
    ) -> tuple[int, list[Problem]]:
        """The column is the one that it was. What no statement accounts for, and what casts cut unseen."""
        if self._database.follows_update((self._old.oid, was.number)):
            return 0, []
        retypes = [write for write in slot.writes if write.retype]
        unseen = [
            write
            for write in retypes
            if not any(cut.retyping.value_sql == write.value for cut in write.reach.step.reply.cuts)
        ]
        cuts = self._replayed_cuts(new, was, now, slot, unseen) if unseen else []
        unnamed = self._unexplained(was, now, slot, difference)
        if unnamed and (orphans := self._orphans("nd", was)):
            unnamed = max(0, unnamed - self._rows.count(f"({orphans}) _"))
        elif not unnamed and slot.writes and self._rows.keyed and not self._rebuilt:
            unnamed = self._changed_elsewhere(was, now, slot)
        if not (retypes and unnamed) or (difference.nulled and not all(write.verbatim for write in retypes)):
            return unnamed, cuts or []
        # These differ by the time zone of the migration's session, which is no loss.
        if {was.holds, now.holds} == {"timestamp", "timestamptz"} and not difference.nulled:
            return 0, cuts or []
        if cuts is None:
            return 0, [_cut(new, now, unnamed, "", plain=True)]
        foreseen = any(cut.count for write in retypes for cut in write.reach.step.reply.cuts)
        return 0 if cuts or foreseen else unnamed, cuts

    def _changed_elsewhere(self, was: Column, now: Column, slot: Slot) -> int:
        """The values that changed in other rows than those that statements picked."""
        old, reaches = old_text(was), [write.reach for write in slot.writes]
        changed = f"SELECT o.ctid FROM {self._rows.joined} WHERE {old} <> '' AND {old} IS DISTINCT FROM {new_text(now)}"
        return self._beyond(changed, [*reaches, *(self._deletions if self._target.inserted else ())])

    def _replayed_cuts(
        self, new: Table, was: Column, now: Column, slot: Slot, unseen: Sequence[Write]
    ) -> list[Problem] | None:
        """Changes of type that could not be examined as they ran, done again on the old rows. None if they can't be."""
        connection, typed, table = self._rows.connection, self._rows.typed, "pg_temp.blackboard_again"
        reaches = [*(write.reach for write in slot.writes), *(() if self._rows.keyed else self._deletions)]
        if len(reaches) > REPLAYS_MAX or not all(each.where or each.everywhere for each in reaches):
            return None
        if self._rows.keyed:
            typed += f" WHERE EXISTS (SELECT FROM {self._rows.after} WHERE {self._rows.on})"
        with attempt(connection):
            connection.execute(f"CREATE TABLE {table} AS {typed}")
            as_the_application(connection)
            for each in () if self._rows.keyed else self._deletions:
                connection.execute(f"DELETE FROM {table} {each.alias} WHERE {each.where or True}")
            for write in slot.writes:
                count, example = (
                    count_cut(connection, table, write.value, write.retype) if write in unseen else (0, "")
                )
                if count:
                    return [_cut(new, now, count, example, plain=write.verbatim)]
                reach = write.reach
                connection.execute(
                    f"ALTER TABLE {table} ALTER {was.sql} TYPE {write.retype} USING {write.value}"
                    if write.retype
                    else f"UPDATE {table} {reach.alias} SET {was.sql} = {write.value} WHERE {reach.where or True}"
                )
            return []
        return None

    def _unexplained(self, was: Column, now: Column, slot: Slot, difference: Difference) -> int:
        """The old values that are not in `now`, beyond those that statements chose to change."""
        origin = (self._old.oid, was.number)
        own = slot is self._lineage.slots[origin]
        writes = [write for write in slot.writes if origin in write.reads | write.tests | write.over]
        if not writes and not own:  # nothing was copied, so only what was overwritten first is accounted for
            writes = [write for write in self._lineage.slots[origin].writes if origin not in write.reads]
        changed = nulled = self._deleted if self._target.inserted and not self._rebuilt else 0
        contested = (own and self._rebuilt) or self._other_updater(was)
        for write in writes:
            computes = origin in write.reads
            # In its own column, a value that is cast or comes from another row is no copy.
            restates = (
                own and not write.retype and (write.joins or write.misses or re.search(r"::|\(", write.value))
            )
            if (write.fills and not computes) or (write.verbatim and computes and not restates):
                continue
            if contested:
                size = self._certain_size(write.reach)
            else:
                unknown = self._all if own or computes else 0
                size = self._size(write.reach, unknown, estimate=own and self._has_triggers)
            # As in SET done = true WHERE state = 'done', where the default is for the other rows.
            changed += size if computes or origin in write.over or not size else self._all
            may_null = origin in write.over and not (write.misses or (own and write.constant))
            nulled += size if write.nulls or may_null else 0
        found = max(0, difference.lost - changed, difference.nulled - nulled)
        return found if own or not difference.lost else max(found, self._backfilled(was, now, slot))

    def _backfilled(self, was: Column, now: Column, slot: Slot) -> int:
        """The values that a copy missed, and whose places a default or a later UPDATE filled."""
        origin, rows = (self._old.oid, was.number), self._rows
        copies = [write for write in slot.writes if origin in write.reads and origin not in write.over]
        fillers = [
            write for write in slot.writes if write.constant and origin not in write.tests - write.over
        ]
        whole = any(write.reach.everywhere or (write.reach.rows or 0) >= self._all for write in copies)
        values = [write.value for write in fillers if write.fills or not (whole or origin in write.over)]
        values += [now.default] if now.default and "(" not in now.default and not whole else []
        if not (copies and values):
            return 0
        listed = ", ".join(f"CAST(({value}) AS {now.type})::text" for value in values)
        old, new, before = old_text(was), new_text(now), rows.before
        with attempt(rows.connection):
            if rows.keyed:
                found = rows.count(
                    f"{rows.joined} WHERE {old} <> '' AND {old} <> {new} AND {new} IN ({listed})"
                )
            else:
                found = rows.count(f"{rows.after} WHERE {new} IN ({listed})")
                found -= rows.count(f"{before} WHERE coalesce({old}, '') IN ('', {listed})")
            if whole:  # then a value can be a filler only if the copy gave NULL
                counts = [write.reach.rows for write in fillers if write.fills]
                filled = (
                    self._all if None in counts else sum(filter(None, counts)) - (self._all - self._had(was))
                )
                found = 0 if any(write.nulls for write in copies) else min(found, filled)
            return max(0, found)
        return 0

    def _swapped_with(self, was: Column, now: Column) -> Column | None:
        rows, change = self._rows, self._change
        if not change.replaced or (not rows.keyed and change.after.rows != self._all):
            return None
        for pair, other, _ in change.kept:
            if other is not was and pair.difference.lost and self._had(other):
                if rows.keyed:
                    differing = rows.count(
                        f"{rows.joined} WHERE {old_text(other)} IS DISTINCT FROM {new_text(now)}"
                    )
                else:
                    differing = rows.alike([(other, now)], "EXCEPT ALL")
                if not differing:
                    return other
        return None

    def _cut_in_copy(self, new: Table, was: Column, now: Column, slot: Slot) -> Iterator[Problem]:
        origin, connection = (self._old.oid, was.number), self._rows.connection
        for write in slot.writes[:REPLAYS_MAX]:
            if origin in write.reads - write.over and not write.verbatim:
                typed, found = self._rows.typed, (0, "")
                with attempt(connection):
                    as_the_application(connection)
                    alias = write.reach.alias or self._old.sql.rpartition(".")[2]
                    rows = f"(SELECT * FROM ({typed}) {alias} WHERE {write.reach.where or True}) {alias}"
                    found = count_cut(connection, rows, write.value, now.type)
                if found[0]:
                    yield _cut(new, now, *found, plain=False)

    def _forgets(self, was: Column, now: Column, slot: Slot, difference: Difference) -> bool:
        """Whether a change that was asked for is a loss. It is none if the old values can be told from the new."""
        if not (self._database.counts_overwrites and difference.lost):
            return False
        origin, rows = (self._old.oid, was.number), self._rows
        writes = [write for write in slot.writes if not write.fills or origin in write.reads]
        if difference.nulled or not any(origin in write.reads | write.tests for write in writes):
            return not self._database.follows_update(origin, actions="c")
        if any(
            origin in write.over - write.reads - write.tests or _SHORTENS.search(write.value)
            for write in writes
        ):
            return True
        if not rows.keyed:
            return (
                self._change.after.columns[now.number].distinct
                < self._change.before.columns[was.number].distinct
            )
        old, new = old_text(was), new_text(now)
        cut = f"starts_with({old}, {new}) AND rtrim({old}) <> {new}" if now.holds == "text" else "false"
        merged = f"count(DISTINCT {old}) > count(DISTINCT {new})"
        query = f"SELECT {merged} OR bool_or({cut}) FROM {rows.joined} WHERE {old} <> ''"
        return bool(one_row(rows.connection, query)[0])

    # What is gone by name

    def _dropped_table(self) -> Iterator[Problem]:
        old, rows = self._old, counted(self._all, "row")
        if any(parent not in self._database.tables for parent in old.parents) and self._is_partition():
            return  # its table answers for it
        if not self._source.dropped:
            yield Problem(
                "stop",
                f"DATA LOST: the table {old.label} was dropped, with {rows}, and no statement names it, as happens "
                "through CASCADE. Keep it, or DROP it by name if that is meant.",
            )
            return
        missed = {
            column: self._missed_elsewhere(column, whole_rows=True)
            for column in old.columns
            if self._had(column)
        }
        if worst := max(filter(None, missed.values()), default=None):
            count, place = worst
            if count:
                yield Problem(
                    "stop",
                    f"DATA LOST: {old.label} was dropped, and its copy in {place} missed {count} of its {rows}. "
                    "Copy them too, or DELETE them first if that is meant.",
                )
                return
        if None in missed.values():
            yield Problem("loss", f"{old.label}: table dropped, with {rows}")

    def _is_partition(self) -> bool:
        parents = [
            self._lineage.relations[each] for each in self._old.parents if each in self._lineage.relations
        ]
        return any(
            each.table and each.table.partitioned and self._source in each.children for each in parents
        )

    def _dropped_column(self, new: Table, was: Column) -> Iterator[Problem]:
        origin, label, had = (self._old.oid, was.number), f"{new.label}.{was.sql}", self._had(was)
        if self._change.replaced and not had:
            return
        heirs = [
            (now, slot)
            for table, now, slot in self._database.written
            if table is new and _takes(slot, origin, was)
        ]
        missed: tuple[int, str] | None = None
        if heirs and had:
            difference, count = self._missed_beside(was, heirs)
            missed = (count, heirs[0][0].sql)
            if not count and len(heirs) == 1:
                yield from self._cut_in_copy(new, was, *heirs[0])
            if not count and (len(heirs) > 1 or self._forgets(was, *heirs[0], difference)):
                missed = None
        elif had:
            missed = self._missed_elsewhere(was, whole_rows=False)
        if missed and missed[0]:
            yield Problem(
                "stop",
                f"DATA LOST: {label} was dropped, and its copy in {missed[1]} missed {missed[0]} of its "
                f"{counted(had, 'value')}. Copy them too, or UPDATE them to NULL first if that is meant.",
            )
        elif origin not in self._lineage.dropped_columns and not (missed or heirs):
            how = "the new table does not have it" if self._change.replaced else "as happens through CASCADE"
            yield Problem(
                "stop",
                f"DATA LOST: the column {label} is gone, with {counted(had, 'value')}, and no statement names it: "
                f"{how}. Keep it, or DROP it by name if that is meant.",
            )
        elif had and not missed and not was.generated and not self._change.aside:
            yield Problem("loss", f"{label}: column dropped, with {counted(had, 'value')}")

    def _missed_beside(self, was: Column, heirs: Sequence[tuple[Column, Slot]]) -> tuple[Difference, int]:
        """The values that reached none of the columns of the same table that they were copied to."""
        rows, (now, slot) = self._rows, heirs[0]
        if len(heirs) == 1:
            difference = rows.compare([(was, now)])[1][0]
            older = slot in self._lineage.slots.values()  # it keeps values of its own
            judged = Difference(0, 0, difference.nulled) if older else difference
            return difference, self._unexplained(was, now, slot, judged)
        if any(write.nulls for _, slot in heirs for write in slot.writes):
            return Difference(), 0
        if rows.keyed:
            empty = " AND ".join(f"{new_text(now)} IS NULL" for now, _ in heirs)
            return Difference(), rows.count(f"{rows.joined} WHERE {old_text(was)} <> '' AND {empty}")
        after = self._change.after
        filled = sum(after.rows - after.columns[now.number].nulls for now, _ in heirs)
        return Difference(), max(0, self._had(was) - self._change.rows_gone - filled)

    def _missed_elsewhere(self, was: Column, *, whole_rows: bool) -> tuple[int, str] | None:
        """How many values a copy into other tables missed, and where to. None if there is no copy to compare."""
        origin, writes = (self._old.oid, was.number), list[Write]()
        places: list[tuple[Table, Column]] = []
        computed: list[tuple[Table, Column]] = []
        for table, now, slot in self._database.written:
            # A SELECT * that saves some rows is not about one column.
            copied = any(
                origin in each.reads - each.over and (each.value or whole_rows) for each in slot.writes
            )
            if copied and table is not self._change.new and not self._database.is_partition(table):
                verbatim = all(each.verbatim for each in slot.writes if origin in each.reads)
                (places if verbatim else computed).append((table, now))
                writes += slot.writes
        if not places:
            empty = [
                table
                for table, now in computed
                if not self._rows.count(f"{table.rows_sql} WHERE {now.sql} IS NOT NULL")
            ]
            return (self._had(was), empty[0].label) if computed and len(empty) == len(computed) else None
        # Many rows may share the value that an UPDATE takes from one.
        distinct = any(each.merges or each.joins for each in writes)
        absent = self._rows.absent(was, places, distinct=distinct)
        deletions = self._lineage.relation_of(places[0][0]).holds.get(self._old.oid, self._deletions)
        overwrites = [each.reach for each in writes if origin in each.over - each.reads and not each.fills]
        excused = sum(self._size(each, 0) for each in (*deletions, *overwrites)) if absent else 0
        return None if absent and absent <= excused else (absent - excused, places[0][0].label)


def _takes(slot: Slot, origin: Origin, was: Column) -> bool:
    """Whether a column's values were made from another's: from its value, by a lookup, or case by case."""
    cases = [write for write in slot.writes if origin in write.tests and write.constant]
    return (len(cases) > 1 and was.holds != "bool") or any(
        origin in write.reads or (origin in write.joins and not write.constant) for write in slot.writes
    )
