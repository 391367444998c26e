"""Lists of cases. Each filter has an index in ledger order, so a page costs the same on any size of board."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, NamedTuple

from msgspec import Meta

from blackboard._records.fields import Count, Digest, Shape
from blackboard._records.limits import LABEL_CHARS_MAX

from .database import Database

WORDS_VERSION = "2"  # raise it when `words_of` changes, and each ledger's next writer indexes its goals again
GOAL_CHARS_SEARCHED = 2000
FILTER_CHARS_MAX = 2 * LABEL_CHARS_MAX + 1

_MANY = 1000
_Term = Annotated[str, Meta(max_length=FILTER_CHARS_MAX)]
_ACCENT = re.compile("[\u0300-\u036f]")
# Thai, kana, Han and Hangul, where spaces don't part the words, or not from their particles.
_UNSPACED = (
    "\u0e01-\u0e4e\u3005-\u3007\u3041-\u309f\u30a1-\u30fa\u30fc-\u30ff"
    "\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
)
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")


class CaseFilter(Shape, frozen=True, kw_only=True):
    """A case must match every field that is set."""

    outcome: _Term | None = None
    only_open: bool = False
    policy: _Term | None = None
    label: _Term | None = None  # KEY=VALUE, in any ASCII letter case
    text: _Term | None = None  # the start of its ID, or whole words of its goal


class CaseRow(Shape, frozen=True):
    case: Digest
    position: Count
    opened_ms: Count
    goal: str
    policy: str
    rounds: Count
    outcome: str | None
    reason: str | None


class _Index(NamedTuple):
    """One filter: how to walk the cases that match it, and how to test a case that another filter found."""

    table: str
    position: str
    walk: str
    test: str
    values: tuple[object, ...] = ()


def list_cases(db: Database, before: int, limit: int, wanted: CaseFilter) -> list[CaseRow]:
    indexes = list(_indexes(wanted))
    if not wanted.text:
        return _page(db, before, limit, indexes or [_column("cases", "1")])
    found = []
    if words := " ".join(f'"{word}"' for word in words_of(wanted.text).split()):
        found += _page(db, before, limit, [_table("goals", "goals.rowid", "goals MATCH ?", words), *indexes])
    if re.fullmatch(r"[0-9a-f]{4,64}", prefix := wanted.text.strip().lower()):
        ends = (bytes.fromhex(prefix.ljust(64, digit)) for digit in "0f")
        # The plus hides the order from SQLite, which would walk the whole ledger to avoid a sort.
        ids = _Index(
            "entries AS ids",
            "+ids.position",
            "ids.kind = 'case' AND ids.id BETWEEN ? AND ?",
            "id BETWEEN ? AND ?",
            (*ends,),
        )
        found += _page(db, before, limit, [ids, *indexes])
    return sorted(set(found), key=lambda row: -row.position)[:limit]


def _indexes(wanted: CaseFilter) -> Iterator[_Index]:
    if wanted.label:
        yield _table("labels", "labels.position", "label = ?", wanted.label)
    if wanted.only_open:
        yield _column("cases INDEXED BY open_cases", "open")
    if wanted.outcome:
        yield _column("cases INDEXED BY cases_by_outcome", "outcome = ?", wanted.outcome)
    if wanted.policy:
        yield _column("cases INDEXED BY cases_by_policy", "policy = ?", wanted.policy)


def _column(table: str, condition: str, *values: str) -> _Index:
    return _Index(table, "cases.position", condition, condition, values)


def _table(table: str, position: str, condition: str, value: str) -> _Index:
    test = f"EXISTS (SELECT 1 FROM {table} WHERE {condition} AND {position} = cases.position)"
    return _Index(table, position, condition, test, (value,))


def _page(db: Database, before: int, limit: int, indexes: list[_Index]) -> list[CaseRow]:
    """Walk the filter that fewest cases match or, if each has many, the first: it costs most to test."""

    def matches(index: _Index) -> int:
        walk = f"SELECT 1 FROM {index.table} WHERE {index.walk} AND {index.position} < ? LIMIT {_MANY}"
        return int(db.value(f"SELECT count(*) FROM ({walk})", *index.values, before))

    walked = min(indexes, key=matches) if len(indexes) > 1 else indexes[0]
    tested = [index for index in indexes if index is not walked]
    # CROSS JOIN keeps SQLite to this order of tables, so it stops as soon as the page is full.
    join = (
        ""
        if walked.position == "cases.position"
        else f"CROSS JOIN cases ON cases.position = {walked.position}"
    )
    conditions = " AND ".join([walked.walk, *(index.test for index in tested)])
    rows = db.read(
        "SELECT entries.id, cases.position, entries.time_ms, title, policy, round, outcome, reason "
        f"FROM {walked.table} {join} CROSS JOIN entries ON entries.position = cases.position "
        f"WHERE {conditions} AND {walked.position} < ? ORDER BY {walked.position} DESC LIMIT ?",
        *(value for index in (walked, *tested) for value in index.values),
        before,
        limit,
    )
    return [CaseRow(row[0].hex(), *row[1:]) for row in rows]


def words_of(text: str) -> str:
    """Split here for both the index and the query, so that no text is read as FTS5's syntax.

    In a script without spaces, each character is a word, and so is each pair of neighbours.
    """
    unaccented = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    words: list[str] = []
    for run, word in _WORD.findall(unaccented.casefold()):
        words += [word] if word else [*run, *map("".join, pairwise(run))]
    return " ".join(words)
