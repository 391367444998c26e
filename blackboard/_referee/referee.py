"""One referee's term of office: from its start tick until it stops, fails or is replaced.

This is where requests come in. A submission goes through `Intake` to the `Sequencer`, which commits it. Only
then are its sender, the readers who wait, and the work queues told, so nobody acts on what a crash could undo.
A referee that has stopped answers "busy" to everything, and its members ask the next one.

An erasure ends the term, because the purge that must follow it can't run beside submissions.
"""

import asyncio
import math
import os
import platform
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from blackboard import _log as log
from blackboard._bus import messages as m
from blackboard._config.config import Limits
from blackboard._config.witnesses import NO_WITNESSES, Witnesses
from blackboard._ledger.block import UncheckedEntry
from blackboard._records import strict_json
from blackboard._records.bodies import Answer, Claim, Failure, Verdict
from blackboard._records.charter import Charter
from blackboard._records.envelope import (
    Envelope,
    Record,
    read_vouched,
    sign,
)
from blackboard._records.errors import BlackboardError, RefusedError, unusable_disk
from blackboard._records.fields import OPEN_OUTCOMES
from blackboard._records.files import blobs_of
from blackboard._rules import Assignment, CaseState, Task
from blackboard._store.purge import holders_of
from blackboard._store.store import Store
from blackboard._tasks import first_to_end, wait_at_most, wake

from . import reading
from .intake import Intake, Throttle, Uploads
from .queues import WORKERS_PER_AGENT_MAX, Queues
from .sequencer import Batch, Clock, FindKey, Sequencer, SharedLedger, SupersededError
from .state import LedgerState
from .witnessing.gatherer import Gatherer

_STANDBY_SILENT_SECONDS = 5
_STANDBYS_MAX = 32
_CONFIRM_SECONDS = 1
# Erasures come in bursts, and one purge serves them all. It comes by itself if their sender never asks for it.
PURGE_AFTER_SECONDS = 5
# A worker's next poll waits for its delivery, so that must cross a slow link before the worker counts as silent.
_RECORD_BYTES = 2 * m.INLINE_BYTES
_WITHDRAWN_MAX = 1024
_INLINE_BLOBS_PER_CLAIM_MAX = 16


class PurgeDueError(Exception):
    """The term has ended so that the next can begin with a purge. Nothing is wrong."""


def process_name() -> str:
    return f"{platform.node()[:64]}:{os.getpid()}"


