"""Reads the commands that write rows, and records in a lineage where their values come from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from .commands import Command
from .lineage import ANY, Lineage, Origin, Reach, Relation, Slot, Write
from .syntax import (
    Reference,
    Tokens,
    after,
    before,
    enclosed,
    find,
    is_column,
    keys,
    names,
    outermost,
    references,
    skip,
    split,
    starts,
    take_group,
    take_name,
    text,
    uncast,
)

_CLAUSES = ("from", "into", "where", "group", "order", "limit", "union", "returning", ";", "loop")
_BEFORE_A_TABLE = {"from", "join", "update", "into", "using", "table", "only", "on", "references", ",", "("}
# What may stand before a bracket in a condition that depends on nothing but its row.
_OF_THE_ROW = {"and", "or", "not", "in", "any", "all", "coalesce", "lower", "upper", "trim", "length", "now"}


class Scope:
    """The tables that some SQL mentions, by which its names are taken for columns.

    A name that none of them has may come from the block around it: a loop's record, or a WITH query.
    """

    def __init__(
        self, lineage: Lineage, tokens: Tokens, block: Tokens = (), but: Relation | None = None
    ) -> None:
        """`but` is left out of the block's tables."""
        self.tables: dict[str, Relation] = {}  # by name, and by alias
        self.around = Scope(lineage, block) if block else None
        mentions, derived = _survey(_Same(tokens))
        self._derived: dict[str, Tokens] = (self.around._derived if self.around else {}) | derived
        for alias, name in mentions:
            if relation := lineage.resolve(name):
                self.tables[alias] = relation
        if self.around:
            self.around.tables = {name: each for name, each in self.around.tables.items() if each is not but}

    def slots(self, reference: Reference) -> list[Slot]:
        table = self.tables.get(reference.table)
        tables = [table] if table else dict.fromkeys(self.tables.values())
        if reference.table == "excluded":  # the row that an INSERT proposed
            return []
        if reference.column in (ANY, "*"):
            return [slot for each in tables for slot in each.slots.values()]
        found = [each.slots[reference.column] for each in tables if reference.column in each.slots]
        if self.around and not table and (reference.table or not found):
            return found + self.around.slots(reference)
        return found

    def read(self, tokens: Tokens) -> list[Slot]:
        found = []
        for reference in references(tokens):
            inner = () if reference.table in self.tables else self._derived.get(reference.column, ())
            found += [slot for each in (reference, *references(inner)) for slot in self.slots(each)]
        return list(dict.fromkeys(found))

    def is_verbatim(self, value: Tokens) -> bool:
        value = uncast(value)
        if not is_column(value) or value[-1].value == ANY or not self.read(value):
            return False
        return is_column(uncast(self._derived.get(value[-1].value, value)))


@dataclass(frozen=True)
class _Same:
    """Tokens by their identity, so that a long block is gone through once and not for each of its commands."""

    tokens: Tokens

    def __hash__(self) -> int:
        return id(self.tokens)


@lru_cache(maxsize=8)
def _survey(same: _Same) -> tuple[list[tuple[str, Tokens]], dict[str, Tokens]]:
    """What may be the names of tables, each with its alias. And the expressions that a query calls by a name."""
    tokens, mentions, derived = same.tokens, {}, dict[str, Tokens]()
    for at, token in enumerate(tokens):
        if token.key in _BEFORE_A_TABLE:
            name, rest = take_name(tokens[at + 1 : at + 8])
            for alias in (name[-1], *take_name(skip(rest, "as"))[0][:1]) if name else ():
                mentions[alias.value, *(each.value for each in name)] = alias.value, name
        elif token.key == "select":
            derived |= {alias: value for alias, value in _select_list(tokens[at:]) if alias}
    return list(mentions.values()), derived


def targets(lineage: Lineage, name: Tokens, block: Tokens) -> list[Relation]:
    """A name that is known only as it runs may be any table that its block mentions, or else any at all."""
    if name and name[-1].value == ANY:
        said = {token.value for token in block if token.kind == "string"}
        live = [each for each in lineage.relations.values() if not each.dropped]
        return [each for each in live if each.name in said] or live
    relation = lineage.resolve(name)
    return [relation] if relation else []


