"""A ledger in SQLite: an embedded board's only copy, or a fleet referee's replica and index.

A block, its index rows and the small blobs that it names go in one transaction, which is synced before
`append` returns. A large blob is a file beside the database, synced before it is listed. So a crash leaves
whole blocks only, and at most some blobs that nothing names.

The store checks nothing: it is given checked blocks, and whoever reads one back checks it again. The writer
also keeps the records of its latest cases in memory, so that work on them reads nothing back.

The transaction that stores an erasure also turns its case's rows into gaps, so no reader sees the case after that.
The rest of the case is still on disk until `purge.py` has run.
"""

import io
import os
import tempfile
from collections import OrderedDict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from blackboard._files.blobs import CHUNK_BYTES, BlobFolder, chunk_count, is_sound
from blackboard._ledger.block import (
    Block,
    Checked,
    CheckedEntry,
    Entry,
    Gap,
    Head,
    UncheckedEntry,
    entry_leaf,
    format_of,
)
from blackboard._ledger.merkle import Tree, node_hash
from blackboard._records.bodies import (
    KEY_LABEL,
    Body,
    Case,
    Claim,
    Decision,
    Erasure,
    Evidence,
    Tick,
    Verdict,
)
from blackboard._records.envelope import (
    Envelope,
    Record,
    Signature,
    key_bytes,
    key_text,
    payload_type,
    read_vouched,
)
from blackboard._records.errors import LedgerError, RefusedError
from blackboard._records.fields import ERASED, OPEN_OUTCOMES, BlobRef
from blackboard._records.limits import KIB, MIB
from blackboard._rules import Membership
from blackboard._tasks import groups

from .database import Database
from .search import GOAL_CHARS_SEARCHED, WORDS_VERSION, CaseFilter, CaseRow, list_cases, words_of

_ENTRY_COLUMNS = "entries.position, time_ms, kind, key, signature, payload"
_OF_BLOCK = (
    "SELECT CASE WHEN payload = x'' THEN (SELECT id FROM entries AS own WHERE own.position = entries.case_position) "
    f"END, id, {_ENTRY_COLUMNS} FROM entries WHERE position >= ? AND position < ? ORDER BY position"
)
_CASE_POSITION = "SELECT position FROM entries WHERE kind = 'case' AND id = ?"
_LATEST_CHARTER = "SELECT max(position) FROM entries WHERE kind = 'charter'"
_SUMMARIES = """CREATE TABLE IF NOT EXISTS summaries (
    position INTEGER PRIMARY KEY, submitter TEXT NOT NULL, due_ms INTEGER, awaited TEXT NOT NULL
)"""
_SUMMARISED_NOTE = "summarised"  # the size of the ledger that the summaries describe
_WORDS_NOTE = "goal-words"  # the version of `words_of` that made the index of goals
_SUMMARY_LAG_MAX = 256
_WHOLE = "payload != x''"  # a gap's row has no key and no payload
_ERASURE_NOTE = "latest-erasure"  # its position
WITHHELD = "withheld"  # a case's outcome, from its first gap until the erasure that allows for it

_RECENT_CASES_BYTES_MAX = 24 * MIB
_BYTES_PER_RECORD = 1500  # beside its payload, which is held both as bytes and parsed
# Those who wait for a case read it as soon as it ends. To keep more only makes work for the garbage collector.
_ENDED_KEPT_MAX = 128


class Summary(NamedTuple):
    """What a referee must know of an open case that it has not read."""

    submitter: str
    due_ms: int | None
    awaited: str  # the agent of each open assignment, a line each


class Place(NamedTuple):
    position: int
    time_ms: int


class LessonRow(NamedTuple):
    position: int  # of its claim
    number: int
    text: str
    goal: str


@dataclass(slots=True)
class _RecentCase:
    position: int
    entries: dict[str, CheckedEntry] = field(default_factory=dict)  # by ID
    latest_verdict: int = -1
    size: int = 0