class Referee:
    """Assignments that were open at the start stay parked until `queues.unpark`.

    An embedded board's referee has the ID of its `process`, and gives a case's work only to its owner: see `Host`.
    """

    def __init__(
        self,
        ledger: LedgerState,
        find_key: FindKey,
        limits: Limits,
        shared: SharedLedger | None = None,
        clock: Clock | None = None,
        process: str | None = None,
        witnesses: Witnesses = NO_WITNESSES,
    ) -> None:
        self.ledger = ledger
        self.queues = Queues(lambda case: self._notify((case, "news")), owned=process is not None)
        self.queues.park(
            assignment for case in ledger.state.cases.values() for assignment in case.assignments()
        )
        for case in ledger.state.cases.values():
            self.queues.set_priority(case.id, case.opening.priority)
        ledger.on_read = self._offer
        self.counts: Counter[tuple[str, str]] = Counter()
        self._shared = shared
        self._process = process
        self._clock = clock or Clock()
        self._sequencer = Sequencer(
            ledger, find_key, shared, limits, self._clock, self._committed, self.queues.is_attended
        )
        self._uploads = Uploads(ledger.store.blobs, shared)
        self._intake = Intake(ledger, self._sequencer, self._uploads, Throttle(limits), self.queues)
        self.gatherer = Gatherer(ledger.store, witnesses, self._is_still_at_work)
        self._listeners: dict[reading.Topic, set[asyncio.Future[None]]] = {}
        self._standbys: dict[str, float] = {}
        self._fault: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._stopped: m.Busy | None = None
        self._erased_at = math.inf
        self._unpurged: str | None = None

    async def start(self, charter: Record[Charter] | None = None) -> None:
        await self._sequencer.start(charter)

    def leave_unpurged(self, why: str | None) -> None:
        """Say what kept the purge before this term from finishing, if anything did."""
        self._unpurged = why
        if why:
            log.warning(f"An erasure is not finished. {why}")

    async def run(self) -> None:
        """Work until cancelled. Whatever else ends it is raised."""
        detail = "The referee has stopped."
        try:
            await first_to_end(
                self._sequencer.run(), self._housekeeping(), self._raise_fault(), self.gatherer.run()
            )
        except BlackboardError as error:
            detail = f"The referee has stopped: {error}"
            raise
        finally:
            self._stopped = m.Busy(detail, retry_ms=100)
            self._sequencer.abandon(self._stopped)
            self._uploads.expire(everything=True)
            self.queues.release_polls()
            for topic in list(self._listeners):
                self._notify(topic)

    async def handle(self, request: m.Request) -> m.Reply:
        try:
            reply = self._stopped or await (
                self._intake.submit(request) if isinstance(request, m.Submit) else self._route(request)
            )
        except RefusedError as error:
            reply = m.Refused(error.reason, error.detail)
        except OSError as error:
            reply = self._halt(unusable_disk(self.ledger.store.blobs.folder.path, error))
        except BlackboardError as error:
            reply = self._halt(error)
        if isinstance(reply, m.Acks):
            return reply
        final = isinstance(reply, m.Refused) or (isinstance(request, m.GetCase) and request.wait_ms)
        if final and self._shared and not self._stopped and not await self._is_still_at_work():
            reply = m.Busy("The referee can't confirm that it is still at work.", retry_ms=100)
        if isinstance(request, m.Submit) and isinstance(reply, m.Refused):
            self.counts["refused", reply.reason] += 1
            log.info(
                "Refused a record.", record=request.records[0].id, reason=reply.reason, detail=reply.detail
            )
        elif isinstance(reply, m.Busy):
            self.counts["busy", ""] += 1
        return reply

    @property
    def is_committed(self) -> bool:
        return self._sequencer.is_committed

    async def updates(self, topic: reading.Topic, seconds: float) -> None:
        woken = asyncio.get_running_loop().create_future()
        listeners = self._listeners.setdefault(topic, set())
        listeners.add(woken)
        try:
            await wait_at_most(seconds, woken)
        finally:
            listeners.discard(woken)
            if not listeners and self._listeners.get(topic) is listeners:
                del self._listeners[topic]
        if self._stopped:
            raise _StoppedError

    def awaited(self, case: str, position: int) -> tuple[m.Awaited, ...]:
        state = self.ledger.case(case)
        # The rules run a block ahead of the store. Until it is committed, the reader must keep waiting.
        if self._sequencer.is_writing(case):
            return tuple(who for who in reading.awaited_in(state, self.queues) if who.state != "submitter")
        return reading.awaited_in(state, self.queues)

    def state_of(self, case: str) -> CaseState | None:
        return self.ledger.case(case)

    def status(self) -> m.Status:
        return reading.status_of(self.ledger, self.queues, process_name(), tuple(self._standbys))

    def _offer(self, case: CaseState) -> None:
        self.queues.set_priority(case.id, case.opening.priority)
        self.queues.update(case.assignments(), (), ())

    async def _is_still_at_work(self) -> bool:
        """One that was replaced while paused knows an old ledger, and a client would act on its word."""
        try:
            async with asyncio.timeout(_CONFIRM_SECONDS):
                if self._shared:
                    await self._shared.confirm()
        except (SupersededError, TimeoutError, BlackboardError):
            return False
        return True

    async def _route(self, request: m.Request) -> m.Reply:
        match request:
            case m.Upload():
                return await self._uploads.receive(request)
            case m.CheckBlob():
                return await self._uploads.mender.check(request.sha256)
            case m.Poll():
                return await self._poll(request)
            case m.Attest():
                return m.Attestation(reading.attest(self.ledger, request.case, self._sequencer.key))
            case m.GetCosignatures():
                await self.gatherer.wait(request)
                return self._stopped or self.gatherer.report(request.size)
            case m.GetClock():
                lead = strict_json.encode(m.Lead(request.nonce, self._clock.lead_ms()))
                return m.Clock(sign("lead", lead, self._sequencer.key))
            case m.GetAssignments() if self._sequencer.is_writing(request.case):
                return m.Busy("A record of the case is being written.", retry_ms=10)
            case m.Purge() if self._erased_at < math.inf:
                return self._halt(PurgeDueError("The referee is removing what was erased."))
            case m.Purge():
                store = self.ledger.store
                return m.Purged(store.latest_erasure(), holders_of(store, request.blobs), self._unpurged)
            case m.Ping():
                if request.standby in self._standbys or len(self._standbys) < _STANDBYS_MAX:
                    self._standbys[request.standby] = time.monotonic()
                return m.Done()
        try:
            if isinstance(request, m.GetAnswer):
                return await self._tool_answer(request)
            reply = await reading.answer(request, self.ledger.store, self)
            if self._shared and isinstance(request, m.GetCase) and request.until == "verdict":
                return _with_files(reply, self.ledger.store)
            return reply
        except _StoppedError:
            assert self._stopped is not None
            return self._stopped

    async def _tool_answer(self, request: m.GetAnswer) -> m.ToolAnswer:
        store, end = self.ledger.store, time.monotonic() + request.wait_ms / 1000
        while True:
            case = self.ledger.case(request.case)
            asks = (ask for sample in case.round.samples for ask in sample.asks) if case else ()
            ask = next((each for each in asks if each.request and each.request.id == request.request), None)
            if ask and ask.answer and (place := store.place_of(ask.answer)):
                return m.ToolAnswer(UncheckedEntry(*place, ask.answer.envelope), store.latest_charter())
            # The rules run a block ahead of the store, and only what is committed may be told.
            if not ((ask and ask.open) or self._sequencer.is_writing(request.case)):
                raise RefusedError("unavailable", _why_unanswered(ask))
            if (seconds := end - time.monotonic()) <= 0:
                return m.ToolAnswer(None, store.latest_charter())
            await self.updates((request.case, "news"), seconds)

    async def _poll(self, poll: m.Poll) -> m.Reply:
        self._check_worker(poll)
        if not self.queues.has_room_for(poll.agent, poll.worker):
            return m.Busy(f"{poll.agent!r} has {WORKERS_PER_AGENT_MAX:,} workers, the limit.", retry_ms=5000)
        for case, _, _ in poll.holding if self.ledger.unread else ():
            self.ledger.case(case)  # or its work would look withdrawn
        leased = await self.queues.poll(poll)
        self._check_worker(poll)  # its key may have been revoked while it waited
        return self._stopped or self._deliver(poll, leased)

    def _deliver(self, poll: m.Poll, leased: list[Assignment]) -> m.Delivery:
        """Orders for one poll of one worker, with the records and small blobs that it will need."""
        store, agent = self.ledger.store, poll.agent
        is_here = self._process is not None and poll.worker.startswith(self._process)
        jobs, cases = [], dict[str, Sequence[Record[Any]]]()
        inline_blobs = _InlineBlobs(store)
        for assignment in leased:
            case = self.ledger.state.cases.get(assignment.case)
            task = case and case.assigned.get(assignment)
            if not (case and task):
                continue  # the block that is being committed closes it
            records = cases[case.id] = store.records_of(case.id)
            claim = case.sample_of(task).claim
            jobs.append(
                m.Job(
                    case=case.id,
                    round=assignment.round,
                    attempt=assignment.attempt,
                    timeout_ms=task.terms.timeout_ms,
                    deaths=self.queues.deaths(assignment),
                    records=len(records),
                    records_sha256="" if is_here else m.digest_of(records),
                    charter=case.membership.charter_id,
                    sample=task.sample,
                    claim=claim.id if claim else None,
                    request=task.request.id if task.request else None,
                    may_request=task.may_request,
                )
            )
            if claim and self._shared:
                inline_blobs.take(claim.body)
        withdrawn = [
            held for held in poll.holding if not self.queues.is_open(Assignment(*held[:2], agent, held[2]))
        ]
        charter, erasure = store.latest_charter(), store.latest_erasure()
        if not jobs and not withdrawn:
            return m.Delivery(charter, erasure=erasure)
        board = self.ledger.membership.board
        orders = m.Orders(
            board, agent, poll.worker, poll.number, tuple(jobs), tuple(withdrawn[:_WITHDRAWN_MAX])
        )
        if is_here:
            return m.Handover(charter, erasure=erasure, work=orders, cases=cases)
        signed = sign("orders", strict_json.encode(orders), self._sequencer.key)
        return m.Delivery(charter, signed, _as_many_as_fit(cases), inline_blobs.contents(), erasure)

    def _check_worker(self, poll: m.Poll) -> None:
        membership = self.ledger.membership
        if refusal := membership.check_key(poll.key, poll.agent):
            # None of its answers would be admitted, so its work need not wait for it to fall silent.
            if (holder := membership.ever_held.get(poll.key)) and holder.name == poll.agent:
                self.queues.dismiss(poll.agent, poll.worker)
            raise RefusedError(*refusal)

    def _committed(self, batch: Batch) -> None:
        answered, ended, verbose = set(), [], log.is_verbose()
        for position, _, record in batch.records.values():
            body: Any = record.body
            case = record.case
            self.counts["records", record.kind] += 1
            if verbose:
                log.debug(
                    "Admitted a record.", kind=record.kind, record=record.id, case=case, position=position
                )
            if isinstance(body, Answer) and not getattr(body, "tool", False):
                answered.add(Assignment.answered_by(body))
            elif record.kind == "case" and body.labels:
                self.queues.set_priority(record.id, body.priority)
            elif record.kind == "erasure":
                self._erased_at = time.monotonic()
            if case:
                self._notify((case, "news"))
            if isinstance(body, Verdict):
                self.counts["verdicts", body.outcome] += 1
                self._notify((body.case, "verdict"))
                if body.outcome not in OPEN_OUTCOMES:
                    ended.append(body.case)
                log.info("Verdict.", case=case, record=record.id, outcome=body.outcome, reason=body.reason)
        closed = {assignment for step in batch.steps for assignment in step.closed}
        opened = [assignment for step in batch.steps for assignment in step.opened]
        self.queues.update(opened, closed & answered, closed - answered)
        self.queues.forget(ended)
        self._notify(reading.ANY_BLOCK)

    def _notify(self, topic: reading.Topic) -> None:
        for woken in self._listeners.pop(topic, ()):
            wake(woken)

    def _halt(self, error: BlackboardError | PurgeDueError) -> m.Busy:
        if not self._fault.done():
            self._fault.set_result(error)
        return m.Busy(str(error), retry_ms=100)

    async def _raise_fault(self) -> None:
        raise await self._fault

    async def _housekeeping(self) -> None:
        while True:
            await asyncio.sleep(1)
            # This waits out an outage, so a worker is never blamed for the bus's silence.
            if self._shared:
                await self._shared.confirm()
            for agent, jobs in self.queues.second_passed():
                log.warning("A worker went silent. Its work is offered again.", agent=agent, jobs=jobs)
            self._uploads.expire()
            if time.monotonic() - self._erased_at > PURGE_AFTER_SECONDS:
                raise PurgeDueError
            heard = time.monotonic() - _STANDBY_SILENT_SECONDS
            self._standbys = {name: at for name, at in self._standbys.items() if at > heard}


