"""Finds the functions, triggers and rules that a migration may have set off, and what they may write to.

The server gives no count of rows for a statement in a DO block or a WITH, and only a sum for MERGE, for ON CONFLICT
and for a table with partitions. Such a statement accounts for all that its table lost only if nothing else could
have taken it. This errs towards finding something, since that calls a person.
"""

import re
from collections.abc import Iterator, Sequence, Set
from functools import cached_property

from .catalog import Connection, Table
from .intent import Intent
from .objects import Objects
from .runner import Step
from .script import decode

_FUNCTIONS = """SELECT proname::text, CASE prosrc WHEN '' THEN pg_get_functiondef(p.oid) ELSE prosrc END
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal')"""
_REMOVAL = re.compile(r"\b(?:delete\s+from|truncate(?!')|merge\s+into)\b([^;]*)", re.I)
_UPDATE = re.compile(r"\b(?:update|merge|insert)\b([^;]*?)\bset\b([^;]*)", re.I)
_ASSIGNMENT = re.compile(r'(?:;|\b(?:begin|then|else|loop|into)\b)\s*new\s*\.\s*"?(\w+)', re.I)
_CALL = re.compile(r'"([^"]+)"\s*\(|\b(\w+)\s*\(')
_NO_CALL = re.compile(
    r'\b(?:create|replace|drop|alter|on)\s+(?:function|procedure)\s+(?:if\s+exists\s+)?[\w."]+', re.I
)
_DYNAMIC = re.compile(r"\bexecute\b(?!\s+(?:function|procedure|on)\b)", re.I)
_COMMENT = re.compile(r"--[^\n']*$", re.M)


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _called(sql: str) -> set[str]:
    """The words in the names of functions that it may call."""
    sql = _NO_CALL.sub("", sql)
    return words(sql if _DYNAMIC.search(sql) else " ".join(map("".join, _CALL.findall(sql))))


class IndirectWrites:
    """`sides` has the database before and after, and `touched` the tables whose triggers may have fired."""

    def __init__(
        self,
        sides: Sequence[tuple[Connection, Objects]],
        touched: Set[int],
        steps: Sequence[Step],
        intent: Intent,
    ) -> None:
        self._sides, self._touched, self._steps, self._intent = sides, touched, steps, intent

    def remover(self, table: Table, *, rewritten: bool) -> str:
        """The name of something that may have taken rows from it, if there is any."""
        if rewritten and any({"truncate", "cascade"} <= words(sql) for sql in (self._sql, *self._bodies)):
            return "TRUNCATE ... CASCADE"
        for name, body in self._code:
            if any(self._may_name(table, target, body) for target in _REMOVAL.findall(body)):
                return name
        keys = (each.name for each in table.columns if each.number in table.key)
        return next(filter(None, (self.updater(table, key) for key in keys)), "")

    def updater(self, table: Table, column: str) -> str:
        """The name of something that may have changed the column's values, if there is any."""
        wanted = words(column)
        triggers = self._set_off(table.oid) | self._intent.triggers.get(table.oid, set())
        for name, body in self._code:
            if name.removesuffix("()") in triggers and wanted & words(" ".join(_ASSIGNMENT.findall(body))):
                return name
            for target, rest in _UPDATE.findall(body):
                if self._may_name(table, target, body) and (
                    wanted <= words(rest) or "execute" in words(body)
                ):
                    return name
        return ""

    def _may_name(self, table: Table, target: str, body: str) -> bool:
        lineage = self._intent.lineage
        own = lineage.relations[table.oid]
        every = (*lineage.relations.values(), *lineage.views.values())
        ways = [each for each in every if own in (each.base or each).family()]
        known = {each.name for each in ways} | {each.table.name for each in ways if each.table}
        return "execute" in words(body) or any(words(name) <= words(target) for name in known)

    def _set_off(self, table: int) -> set[str]:
        """The functions of its triggers. Event triggers are those of table 0."""
        return {
            objects.by_oid[item.refers[0]].name
            for _, objects in self._sides
            for item in objects.of(table)
            if item.kind == "trigger" and item.refers[0] in objects.by_oid
        }

    @cached_property
    def _sql(self) -> str:
        return "\n".join(decode(step.statement.sql) for step in self._steps)

    @property
    def _bodies(self) -> Iterator[str]:
        return (body for _, body in self._code)

    @cached_property
    def _code(self) -> list[tuple[str, str]]:
        """Each name and body that can be reached, but for those that were read as part of the migration."""
        functions = {row for connection, _ in self._sides for row in connection.execute(_FUNCTIONS)}
        functions |= {(name, decode(body)) for name, body in self._intent.bodies.items()}
        rules = {
            (f"the rule {item.name}", item.shape)
            for _, objects in self._sides
            for item in objects.items
            if item.kind == "rule" and item.owner in self._touched
        }
        items = (item for _, objects in self._sides for table in self._touched for item in objects.of(table))
        reached = _called(self._sql).union(*(_called(item.shape) for item in items))
        reached |= words(" ".join(name for table in (0, *self._touched) for name in self._set_off(table)))
        found: set[tuple[str, str]] = set()
        while more := {each for each in functions - found if words(each[0]) <= reached}:
            found |= more
            reached = reached.union(*(_called(body) for _, body in more))
        unread = {(f"{name}()", body) for name, body in found if body.encode() not in self._intent.blocks}
        return sorted((name, _COMMENT.sub("", body)) for name, body in unread | rules)