class Store:
    def __init__(self, database: Database, blob_folder: Path | None) -> None:
        self._db = database
        self.blobs = BlobStore(database, blob_folder)
        self._recent: OrderedDict[str, _RecentCase] = OrderedDict()  # each whole, or not at all
        self._recent_at: dict[int, _RecentCase] = {}
        self._recent_bytes = 0
        self._ended: deque[str] = deque()
        # Known only to the writer:
        self._latest_charter: int | None = None
        self._latest_erasure: int | None = None
        self._size: int | None = None

    @classmethod
    def for_writing(cls, path: Path | None) -> Self:
        """With no path, in memory. With one, hold its WriterLock first."""
        store = cls(Database(path, writable=True), path.with_suffix(".blobs") if path else None)
        store.blobs.discard_partial()
        store._latest_erasure, store._size = store.latest_erasure(), store.size()
        if store.note(_WORDS_NOTE) != WORDS_VERSION:
            if store.size():
                store.reindex_goals()
            store.set_note(_WORDS_NOTE, WORDS_VERSION)
        return store

    @classmethod
    def for_reading(cls, path: Path) -> Self | None:
        """None if no ledger has been started there."""
        if not path.is_file():
            return None
        database = Database(path, writable=False)
        if database.has_schema and database.value("SELECT 1 FROM blocks LIMIT 1"):
            return cls(database, path.with_suffix(".blobs"))
        database.close()
        return None

    @property
    def database(self) -> Database:
        """For the other modules of this package."""
        return self._db

    def close(self) -> None:
        self._db.close()
        self.blobs.close()

    def snapshot(self) -> AbstractContextManager[None]:
        """Within this, reads all see one ledger, even while another process appends to it."""
        return self._db.snapshot()

    def append(self, checked: Checked) -> None:
        """Store a block, and the blobs added since the last one. On return they are on disk."""
        records = checked.records
        self._db.write_all(rows_of(checked, self.case_position))
        self._db.commit()
        self._size = checked.head.tree.size
        self._remember(records)
        for _, _, gap in checked.gaps:
            self._forget(gap.case)
        if self._latest_charter is None or any(record.kind == "charter" for _, _, record in records):
            self._latest_charter = self._db.value(_LATEST_CHARTER)

    def head(self, membership: Membership | None, before: int | None = None) -> Head:
        """Where the ledger ends, or where it ended at position `before`, which starts a block."""
        last = "SELECT number, epoch, size FROM blocks WHERE start < ? ORDER BY start DESC LIMIT 1"
        for number, epoch, size in self._db.read(last, 2**62 if before is None else before):
            return Head(number + 1, epoch, Tree.at(size, self.subtree), membership)
        return Head()

    def size(self) -> int:
        return self._size or self._db.value("SELECT size FROM blocks ORDER BY start DESC LIMIT 1") or 0

    def subtree(self, level: int, offset: int) -> bytes:
        if level >= STORED_LEVEL_MIN:
            rows = self._db.read("SELECT hash FROM nodes WHERE level = ? AND offset = ?", level, offset)
            hashes: list[bytes] = [row[0] for row in rows]
            expected = 1
        else:
            leaves = "SELECT time_ms, id, signature FROM entries WHERE position >= ? AND position < ?"
            hashes = [
                entry_leaf(*row) for row in self._db.read(leaves, offset << level, (offset + 1) << level)
            ]
            expected = 1 << level
        if len(hashes) != expected:
            raise LedgerError(f"The ledger lacks records near {offset << level}. Restore it from a backup.")
        while len(hashes) > 1:
            hashes = list(map(node_hash, hashes[::2], hashes[1::2]))
        return hashes[0]

    def block_at(self, position: int) -> tuple[int, Block] | None:
        """The block that holds a position, with the position at which it starts."""
        holder = "SELECT * FROM blocks WHERE start <= ? ORDER BY start DESC LIMIT 1"
        for start, size, number, epoch, checkpoint in self._db.read(holder, position):
            if position < size:
                rows = self._db.read(_OF_BLOCK, start, size)
                entries = tuple([_entry(*row) for row in rows])
                if len(entries) != size - start:
                    raise LedgerError(f"Block {number} lacks records. Restore the ledger from a backup.")
                return start, Block(format_of(entries), number, epoch, entries, checkpoint)
        return None

    def checkpoint_at(self, size: int) -> str:
        """Of the block that ends at this size."""
        note: str = self._db.value(
            "SELECT checkpoint FROM blocks WHERE start < ? ORDER BY start DESC LIMIT 1", size
        )
        return note

    def blocks_from(self, position: int) -> Iterator[Block]:
        while found := self.block_at(position):
            start, block = found
            yield block
            position = start + len(block.entries)

    def place_of(self, record: Record[Body]) -> Place | None:
        """Where a charter or a case's record is, if it is in the ledger. Only cases have an index by ID."""
        if recent := self._recent.get(record.case or ""):
            entry = recent.entries.get(record.id)
            return Place(entry.position, entry.time_ms) if entry else None
        among = f"case_position = ({_CASE_POSITION})" if record.case else "kind = 'charter'"
        rows = self._db.read(
            f"SELECT position, time_ms FROM entries WHERE {among} AND id = ?",
            *(bytes.fromhex(each) for each in (record.case, record.id) if each),
        )
        return Place(*rows[0]) if rows else None

    def id_at(self, position: int) -> str:
        stored = self._db.value("SELECT id FROM entries WHERE position = ?", position)
        return stored.hex() if isinstance(stored, bytes) else ""

    def case_position(self, case: str) -> int | None:
        recent = self._recent.get(case)
        return recent.position if recent else self._db.value(_CASE_POSITION, bytes.fromhex(case))

    def case_with_key(self, author: str, key_digest: str) -> str | None:
        """Any member can put any label in the index, so the cases' own records are read."""
        labelled = f"WHERE position IN (SELECT position FROM labels WHERE label = ?) AND {_WHOLE}"
        for entry in self._entries(labelled, f"{KEY_LABEL}={key_digest}"):
            record = read_vouched(entry.envelope)
            case = record.body
            if isinstance(case, Case) and (case.author, case.key_digest) == (author, key_digest):
                return record.id
        return None

    def cases_matching(self, prefix: str) -> list[tuple[str, int]]:
        """The ID and position of a few cases whose ID starts with these hex digits."""
        if recent := self._recent.get(prefix):
            return [(prefix, recent.position)]
        rows = self._db.read(
            "SELECT id, position FROM entries WHERE id BETWEEN ? AND ? AND kind = 'case' LIMIT 6",
            bytes.fromhex(prefix.ljust(64, "0")),
            bytes.fromhex(prefix.ljust(64, "f")),
        )
        return [(case.hex(), position) for case, position in rows]

    def entries_of(self, case_position: int | None, after: int = -1) -> Iterable[UncheckedEntry]:
        if recent := self._recent_at.get(case_position or -1):
            entries = recent.entries.values()
            return [
                UncheckedEntry(at, time_ms, record.envelope) for at, time_ms, record in entries if at > after
            ]
        return self._paged(f"case_position = ? AND {_WHOLE}", after, case_position)

    def records_of(self, case: str) -> list[Record[Body]]:
        """Only for a case whose records this process has checked."""
        if recent := self._recent.get(case):
            return [entry.record for entry in recent.entries.values()]
        return [read_vouched(entry.envelope) for entry in self.entries_of(self.case_position(case))]

    def has_news(self, case_position: int, after: int, *, only_verdicts: bool) -> bool:
        if recent := self._recent_at.get(case_position):
            return after < (
                recent.latest_verdict if only_verdicts else next(reversed(recent.entries.values())).position
            )
        news = "SELECT 1 FROM entries WHERE case_position = ? AND position > ? AND kind = ifnull(?, kind) LIMIT 1"
        return bool(self._db.value(news, case_position, after, "verdict" if only_verdicts else None))

    def charters(self, after: int = -1) -> Iterator[UncheckedEntry]:
        return self._paged("kind = 'charter'", after)

    def latest_charter(self) -> int:
        position: int = (
            self._db.value(_LATEST_CHARTER) if self._latest_charter is None else self._latest_charter
        )
        return position

    def ids_of(self, case: str) -> list[str]:
        """Those of its records and its gaps, but for its erasure."""
        ids = "SELECT id FROM entries WHERE case_position = ? AND kind != 'erasure' ORDER BY position"
        return [id_.hex() for (id_,) in self._db.read(ids, self.case_position(case))]

    def latest_erasure(self) -> int:
        """Its position, or 0."""
        return int(self.note(_ERASURE_NOTE) or 0) if self._latest_erasure is None else self._latest_erasure

    def is_erased(self, case: str) -> bool:
        outcome = "SELECT outcome FROM cases WHERE position = ?"
        return bool(self.latest_erasure()) and self._db.value(outcome, self.case_position(case)) == ERASED

    def withheld_case(self) -> str | None:
        """One that has a gap, and no erasure."""
        position = self._db.value("SELECT position FROM cases WHERE outcome = ? LIMIT 1", WITHHELD)
        return None if position is None else self.id_at(position)

    def whole_entries(self, *kinds: str) -> Iterator[UncheckedEntry]:
        return self._paged(f"+kind IN ({', '.join('?' * len(kinds))}) AND {_WHOLE}", -1, *kinds)

    def reindex_goals(self) -> None:
        """The index keeps no text, so a goal can't be taken out of it, or split in another way, on its own."""
        self._db.write("INSERT INTO goals (goals) VALUES ('delete-all')", [()])
        for some in groups(self.whole_entries("case"), 1000):
            rows = []
            for entry in some:
                with suppress(RefusedError):  # one damaged case must not keep the board from opening
                    if isinstance(case := read_vouched(entry.envelope).body, Case):
                        rows.append(_goal_row(entry.position, case))
            self._db.write(_GOAL, rows)
        self._db.commit()

    def open_cases(self) -> list[int]:
        return [row[0] for row in self._db.read("SELECT position FROM cases WHERE open")]

    def has_ended(self, case: str) -> bool:
        return bool(self._db.value("SELECT NOT open FROM cases WHERE position = ?", self.case_position(case)))

    def summaries(self) -> dict[int, Summary]:
        """By the position of their case. They are a cache: those that a later record outdates are left out."""
        size = int(self.note(_SUMMARISED_NOTE) or 0)
        if self.size() < size or size <= (self.latest_charter() or 0):
            return {}
        rows = self._db.read(
            "SELECT * FROM summaries WHERE position NOT IN "
            "(SELECT case_position FROM entries NOT INDEXED WHERE position >= ? AND case_position IS NOT NULL)",
            size,
        )
        return {row[0]: Summary(*row[1:]) for row in rows}

    def save_summaries(self, read: Mapping[int, Summary], *, others: bool) -> None:
        """Save the summaries of the open cases that were `read`. With `others`, unread cases keep theirs."""
        size, before = self.size(), int(self.note(_SUMMARISED_NOTE) or 0)
        # A few records more to look through at the next start cost less than a commit.
        is_near = self.latest_charter() < before and size - before <= _SUMMARY_LAG_MAX
        if before == size or not (read or others or before) or (is_near and not read):
            return
        self._db.write_all(
            {
                _SUMMARIES: [()],
                "DELETE FROM summaries WHERE NOT (SELECT open FROM cases WHERE position = summaries.position)": [
                    ()
                ],
                "INSERT OR REPLACE INTO summaries VALUES (?, ?, ?, ?)": [
                    (at, *each) for at, each in read.items()
                ],
            }
        )
        self.set_note(_SUMMARISED_NOTE, str(size) if read or others else "")

    def open_counts(self) -> tuple[int, int]:
        """How many cases are open, and how many of those are escalated."""
        [(open_, escalated)] = self._db.read(
            "SELECT count(*), count(*) FILTER (WHERE outcome = 'escalated') FROM cases WHERE open"
        )
        return open_, escalated

    def has_open_work(self) -> bool:
        waiting = "SELECT 1 FROM cases WHERE open AND outcome IS NOT 'escalated' LIMIT 1"
        return bool(self._db.value(waiting))

    def cases(self, before: int, limit: int, wanted: CaseFilter) -> list[CaseRow]:
        """Newest first."""
        return list_cases(self._db, before, limit, wanted)

    def lessons_beside(self, case: str, limit: int) -> list[LessonRow]:
        """The lessons of the other cases of this case's policy, newest first."""
        rows = self._db.read(
            "SELECT lessons.position, number, text, title FROM lessons JOIN cases ON cases.position = case_position "
            "WHERE lessons.policy = (SELECT policy FROM cases WHERE position = ?1) AND case_position != ?1 "
            f"AND outcome IS NOT '{ERASED}' "
            "ORDER BY lessons.position DESC LIMIT ?2",
            self.case_position(case),
            limit,
        )
        return [LessonRow(*row) for row in rows]

    def entry_at(self, position: int) -> UncheckedEntry:
        return self._entries("WHERE position = ?", position)[0]

    def idle_at(self, position: int) -> int:
        """How long the board had been without a referee, in all, by this position."""
        latest = "SELECT idle_ms FROM starts WHERE position <= ? ORDER BY position DESC LIMIT 1"
        return self._db.value(latest, position) or 0

    def start_before(self, position: int) -> UncheckedEntry | None:
        """The start tick of the referee that admitted this position."""
        latest = "WHERE position = (SELECT max(position) FROM starts WHERE position <= ?)"
        return next(iter(self._entries(latest, position)), None)

    def note(self, name: str) -> str | None:
        """A fact about this copy of the ledger, which is no part of the ledger."""
        value: str | None = self._db.value("SELECT value FROM notes WHERE name = ?", name)
        return value

    def set_note(self, name: str, value: str) -> None:
        self._db.write("INSERT OR REPLACE INTO notes VALUES (?, ?)", [(name, value)])
        self._db.commit()

    def _remember(self, entries: list[CheckedEntry]) -> None:
        for entry in entries:
            record = entry.record
            if record.kind == "case":
                self._recent[record.id] = self._recent_at[entry.position] = _RecentCase(entry.position)
            elif record.kind == "erasure":
                self._latest_erasure = entry.position
                self._forget(record.case or "")
            if case := self._recent.get(record.case or ""):
                case.entries[record.id] = entry
                size = 2 * len(record.envelope.payload) + _BYTES_PER_RECORD
                case.size += size
                self._recent_bytes += size
                if isinstance(record.body, Verdict):
                    case.latest_verdict = entry.position
                    if record.body.outcome not in OPEN_OUTCOMES:
                        self._ended.append(record.body.case)
        while len(self._ended) > _ENDED_KEPT_MAX:
            self._forget(self._ended.popleft())
        while self._recent_bytes > _RECENT_CASES_BYTES_MAX:
            self._forget(next(iter(self._recent)))

    def _forget(self, case: str) -> None:
        if recent := self._recent.pop(case, None):
            del self._recent_at[recent.position]
            self._recent_bytes -= recent.size

    def _paged(self, condition: str, after: int, *parameters: object) -> Iterator[UncheckedEntry]:
        page = f"WHERE {condition} AND position > ? ORDER BY position LIMIT 32"
        while True:
            entries = self._entries(page, *parameters, after)
            yield from entries
            if len(entries) < 32:
                return
            after = entries[-1].position

    def _entries(self, clause: str, *parameters: object) -> list[UncheckedEntry]:
        return [
            _placed(*row)
            for row in self._db.read(f"SELECT {_ENTRY_COLUMNS} FROM entries {clause}", *parameters)
        ]