def define_view(lineage: Lineage, schema: str, name: str, listed: Sequence[str], query: Tokens) -> None:
    """A write to a view goes to the one table or view in its FROM. `listed` renames its first columns."""
    first = take_name(skip(after(query, "from"), "only"))[0]
    source = lineage.resolve(first) or lineage.resolve_view(first)
    if not (source and starts(query, "select")):
        return
    columns: list[tuple[str, Slot | None]] = []
    for alias, value in _select_list(query):
        if value[-1].key == "*":
            columns += source.slots.items()
        else:
            columns.append(
                (alias or value[-1].value, source.slots.get(value[-1].value) if is_column(value) else None)
            )
    slots = {listed[at] if at < len(listed) else own: slot for at, (own, slot) in enumerate(columns) if slot}
    lineage.views[schema, name] = Relation(schema, name, slots=slots, base=source.base or source)


def read_write(lineage: Lineage, command: Command) -> Iterator[tuple[Relation, bool]]:
    """Yield each table that it goes through, and whether it changes or deletes rows there."""
    tokens, verb = command.tokens, command.tokens[0].key
    if verb == "with":
        main = find(tokens, "select", "insert", "update", "delete", "merge")
        parts = [take_group(tokens[at:])[0] for at in outermost(tokens[:main]) if tokens[at].key == "("]
        for part in filter(None, [*parts, tokens[main:]]):
            count = command.rows if part[-1] is tokens[-1] else None
            yield from read_write(
                lineage, command._replace(tokens=part, rows=count, block=command.block or tokens)
            )
    elif verb == "truncate":
        for part in split(skip(tokens[1:], "table"), ","):
            for relation in targets(lineage, take_name(skip(part, "only"))[0], command.block):
                _delete(relation, Reach(command.step, None, True, truncates=True, maybe=command.maybe))
    elif verb == "select" and (into := after(tokens, "into")) and not command.block:
        name, _ = take_name(skip(into, "temporary", "temp", "unlogged", "table"))
        if name and (made := lineage.create(lineage.schema_for(name), name[-1].value)):
            yield from fill(lineage, command, made, None, tokens)
    elif verb in ("insert", "update", "delete", "merge"):
        name, rest = take_name(skip(tokens[1:], "into", "from", "only"))
        for relation in targets(lineage, name, command.block) or filter(None, [lineage.resolve_view(name)]):
            if verb == "insert":
                yield from _insert(lineage, command, relation, rest)
            else:
                yield from _change(lineage, command, relation, name, rest)


def _insert(
    lineage: Lineage, command: Command, relation: Relation, rest: Tokens
) -> Iterator[tuple[Relation, bool]]:
    rest = rest[2:] if starts(rest, "as") else rest
    listed, query = take_group(rest)
    if not listed or listed[0].key in ("select", "with"):
        listed, query = (), rest
    columns = [part[0].value for part in split(listed, ",") if part] or list(relation.slots)
    query = skip(query, "overriding system value", "overriding user value")
    held, assignments = set(relation.holds), after(after(query, "conflict"), "set")
    sources = list(fill(lineage, command, relation, columns, query))
    yield from sources
    # The server's count takes in the rows that ON CONFLICT updates, and does not say which partition got them.
    if not (assignments or relation.children):
        for oid in held.difference(*(each.holds for source, _ in sources for each in source.family())):
            relation.added[oid] = relation.added.get(oid, 0) + (command.rows or 0)
    if assignments:
        scope = Scope(lineage, command.tokens)
        reach = Reach(command.step, command.rows, False, summed=True)
        _assign(command, scope, relation, assignments, reach, ())


