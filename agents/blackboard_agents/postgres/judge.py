"""Judges a run by what it did to the clone: its rows, its catalog, and whether it can still be written to.

All of it goes through the observer, which has the rights of the tables' owner and no more, because it sets off
triggers and casts that the migration wrote. It sees every row by lifting forced row security, in a transaction
that is rolled back. With `row_security` off, a row that would still be hidden is an error.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg

from . import catalog, report
from .catalog import Connection, Table, as_the_application, one_row, read_profile
from .changes import TableChange, measure, pair_tables, shared_key
from .commands import Command, committed, statements, unfolded
from .flow import define_view
from .indirect import IndirectWrites
from .intent import Intent
from .lineage import Lineage, Origin
from .locales import find_dependence, is_turkic
from .locks import holds
from .losses import Database, Losses, dropped_attributes, foreseen_cuts, unlinked_objects
from .masks import find_doubts, masked_columns, masked_views, may_be_masks
from .old_rows import OldRows
from .removals import find_removals
from .report import Problem, counted
from .routines import find_broken
from .row_security import find_hidden_rows
from .runner import NO_LOGINS, NO_MAPPING, Run, Step
from .scratch import Clone, connect
from .script import Statement, scan
from .session import Reply
from .settings import Settings
from .skipped import State, find_missed, find_skipped
from .syntax import names
from .writes import (
    check_counters,
    check_free_sequences,
    check_sequence_rights,
    read_counters,
    read_last_values,
    try_writes,
)

_ASSERT_ROWS_SHOWN = 5
_ON_LARGE_OBJECTS = {"lo_unlink", "lo_get", "lo_put", "lo_open", "pg_largeobject", "pg_largeobject_metadata"}


@dataclass
class Judgement:
    problems: list[Problem] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    altered: list[TableChange] = field(default_factory=list)  # of the tables that were there before


class UnreadableError(Exception):
    """A table's rows can't be read, so nothing more can be judged."""


class Judge:
    """Made before the migration runs."""

    def __init__(self, settings: Settings, clone: Clone, observer: Connection) -> None:
        self._settings = settings
        self._clone = clone
        self._observer = observer
        self._before = State.read(observer)
        self._counters = read_counters(observer)
        self._last_values = read_last_values(observer, self._counters)
        self._invalid = set(catalog.read_invalid_indexes(observer))
        self._masked = masked_columns(self._before.tables, clone.snapshot.masked)
        self._blanked = masked_columns(self._before.tables, clone.snapshot.blanked)
        self._views = masked_views(observer, self._masked)
        self._updatable = catalog.read_updatable_views(observer)
        self._up: tuple[Run, list[TableChange]] = Run(), []
        with observer.transaction(force_rollback=True):
            as_the_application(observer)
            self._search_path = one_row(observer, "SELECT current_schemas(false)::text[]")[0]

    def broken_off(self, run: Run) -> list[Problem]:
        """Why a run's error may come from the clone. With no such reason, it would happen in production."""
        failed = next((step for step in reversed(run.steps) if step.reply.error), None)
        if failed is None or not (
            may_be_masks(failed.reply.sqlstate) or "large object" in failed.reply.error
        ):
            return []
        commands = list(statements([*self._up[0].steps, *run.steps]))
        doubts = self._unlike_the_source(commands, self._before)
        if self._masked:
            with self._seeing_all() as (reference, after):
                doubts += self._masks(reference, self._intent(commands), after)
        return doubts

    def way_up(self, run: Run) -> Judgement:
        commands = committed(list(statements(run.steps)))
        intent, observer, before = self._intent(commands), self._observer, self._before
        with self._seeing_all() as (reference, after):
            changes = self._changes(run, after, intent)
            sides = [(reference, before.objects), (observer, after.objects)]
            touched = {oid for step in run.steps for oid, _ in step.reply.locks}
            touched |= {change.new.oid for change in changes if change.new and change.written}
            indirect = IndirectWrites(sides, touched, run.steps, intent)
            strict = self._settings.on_data_loss != "allow"
            database = Database(observer, reference, after.tables, intent.lineage, indirect, strict)
            problems = list(foreseen_cuts(commands, after.tables))
            measured = []
            for change, rows in self._measure(reference, changes, run, intent):
                measured.append(change)
                problems += Losses(database, change, rows).find() if change.old else ()
            problems += dropped_attributes(database, before.tables)
            problems += unlinked_objects(database)
            problems += find_hidden_rows(observer, after.tables, intent)
            problems += find_removals(before.objects, after.objects, changes, intent)
            problems += find_missed(after, intent)
            problems += check_counters(observer, reference, changes, self._counters)
            problems += check_free_sequences(observer, self._last_values)
            problems += check_sequence_rights(observer, reference, changes)
            doubts, asserts = list(self._masks(reference, intent, after)), self._settings.asserts
            doubts += self._unlike_the_source(commands, after)
            problems += doubts
            for query in [asserts] if isinstance(asserts, str) else asserts:
                found = self._try_assert(reference, run, query, after)
                problems.append(found._replace(level="stop") if doubts and found.level == "fail" else found)
            problems += find_skipped(observer, before, after, intent)
            problems += find_broken(observer, reference, changes, before.objects, after.objects)
            problems += try_writes(observer, reference, changes, before.objects, after.objects)
        self._up = run, measured
        facts = [line for change in measured for line in report.facts(change)]
        facts += report.locks(holds(run.steps), run.steps, before.objects)
        return Judgement(problems, facts, [change for change in measured if change.old and change.altered])

    def way_back(self, run: Run) -> Judgement:
        """It may take away what the way up added, and need not bring back what that removed."""
        up, earlier = self._up
        intent = self._intent(committed(list(statements([*up.steps, *run.steps]))))
        problems = []
        with self._seeing_all() as (reference, after):
            changes = self._changes(run, after, intent)
            for change, _ in self._measure(reference, changes, run, intent):
                was = next((each for each in earlier if each.old == change.old), None)
                if change.old and not change.aside and (lost := _lost_on_the_way_back(change, was)):
                    problems.append(
                        Problem("stop", f"DATA LOST: the way back takes {lost}, which the way up had kept.")
                    )
        shapes = _shapes(self._before, run.bookkeeping) ^ _shapes(after, run.bookkeeping)
        differing = ", ".join(sorted({label for label, _ in shapes}))
        fact = f"The way back does not restore the definition of: {differing}"
        return Judgement(problems, [fact if differing else "The way back restores every table's definition."])

    def invalid_indexes(self, run: Run) -> Iterator[Problem]:
        """One that was invalid all along counts only if the migration names it, as IF NOT EXISTS does."""
        for oid, (name, definition, partitioned) in catalog.read_invalid_indexes(self._observer).items():
            # The manual's way to index a partitioned table without blocking it starts like this.
            if partitioned:
                yield Problem(
                    "fact", f"Note: the index {name} stays invalid until each partition's index is attached."
                )
            elif oid not in self._invalid:
                yield Problem("fail", f"INVALID INDEX left behind: {name} ({definition})")
            elif name in self._intent(list(statements(run.steps))).names:
                yield Problem(
                    "fail",
                    f"INVALID INDEX: {name} was invalid before, and still is. Drop it and build it again.",
                )
            else:
                yield Problem("fact", f"Note: the index {name} is invalid in the snapshot already.")

    def _intent(self, commands: Sequence[Command]) -> Intent:
        lineage = Lineage(self._before.tables, self._search_path)
        for schema, name, query in self._updatable:
            define_view(lineage, schema, name, (), list(scan(query.encode())))
        return Intent(lineage, self._masked, dict(self._views)).read(commands)

    @contextmanager
    def _seeing_all(self) -> Iterator[tuple[Connection, State]]:
        with connect(self._clone.reference_url) as reference, self._observer.transaction(force_rollback=True):
            reference.execute(catalog.STEADY)
            after = State.read(self._observer)
            catalog.show_all_rows(self._observer, after.tables)
            self._observer.execute("SET LOCAL row_security = off")
            yield reference, after

    def _changes(self, run: Run, after: State, intent: Intent) -> list[TableChange]:
        changes = pair_tables(self._observer, self._before.tables, after.tables, intent.lineage)
        for change in changes:
            if change.old and change.new:
                differing = {*self._before.objects.of(change.old.oid)} ^ {*after.objects.of(change.new.oid)}
                change.redefined = any(item.oid for item in differing)
        return [
            each
            for each in changes
            if not run.bookkeeping & {table.name for table in (each.old, each.new) if table}
        ]

    def _measure(
        self, reference: Connection, changes: Sequence[TableChange], run: Run, intent: Intent
    ) -> Iterator[tuple[TableChange, OldRows]]:
        """Each table that the run touched. Its old rows are at hand until the next is asked for."""
        observer, profiles, held = self._observer, self._clone.snapshot.profiles, holds(run.steps)
        locked = {hold.relation for hold in held}
        written = {oid for step in run.steps for oid, mode in step.reply.locks if mode == "RowExclusiveLock"}
        for change in changes:
            old, new = change.old, change.new
            change.written |= old is not None and old.oid in written
            if not (change.altered or (old and old.oid in locked)):
                continue
            source = old or new
            assert source is not None
            with observer.transaction(force_rollback=True):
                rows = OldRows(observer, reference, source, new, shared_key(change, intent.lineage))
                with _reading(source):
                    if old:
                        if old.oid not in profiles:
                            profiles[old.oid] = read_profile(reference, old, old.columns)
                        change.before = profiles[old.oid]
                    else:
                        change.after = read_profile(
                            observer, source, [each for each in source.columns if each.generated]
                        )
                    measure(change, rows)
                yield change, rows

    def _unlike_the_source(self, commands: Sequence[Command], after: State) -> list[Problem]:
        """What the commands need of the source, that the clone lacks."""
        loaded, tables = self._clone.snapshot.loaded, [*self._before.tables.values(), *after.tables.values()]
        texts = {
            (table.name, each.name) for table in tables for each in table.columns if each.holds == "text"
        }
        found = list(find_dependence(loaded.origin.locale, commands, texts, kept=loaded.has_locale))
        for command in unfolded(commands) if loaded.origin.lacks_large_objects else ():
            if names(command.tokens) & _ON_LARGE_OBJECTS:
                found.append(f"{command.step.place} needs large objects, which the snapshot leaves out.")
        return [Problem("stop", f"NOT LIKE THE SOURCE: {each}") for each in found]

    def _masks(self, reference: Connection, intent: Intent, after: State) -> Iterator[Problem]:
        told: set[Origin] = set()
        turkic = is_turkic(self._clone.snapshot.loaded.origin.locale)
        for doubt in find_doubts(intent.uses, self._before.objects, after.objects, self._blanked, turkic):
            for origin in sorted(doubt.columns - told):
                table = self._before.tables[origin[0]]
                column = next(each for each in table.columns if each.number == origin[1])
                # An empty table has nothing that a mask could hide.
                holding = (
                    f"WHERE {column.sql}::text COLLATE \"C\" ~ '[{doubt.letters}]'" if doubt.letters else ""
                )
                if reference.execute(f"SELECT FROM {table.sql} {holding} LIMIT 1").rowcount:
                    told.add(origin)
                    yield Problem(
                        "stop",
                        f"MASKED: {doubt.step.place} {doubt.how} {table.label}.{column.sql}, which is masked in the "
                        "snapshot, so production may fare differently. For an exact answer, take the snapshot with "
                        f"--keep {table.name}.{column.name}",
                    )

    def _try_assert(self, reference: Connection, run: Run, query: str, after: State) -> Problem:
        wrong = self._wrong_answer(query)
        step = Step("the assert", Statement(query.encode(), 1), Reply())
        doubts = self._unlike_the_source(list(statements([step])), after)
        if self._masked:
            intent = self._intent(committed(list(statements([*run.steps, step]))))
            intent.uses = [use for use in intent.uses if use.command.step is step]
            doubts += self._masks(reference, intent, after)
        if doubts:
            return Problem("stop", f"{doubts[0].text}\n{query}\n{wrong or 'It held here.'}")
        if wrong.startswith(f"ERROR: {NO_MAPPING}"):
            return Problem("stop", f"NOT TRIED: the gate's server can't run an assert. {NO_LOGINS}\n{query}")
        return (
            Problem("fail", f"ASSERT FAILED: {query}\n{wrong}")
            if wrong
            else Problem("fact", f"assert held: {query}")
        )

    def _wrong_answer(self, query: str) -> str:
        """What is wrong, unless the query returns rows and every value in them is true."""
        observer = self._observer
        try:
            with observer.transaction(force_rollback=True):
                as_the_application(observer)
                observer.execute(
                    f"SET LOCAL statement_timeout = {self._settings.statement_seconds * 1000:.0f}"
                )
                cursor = observer.execute(query)
                rows = cursor.fetchall() if cursor.description else []
                if cursor.nextset():
                    return "It must be one query. Give `assert` a list for more."
        except psycopg.Error as error:
            if observer.broken:
                raise
            # The snapshot can't tell the two apart: an assert may name what the migration was to create.
            whose = "It could not run, so the fault may be in the `assert` itself, and not in the migration."
            return f"ERROR: {error}\nSQLSTATE: {error.sqlstate}\n{whose}"
        wrong = [row for row in rows if not row or any(value is not True for value in row)]
        if rows and not wrong:
            return ""
        shown = "; ".join(", ".join(map(str, row)) or "no column" for row in wrong[:_ASSERT_ROWS_SHOWN])
        return f"It must return true, and returned: {shown or 'no row'}"


