"""Tells whether a result may depend on masked values.

A mask keeps a value's length, its NULLs, and which values it equals, also after lower() and trim(). A statement
that asks no more of a masked column fares as it would in production. Any other use of one may not.
"""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from .catalog import Connection, Table
from .intent import Use
from .lineage import Origin
from .objects import Objects
from .runner import Step
from .script import scan
from .syntax import (
    Tokens,
    after,
    before,
    enclosed,
    find,
    is_type,
    keys,
    names,
    references,
    skip,
    split,
    starts,
    take_group,
    take_name,
)


def _words(text: str) -> set[str]:
    return set(text.split())


# What these give is masked in turn, so it is their use that counts.
_PASSES_ON = _words(
    "cast coalesce concat concat_ws lower upper trim btrim ltrim rtrim min max md5 row array_agg string_agg "
    "to_json to_jsonb json_build_object jsonb_build_object"
)
# What these give is the same for a mask as for its value.
_KEPT = _words(
    "length char_length character_length octet_length count cardinality array_length num_nulls num_nonnulls "
    "json_typeof jsonb_typeof jsonb_array_length"
)
_NOT_FUNCTIONS = _words(
    "and or not on where when then else select in exists as from by check unique key using values set over join "
    "include conflict having if distinct"
)
_TEXT = _words("text varchar character char bpchar citext name uuid json jsonb bytea")
_READS = _words("< > ~ @ ? # & ^ - + * / % [ ! like ilike similar between")
_ENDS = _words("and or then else end when , where from join left order group limit returning")
_WRITES = _words("update delete insert merge with select perform call")
# Errors that a value can bring about. Any other would be the same in production.
_ABOUT_VALUES = ("21", "22", "23", "P0", "54000")
# Of those, the ones that only count NULLs, characters and repeats.
_ABOUT_SHAPE = ("23502", "23505", "22001")
# Masks leave these letters in place, though not the ones that they turn into: a dotted I, the signs for kelvin,
# angstrom and ohm, a theta symbol; and a dotless i, a long s and the micro sign.
_ODD_CASE = dict.fromkeys(["lower", "citext"], "\u0130\u212a\u212b\u2126\u03f4") | {
    "upper": "\u0131\u017f\u00b5"
}
_VIEWS = """
WITH RECURSIVE direct AS (
  SELECT ev_class, refobjid, refobjsubid FROM pg_rewrite r JOIN pg_depend ON objid = r.oid WHERE r.oid >= 16384),
reads AS (TABLE direct UNION SELECT reads.ev_class, d.refobjid, d.refobjsubid FROM reads
  JOIN direct d ON d.ev_class = reads.refobjid)
SELECT relname, refobjid, refobjsubid FROM reads JOIN pg_class ON oid = ev_class WHERE relkind IN ('v', 'm')"""


class Doubt(NamedTuple):
    step: Step
    columns: frozenset[Origin]
    how: str  # what the step does with them
    letters: str = ""  # if it matters only for values with one of these


def masked_columns(tables: dict[int, Table], masked: Set[tuple[str, str, str]]) -> frozenset[Origin]:
    """With those of the tables that they are partitions of."""
    found = set()
    for table in tables.values():
        hidden = {each.name for each in table.columns if (table.schema, table.name, each.name) in masked}
        family = [table]
        for member in family:
            family += [tables[parent] for parent in member.parents if parent in tables]
            found |= {(member.oid, each.number) for each in member.columns if each.name in hidden}
    return frozenset(found)


def masked_views(connection: Connection, masked: frozenset[Origin]) -> dict[str, frozenset[Origin]]:
    """The masked columns that each view reads, also through other views."""
    found: dict[str, frozenset[Origin]] = {}
    for view, table, column in connection.execute(_VIEWS) if masked else ():
        found[view] = found.get(view, frozenset()) | (masked & {(table, column)})
    return found


def may_be_masks(sqlstate: str) -> bool:
    return sqlstate.startswith(_ABOUT_VALUES)