def fill(
    lineage: Lineage, command: Command, relation: Relation, columns: Sequence[str] | None, query: Tokens
) -> Iterator[tuple[Relation, bool]]:
    """Rows from a query go into these columns, or with None into those that the query itself names."""
    query = take_group(query)[0] or query
    query = query[find(query, "select", "values", "table") :] if not starts(query, "with") else query
    for each in (relation.base or relation).family():
        each.inserted = True
    if starts(query, "values") and not command.block and "select" not in keys(query):
        return
    scope = Scope(lineage, query, command.block, but=relation)
    sources = list(dict.fromkeys((scope if scope.tables else scope.around or scope).tables.values()))
    yield from ((source, False) for source in sources)
    homes = {each.table.oid: each for each in relation.family() if each.table}
    for source in (member for each in sources if each is not relation for member in each.family()):
        for oid, deletions in source.holds.items():
            home = homes.get(oid, relation)
            refills = oid in homes and any(each.everywhere for each in home.holds[oid])
            if refills or oid not in home.holds:
                home.holds[oid], home.added[oid] = list(deletions), source.added.get(oid, 0)
                home.refilled |= refills
    reach = Reach(command.step, command.rows, find(query, "where", "join", "limit") == len(query))
    merges = find(query, "distinct", "group", "conflict", "union") < len(query)
    items = list(_items(lineage, scope, query[find(query, "select", "values", "table") :]))
    for column, (_, value, slots) in zip(columns or [item[0] for item in items], items, strict=False):
        write = _write(command, scope, reach, value, slots) if value else Write(reach, "", carried(slots))
        write = replace(write, verbatim=write.verbatim or not value, merges=merges)
        for each in relation.family():
            slot = each.slots.setdefault(column, Slot(column))
            if slots or not each.table:
                slot.write(write, slots)
                slot.writes = [_for_member(met, relation, each) for met in slot.writes]


def _for_member(write: Write, parent: Relation, member: Relation) -> Write:
    """What read a column of the parent read that of each partition."""
    if member is parent or not (parent.table and member.table):
        return write
    read = {each.name for each in parent.table.columns if (parent.table.oid, each.number) in write.reads}
    own = {(member.table.oid, each.number) for each in member.table.columns if each.name in read}
    return write if own <= write.reads else replace(write, reads=write.reads | own)


def _items(lineage: Lineage, scope: Scope, query: Tokens) -> Iterator[tuple[str, Tokens, list[Slot]]]:
    """Each column of a query: its name, its expression unless a star stands for it, and what it reads."""
    if starts(query, "values"):
        yield from (("", value, scope.read(value)) for value in split(take_group(query[1:])[0], ","))
        return
    whole = starts(query, "table")
    for name, value in [("", query[:0])] if whole else _select_list(query):
        if value and value[-1].key != "*":
            yield name or uncast(value)[-1].value, value, scope.read(value)
            continue
        first = take_name(skip(query[1:] if whole else after(query, "from"), "only"))[0]
        table = scope.tables.get(value[-3].value) if len(value) > 2 else lineage.resolve(first)
        if table is None:
            return  # the places of the rest are not known
        yield from ((slot.name, (), [slot]) for slot in list(table.slots.values()))


def _select_list(query: Tokens) -> Iterator[tuple[str, Tokens]]:
    """Each item's alias, if it has one, and its expression."""
    items = skip(query[1:], "all")
    items = take_group(items[2:])[1] if starts(items, "distinct", "on") else skip(items, "distinct")
    for item in filter(None, split(before(enclosed(items), *_CLAUSES), ",")):
        named = len(item) > 1 and item[-1].kind in ("word", "name") and item[-1].key not in ("end", "null")
        if named and len(item) > 2 and item[-2].key == "as":
            yield item[-1].value, item[:-2]
        elif named and (is_column(item[:-1]) or item[-2].key in (")", "end")):
            yield item[-1].value, item[:-1]
        else:
            yield "", item