def _entry(gap_in: Any, id_: Any, position: int, time_ms: int, kind: str, *signed: Any) -> Entry:
    if all(isinstance(value, bytes) for value in (gap_in, id_, signed[1])):
        return Entry(time_ms, gap=Gap(id_.hex(), signed[1], gap_in.hex()))
    return Entry(time_ms, _placed(position, time_ms, kind, *signed).envelope)


def _placed(position: int, time_ms: int, kind: str, key: Any, signature: Any, payload: Any) -> UncheckedEntry:
    if not all(isinstance(value, bytes) for value in (key, signature, payload)):
        raise LedgerError(f"Record {position} was edited in the database. Restore it from a backup.")
    return UncheckedEntry(
        position, time_ms, Envelope(payload_type(kind), payload, (Signature(key_text(key), signature),))
    )


_CHUNKS = "SELECT chunks_so_far FROM blobs ORDER BY rowid DESC LIMIT 1"
_ADD = (
    f"INSERT INTO blobs VALUES (?, ?, ? + ifnull(({_CHUNKS}), 0), ?) "
    "ON CONFLICT (sha256) DO UPDATE SET size = excluded.size, data = excluded.data"
)
_RECOUNT = (
    "UPDATE blobs SET chunks_so_far = counted.chunks FROM (SELECT rowid AS row, "
    f"sum(max(1, (size + {CHUNK_BYTES - 1}) / {CHUNK_BYTES})) OVER (ORDER BY rowid) AS chunks FROM blobs) AS counted "
    "WHERE blobs.rowid = counted.row AND chunks_so_far != counted.chunks"
)
# An empty file in here marks a blob as damaged. It is no row, so that a reader can leave one too.
_MARKS = "damaged"
_LOOKUPS_AT_ONCE = 500
_RECENT_MAX = 256
_RECENT_BYTES_EACH_MAX = 16 * KIB


