"""Words a dry run's facts. Each line names its subject and stands alone, so that a critic can quote it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from .._secrets import Secrets
from .catalog import Profile, Table
from .changes import ColumnChange, TableChange
from .locks import EFFECTS, Hold
from .objects import Objects
from .runner import Run, Step
from .script import decode
from .syntax import keys

_STEPS_MAX = 100
_STEP_CHARS_MAX = 120
_QUOTE_CHARS_MAX = 300
_HOLDS_MAX = 5  # for each table


class Problem(NamedTuple):
    """A `loss` is one that the migration names, so `on_data_loss` decides it. A `fact` decides nothing."""

    level: Literal["fail", "stop", "loss", "fact"]
    text: str


def clipped(text: str) -> str:
    """On one line."""
    text = " ".join(text.split())
    return text if len(text) <= _QUOTE_CHARS_MAX else f"{text[:_QUOTE_CHARS_MAX]} [...]"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def steps(run: Run, secrets: Secrets) -> Iterator[str]:
    for step in run.steps[:_STEPS_MAX]:
        sql = secrets.blank(step.statement.sql)  # before the cut, which could leave half of a secret
        text = " ".join(decode(sql[: 4 * _STEP_CHARS_MAX]).replace("\0", "").split())
        text = text if len(text) <= _STEP_CHARS_MAX else f"{text[:_STEP_CHARS_MAX]} [...]"
        result = "failed" if step.reply.error else step.reply.tag
        yield f"{step.place}: {text} -> {result}, {_duration(step.reply.seconds)}"
        yield from (f"  {notice}" for notice in step.reply.notices)
    if len(run.steps) > _STEPS_MAX:
        yield f"and {counted(len(run.steps) - _STEPS_MAX, 'more statement')}"


def facts(change: TableChange) -> Iterator[str]:
    old, new, before, after = change.old, change.new, change.before, change.after
    if old and new:
        yield from _kept_table(change, old, new)
    elif old:
        yield f"{old.label}: table dropped, with {counted(before.rows, 'row')}"
    elif new:
        yield f"{new.label}: table created, with {counted(after.rows, 'row')}"


def locks(holds: Sequence[Hold], steps: Sequence[Step], before: Objects) -> Iterator[str]:
    """Only on what was there before, since nobody else is waiting for anything newer."""
    by_table: dict[int, list[tuple[float, Hold, str]]] = {}
    for hold in holds:
        item = before.by_oid.get(hold.relation)
        if item is None or item.kind == "sequence":
            continue
        what = f"{hold.mode} held", EFFECTS[hold.mode]
        if item.kind == "index":
            # The planner opens every index of a table, so this one lock stops its queries as well.
            whole = any(
                each[:2] == (item.owner, hold.mode) and each.first <= hold.first <= each.last
                for each in holds
            )
            # CONCURRENTLY takes it only once no query uses the index.
            unused = "concurrently" in keys(steps[hold.first].statement.tokens)
            if hold.mode != "AccessExclusiveLock" or whole or unused:
                continue
            what = f"{hold.mode} on its index {item.name} held", "blocks writes and nearly all reads"
        first, last = steps[hold.first].place, steps[hold.last].place
        seconds = sum(step.reply.seconds for step in steps[hold.first : hold.last + 1])
        last = "the runner's COMMIT" if last.endswith(", by the runner") else last
        span = f"during {first}" if hold.first == hold.last else f"from {first} through {last}"
        line = f"{what[0]} for {_duration(seconds)} ({what[1]}) in this dry run, {span}"
        by_table.setdefault(item.owner or item.oid, []).append((seconds, hold, line))
    for table, found in by_table.items():
        strongest = sorted(found, key=lambda each: (list(EFFECTS).index(each[1].mode), -each[0]))
        for _, _, line in sorted(strongest[:_HOLDS_MAX], key=lambda each: each[1].first):
            yield f"{before.label(table)}: {line}"
        if len(found) > _HOLDS_MAX:
            yield f"{before.label(table)}: and {counted(len(found) - _HOLDS_MAX, 'more lock')}, none of them stronger"


def _kept_table(change: TableChange, old: Table, new: Table) -> Iterator[str]:
    yield f"{new.label}: {counted(change.before.rows, 'row')} before, {change.after.rows} after"
    if change.rows_gone:
        how = "deleted" if change.rows_matched is None else "deleted or given another key"
        yield f"{new.label}: {counted(change.rows_gone, 'row')} {how}"
    if old.sql != new.sql:
        yield f"{new.label}: table renamed from {old.label}"
    if change.aside:
        yield f"{new.label}: another table took its name, and it is now {change.aside.label}"
    elif change.replaced:
        yield f"{new.label}: table dropped and made again"
    elif old.file != new.file:
        yield f"{new.label}: table rewritten"
    if change.altered or any(pair.difference.changed for pair in change.columns):
        yield from (_column(change, new, pair) for pair in change.columns)


def _column(change: TableChange, table: Table, pair: ColumnChange) -> str:
    was, now, before, after = pair.old, pair.new, change.before, change.after
    if now is None:
        assert was is not None
        held = before.rows - before.columns[was.number].nulls
        return f"{table.label}.{was.sql}: column dropped, with {counted(held, 'value')}"
    nulls, duplicates, ignoring_case = _spread(after, now.number)
    if was is None:
        return f"{table.label}.{now.sql}: column added as {now.type}; nulls {nulls}; duplicates {duplicates}"
    old_nulls, old_duplicates, old_ignoring_case = _spread(before, was.number)
    parts = [f"{counted(pair.difference.changed, 'value')} changed"]
    if was.name != now.name:
        parts.append(f"renamed from {was.sql}")
    if pair.aside:
        parts.append(f"a new column, since the old one is now {pair.aside.sql}")
    elif pair.replaced and not change.replaced:
        parts.append("dropped, and another column has its name")
    if was.type != now.type:
        parts.append(f"type {was.type} before, {now.type} after")
    parts += [
        f"nulls {old_nulls} before, {nulls} after",
        f"duplicates {old_duplicates} before, {duplicates} after",
    ]
    if (old_ignoring_case, ignoring_case) != (old_duplicates, duplicates):
        parts.append(f"duplicates ignoring case {old_ignoring_case} before, {ignoring_case} after")
    return f"{table.label}.{now.sql}: {'; '.join(parts)}"


def _spread(profile: Profile, column: int) -> tuple[str, int, int]:
    """Its nulls, and the values that repeat an earlier one: exactly, and ignoring case."""
    nulls, distinct, distinct_ignoring_case = profile.columns[column]
    rate, values = f" ({nulls / profile.rows:.1%})" if nulls else "", profile.rows - nulls
    return f"{nulls}{rate}", values - distinct, values - distinct_ignoring_case


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{max(1, round(seconds * 1000))} ms"