def _change(
    lineage: Lineage, command: Command, relation: Relation, name: Tokens, rest: Tokens
) -> Iterator[tuple[Relation, bool]]:
    """UPDATE, DELETE or MERGE."""
    scope = Scope(lineage, command.tokens, command.block)
    alias = skip(before(rest, "set", "using", "where", "returning"), "*", "as") or name[-1:]
    scope.tables[alias[0].value] = relation
    yield relation.base or relation, True
    yield from ((each, False) for each in Scope(lineage, rest).tables.values() if each is not relation)
    where, joined = before(after(rest, "where"), "returning"), find(rest, "from", "using") < len(rest)
    condition = rest[find(rest, "from", "using", "where") :]
    summed = bool((relation.base or relation).children)
    reach = Reach(command.step, command.rows, not condition, maybe=command.maybe, summed=summed)
    if relation.base:  # a view has a condition and names of its own
        reach = reach._replace(everywhere=False)
    elif not joined:
        reach = reach._replace(where=text(command.sql, where), alias=text(command.sql, alias))
        reach = reach._replace(repeatable=_is_repeatable(lineage, relation, where))
    if starts(command.tokens, "delete"):
        _delete(relation, reach)
    elif starts(command.tokens, "update"):
        _assign(command, scope, relation, after(rest, "set"), reach, condition)
    else:
        arms = [at for at in outermost(rest) if starts(skip(rest[at + 1 : at + 3], "not"), "matched")]
        arms = [at for at in arms if rest[at].key == "when"]
        reach = reach._replace(summed=summed or len(arms) > 1)
        for start, end in zip(arms, [*arms[1:], len(rest)], strict=False):
            action = after(rest[start:end], "then")
            if starts(action, "update"):
                _assign(command, scope, relation, action[2:], reach, rest[: arms[0]])
            elif starts(action, "delete"):
                _delete(relation, reach)
            elif starts(action, "insert"):
                yield from _insert(lineage, command._replace(block=command.tokens), relation, action[1:])


def _is_repeatable(lineage: Lineage, relation: Relation, where: Tokens) -> bool:
    """It reads only columns that are still as the snapshot has them."""
    table, words = relation.table, names(where)
    calls = {name.value for name, bracket in pairwise(where) if bracket.key == "(" and names([name])}
    if not (table and where) or words & {"select", "table"} or calls - _OF_THE_ROW:
        return False
    own = {each.name: lineage.slots[table.oid, each.number] for each in table.columns}
    read = [(name, slot) for name, slot in relation.slots.items() if name in words]
    written = (
        each.slots[name].writes for each in relation.family() for name, _ in read if name in each.slots
    )
    return all(slot is own.get(name) for name, slot in read) and not any(written)


def _delete(relation: Relation, reach: Reach) -> None:
    for each in (relation.base or relation).family():
        for deletions in each.holds.values():
            deletions.append(reach)


def _assign(
    command: Command, scope: Scope, relation: Relation, clause: Tokens, reach: Reach, condition: Tokens
) -> None:
    where, made = before(after(condition, "where"), "returning"), []
    for column, value in _assignments(before(clause, "from", "where", "returning")):
        tested, own = condition, reach
        if starts(inside := take_group(uncast(value))[0], "select") and not take_group(uncast(value))[1]:
            value = next(_select_list(inside), ("", value))[1]
            tested, own = [*condition, *after(inside, "from")], reach._replace(everywhere=False)
        arguments = split(take_group(value[1:])[0], ",") if starts(value, "coalesce", "(") else [()]
        fills = _tests_for_null(
            where, column, {name for name, each in scope.tables.items() if each is relation}
        )
        if len(arguments) == 2 and keys(value[-1:]) == [")"] and names(arguments[0][-1:]) == {column}:
            value, fills = arguments[1] or value, True
        skips_nulls = keys(where[-3:]) == ["is", "not", "null"] and is_column(where[:-3])
        if own.where and skips_nulls and where[-4].value in {column, *names(value)}:
            own = own._replace(everywhere=True)
        slots = scope.read(value)
        tests = carried(scope.read(tested))
        joins = carried(scope.read(_looked_up(tested)))
        write = replace(_write(command, scope, own, value, slots), tests=tests, joins=joins, fills=fills)
        write = replace(write, misses=write.misses or tested is not condition)
        made.append((relation.slots[column].name if column in relation.slots else column, write, slots))
    relation = relation.base or relation
    for column, sql in relation.adjusted.items():
        slots = [relation.slots[column]] if column in relation.slots else []
        made.append((column, Write(reach, sql, carried(slots)), slots))
    # Every value is worked out from the row as it was.
    for column, write, slots in made:
        for each in relation.family():
            assign(each, relation, column, write, slots)