class BlobStore:
    """Small blobs are in the database, where they share a block's commit. Large ones are files beside it."""

    def __init__(self, database: Database, folder: Path | None) -> None:
        self._db = database
        self._path = folder
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._recent: OrderedDict[str, bytes] = OrderedDict()  # a new claim's files are read at once

    @property
    def folder(self) -> BlobFolder:
        """Where a blob of more than one chunk is received, before `add` lists it."""
        if self._path is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="blackboard-")
            self._path = Path(self._scratch.name)
        return BlobFolder(self._path, durable=self._scratch is None)

    def size_of(self, sha256: str) -> int | None:
        size: int | None = self._db.value("SELECT size FROM blobs WHERE sha256 = ?", bytes.fromhex(sha256))
        return size

    def with_sizes(self, refs: Iterable[BlobRef]) -> Iterator[tuple[BlobRef, int | None]]:
        """`size_of` each. A large tree has too many for a query apiece."""
        for some in groups(refs, _LOOKUPS_AT_ONCE):
            digests = [bytes.fromhex(ref.sha256) for ref in some]
            query = f"SELECT sha256, size FROM blobs WHERE sha256 IN ({','.join('?' * len(some))})"
            yield from zip(some, map(dict(self._db.read(query, *digests)).get, digests), strict=True)

    def add(self, ref: BlobRef, data: bytes | None) -> None:
        """List a blob whose digest was checked, or mend it. It becomes durable with the next block."""
        self._db.write(_ADD, [(bytes.fromhex(ref.sha256), ref.size, chunk_count(ref.size), data)])
        if self._path and os.access(f"{self._path}/{_MARKS}/{ref.sha256}", os.F_OK):
            self._db.commit()
            self._unmark(ref.sha256)
        if data and ref.size <= _RECENT_BYTES_EACH_MAX:
            self._recent[ref.sha256] = data
            if len(self._recent) > _RECENT_MAX:
                self._recent.popitem(last=False)

    def open_blob(self, sha256: str) -> BinaryIO:
        if data := self._recent.get(sha256):
            return io.BytesIO(data)
        rows = self._db.read("SELECT CAST(data AS BLOB) FROM blobs WHERE sha256 = ?", bytes.fromhex(sha256))
        if not rows:
            raise FileNotFoundError(sha256)
        return self.folder.open_blob(sha256) if rows[0][0] is None else io.BytesIO(rows[0][0])

    def lacks_file(self, ref: BlobRef) -> bool:
        return ref.size > CHUNK_BYTES and not self.folder.has(ref.sha256)

    def check(self, ref: BlobRef) -> bool:
        """Whether a listed blob is whole on disk. If not, it is marked until `add` mends it."""
        self._recent.pop(ref.sha256, None)
        if is_sound(self, ref.sha256):
            with self.open_blob(ref.sha256) as file:
                if file.seek(0, os.SEEK_END) == self.size_of(ref.sha256):
                    self._unmark(ref.sha256)
                    return True
        with suppress(OSError):  # a reader may not be able to write
            (self.folder.path / _MARKS).mkdir(parents=True, exist_ok=True)
            (self.folder.path / _MARKS / ref.sha256).touch()
        return False

    def marked_damaged(self) -> set[str]:
        try:
            return set(os.listdir(f"{self._path}/{_MARKS}")) if self._path else set()  # noqa: PTH208
        except FileNotFoundError:
            return set()

    def _unmark(self, sha256: str) -> None:
        if self._path:
            with suppress(OSError):
                os.unlink(f"{self._path}/{_MARKS}/{sha256}")  # noqa: PTH108 (a Path costs more than the call)

    def keep_only(self, wanted: Container[bytes]) -> None:
        """Remove every other blob, listed or not. Nothing may be adding any meanwhile."""
        self._recent.clear()
        for some in groups((bytes.fromhex(ref.sha256) for ref in self), _LOOKUPS_AT_ONCE):
            self._db.write(
                "DELETE FROM blobs WHERE sha256 = ?", [(each,) for each in some if each not in wanted]
            )
        self._db.write(_RECOUNT, [()])
        self._db.commit()
        if self._path and self._path.is_dir():
            self.folder.keep_only(lambda sha256: bytes.fromhex(sha256) in wanted)
            for sha256 in self.marked_damaged():
                if self.size_of(sha256) is None:
                    self._unmark(sha256)

    def chunks(self) -> int:
        """How many chunks all the blobs take."""
        return self._db.value(_CHUNKS) or 0

    def __iter__(self) -> Iterator[BlobRef]:
        last = 0
        page = "SELECT rowid, sha256, size FROM blobs WHERE rowid > ? ORDER BY rowid LIMIT 1000"
        while rows := self._db.read(page, last):
            yield from (BlobRef(sha256.hex(), size) for _, sha256, size in rows)
            last = rows[-1][0]

    def discard_partial(self) -> None:
        """Remove what a crash left of blobs that were arriving. Only for the ledger's writer."""
        for partial in self._path.glob("incoming-*") if self._path else ():
            partial.unlink(missing_ok=True)

    def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()


