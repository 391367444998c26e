"""Work that grows with the board. A page waits for it only briefly, and then shows what there is so far."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from blackboard._board.session import Session, Status
from blackboard._insight.stats import Stats, Tally
from blackboard._tasks import stop

_WAIT_SECONDS = 0.5


class Background:
    def __init__(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._job = job
        self._task: asyncio.Task[None] | None = None

    async def catch_up(self) -> bool:
        """Run the job, unless it is running, and say whether it ended in time. Raises what it raised."""
        self._collect()  # a run that ended since the last visit may be hours old
        task = self._task = self._task or asyncio.create_task(self._job())
        await asyncio.wait([task], timeout=_WAIT_SECONDS)
        self._collect()
        if task.done():
            task.result()  # for each visitor who waited
        return task.done()

    async def close(self) -> None:
        if self._task:
            await stop(self._task)

    def _collect(self) -> None:
        if self._task and self._task.done():
            ended, self._task = self._task, None
            ended.result()


_SLICE_SECONDS = 0.005
_PAUSE_SECONDS = 0.001


class StatsCache:
    """The board's statistics. No record is read twice, unless a case that was counted is erased."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._background = Background(self._count)
        self._start_over()

    def _start_over(self) -> None:
        self._tally = Tally()
        self._stats = self._tally.snapshot()
        self._position = 0
        self._never_counted: set[str] = set()  # cases that were gaps from their start

    async def latest(self) -> tuple[Stats, bool]:
        """The figures so far, and whether they are of the whole ledger."""
        complete = await self._background.catch_up()
        if self._stats.records != self._position:
            self._stats = self._tally.snapshot()
        return self._stats, complete

    async def close(self) -> None:
        await self._background.close()

    async def _count(self) -> None:
        rested = time.monotonic()
        async for checked in self._session.blocks(self._position):
            self._never_counted.update(gap.id for _, _, gap in checked.gaps if gap.id == gap.case)
            erased = {each.record.case for each in checked.records if each.record.kind == "erasure"}
            if not self._never_counted.issuperset(erased):
                self._start_over()  # the figures may hold that case's goal and labels
                await self._count()
                return
            for entry in checked.records:
                self._tally.add(entry)
            self._position = checked.head.tree.size
            if time.monotonic() - rested > _SLICE_SECONDS:
                # Not sleep(0): a request takes several turns of the loop, and should get them in a row.
                await asyncio.sleep(_PAUSE_SECONDS)
                rested = time.monotonic()


class StatusCache:
    """The board's status. A fleet's referee answers at once. Any other ledger is read in the background."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._status: Status | None = None
        self._background = Background(self._read)

    async def latest(self) -> tuple[Status | None, bool]:
        """The latest that is known, and whether it is current."""
        if self._session.config.address:
            return await self._session.status(), True
        current = await self._background.catch_up()
        return self._status, current

    async def close(self) -> None:
        await self._background.close()

    async def _read(self) -> None:
        self._status = await self._session.status_in_thread()
