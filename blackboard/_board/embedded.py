"""A board with no server. Each process that writes to it runs its own agents, and one of them the referee.

That one, the host, is whichever has the writer's lock. The others, its guests, reach it on a
Unix socket. When the host ends, however it ends, they race for the lock, and send again what was not answered.

A run applies its config, but must never undo a newer one. So a process whose config is older than the one that was
applied last signs no charter. It reads the file again, and goes on if the file now holds what was applied.
"""

import asyncio
import dataclasses
import functools
import json
import os
import secrets
import shutil
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Self, cast

from msgspec.structs import replace

from blackboard import _log as log
from blackboard._bus import unix
from blackboard._bus.caller import LocalBus
from blackboard._bus.client import Client, check_board_id
from blackboard._bus.messages import Busy, Done, GetCosignatures, Poll, Reply, Request, Submit
from blackboard._bus.unix import ADOPTED_AT_ONCE_MAX, Adopt, SocketBus
from blackboard._config.charters import changes, draft_charter, enrol_referee, sign_charter
from blackboard._config.config import Config
from blackboard._config.config_file import UP_URL_FILE, load_config
from blackboard._config.keyring import Keyring, prepare_state_folder
from blackboard._records.charter import Charter
from blackboard._records.envelope import payload_type
from blackboard._records.errors import (
    BlackboardError,
    ConfigError,
    RefusedError,
    UnreachableError,
    unusable_disk,
)
from blackboard._referee.reading import ReadOnlyServer
from blackboard._referee.referee import PurgeDueError, Referee
from blackboard._referee.state import recover
from blackboard._rules import Assignment, Membership
from blackboard._store.locks import WriterLock
from blackboard._store.purge import is_purged, purge
from blackboard._store.store import Store
from blackboard._tasks import first_to_end, groups, stop
from blackboard._worker.calling import Runnable
from blackboard._worker.loading import load_agent
from blackboard._worker.worker import DismissedError, Worker

from .witnessing import gather_as_reader

MOVED_NOTE = "moved-to"
UP = "blackboard up"
UP_FOLDER = "nats"  # in the state folder: the config and the streams of its server
LEDGER_FILE = "ledger.db"
# In the state folder. It is dated when the config that was applied last was read.
_APPLIED_FILE = "applied"
_CRASHES_NOTE = "crashes"
_CASE = payload_type("case")
# Summaries of the open cases are saved, so that readers, and the next host after a crash, have few cases to read.
_SUMMARIES_EVERY_SECONDS = 10
_LOCK_POLL_SECONDS = 0.02
_QUIET_SECONDS = 1.0
_APPLYING_SECONDS = 0.5
_OWNED_UNCHECKED_MAX = 1024