TITLE_CHARS_MAX = 200
# Lower nodes are hashed again from at most 16 leaves, which saves most of the tree's rows.
STORED_LEVEL_MIN = 4

_STATEMENTS = (
    _ENTRY := "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    _NODE := "INSERT INTO nodes VALUES (?, ?, ?)",
    _BLOCK := "INSERT INTO blocks VALUES (?, ?, ?, ?, ?)",
    _START := "INSERT INTO starts VALUES (?, ?)",
    _CASE := "INSERT INTO cases VALUES (?, ?, ?, 0, NULL, NULL, 1)",
    _ROUND := "UPDATE cases SET round = ? WHERE position = ?",
    _STANDING := "UPDATE cases SET outcome = ?, reason = ?, open = ? WHERE position = ?",
    _GOAL := "INSERT INTO goals (rowid, goal) VALUES (?, ?)",
    _LABEL := "INSERT OR IGNORE INTO labels VALUES (?, ?)",
    _LESSON := "INSERT INTO lessons SELECT policy, ?, ?, position, ? FROM cases WHERE position = ?",
    _BLANK_CASE := "INSERT OR REPLACE INTO cases VALUES (?, '', '', 0, ?, NULL, 0)",
    _BLANK_ENTRIES := "UPDATE entries SET key = x'', payload = x'', kind = iif(kind = 'case', kind, 'gap') "
    "WHERE case_position = ? AND kind != 'erasure'",
    _LATEST_ERASURE := f"INSERT OR REPLACE INTO notes VALUES ('{_ERASURE_NOTE}', ?)",
)

