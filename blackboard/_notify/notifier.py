"""Tells of each escalation at least once. It only reads the board.

An outbox on disk holds how far the ledger has been read, and which escalations are still owed. A case may be
escalated again, so each is named "CASE VERDICT". A case's ID alone stands for its latest escalation.
"""

import asyncio
import heapq
import sqlite3
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from blackboard import _log as log
from blackboard._board.folder import lock_outbox
from blackboard._board.session import Session
from blackboard._cases.case import CaseFile
from blackboard._records.bodies import Verdict
from blackboard._records.errors import LedgerError, RefusedError, unusable_disk
from blackboard._tasks import first_to_end, stop

_SCHEMA = """
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS cursor (board TEXT NOT NULL, position INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS owed (id TEXT NOT NULL UNIQUE, failures INTEGER NOT NULL DEFAULT 0);
"""


class Outbox:
    """The cursor moves in the same commit that notes what was found, so a crash can repeat but not lose."""

    def __init__(self, state_folder: Path, name: str) -> None:
        self._path, self._release = lock_outbox(state_folder, name)
        try:
            self._db = sqlite3.connect(self._path)
            self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            self._release()
            raise unusable_disk(self._path, error) from None

    def close(self) -> None:
        self._db.close()
        self._release()

    def position(self, board: str) -> int | None:
        """Where to read on from, unless this board was never read."""
        with self._commit() as db:
            row = db.execute("SELECT position FROM cursor WHERE board = ?", [board]).fetchone()
        return int(row[0]) if row else None

    def owed(self) -> dict[str, int]:
        """Each escalation, oldest first, with how often its command has failed."""
        with self._commit() as db:
            return dict(db.execute("SELECT id, failures FROM owed ORDER BY rowid"))

    def begin(self, board: str, position: int, cases: Iterable[str]) -> None:
        with self._commit() as db:
            db.execute("DELETE FROM cursor")
            db.execute("DELETE FROM owed")
            db.execute("INSERT INTO cursor VALUES (?, ?)", [board, position])
            db.executemany("INSERT INTO owed (id) VALUES (?)", ([case] for case in cases))

    def advance(self, position: int, found: Iterable[str]) -> None:
        with self._commit() as db:
            db.execute("UPDATE cursor SET position = ?", [position])
            db.executemany("INSERT OR IGNORE INTO owed (id) VALUES (?)", ([each] for each in found))

    def failed(self, owed: str) -> None:
        with self._commit() as db:
            db.execute("UPDATE owed SET failures = failures + 1 WHERE id = ?", [owed])

    def delivered(self, owed: str) -> None:
        with self._commit() as db:
            db.execute("DELETE FROM owed WHERE id = ?", [owed])

    @contextmanager
    def _commit(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._db:
                yield self._db
        except sqlite3.Error as error:
            raise unusable_disk(self._path, error) from None


AT_ONCE_MAX = 4
# Fewer, so that commands that keep hanging leave room for a new escalation.
RETRIES_AT_ONCE_MAX = 2
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 900.0
_SAVE_EVERY_SECONDS = 5.0

# It takes a case and the ID of one of its escalations, and returns what went wrong, or None.
Notify = Callable[[CaseFile, str | None], Awaitable[str | None]]


class Notifier:
    def __init__(self, session: Session, outbox: Outbox, notify: Notify) -> None:
        self._session = session
        self._outbox = outbox
        self._notify = notify
        self._position = 0
        self._failures: dict[str, int] = {}  # of each escalation that is owed
        self._new: deque[str] = deque()
        self._retries: list[tuple[float, str]] = []  # a heap, by when each is due
        self._running: dict[str, asyncio.Task[None]] = {}
        self._change = asyncio.Event()
        self._stopping = False

    async def run(self, *, once: bool) -> int:
        """Until `drain`, or with `once` until each that is owed has had one try. Return how many still are."""
        await self._resume()
        await self._read(follow=False)
        try:
            await first_to_end(self._dispatch(once), *([] if once else [self._read(follow=True)]))
        finally:
            await stop(*self._running.values())
        self._outbox.advance(self._position, ())
        return len(self._failures)

    def drain(self) -> None:
        """Start no more, and end once those under way have."""
        self._stopping = True
        self._change.set()

    async def _resume(self) -> None:
        status = await self._session.status()
        position = self._outbox.position(status.board)
        # A ledger shorter than the cursor was restored from a backup.
        if position is None or position > status.size:
            # The size came first: what is escalated meanwhile is found twice, rather than never.
            waiting = [row.case async for row in self._session.cases(None, "escalated", True)]
            self._outbox.begin(status.board, position := status.size, reversed(waiting))
        self._position, self._failures = position, self._outbox.owed()
        for owed, failures in self._failures.items():
            if failures:
                heapq.heappush(self._retries, (0, owed))
            else:
                self._new.append(owed)
        log.info("Watching for escalations.", owed=len(self._failures))

    async def _read(self, *, follow: bool) -> None:
        saved_at = time.monotonic()
        async for checked in self._session.blocks(self._position, follow=follow):
            found = [
                f"{record.case} {record.id}"
                for record in (entry.record for entry in checked.records)
                if isinstance(record.body, Verdict) and record.body.outcome == "escalated"
            ]
            found = [each for each in found if each not in self._failures]
            if found or time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                self._outbox.advance(checked.head.tree.size, found)
                saved_at = time.monotonic()
                self._failures |= dict.fromkeys(found, 0)
                self._new += found
                self._change.set()
            self._position = checked.head.tree.size

    async def _dispatch(self, once: bool) -> None:
        while True:
            self._change.clear()
            for owed in [owed for owed, task in self._running.items() if task.done()]:
                self._running.pop(owed).result()
            while len(self._running) < AT_ONCE_MAX and not self._stopping and (due := self._next()):
                self._running[due] = asyncio.create_task(self._try(due, again=not once))
                self._running[due].add_done_callback(lambda _: self._change.set())
            if not self._running and (once or self._stopping):
                return
            # One that is due already is waiting for a place, and a command's end will say so.
            pause = self._retries[0][0] - time.monotonic() if self._retries else None
            with suppress(TimeoutError):
                async with asyncio.timeout(pause if pause is None or pause > 0 else FIRST_PAUSE_SECONDS):
                    await self._change.wait()

    def _next(self) -> str | None:
        if self._new:
            return self._new.popleft()
        retrying = sum(self._failures[owed] > 0 for owed in self._running)
        if self._retries and self._retries[0][0] <= time.monotonic() and retrying < RETRIES_AT_ONCE_MAX:
            return heapq.heappop(self._retries)[1]
        return None

    async def _try(self, owed: str, *, again: bool) -> None:
        case, _, verdict = owed.partition(" ")
        is_gone = False
        try:
            trouble = await self._notify((await self._session.case(case))[0], verdict or None)
        except (LedgerError, RefusedError) as error:
            is_gone = isinstance(error, RefusedError) and error.reason == "erased"
            trouble = None if is_gone else f"The case can't be read: {error}"
        if trouble is None:
            self._outbox.delivered(owed)
            del self._failures[owed]
            log.info("Dropped an erased case." if is_gone else "Told of an escalation.", case=case)
            return
        self._outbox.failed(owed)
        self._failures[owed] += 1
        pause = min(FIRST_PAUSE_SECONDS * 2 ** min(self._failures[owed] - 1, 20), LONGEST_PAUSE_SECONDS)
        if again:
            heapq.heappush(self._retries, (time.monotonic() + pause, owed))
        log.warning(f"{trouble} It is tried again {f'in {pause:g} s' if again else 'next time'}.", case=case)