class Host:
    """This process's term as the host. If its referee fails, it ends by itself, so that another can take over.

    Each process has its own agents, with its own environment and code, so a case's work goes to the process
    that opened the case or last picked it up. A case that has no such owner waits.

    Work that keeps killing its process must not be tried for ever, but if the host dies, nobody is left to count
    that. So work that is picked up again is charged a crash on disk before it starts, and refunded if it ends well.
    Work that runs for the first time is not charged, so the usual path pays no extra commit.
    """

    @classmethod
    async def begin(
        cls, config: Config, keyring: Keyring, process: str, ledger: Store | tuple[Path, WriterLock]
    ) -> Self:
        """`ledger` is a store in memory, or a file with its lock, which is held and is now the host's."""
        async with AsyncExitStack() as stack:
            if isinstance(ledger, Store):
                host = cls(await _start(config, keyring, process, ledger), process)
            else:
                path, lock = ledger
                stack.callback(lock.release)
                stack.callback((store := Store.for_writing(path)).close)
                host = cls(await _start(config, keyring, process, store), process)
                try:
                    await stack.enter_async_context(unix.serving(lock.path, host.handle, host.leave))
                except OSError as error:
                    log.info(f"Other processes must wait for this one, which can't serve them: {error}.")
            host._stack, host._running = stack.pop_all(), asyncio.create_task(host._run())
        return host

    def __init__(self, referee: Referee, process: str) -> None:
        self.referee = referee
        self.is_up = True
        self.fault: Exception | None = None
        self.call = functools.partial(self.handle, process)
        self._stack: AsyncExitStack
        self._running: asyncio.Task[None]
        self._ledger, self._queues = referee.ledger, referee.queues
        self._owners: set[str] = set()  # the processes that run agents
        self._queues.unpark()
        stored = json.loads(self._ledger.store.note(_CRASHES_NOTE) or "[]")
        self._charged = {Assignment(*key): count for key, count in stored}
        for assignment, count in self._charged.items():
            if self._ledger.case(assignment.case) and self._queues.is_open(assignment):
                self._queues.count_deaths(assignment, count)
        self._resumed = set(self._charged)

    def handle(self, process: str, request: Request | Adopt) -> Awaitable[Reply]:
        if not self.is_up:
            return self._busy()
        if isinstance(request, Adopt):
            return self._adopt(process, request)
        if (
            isinstance(request, Submit)
            and request.records[0].payload_type == _CASE
            and process in self._owners
        ):
            return self._open(process, request)
        return self._poll(request) if isinstance(request, Poll) else self.referee.handle(request)

    def leave(self, process: str) -> None:
        """A process has gone. If it stopped cleanly, its workers hold nothing."""
        self._owners.discard(process)
        if self.is_up:
            self._resumed.update(self._queues.end_process(process))
            with suppress(BlackboardError):  # the next commit fails too, and says so
                self._charge_crashes()

    async def close(self) -> None:
        await stop(self._running)
        self.is_up = False
        await self._stack.aclose()

    async def _run(self) -> None:
        try:
            await first_to_end(self.referee.run(), self._keep_summaries())
        except asyncio.CancelledError:
            self._hand_over()
            raise
        except PurgeDueError:
            self._hand_over()
            await self._stack.aclose()
        except Exception as error:
            self.fault, self.is_up = error, False
            await self._stack.aclose()

    def _hand_over(self) -> None:
        self.is_up = False
        with suppress(BlackboardError):  # both only save the next host trouble
            self._charge_crashes(running=False)
            self._save_summaries()

    async def _busy(self) -> Busy:
        return Busy("The referee has stopped.", retry_ms=0)

    async def _open(self, process: str, request: Submit) -> Reply:
        case = request.records[0].id
        state = self._ledger.case(case)  # if it is sent again
        self._queues.adopt(process, case, state.assigned if state else ())
        reply = await self.referee.handle(request)
        if case not in self._ledger.state.cases:
            self._queues.forget([case])
        return reply

    async def _poll(self, request: Poll) -> Reply:
        reply = await self.referee.handle(request)
        if self._resumed and self.is_up:
            self._charge_crashes()
        return reply

    async def _adopt(self, process: str, request: Adopt) -> Done:
        self._owners.add(process)
        cases = [state for case in request.cases if (state := self._ledger.case(case))]
        if request.unattended:
            self._ledger.read_under_way()
            under_way = (case for case in self._ledger.state.cases.values() if case.assigned)
            cases += (case for case in under_way if not self._queues.is_attended(case.id))
        for state in cases:
            self._resumed.update(each for each in state.assigned if not self._queues.is_running(each))
            self._queues.adopt(process, state.id, state.assigned)
        return Done()

    def _charge_crashes(self, *, running: bool = True) -> None:
        queues = self._queues
        self._resumed = set(filter(queues.is_open, self._resumed))
        counts = (
            (each, queues.deaths(each) + (running and queues.is_running(each))) for each in self._resumed
        )
        charged = {each: count for each, count in counts if count}
        # What has been answered since is passed over when the note is read.
        if charged != {each: count for each, count in self._charged.items() if each in self._resumed}:
            self._ledger.store.set_note(_CRASHES_NOTE, json.dumps(list(charged.items())))
            self._charged = charged

    async def _keep_summaries(self) -> None:
        while True:
            await asyncio.sleep(_SUMMARIES_EVERY_SECONDS)
            self._save_summaries()

    def _save_summaries(self) -> None:
        if self.referee.is_committed:
            self._ledger.save_summaries()


async def _start(config: Config, keyring: Keyring, process: str, store: Store) -> Referee:
    check_not_moved(store)
    if store.note(MOVED_NOTE):
        store.set_note(MOVED_NOTE, "")  # a referee claimed the file, but never wrote to it
    unpurged = None if is_purged(store) else _drop_copies(config) or await purge(store)
    ledger = recover(store, lazily=True)
    membership, charter = ledger.head.membership, None
    if membership or config.board_id:
        check_board_id(membership.board if membership else "new", config.board_id)
    if membership is None:
        charter = sign_charter(draft_charter(config, keyring, None, prune=False), keyring, None)
        note_applied(config)
    elif keyring.find(membership.charter.referee_keys) is None:
        charter = sign_charter(enrol_referee(config, keyring, membership), keyring, membership)
    referee = Referee(ledger, keyring.find, config.limits, process=process, witnesses=config.witnesses)
    await referee.start(charter)
    referee.leave_unpurged(unpurged)
    return referee