Rows = dict[str, list[Sequence[object]]]


def rows_of(checked: Checked, case_position: Callable[[str], int | None]) -> Rows:
    """The rows that one block adds, gathered by statement so that each runs once."""
    block, records = checked.block, checked.records
    rows: Rows = {statement: [] for statement in _STATEMENTS}
    opened = {record.id: position for position, _, record in records if record.kind == "case"}
    for position, time_ms, gap in checked.gaps:
        if opens := gap.id == gap.case:
            opened[gap.case] = position
        case = opened.get(gap.case) or case_position(gap.case)
        kind = "case" if opens else "gap"
        rows[_ENTRY].append((position, time_ms, bytes.fromhex(gap.id), kind, case, b"", gap.sig, b""))
        rows[_BLANK_CASE].append((case, WITHHELD))
    for position, time_ms, record in records:
        case = (opened.get(record.case) or case_position(record.case)) if record.case else None
        signed = (key_bytes(record.key), record.envelope.signature, record.envelope.payload)
        rows[_ENTRY].append((position, time_ms, bytes.fromhex(record.id), record.kind, case, *signed))
        _index(rows, position, record.body, case)
    rows[_NODE] += (node for node in checked.nodes if node.level >= STORED_LEVEL_MIN)
    size = checked.head.tree.size
    rows[_BLOCK].append((size - len(block.entries), size, block.number, block.epoch, block.checkpoint))
    return rows


