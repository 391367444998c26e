"""What a migration names. What it did is measured; this only tells what was asked for from what came with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .casts import retypings
from .commands import Command, unfolded
from .flow import Scope, asks_for_null, assign, carried, define_view, fill, may_miss, read_write, targets
from .lineage import ANY, Lineage, Origin, Reach, Relation, Slot, Write
from .runner import Step
from .script import scan
from .syntax import (
    Tokens,
    after,
    before,
    keys,
    names,
    references,
    skip,
    split,
    starts,
    take_group,
    take_name,
    text,
)

_CONSTRAINTS = {"constraint", "primary", "unique", "check", "foreign", "exclude"}
_ON_A_TABLE = {"trigger", "policy", "rule"}
_PUBLISHED = ("publication entry", "row filter in publication", "column list in publication")
_SAME_AS = {"procedure": "function", "routine": "function", "aggregate": "function", "domain": "type"}


class Declaration(NamedTuple):
    """A command that makes something, which does nothing if that is there already."""

    command: Command
    kind: str
    schema: str
    table: str  # for what is named within its table
    name: str
    sql: str
    search_path: str


class Use(NamedTuple):
    """A command, or one action of an ALTER TABLE, with what each column that it mentions held at the time."""

    command: Command
    tokens: Tokens
    columns: dict[int, frozenset[Origin]]  # by where in the tokens the name starts
    table: Relation | None
    held: dict[str, frozenset[Origin]]  # the same for all of that table's columns, by name
    tables: dict[str, frozenset[Origin]]  # for each table that it mentions
    views: dict[str, frozenset[Origin]]  # and for each view


class Guarded(NamedTuple):
    """A command went through a table while row security applied to its owner."""

    command: Command
    relation: Relation
    writes: bool
    settings: Sequence[str]  # the commands that had set something by then


@dataclass
class Intent:
    lineage: Lineage
    watched: frozenset[Origin] = frozenset()  # the columns whose uses are recorded
    views: dict[str, frozenset[Origin]] = field(default_factory=dict)  # and the views that read any
    names: set[str] = field(default_factory=set)
    declarations: list[Declaration] = field(default_factory=list)
    altered_if_exists: list[Step] = field(default_factory=list)  # of a name with no schema
    uses: list[Use] = field(default_factory=list)
    guarded: list[Guarded] = field(default_factory=list)
    bodies: dict[str, bytes] = field(default_factory=dict)  # of the functions that it writes
    blocks: set[bytes] = field(default_factory=set)  # the bodies whose commands were read
    triggers: dict[int, set[str]] = field(default_factory=dict)  # the functions that it gives each table
    _removed: set[tuple[str, str, str]] = field(default_factory=set)
    _former: dict[str, set[str]] = field(default_factory=dict)  # the earlier names of what was renamed
    _settings: list[str] = field(default_factory=list)

    def removes(self, kind: str, table: str, name: str) -> bool:
        return any((kind, where, what) in self._removed for where in (table, "", ANY) for what in (name, ANY))

    def read(self, commands: Sequence[Command]) -> "Intent":
        for command in unfolded(commands):
            tokens, verb = command.tokens, command.tokens[0].key
            self.names |= names(tokens)
            if command.block:
                self.blocks.add(command.sql)
            if starts(tokens, "alter", "table"):
                self._alter_table(command)
                continue
            self._use(command, tokens)
            if verb == "create":
                self._create(command)
            elif verb == "alter":
                self._alter(tokens)
            elif verb == "drop":
                self._drop(command)
            elif verb in ("grant", "revoke"):
                self._privileges(tokens)
            elif verb in ("set", "reset") or (verb in ("select", "perform") and "set_config" in keys(tokens)):
                self._set(command)
            else:
                for relation, writes in read_write(self.lineage, command):
                    self._go_through(command, relation, writes)
        return self

    def _privileges(self, tokens: Tokens) -> None:
        on = after(tokens, "on")
        objects = {""} if starts(on, "all") or starts(on, "sequence") else names(before(on, "to", "from"))
        self._removed |= {
            (f"{tokens[0].key} {privilege}", where, role)
            for privilege in names(before(tokens[1:], "on"))
            for where in objects
            for role in names(after(on, "to", "from"))
        }

    def _set(self, command: Command) -> None:
        tokens = skip(command.tokens[1:], "session", "local")
        if starts(tokens, "search_path"):
            self.lineage.search_path = [each.value for each in tokens[2:] if each.key != ","]
        for at, token in enumerate(tokens[:-2]):
            if token[:2] == ("string", "search_path"):  # in set_config()
                self.lineage.search_path = [
                    each.value for each in scan(tokens[at + 2].value.encode()) if each.key != ","
                ]
        self._settings = [*self._settings, text(command.sql, command.tokens)]

    def _go_through(self, command: Command, relation: Relation, writes: bool) -> None:
        if relation.secured and relation.forced:
            self.guarded.append(Guarded(command, relation, writes, self._settings))

    def _use(self, command: Command, tokens: Tokens, table: Relation | None = None) -> None:
        if not self.watched:
            return
        scope = Scope(self.lineage, tokens, command.block)
        if table:
            scope.tables[table.name] = table
        columns = {}
        for reference in references(tokens):
            slots = scope.read(tokens[reference.start : reference.end])
            if held := self.watched & carried(slots):
                columns[reference.start] = held
        table = table or next(iter(scope.tables.values()), None)
        own = {name: self.watched & slot.carries for name, slot in table.slots.items()} if table else {}
        tables = {
            name: self.watched & {origin for slot in each.slots.values() for origin in slot.carries}
            for name, each in scope.tables.items()
        }
        views = {name: self.views[name] for name in sorted(names(tokens)) if self.views.get(name)}
        if starts(made := skip(tokens, "create", "or replace", "temp", "temporary"), "view"):
            for name in take_name(made[1:])[0][-1:]:
                self.views[name.value] = frozenset[Origin]().union(*columns.values(), *views.values())
        if columns or views or any(tables.values()):
            self.uses.append(Use(command, tokens, columns, table, own, tables, views))

    def _remove(self, kind: str, table: Relation | None, name: str) -> None:
        members = list(table.family()) if table else []
        tables = {each.name for each in members} | {each.table.name for each in members if each.table}
        self._removed |= {
            (kind, where, what) for where in tables or {""} for what in (name, *self._former.get(name, ()))
        }

    def _rename(self, old: str, new: str) -> None:
        self._former[new] = {old, *self._former.get(old, ())}

    def _drop(self, command: Command) -> None:
        tokens = skip(command.tokens[1:], "materialized", "foreign", "event")
        if not tokens:
            return
        kind, rest = _SAME_AS.get(tokens[0].key, tokens[0].key), skip(tokens[1:], "concurrently", "if exists")
        table = self.lineage.resolve(take_name(after(rest, "on"))[0]) if kind in _ON_A_TABLE else None
        for name in filter(None, (take_name(part)[0] for part in split(rest, ","))):
            self._remove(kind, table, name[-1].value)
            for relation in targets(self.lineage, name, command.block) if kind == "table" else ():
                if name[-1].value == ANY:
                    relation.dropped = True
                else:
                    self.lineage.drop(relation)

    def _alter(self, tokens: Tokens) -> None:
        """Anything but a table."""
        tokens = skip(tokens[1:], "materialized", "foreign", "event")
        name, rest = take_name(skip(tokens[1:], "if exists"))
        if not name:
            return
        if keys(rest[-3:-1]) == ["rename", "to"]:
            self._rename(name[-1].value, rest[-1].value)
            if view := self.lineage.resolve_view(name):
                self.lineage.views[view.schema, rest[-1].value] = self.lineage.views.pop(
                    (view.schema, view.name)
                )
                view.name = rest[-1].value
        elif starts(rest, "drop", "constraint"):
            self._remove("constraint", None, before(rest, "cascade", "restrict")[-1].value)
        elif (
            starts(tokens, "publication")
            and keys(rest[:1]) in (["drop"], ["set"])
            and not starts(rest[1:], "(")
        ):
            # DROP names the tables that go, and SET those that stay.
            for table in names(rest[1:]) if starts(rest, "drop") else [""]:
                self._removed |= {(kind, table, name[-1].value) for kind in _PUBLISHED}
        for option in names(after(rest, "reset")) | ({"security"} & set(keys(rest))):
            self._removed.add(("option", name[-1].value, ANY if option == "all" else option))

    def _create(self, command: Command) -> None:
        tokens = skip(command.tokens[1:], "global", "local")
        self._note_trigger(skip(tokens, "or replace"))
        self._note_view(skip(tokens, "or replace"))
        temporary = keys(tokens[:1]) in (["temp"], ["temporary"])
        tokens = skip(tokens, "temp", "temporary", "unlogged", "unique", "materialized", "constraint")
        name, rest = take_name(skip(tokens[1:], "concurrently", "if not exists"))
        if starts(tokens, "or", "replace") and starts(after(tokens, "security"), "invoker"):
            self._remove("option", None, "security")
        if not name or starts(tokens, "or") or starts(name, "on"):
            return
        kind, schema, table = tokens[0].key, "pg_temp" if temporary else self.lineage.schema_for(name), ""
        if kind in ("index", *_ON_A_TABLE):
            on = self.lineage.resolve(take_name(skip(after(rest, "on"), "only"))[0])
            schema, table = on.schema if on else schema, on.name if on and kind != "index" else ""
        sql = text(command.sql, command.tokens)
        self._declare(command, _SAME_AS.get(kind, kind), schema, table, name[-1].value, sql)
        if kind == "table" and (made := self.lineage.create(schema, name[-1].value)):
            self._define(command, made, rest)

    def _note_view(self, tokens: Tokens) -> None:
        made = skip(tokens, "temp", "temporary")
        name, rest = take_name(made[1:])
        if starts(made, "view") and name:
            schema = self.lineage.schema_for(name) if starts(tokens, "view") else "pg_temp"
            listed = [part[0].value for part in split(take_group(rest)[0], ",") if part]
            define_view(self.lineage, schema, name[-1].value, listed, after(rest, "as"))

    def _note_trigger(self, tokens: Tokens) -> None:
        """`NEW.edits := OLD.edits + 1`, in a trigger that the migration writes, names that column.

        `NEW.touched := now()` does not: it takes no account of the value that it overwrites.
        """
        if starts(tokens, "function"):
            for name in take_name(tokens[1:])[0][-1:]:
                self.bodies[name.value] = "".join(each.value for each in after(tokens, "as")[:1]).encode()
        elif starts(tokens, "trigger") and (function := take_name(after(tokens, "execute")[1:])[0]):
            relation = self.lineage.resolve(take_name(after(tokens, "on"))[0])
            if relation and relation.table:
                self.triggers.setdefault(relation.table.oid, set()).add(function[-1].value)
            sql = self.bodies.get(function[-1].value, b"")
            body = list(scan(sql))
            for at in range(len(body) - 5):
                if (
                    relation
                    and starts(body[at : at + 2], "new", ".")
                    and starts(body[at + 3 : at + 5], ":", "=")
                ):
                    column, value = body[at + 2].value, before(body[at + 5 :], ";")
                    if column in names(value):
                        relation.adjusted[column] = text(sql, value)

    def _declare(self, command: Command, kind: str, schema: str, table: str, name: str, sql: str) -> None:
        path = ", ".join('"' + each.replace('"', '""') + '"' for each in self.lineage.search_path)
        if f'"{ANY}"' not in sql:
            self.declarations.append(Declaration(command, kind, schema, table, name, sql, path))

    def _define(self, command: Command, made: Relation, rest: Tokens) -> None:
        elements, rest = take_group(rest)
        columns: list[str] = []
        if starts(rest, "partition", "of") and (parent := self.lineage.resolve(take_name(rest[2:])[0])):
            parent.children.append(made)
            columns += parent.slots
        for element in filter(None, split(elements, ",")):
            if starts(element, "like"):
                model = self.lineage.resolve(take_name(element[1:])[0])
                columns += model.slots if model else []
            elif element[0].key not in _CONSTRAINTS:
                columns.append(element[0].value)
        made.slots = {column: Slot(column) for column in columns}
        if query := after(rest, "as"):
            if keys(query[-3:]) == ["with", "no", "data"]:
                list(fill(self.lineage, command, made, columns or None, query[:-3]))
                made.slots, made.holds = {column: Slot(column) for column in made.slots}, {}
                return
            for relation, _ in fill(self.lineage, command, made, columns or None, query):
                self._go_through(command, relation, False)

    def _alter_table(self, command: Command) -> None:
        name, rest = take_name(skip(command.tokens[2:], "if exists", "only"))
        relations = targets(self.lineage, name, command.block)
        if len(name) == 1 and starts(command.tokens[2:], "if", "exists"):
            self.altered_if_exists.append(command.step)
        if not relations:  # ALTER TABLE also takes a view, an index or a sequence
            self._alter(command.tokens)
        for relation in relations:
            for action in filter(None, split(skip(rest, "*"), ",")):
                self._use(command, action, relation)
                if starts(action, "add"):
                    self._add(command, relation, text(command.sql, name), action)
                elif starts(action, "rename") and name[-1].value != ANY:
                    self._rename_in(relation, action[1:])
                else:
                    self._act(relation, action)
            for each in retypings(command.sql, command.tokens):
                slots = Scope(self.lineage, command.tokens[1:]).read(each.value)
                reads = carried(slots)
                write = Write(Reach(command.step, None, True), each.value_sql, reads, retype=each.type_sql)
                write = replace(
                    write, verbatim=each.plain, nulls=asks_for_null(each.value), misses=may_miss(each.value)
                )
                for member in relation.family():
                    assign(member, relation, each.column, write, slots)
                if "collate" in keys(command.tokens):
                    self._remove("collation", relation, each.column)

    def _add(self, command: Command, relation: Relation, table_sql: str, action: Tokens) -> None:
        rest = skip(action[1:], "column", "if not exists")
        sql = f"ALTER TABLE {table_sql} {text(command.sql, action)}"
        if len(rest) > 1 and starts(rest, "constraint"):
            self._declare(command, "constraint", relation.schema, relation.name, rest[1].value, sql)
        elif rest and rest[0].key not in _CONSTRAINTS:
            column = rest[0].value
            self._declare(command, "column", relation.schema, relation.name, column, sql)
            for member in relation.family():
                member.slots.setdefault(column, Slot(column))

    def _rename_in(self, relation: Relation, rest: Tokens) -> None:
        if len(rest) == 2:
            self.lineage.rename(relation, rest[1].value)
        elif len(rest) > 2:
            old, new = rest[-3].value, rest[-1].value
            self._rename(old, new)
            for member in () if starts(rest, "constraint") else relation.family():
                if old in member.slots:
                    member.slots[old].name = new
                    member.slots = {slot.name: slot for slot in member.slots.values()}

    def _act(self, relation: Relation, action: Tokens) -> None:
        words = keys(action)
        if starts(action, "drop", "constraint"):
            for name in skip(action[2:], "if exists")[:1]:
                self._remove("constraint", relation, name.value)
        elif starts(action, "drop"):
            for name in skip(action[1:], "column", "if exists")[:1]:
                for member in relation.family():
                    gone = (
                        list(member.slots.values())
                        if name.value == ANY
                        else [member.slots.pop(name.value, None)]
                    )
                    self.lineage.dropped_columns.update(*(slot.carries for slot in gone if slot))
        elif starts(action, "alter") and starts((rest := skip(action[1:], "column"))[1:], "drop"):
            self._remove("NOT NULL" if "null" in keys(rest[1:]) else "default", relation, rest[0].value)
        elif starts(action, "set", "schema"):
            relation.schema = action[-1].value
        elif starts(action, "reset"):
            for option in names(action[1:]):
                self._remove("option", relation, option)
        elif words[-3:] == ["row", "level", "security"]:
            if "force" in words:
                relation.forced = words[0] == "force"
            else:
                relation.secured = words[0] == "enable"
        elif starts(action, "replica", "identity"):
            self._remove("replica identity", relation, ANY)
        elif words[0] in ("attach", "detach") and (child := self.lineage.resolve(take_name(action[2:])[0])):
            relation.children = [each for each in relation.children if each is not child]
            relation.children += [child] if words[0] == "attach" else []