def find_doubts(
    uses: Sequence[Use], before_it: Objects, after_it: Objects, blanked: frozenset[Origin], turkic: bool
) -> Iterator[Doubt]:
    """Each use that reads what a mask changes. The uses may end in a statement that failed."""
    errors = {use.command.step.reply.sqlstate for use in uses}
    for use in uses:
        found = [*_in_expressions(use), *_in_constraint(use, before_it), *_in_constraint(use, after_it)]
        # An index that is not unique refuses no row, unless its expression fails.
        found = [each for each in found if each[1] == "casts" or not starts(use.tokens, "create", "index")]
        found += _in_new_values(use, after_it, any_column=bool(errors & {"23503", "23505"}))
        step, verb = use.command.step, use.tokens[0].key
        mentioned = frozenset[Origin]().union(*use.columns.values())
        if _is_evaluated(use.tokens):
            found += [(origins, f"reads the view {view}, and so") for view, origins in use.views.items()]
        if _is_evaluated(use.tokens) or _adds_a_rule(use.tokens):
            found.append((mentioned & blanked, "reads"))
        if step.reply.error and verb in _WRITES and step.reply.sqlstate not in _ABOUT_SHAPE:
            whole_rows = verb == "insert" and {"*", "table"} & set(keys(use.tokens))
            found.append(
                (mentioned.union(*use.tables.values()) if whole_rows else mentioned, "fails as it reads")
            )
        yield from (Doubt(step, origins, how) for origins, how in found if origins)
        if _is_evaluated(use.tokens) and not starts(use.tokens, "create", "index"):
            for word, letters in _ODD_CASE.items():
                if word in keys(use.tokens):
                    yield Doubt(step, mentioned, "folds the case of", "" if turkic else letters)


def _adds_a_rule(tokens: Tokens) -> bool:
    words = keys(tokens)
    return words[-3:] == ["set", "not", "null"] or (
        words[0] == "add" and bool({"unique", "key"} & set(words))
    )


def _is_evaluated(tokens: Tokens) -> bool:
    """A view, a function, a policy or a NOT VALID check meets no row as it is made."""
    if starts(tokens, "create"):
        kind = skip(tokens[1:], "temp", "temporary", "unlogged", "unique")
        filled = keys(kind[:1]) in (["table"], ["materialized"]) and bool(after(kind, "as"))
        return starts(kind, "index") or (filled and keys(tokens[-2:]) != ["no", "data"])
    if starts(tokens, "add"):
        return keys(tokens[-2:]) != ["not", "valid"] and bool(
            {"check", "generated", "exclude"} & set(keys(tokens))
        )
    return tokens[0].key in _WRITES or (starts(tokens, "alter") and "type" in keys(tokens[1:6]))


def _in_expressions(use: Use) -> Iterator[tuple[frozenset[Origin], str]]:
    tokens = use.tokens
    if not _is_evaluated(tokens):
        return
    listed, found = _column_lists(tokens), set()
    for reference in references(tokens):
        origins = None if reference.start in listed else use.columns.get(reference.start)
        if (
            origins
            and origins not in found
            and (how := _how_read(tokens, *reference[2:], use.columns.keys()))
        ):
            found.add(origins)
            yield origins, how


def _column_lists(tokens: Tokens) -> set[int]:
    """The places where a name only says which column is meant: as the target of an INSERT, an index or a SET."""
    places: set[int] = set()
    for at, token in enumerate(tokens):
        if token.key == "set":
            start = at + 1
            for assignment in split(before(enclosed(tokens[start:]), "from", "where", "returning"), ","):
                places.update(range(start, start + find(assignment, "=")))
                start += len(assignment) + 1
        elif token.key == "into":
            rest = take_name(tokens[at + 1 :])[1]
            start = len(tokens) - len(rest) + 1
            places.update(range(start, start + len(before(take_group(rest)[0], "select"))))
    return places


def _how_read(tokens: Tokens, start: int, end: int, masked: Set[int]) -> str:
    """Follow the value at tokens[start:end] outwards, for as long as it is only passed on."""
    words = keys(tokens)
    while True:
        ahead, behind = words[end : end + 4], words[max(start - 3, 0) : start]
        if ahead[:1] == ["::"] or (ahead[:1] == ["as"] and behind[-2:] == ["cast", "("]):
            name, rest = take_name(tokens[end + 1 :])
            if not names(name) & _TEXT:
                return "casts"
            end = len(tokens) - len(take_group(skip(rest, "varying"))[1])
        elif ahead[:2] == ["|", "|"] and end + 2 < len(tokens):
            rest = take_group(take_name(tokens[end + 2 :])[1])[1]
            end = max(end + 3, len(tokens) - len(rest))
        elif ahead[:1] == ["collate"]:
            end += 2
        elif ahead[:1] == ["is"] and "distinct" not in ahead:
            return ""
        elif (other := _other_side(tokens, start, end)) is not None:
            return _how_compared(tokens, other, masked)
        elif {*ahead[:1], *behind[-1:]} & _READS or (ahead[:1] == ["not"] and {*ahead[1:2]} & _READS):
            return "reads the content of"
        elif behind[-1:] == ["case"]:
            return "compares a literal with"
        else:
            opening = _opening_bracket(words, start)
            if opening is None or "select" in words[opening + 1 : opening + 2]:
                return ""
            called = (
                tokens[opening - 1].value if opening and tokens[opening - 1].kind in ("word", "name") else ""
            )
            inside = enclosed(tokens[opening + 1 :])
            if called in _KEPT or (called == "nullif" and not _has_literal(inside)):
                return ""
            if called in _NOT_FUNCTIONS or (
                opening > 1 and words[opening - 2] in ("on", "only", "using", ".")
            ):
                return ""  # a clause, or the columns of an index
            if called and called not in _PASSES_ON:
                return f"gives {called}() the content of"
            start, end = opening - bool(called), opening + len(inside) + 2