def _drop_copies(config: Config) -> str | None:
    """Remove the streams that `up` left, which the ledger holds all of. Return why not, if that fails."""
    state = config.state_folder
    if state is None or not (state / UP_FOLDER).exists():
        return None
    # Not `is_up`, which misses an `up` that is starting. That one finds them outdated, and replaces them itself.
    lock = WriterLock(state / UP_URL_FILE)
    try:
        if lock.try_acquire():
            shutil.rmtree(state / UP_FOLDER)
    except OSError as error:
        return str(unusable_disk(state, error))
    finally:
        lock.release()
    return None


def check_not_moved(store: Store) -> None:
    if store.size() and (moved_to := store.note(MOVED_NOTE)):
        raise ConfigError(f"{moved(moved_to)} An embedded write would fork its ledger.")


def moved(to: str) -> str:
    if to == UP:
        return (
            "`blackboard up` has this board, or did not stop cleanly. If it is not running, start it again."
        )
    return f"This board has moved onto NATS ({to}). Set board.url or BLACKBOARD_URL."


class EmbeddedBackend:
    """It only reads until its first write. From then on it is the host or the host's guest, until `step_down`."""

    def __init__(self, config: Config, keyring: Keyring, memory: Store | None) -> None:
        self.config = config  # or a newer one, once this process has followed another's charter
        self._keyring = keyring
        self._path = config.state_folder / LEDGER_FILE if config.state_folder else None
        self._memory = memory
        self._reading: Store | None = None
        self._process = secrets.token_hex(8)
        self._link: Host | SocketBus | None = None
        self._owned: set[str] = set()  # the cases to claim from each new host
        self._owned_max = _OWNED_UNCHECKED_MAX
        self._agents: list[Runnable] | None = None
        self._workers: dict[str, Worker] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._fits: tuple[int, int] | None = None  # the charter and the applied config, when last compared
        self._working = self._closed = self._has_read = False
        self._idle_at_size = 0
        self._fault: BaseException | None = None
        self._turn, self._joining = asyncio.Lock(), asyncio.Lock()
        self._client = Client(LocalBus(self._handle, self), config.board_id)

    @property
    def exists(self) -> bool:
        self._check_not_closed()
        if self._memory:
            return self._memory.size() > 0
        if self._path and self._reading is None:
            self._reading = Store.for_reading(self._path)
        return self._reading is not None

    @property
    def referee(self) -> Referee | None:
        """While this process is the host."""
        return self._link.referee if isinstance(self._link, Host) and self._link.is_up else None

    async def reader(self) -> Client:
        if self._link and not self._closed:
            return self._client
        if not self._has_read and self.exists and self._reading and (to := self._reading.note(MOVED_NOTE)):
            log.warning(f"{moved(to)} What follows is from this folder's replica, which may be behind.")
        self._has_read = True
        if not self.exists:
            async with self._turn:
                if not (self._link or self.exists):
                    await self._join(only_to_create=True)
                    await self.step_down()
        return self._client

    async def writer(self, *, to_run: bool = False, to_work: bool = True) -> Client:
        """With `to_run`, the config is applied and, if also `to_work`, its agents take work."""
        if self._link and not self._failure and (not to_run or (self._working and self._is_current())):
            return self._client
        async with self._turn:
            if to_run and self._agents is None:
                self._agents = _load_agents(self.config)
            if self._failure:
                await self.step_down()
            if self._link is None:
                await self._join()
            if to_run and not self._is_current():
                await self._apply()
            if to_run and to_work and not self._working:
                self._working = True
                await self._adopt(Adopt())
                self._start_workers()
        return self._client

    async def pick_up(self, case: str | None) -> None:
        """Do the work of an open case in this process or, with None, of all that no process works on."""
        if case:
            self.own(case)
        await self._adopt(Adopt((case,)) if case else Adopt(unattended=True))

    def own(self, case: str) -> None:
        """Keep a case that this process is about to open, whoever becomes the host."""
        if self._working and self._path:
            if len(self._owned) > self._owned_max:
                store = self._store
                self._owned = {each for each in self._owned if not store.has_ended(each)}
                self._owned_max = 2 * len(self._owned) + _OWNED_UNCHECKED_MAX
            self._owned.add(case)

    def awaits_agents(self) -> bool:
        """Whether the stored ledger has an assignment open."""
        store = self._store
        size = store.size()
        if (
            size != self._idle_at_size
            and store.has_open_work()
            and recover(store, lazily=True).awaits_agents()
        ):
            return True
        self._idle_at_size = size
        return False

    async def step_down(self) -> None:
        """Stop the agents, and leave the board to the other processes."""
        self._working = False
        await stop(*self._tasks)  # first, since a worker tells the referee that it leaves
        link, self._link = self._link, None
        self._workers, self._owned, self._fits, self._fault = {}, set(), None, None
        if link:
            await link.close()

    async def close(self) -> None:
        self._closed = True
        await self.step_down()
        self._client.close()
        if self._reading:
            self._reading.close()

    def open_blob(self, sha256: str) -> BinaryIO:
        return self._store.blobs.open_blob(sha256)

    @property
    def _store(self) -> Store:
        referee = self.referee
        store = referee.ledger.store if referee else self.exists and (self._memory or self._reading)
        assert store
        return store

    @property
    def _failure(self) -> BaseException | None:
        return self._fault or (self._link.fault if isinstance(self._link, Host) else None)

    def _is_current(self) -> bool:
        return self._fits == (self._store.latest_charter(), applied_ns(self.config) if self._path else 0)

    async def _adopt(self, request: Adopt) -> None:
        await self._client.caller.ask(cast(Request, request), Done)  # only this bus takes it

    def _handle(self, request: Request) -> Awaitable[Reply]:
        link = self._link
        if isinstance(request, GetCosignatures) and not self.referee:
            return self._gather(request)
        return (
            link.call(request) if link and link.is_up and not self._fault else self._handle_unlinked(request)
        )

    async def _gather(self, request: GetCosignatures) -> Reply:
        if (store := self._store).note(MOVED_NOTE):  # a replica that is behind would look rolled back
            request = replace(request, wait_ms=0)
        return await gather_as_reader(request, self.config.witnesses, store, self._path)

    async def _handle_unlinked(self, request: Request) -> Reply:
        if failure := self._failure:
            raise failure
        if self._link and not self._link.is_up:
            async with self._joining:
                if self._link and not self._link.is_up:
                    await self._join()
        return await (self._link.call(request) if self._link else ReadOnlyServer(self._store).handle(request))

    async def _join(self, *, only_to_create: bool = False) -> None:
        self._check_not_closed()
        lost = self._link
        if self._memory:
            link: Host | SocketBus | None = await Host.begin(
                self.config, self._keyring, self._process, self._memory
            )
        else:
            link = await self._find_host(only_to_create)
        if link is None:
            return
        try:
            for cases in [[], *groups(list(self._owned), ADOPTED_AT_ONCE_MAX)] if self._working else ():
                await link.call(Adopt(tuple(cases)))
            self._check_not_closed()
            if self._link is lost:  # or else this process has stepped down meanwhile
                self._link = link
        finally:
            if self._link is not link:
                await link.close()

    async def _find_host(self, only_to_create: bool) -> Host | SocketBus | None:
        assert self._path is not None
        prepare_state_folder(self._path.parent)
        lock, warn_at = WriterLock(self._path), time.monotonic() + _QUIET_SECONDS
        while not lock.try_acquire():
            if only_to_create and self.exists:
                return None
            try:
                return await SocketBus.connect(lock.path, self._process)
            except OSError:
                # It is starting or ending. Or it is out of reach: an older version, another user, a container.
                if time.monotonic() > warn_at:
                    if self.exists:
                        check_not_moved(self._store)
                    log.warning("Another process is writing to this board. Waiting for its turn to end.")
                    warn_at = float("inf")
            await asyncio.sleep(_LOCK_POLL_SECONDS)
            self._check_not_closed()
        return await Host.begin(self.config, self._keyring, self._process, (self._path, lock))

    async def _apply(self) -> None:
        while True:
            membership = await self._client.trust.refresh()
            position, applied = self._client.trust.charters[-1].position, applied_ns(self.config)
            config, charter = await reconcile(self.config, self._keyring, membership, self._client)
            if config is not self.config:
                self._agents, self.config = _load_agents(config), config
                if self._working:
                    self._start_workers()
            note_applied(config)
            if charter is None:
                self._fits = (position, applied if is_outdated(config) else applied_ns(config))
                return
            try:
                await self._client.submit([sign_charter(charter, self._keyring, membership)])
            except RefusedError as error:
                if error.reason != "stale-charter":
                    raise

    def _check_not_closed(self) -> None:
        # Nobody would stop a host that a late call started, and it would hold the writer's lock for good.
        if self._closed:
            raise UnreachableError("The board was closed while this call was under way.")

    def _start_workers(self) -> None:
        self._check_not_closed()
        for agent in self._agents or ():
            if earlier := self._workers.pop(agent.name, None):
                earlier.drain()
            self._start_worker(agent)

    def _start_worker(self, agent: Runnable) -> bool:
        if key := self._keyring.find(self._client.trust.membership.charter.members[agent.name].keys):
            worker = self._workers[agent.name] = Worker(agent, key, self._client, self._process)
            self._tasks.add(task := asyncio.create_task(self._work(worker)))
            task.add_done_callback(self._on_worker_end)
        return key is not None

    async def _work(self, worker: Worker) -> None:
        try:
            await worker.run()
        except DismissedError:
            # Another process has retired this agent, or given it a new key.
            agent = worker.agent
            member = (await self._client.trust.refresh()).charter.members.get(agent.name)
            is_wanted = self._working and member and member.role == agent.role
            if is_wanted and self._workers.get(agent.name) is worker and not self._start_worker(agent):
                raise

    def _on_worker_end(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._fault = self._fault or task.exception()


def _load_agents(config: Config) -> list[Runnable]:
    return [load_agent(config, each) for each in config.agents.values() if each.runs_here]


def note_applied(config: Config) -> None:
    if config.state_folder and config.state_folder.is_dir() and not is_outdated(config):
        try:
            (path := config.state_folder / _APPLIED_FILE).touch()
            os.utime(path, ns=(config.made_ns, config.made_ns))
        except OSError as error:
            raise unusable_disk(path, error) from None


def applied_ns(config: Config) -> int:
    try:
        return os.stat(f"{config.state_folder}/{_APPLIED_FILE}").st_mtime_ns  # noqa: PTH116 (at every case)
    except OSError:
        return 0


def is_outdated(config: Config) -> bool:
    """Whether a config that was read later has been applied. A date from a clock that was ahead says nothing."""
    return not config.made_ns or config.made_ns < applied_ns(config) <= time.time_ns()


async def reconcile(
    config: Config, keyring: Keyring, membership: Membership, client: Client
) -> tuple[Config, Charter | None]:
    """The config to go on with, and the charter that must be signed first, if any. Raises ConfigError."""

    def lacking(config: Config) -> list[str]:
        return changes(
            membership.charter, draft_charter(config, keyring, membership, prune=False, make_keys=False)
        )

    # The config is the whole of an embedded board, so what it no longer names is retired.
    whole = draft_charter(config, keyring, membership, prune=True, make_keys=False)
    differs = changes(membership.charter, whole)
    if not (differs or is_outdated(config)):
        return config, None
    try:
        fresh = load_config(config.file, connect=False) if config.file else config
    except ConfigError:
        fresh = config  # someone is editing it, so it is not what was applied
    if _terms(fresh) != _terms(config) and not lacking(fresh):
        return dataclasses.replace(fresh, made_ns=0), None
    if not is_outdated(config):
        charter = await _sparing_busy_agents(
            draft_charter(config, keyring, membership, prune=True), membership, client
        )
        return config, charter if changes(membership.charter, charter) else None
    if differences := lacking(config):
        # A process that started a moment later, with the same config, may be applying it just now.
        await asyncio.sleep(_APPLYING_SECONDS)
        if (newer := await client.trust.refresh()) is not membership:
            return await reconcile(config, keyring, newer, client)
        fix = "Run `blackboard apply`, and restart this process" if config.file else "Make a new Board"
        raise ConfigError(
            f"{config.where}: a newer config was applied since this one was read, and this one would undo it "
            f"({differences[0]}). {fix}."
        )
    return config, None


def _terms(config: Config) -> object:
    agents = {name: each.agent for name, each in config.agents.items()}
    return agents, config.policies, config.revoked, config.rules


async def _sparing_busy_agents(charter: Charter, membership: Membership, client: Client) -> Charter:
    """A run does not retire agents from under the cases of another. A later run does."""
    if not (retired := membership.charter.members.keys() - charter.members.keys()):
        return charter
    agents = (await client.status()).agents
    if not any(agent.running or (agent.queued and agent.workers) for agent in agents):
        return charter
    spared = {
        agent.name: membership.charter.members[agent.name]
        for agent in agents
        if agent.name in retired and agent.workers
    }
    kept = {
        name: replace(member, subscribe=None, keys=tuple(k for k in member.keys if k not in charter.revoked))
        for name, member in spared.items()
    }
    return replace(charter, members=kept | charter.members)