def _why_unanswered(ask: Task | None) -> str:
    if ask is None or not (ask.given_up or ask.unfunded):
        return "The work that asked this tool is no longer wanted."
    if ask.unfunded:
        return f"The case has spent its max_tokens, so {ask.agent!r} is not asked again."
    failure = ask.failures[-1].body if ask.failures else None
    why = failure.error if isinstance(failure, Failure) else "It has left the board."
    return f"The tool {ask.agent!r} could not answer: {why}"


class _StoppedError(Exception):
    """The referee stopped while a reader waited, and its store may be closed."""


class _InlineBlobs:
    """Small files that go with a reply, which saves its reader a request."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._contents: dict[str, bytes] = {}
        self._room = m.INLINE_BYTES

    def take(self, claim: Claim) -> None:
        for ref in blobs_of(claim.files[:_INLINE_BLOBS_PER_CLAIM_MAX]):
            if ref.size <= self._room and ref.sha256 not in self._contents:
                with suppress(OSError):
                    self._contents[ref.sha256] = self._store.blobs.open_blob(ref.sha256).read()
                    self._room -= ref.size

    def contents(self) -> tuple[bytes, ...]:
        return tuple(self._contents.values())


def _as_many_as_fit(cases: dict[str, Sequence[Record[Any]]]) -> dict[str, tuple[Envelope, ...]]:
    sent, room = {}, _RECORD_BYTES
    for case, records in cases.items():
        if (size := sum([record.envelope.wire_bytes for record in records])) <= room:
            sent[case] = tuple([record.envelope for record in records])
            room -= size
    return sent


def _with_files(reply: m.Reply, store: Store) -> m.Reply:
    """News of a verdict, with the small files of its claim if that is among the news too."""
    if not isinstance(reply, m.CaseNews) or not reply.entries:
        return reply
    last, inline_blobs = read_vouched(reply.entries[-1].envelope).body, _InlineBlobs(store)
    judged = last.claim if isinstance(last, Verdict) else None
    for envelope in (entry.envelope for entry in reply.entries):
        if envelope.id == judged and isinstance(claim := read_vouched(envelope).body, Claim):
            inline_blobs.take(claim)
    return replace(reply, blobs=inline_blobs.contents())
