"""The Python face of a board.

A `Board` holds one `Session` while it has users: the `async with` blocks and the calls under way. The last
to leave closes it, which frees an embedded board for other processes. It all happens on one event loop.
"""

import asyncio
import os
import weakref
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import Context, copy_context
from datetime import timedelta
from pathlib import Path
from typing import Literal, Self

from blackboard._api.answers import Assertion, Finding, LabelSpec, Rebuttal, plain
from blackboard._api.definitions import Agent, Policy
from blackboard._api.progress import CaseStatus, CaseSummary, Event
from blackboard._api.views import Entry, Result
from blackboard._api.witnesses import Witness, Witnessing
from blackboard._config.config import Config, check_board_name, check_members
from blackboard._config.config_file import load_config
from blackboard._config.keyring import Keyring
from blackboard._config.values import Where
from blackboard._config.witnesses import check_witnesses
from blackboard._files.trees import TreeSpec
from blackboard._records.errors import UsageError
from blackboard._records.fields import Outcome
from blackboard._store.store import Store
from blackboard._tasks import loop_thread, run_on
from blackboard._worker.calling import importing_main

from .erasing import Erased
from .session import Order, Session, case_filter

_SUBMITTED_MAX = 20_000  # how many callers' context variables are kept alive, for their cases' agents