def _other_side(tokens: Tokens, start: int, end: int) -> range | None:
    """What the value is tested for equality with, if anything."""
    ahead, behind = keys(tokens[end : end + 4]), keys(tokens[max(start - 4, 0) : start])
    for operator in ("=", "< >", "! =", "in", "not in", "is distinct from", "is not distinct from"):
        words = operator.split()
        if ahead[: len(words)] == words:
            at = end + len(words)
            return range(at, at + len(before(enclosed(tokens[at:]), *_ENDS)))
        if behind[-len(words) :] == words and not (operator == "=" and {*behind[-2:-1]} & {"<", ">", "!"}):
            at = start - len(words)
            if at - 1 in _column_lists(tokens):
                return None
            first = at - 1
            if tokens[first].key == ")":
                first = (_opening_bracket(keys(tokens), first) or 1) - 1
            while first > 1 and tokens[first - 1].key in (".", "::"):
                first -= 2
            return range(first, at)
    return None


def _how_compared(tokens: Tokens, other: range, masked: Set[int]) -> str:
    side = tokens[other.start : other.stop]
    if starts(side, "(", "select"):
        side = before(side[2:], "from")
    if _has_literal(side) or (
        "values" in keys(tokens) and _has_literal(tokens) and not starts(tokens, "insert")
    ):
        return "compares a literal with"
    blank = all(
        token.kind == "string" or token.key in ("(", ")", ",", "::", "null") or is_type([token])
        for token in side
    )
    if any(at in masked for at in other) or (blank and any(token.kind == "string" for token in side)):
        return ""
    return "compares an unmasked value with"


def _has_literal(tokens: Tokens) -> bool:
    """One that a mask would have changed. Spaces and punctuation stay as they are."""
    return any(
        token.key == "$" or (token.kind == "string" and any(map(str.isalnum, token.value)))
        for token in tokens
    )


def _opening_bracket(words: Sequence[str], at: int) -> int | None:
    depth = 0
    for place in range(at - 1, -1, -1):
        depth += (words[place] == ")") - (words[place] == "(")
        if depth < 0:
            return place
    return None


def _in_constraint(use: Use, objects: Objects) -> Iterator[tuple[frozenset[Origin], str]]:
    """A foreign key holds for masks only if both its ends are masked. VALIDATE CONSTRAINT names no column."""
    tokens = use.tokens
    if starts(tokens, "validate") and use.table and use.table.table:
        for item in objects.of(use.table.table.oid):
            if (item.kind, item.name) == ("constraint", tokens[-1].value):
                tokens = list(scan(f"add {item.shape.removesuffix(' NOT VALID')}".encode()))
                columns = {
                    each.start: held for each in references(tokens) if (held := use.held.get(each.column))
                }
                use = use._replace(tokens=tokens, columns=columns)
                yield from _in_expressions(use)
    elif starts(tokens, "add") and keys(tokens[-2:]) != ["not", "valid"]:
        for parent in take_name(after(tokens, "references"))[0][-1:]:
            own = [origins for at, origins in use.columns.items() if at < find(tokens, "references")]
            if own and not use.tables.get(parent.value):
                yield own[0], "compares an unmasked value with"


def _in_new_values(
    use: Use, objects: Objects, *, any_column: bool
) -> Iterator[tuple[frozenset[Origin], str]]:
    """A key compares what is written with the values that are there."""
    tokens, words = use.tokens, keys(use.tokens)
    if words[0] == "update":
        parts = split(before(after(tokens, "set"), "from", "where", "returning"), ",")
        written = [part[0].value for part in parts if part and _has_literal(part) and "|" not in keys(part)]
    elif words[0] == "insert":
        listed, rest = take_group(take_name(tokens[2:])[1])
        written = sorted(names(listed) or use.held) if _has_literal(before(rest, "where")) else []
    else:
        return
    keyed = ("FOREIGN",) if words[-2:] == ["do", "nothing"] else ("FOREIGN", "UNIQUE", "PRIMARY")
    for table, column in (origin for name in written for origin in use.held.get(name, ())):
        if any_column or any(
            column in item.columns and item.shape.startswith(keyed) for item in objects.of(table)
        ):
            yield frozenset([(table, column)]), "writes a literal that a key compares with"