def _goal_row(position: int, case: Case) -> tuple[int, str]:
    return position, words_of(case.goal[:GOAL_CHARS_SEARCHED])


def _index(rows: Rows, position: int, body: Body, case: int | None) -> None:
    match body:
        case Case():
            rows[_CASE].append((case, body.goal[:TITLE_CHARS_MAX], body.policy))
            rows[_GOAL].append(_goal_row(position, body))
        case Claim():
            rows[_ROUND].append((body.round, case))
            if body.round > 1:  # a first claim has no verdict to outdate, which saves two indexes a write
                rows[_STANDING].append((None, None, True, case))
            rows[_LESSON] += ((position, n, lesson.text, case) for n, lesson in enumerate(body.lessons))
        case Verdict():
            rows[_STANDING].append((body.outcome, body.reason, body.outcome in OPEN_OUTCOMES, case))
        case Decision(action="retry"):
            rows[_STANDING].append((None, None, True, case))
        case Erasure():
            rows[_BLANK_CASE].append((case, ERASED))
            rows[_BLANK_ENTRIES].append((case,))
            rows[_LATEST_ERASURE].append((position,))
        case Tick() if body.start:
            rows[_START].append((position, body.start.idle_ms))
    if isinstance(body, Case | Evidence) and body.labels:
        rows[_LABEL] += (("=".join(label), case) for label in body.labels)