class Board:
    """A board: from a folder with `Board.open`, or from code alone.

    Use it with `async with`, so that runs share one referee. A call outside that opens the board for
    itself. A board made from code lives in memory, unless `path` names a folder for it.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        policy: Policy | None = None,
        *,
        policies: Mapping[str, Policy] | None = None,
        name: str = "board",
        path: str | os.PathLike[str] | None = None,
        rules: int | None = None,
        witnesses: Mapping[str, Witness] | None = None,
        witness_quorum: int | None = None,
    ) -> None:
        where = Where("Board()")
        named = {**({"default": policy} if policy is not None else {}), **(policies or {})}
        folder = None if path is None else Path(path).resolve()
        members = check_members(agents, named, rules, where)
        self._adopt(
            Config(
                where,
                check_board_name(name, where),
                folder,
                *members,
                witnesses=check_witnesses(witnesses or {}, witness_quorum, where),
                made_in=folder or Path.cwd(),
            )
        )

    @classmethod
    def open(cls, folder: str | os.PathLike[str] = ".") -> Self:
        """The board whose blackboard.toml is in this folder. With a url, it only submits and watches."""
        board = cls.__new__(cls)
        board._adopt(load_config(Path(folder)))
        return board

    def _adopt(self, config: Config) -> None:
        self._config = config
        self._keyring = Keyring(config.state_folder)
        self._memory = None if config.folder else Store.for_writing(None)
        if self._memory:
            weakref.finalize(self, self._memory.close)
        self._pid = os.getpid()
        self._submitted: deque[Context | None] = deque(maxlen=_SUBMITTED_MAX)
        self._session: Session | None = None
        self._closing: asyncio.Task[None] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._users = 0
        self._entries = 0

    async def __aenter__(self) -> Self:
        session = await self._acquire()
        self._entries += 1
        if self._config.address:
            try:
                await session.join()
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *error: object) -> None:
        self._entries -= 1
        self._users -= 1
        # Even if a watcher was left suspended: leaving the block must free the board for other writers.
        if not self._entries:
            await self._close()

    async def run(
        self,
        goal: str | None = None,
        *,
        policy: str | None = None,
        labels: LabelSpec | None = None,
        inputs: TreeSpec | None = None,
        candidate: TreeSpec | None = None,
        case: str | None = None,
        once: bool = False,
        git: str | None = None,
        repo: str | os.PathLike[str] | None = None,
        statement: str = "",
        assertions: Sequence[Assertion] = (),
        rebuts: Sequence[Rebuttal] = (),
        key: str | None = None,
        priority: int | None = None,
    ) -> Result:
        """Open a case, and wait until it ends, or needs a person or your next candidate.

        `inputs` and `candidate` are `{path: content}` (None deletes a path), or files and folders to
        read. With `case`, this brings that case's next candidate, or just waits for it. `git` is a
        range such as `main..HEAD`, in the repository `repo`, and gives both.

        `statement` and `assertions` are your words on the candidate, or the whole of it. `rebuts` answers
        objections; with no candidate, the latest one stands again.

        The same `key` gives the same case, so the call can be repeated. `priority` is from -100 to 100, and
        higher goes first.
        """
        return await self._run(
            Order(
                goal,
                policy,
                labels,
                inputs,
                candidate,
                case,
                once,
                git,
                repo,
                statement=statement,
                assertions=assertions,
                rebuts=rebuts,
                key=key,
                priority=priority,
            ).anchored()
        )

    async def _run(self, order: Order) -> Result:
        session = await self._acquire()  # not `_in_use`, whose generator every case would pay for
        try:
            return await session.result(await session.settle(await session.submit(order), None, order))
        finally:
            await self._release(session)

    def run_sync(
        self,
        goal: str | None = None,
        *,
        policy: str | None = None,
        labels: LabelSpec | None = None,
        inputs: TreeSpec | None = None,
        candidate: TreeSpec | None = None,
        case: str | None = None,
        once: bool = False,
        git: str | None = None,
        repo: str | os.PathLike[str] | None = None,
        statement: str = "",
        assertions: Sequence[Assertion] = (),
        rebuts: Sequence[Rebuttal] = (),
        key: str | None = None,
        priority: int | None = None,
    ) -> Result:
        """`run`, for code that is not async. It also works where a loop is running, as in a notebook."""
        self._check_process()
        if self._loop and self._loop is asyncio._get_running_loop():
            raise UsageError(
                "The board runs on this event loop, which run_sync would block. Use `await board.run`."
            )
        loop = self._loop if self._entries else None
        work = self._run(
            Order(
                goal,
                policy,
                labels,
                inputs,
                candidate,
                case,
                once,
                git,
                repo,
                statement=statement,
                assertions=assertions,
                rebuts=rebuts,
                key=key,
                priority=priority,
            ).anchored()
        )
        return run_on(loop, work) if loop else loop_thread.call(work)

    async def submit(
        self,
        goal: str | None = None,
        *,
        policy: str | None = None,
        labels: LabelSpec | None = None,
        inputs: TreeSpec | None = None,
        candidate: TreeSpec | None = None,
        case: str | None = None,
        once: bool = False,
        git: str | None = None,
        repo: str | os.PathLike[str] | None = None,
        statement: str = "",
        assertions: Sequence[Assertion] = (),
        rebuts: Sequence[Rebuttal] = (),
        key: str | None = None,
        priority: int | None = None,
    ) -> str:
        """Like `run`, but return the case's ID as soon as it is on record. `run(case=...)` waits for it."""
        order = Order(
            goal,
            policy,
            labels,
            inputs,
            candidate,
            case,
            once,
            git,
            repo,
            statement=statement,
            assertions=assertions,
            rebuts=rebuts,
            key=key,
            priority=priority,
        ).anchored()
        async with self._in_use() as session:
            self._submitted.append(order.context)
            return await session.submit(order)

    async def get(self, case: str) -> CaseStatus:
        """A case as it stands, checked. It waits for nothing, and starts no agent."""
        async with self._in_use() as session:
            return await session.status_of(case)

    async def cases(
        self,
        *,
        open: Literal[True] | None = None,
        outcome: Outcome | Literal["erased"] | None = None,
        policy: str | None = None,
        label: tuple[str, str] | None = None,
        text: str | None = None,
        limit: int = 50,
        before: int | None = None,
    ) -> list[CaseSummary]:
        """One page of the cases that match every filter, newest first. `text` is whole words of the goal.

        For the next page, pass the last row's position as `before`.
        """
        async with self._in_use() as session:
            return await session.page(case_filter(open, outcome, policy, label, text), limit, before)

    async def events(
        self, case: str, *, start: int = 0, until: Literal["settled", "ended"] = "settled"
    ) -> AsyncIterator[Event]:
        """A case's steps so far, and then as they come, until `run` would return or until the case has ended.

        To resume, pass the last event's position plus one as `start`.
        """
        async with self._in_use() as session:
            async for event in session.events(case, start, until):
                yield event

    async def answer(self, case: str, verifier: str, finding: Finding, *, claim: str) -> CaseStatus:
        """Sign an external check's answer to one claim. The same answer again changes nothing.

        Outside `async with`, an embedded board would stop with this call, so it first does the work that follows.
        """
        context = copy_context()
        async with self._in_use() as session:
            case = await session.answer(case, verifier, finding, claim)
            self._submitted.append(context)
            await session.carry_on(case, context, wait=not self._entries)
            return await session.status_of(case)

    async def decide(self, case: str, *, approve: bool, reason: str) -> Result:
        """Sign a person's answer: approve an escalated case, or decline any open one."""
        async with self._in_use() as session:
            return await session.result(await session.decide(case, plain(approve), reason))

    async def send_back(self, case: str, *, reason: str) -> Result:
        """Send an escalated case back for another round, with `reason` as feedback. `run(case=...)` goes on."""
        async with self._in_use() as session:
            return await session.result(await session.send_back(case, reason))

    async def retry(self, case: str) -> Result:
        """Ask again after `unavailable`, `flaky`, `stale` or `deadline`, on the same claim, and wait as `run` does."""
        order = Order(case=case).anchored()
        async with self._in_use() as session:
            await session.retry(case)
            return await self._run(order)

    async def cancel(self, case: str, *, reason: str | None = None) -> Result:
        """End a case that you submitted, as `declined` (`cancelled`)."""
        async with self._in_use() as session:
            return await session.result(await session.cancel(case, reason))

    async def erase(
        self,
        case: str | Collection[str] = (),
        *,
        reason: str,
        label: tuple[str, str] | None = None,
        older_than: timedelta | str | None = None,
        dry_run: bool = False,
        archive: str | os.PathLike[str] | None = None,
    ) -> Erased:
        """Remove for good all that these cases hold, or all that match `label` and `older_than`.

        It needs an operator's key. `reason` stays in the ledger. `archive` is a folder to write them to first.
        """
        cases = [case] if isinstance(case, str) else list(case or ())
        folder = None if archive is None else Path(archive).absolute()
        async with self._in_use() as session:
            return await session.erase(cases, reason, label, older_than, bool(dry_run), folder)

    async def volunteer(self, case: str, verifier: str, finding: Finding, *, claim: str | None = None) -> str:
        """Publish evidence that nobody asked for on a case's open claim, and return its ID.

        It can be cited, but satisfies no `require`. Name the `claim` that you checked, and the
        evidence is refused if the case has moved on to another.
        """
        async with self._in_use() as session:
            return await session.volunteer(case, verifier, finding, claim)

    async def watch(
        self,
        start: int = 0,
        *,
        follow: bool = True,
        case: str | None = None,
        kind: str | Collection[str] = (),
        agent: str | Collection[str] = (),
    ) -> AsyncIterator[Entry]:
        """The records from position `start`, checked as they are read. With `follow`, it waits for more.

        To resume, pass the last entry's position plus one.
        """
        kinds, agents = ([each] if isinstance(each, str) else each or () for each in (kind, agent))
        async with self._in_use() as session:
            async for entry in session.watch(start, follow, case, kinds, agents):
                yield entry

    async def receipt(self, case: str, *, in_toto: bool = False) -> str:
        """A case's latest verdict as one JSON document, which `verify` checks offline.

        With `in_toto`, a verified case as an in-toto Statement in a DSSE envelope instead.
        """
        async with self._in_use() as session:
            return await session.receipt(case, in_toto)

    async def export(self, folder: str | os.PathLike[str]) -> int:
        """Write the ledger and its blobs to a folder, or bring that export up to date. Return its size."""
        path = Path(folder).absolute()
        async with self._in_use() as session:
            return (await session.export(path))[1]

    async def witnesses(self, *, sync: bool = False) -> Witnessing:
        """The origin and keys that a witness needs, and how far each has cosigned. `sync` asks them all first."""
        async with self._in_use() as session:
            return await session.witnessing(sync=sync)

    @asynccontextmanager
    async def _in_use(self) -> AsyncIterator[Session]:
        session = await self._acquire()
        try:
            yield session
        finally:
            await self._release(session)

    async def _release(self, session: Session) -> None:
        if session is self._session:
            self._users -= 1
            if not self._users:
                await self._close()

    def _check_process(self) -> None:
        if importing_main.is_set():
            raise UsageError(
                "An isolated agent's process imports your main program, which then used a board. "
                'Put that part under `if __name__ == "__main__":`.'
            )
        if self._pid != os.getpid():
            if self._loop:
                raise UsageError(
                    "This Board was in use when the process forked, and its threads did not come along. "
                    'Make a new Board in the child, or start the child by "spawn".'
                )
            self._pid = os.getpid()

    async def _acquire(self) -> Session:
        self._check_process()
        loop = asyncio.get_running_loop()
        if self._loop not in (None, loop):
            raise UsageError("This Board is in use on another event loop. Make one Board for each loop.")
        if self._closing:
            await asyncio.wait([self._closing])
        if self._session is None:
            self._session, self._loop = Session(self._config, self._keyring, self._memory), loop
        self._users += 1
        return self._session

    async def _close(self) -> None:
        async def close(session: Session) -> None:
            try:
                await session.close()
            finally:
                self._closing = self._loop = None

        if self._pid != os.getpid():
            return  # what is open is the parent's
        self._submitted.clear()
        session, self._session, self._users = self._session, None, 0
        if session:
            self._closing = asyncio.create_task(close(session))
            await asyncio.shield(self._closing)