@contextmanager
def _reading(table: Table) -> Iterator[None]:
    """A virtual column is worked out only as it is read, so the server lets in one that fails on old rows."""
    try:
        yield
    except psycopg.DataError as error:
        raise UnreadableError(
            f"CANNOT READ: a SELECT from {table.label} gets SQLSTATE {error.sqlstate}: "
            f"{report.clipped(error.diag.message_primary or '')}. Look at its virtual columns."
        ) from None


def _lost_on_the_way_back(now: TableChange, up: TableChange | None) -> str:
    old = now.old
    assert old is not None
    if not now.before.rows or (up and (up.new is None or up.rows_gone == now.before.rows)):
        return ""
    if now.new is None:
        return f"the table {old.label}, with {counted(now.before.rows, 'row')}"
    # If the way up gave rows other keys, only their number tells.
    gone = now.rows_gone - up.rows_gone if up and up.rows_gone else now.rows_gone
    if gone > 0:
        return f"{counted(gone, 'row')} of {old.label}"
    touched = {pair.old for pair in up.columns if pair.new is None or pair.difference.lost} if up else set()
    for pair in now.columns:
        if pair.old and pair.old not in touched and not pair.aside:
            had = now.before.rows - now.before.columns[pair.old.number].nulls
            if lost := pair.difference.nulled if pair.new else had:
                return f"{counted(lost, 'value')} of {old.label}.{pair.old.sql}"
    return ""


def _shapes(state: State, ignored: frozenset[str]) -> set[tuple[str, object]]:
    """Each table's definition, without regard to the order of its columns."""

    def shape(table: Table) -> object:
        parts = {(item.kind, item.name, item.shape) for item in state.objects.of(table.oid)}
        return frozenset(parts), frozenset((c.name, c.type, c.not_null, c.default) for c in table.columns)

    return {(table.label, shape(table)) for table in state.tables.values() if table.name not in ignored}