def assign(member: Relation, named: Relation, column: str, write: Write, slots: Sequence[Slot]) -> None:
    """Write to a member of the family of the table that was named. It has its own columns of the same names."""
    own = [
        member.slots.get(slot.name, slot) if named.slots.get(slot.name) is slot else slot for slot in slots
    ]
    if member is not named:
        tested = [name for name, slot in named.slots.items() if slot.carries & write.tests]
        tests = carried([member.slots[name] for name in tested if name in member.slots])
        write = replace(write, reads=carried(own), tests=tests)
    for slot in (
        list(member.slots.values()) if column == ANY else [member.slots.setdefault(column, Slot(column))]
    ):
        slot.write(replace(write, over=frozenset(slot.carries)), own)


def _assignments(tokens: Tokens) -> Iterator[tuple[str, Tokens]]:
    for assignment in split(tokens, ","):
        target, value = before(assignment, "="), after(assignment, "=")
        if not (target and value):
            continue
        columns = [part[0].value for part in split(take_group(target)[0] or target, ",") if part]
        values = split(take_group(skip(value, "row"))[0], ",")
        if starts(target, "(") and len(values) == len(columns) and not starts(values[0], "select"):
            yield from zip(columns, values, strict=True)
        elif starts(target, "("):
            yield from ((column, value[1:-1] or value) for column in columns)
        else:
            yield columns[0], value


def _write(command: Command, scope: Scope, reach: Reach, value: Tokens, slots: Sequence[Slot]) -> Write:
    constant = names(uncast(value)) <= {"true", "false"} and "$" not in keys(value)
    write = Write(reach, text(command.sql, value), carried(slots), verbatim=scope.is_verbatim(value))
    return replace(write, constant=constant, nulls=asks_for_null(value), misses=may_miss(value))


def asks_for_null(value: Tokens) -> bool:
    """It says NULL or NULLIF, or takes a key from JSON, where a value that lacks the key has nothing to give."""
    return any(
        word == "nullif" or (word == "null" and last not in ("is", "not")) or last + word in ("->", "#>")
        for last, word in pairwise(["", *keys(value)])
    )


def may_miss(value: Tokens) -> bool:
    """It gives NULL where it finds nothing: a subquery, or a CASE with no ELSE."""
    words = keys(value)
    return "select" in words or words.count("case") > words.count("else")


def _tests_for_null(where: Tokens, column: str, aliases: set[str]) -> bool:
    """As in `WHERE x IS NULL AND ...`, or `WHERE x IS NULL OR x = ''`."""

    def is_empty(test: Tokens) -> bool:
        inside, rest = take_group(test)
        if inside and not rest:
            return is_empty(inside)
        if len(alternatives := split(test, "or")) > 1:
            return all(map(is_empty, alternatives))
        if len(conditions := split(test, "and")) > 1:
            return any(map(is_empty, conditions))
        name, rest = take_name(test)
        own = bool(name) and name[-1].value == column and (len(name) == 1 or name[-3].value in aliases)
        return own and [token.value for token in rest] in (["is", "null"], ["=", ""])

    return is_empty(where)


def _looked_up(condition: Tokens) -> Tokens:
    """Both sides of each `a = b`."""
    found = {reference.start: reference for reference in references(condition)}
    return [
        token
        for left in found.values()
        if starts(condition[left.end : left.end + 1], "=") and (right := found.get(left.end + 1))
        if right.column not in ("true", "false")
        for token in condition[left.start : right.end]
    ]


def carried(slots: Sequence[Slot]) -> frozenset[Origin]:
    return frozenset(origin for slot in slots for origin in slot.carries)
