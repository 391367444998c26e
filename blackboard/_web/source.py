"""What the console shows: an embedded board, a fleet or an export. All three are read through a session.

A console outlives what it shows. `blackboard up` moves a folder's board onto a new port at each start, and back when
it stops, and a folder can be deleted or restored. So each request first looks whether the board is where it was.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal, Self

from blackboard import _log as log
from blackboard._api.answers import clean
from blackboard._board.embedded import LEDGER_FILE, UP, moved
from blackboard._board.hosting import is_abandoned, moved_to
from blackboard._board.session import Awaited, Membership, Session
from blackboard._board.steering import RETRY_REASON
from blackboard._cases.case import CaseFile
from blackboard._config.config import Config
from blackboard._config.config_file import UP_URL_FILE
from blackboard._records.errors import ConfigError, RefusedError, UnreachableError, UsageError

from .background import StatsCache, StatusCache
from .changes import Changes

WAIT_SECONDS = 10.0
NO_ANSWER = "The board does not answer. Check its referee with `blackboard status`."
ANSWERS = ("approve", "decline", "revise", "retry", "cancel")


class Source:
    def __init__(self, session: Session, *, pinned: bool = False) -> None:
        self.pinned = pinned  # an export was shown to be the log of the board that --trust named
        self.membership: Membership | None = None  # as last read, so that an error's page needs no board
        self._use(session)

    def _use(self, session: Session) -> None:
        self.session = session
        self.changes, self.stats, self.status = Changes(session), StatsCache(session), StatusCache(session)

    @property
    def kind(self) -> Literal["embedded", "fleet", "export"]:
        config = self.session.config
        return "fleet" if config.address else "embedded" if config.folder else "export"

    @property
    def where(self) -> str:
        config = self.session.config
        return str(config.address or config.folder or config.where)

    async def __aenter__(self) -> Self:
        try:
            await self.refresh()
        except UnreachableError as outage:
            log.warning(f"{outage} The console waits for the board.")
        except BaseException:
            await self._close()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._close()

    async def _close(self) -> None:
        await self.stats.close()
        await self.status.close()
        await self.session.close()

    async def refresh(self) -> Membership:
        self.membership = await self.session.connect()
        return self.membership

    async def is_abandoned(self, file: CaseFile, awaited: Sequence[Awaited]) -> bool:
        """Whether a case waits for agents, and no process runs them."""
        states = {who.state for who in awaited} - {"submitter", "external"}
        if self.kind == "embedded" and states and (folder := self.session.config.state_folder):
            return await is_abandoned(folder / LEDGER_FILE, file.id)
        return states == {"no-worker"}

    async def decide(self, case: str, seen: str | None, answer: str, reason: str) -> None:
        """Answer the escalation whose verdict is `seen`, and no other. The same answer again changes nothing."""
        if answer not in ANSWERS:
            raise UsageError("Choose Approve or Decline, or another of the form's buttons.")
        if self.kind == "export":
            raise ConfigError("An export can only be read. Decide this case on its board.")
        if answer == "retry" and not reason.strip():
            reason = RETRY_REASON
        async with self._writer() as session:
            try:
                match answer:
                    case "revise":
                        await session.send_back(case, reason, seen)
                    case "retry":
                        await session.retry(case, seen, reason)
                    case "cancel":
                        await session.cancel(case, reason, seen)
                    case _:
                        await session.decide(case, answer == "approve", reason, seen)
            except RefusedError:
                if not await _is_on_record(session, case, seen, answer, reason):
                    raise

    @asynccontextmanager
    async def _writer(self) -> AsyncIterator[Session]:
        async with time_limit(NO_ANSWER):
            await self.refresh()
        if self.kind == "fleet":
            async with time_limit(
                "The board did not answer, so the decision may or may not be on record. Send it again."
            ):
                yield self.session
            return
        # A session that has written may be the board's host until it ends, so each decision has its own.
        async with Session(self.session.config) as session:
            async with time_limit(
                "Another process is writing to this board. Try again when its run has ended."
            ):
                await session.join()
            yield session


async def _is_on_record(session: Session, case: str, seen: str | None, answer: str, reason: str) -> bool:
    file, _ = await session.case(case)
    return any(
        seen in (None, decision.verdict)
        and answer == (decision.action or ("approve" if decision.approve else "decline"))
        and decision.reason == clean(reason, session.config.redactions.get(decision.author, ()))
        for decision in (record.body for record in file.records.values() if record.kind == "decision")
    )


class BoardSource(Source):
    """The board of a folder, wherever its config says that it is now."""

    def __init__(self, load: Callable[[], Config]) -> None:
        super().__init__(Session(load()))
        self._load = load
        assert self.session.config.state_folder is not None
        self._state_folder = self.session.config.state_folder
        self._opened_at: object = object()
        self._turn = asyncio.Lock()

    async def refresh(self) -> Membership:
        async with self._turn:
            if (place := self._place()) != self._opened_at:
                session = Session(self._config())
                await self._close()
                self._use(session)
                self._opened_at = place
        return await super().refresh()

    def _place(self) -> object:
        """Differs once the folder or the ledger is another, or `up` has started or stopped."""
        state, found = self._state_folder, []
        for path, fact in (
            (state.parent, "st_ino"),
            (state / LEDGER_FILE, "st_ino"),
            (state / UP_URL_FILE, "st_mtime_ns"),
        ):
            with suppress(OSError):
                found.append((path, getattr(path.stat(), fact)))
        return found

    def _config(self) -> Config:
        gone = f"The board in {self.session.config.folder} is gone. Restore it, or start a new one there."
        try:
            config = self._load()
        except ConfigError as error:
            raise UnreachableError(str(error) if self._state_folder.is_dir() else gone) from None
        if not config.address:
            home = moved_to(self._state_folder / LEDGER_FILE)
            if home == UP:
                raise UnreachableError(moved(UP))
            if home is None and self.membership:  # a session would found a new board
                raise UnreachableError(gone)
        return config


def export_source(folder: Path, trust: str | None) -> Source:
    return Source(Session.of_export(folder, trust), pinned=trust is not None)


@asynccontextmanager
async def time_limit(otherwise: str) -> AsyncIterator[None]:
    """A client waits out an outage for ever, but a person should be told."""
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            yield
    except TimeoutError:
        raise UnreachableError(otherwise) from None
