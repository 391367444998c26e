"""One replica of one agent: it polls the referee, and runs each job that it is given.

A poll is the worker's heartbeat too, and lists the jobs that it holds. Each job is a task: it builds the
`Work`, calls the agent, and submits the answer, or a `failure` that says why there is none. A job is held
until its record is acknowledged, so a crash at any point only means that another worker does it again.
"""

import asyncio
import functools
import hashlib
import itertools
import math
import os
import random
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from blackboard import _log as log
from blackboard._api.answers import Finding, Lesson, secrets_in
from blackboard._api.views import Charged, OutOfReach, Work
from blackboard._bus.client import Client
from blackboard._bus.messages import (
    ABOUT_CHARS_MAX,
    CONCURRENCY_MAX,
    AssignmentKey,
    Delivery,
    GetLessons,
    Handover,
    Job,
    Lessons,
    Orders,
    Poll,
    digest_of,
    worker_id,
)
from blackboard._cases.case import CaseFile
from blackboard._files.blobs import Blob, BlobsAtHand, BlobSource, Manifests
from blackboard._records.bodies import Body, Claim, Failure
from blackboard._records.envelope import Record, SigningKey, blobs_named, read_vouched, seal
from blackboard._records.errors import (
    BlackboardError,
    ConfigError,
    LedgerError,
    RefusedError,
    UsageError,
    needs_rules_2,
)
from blackboard._records.files import blobs_of
from blackboard._tasks import first_to_end, in_thread, stop

from .asking import Asker
from .caches import MachineCaches
from .calling import Failed, Runnable, call, callers, context_over, current_folder, describe
from .convert import Composer, Terms, is_heavy, work_for
from .lifespan import kept_open
from .tracing import traced

POLL_MS = 2000
_FORGERY_PAUSE_SECONDS = 1


class DismissedError(ConfigError):
    """The board no longer takes this agent's key: it was retired, revoked or rotated."""


@functools.cache
def _process_id(pid: int) -> str:
    """By PID, so that a forked child has one of its own."""
    return secrets.token_hex(8)


class Worker:
    def __init__(self, agent: Runnable, key: SigningKey, client: Client, process: str | None = None) -> None:
        """`process`, 16 hex digits, starts the worker's ID. It tells the referee which workers die together."""
        self.agent = agent
        self.counts: Counter[str] = Counter()
        self.jobs: dict[AssignmentKey, asyncio.Task[str]] = {}
        self._key = key
        self._client = client
        self._runner = JobRunner(agent, key, client, self._poll_again)
        self._id = worker_id(process or _process_id(os.getpid()))
        self._polls = itertools.count()
        self._polling: asyncio.Timeout | None = None
        self._draining = False
        self._cache = MachineCaches()
        self._clearing: asyncio.Future[None] | None = None
        self._ended: asyncio.Future[BaseException | None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Work until drained or cancelled. Work that is cut short goes back to the queue at once."""
        async with kept_open(self.agent.name, self.agent.function):
            await self._work()

    async def _work(self) -> None:
        try:
            await first_to_end(self._poll_for_ever(), self._until_ended())
        finally:
            self._draining = True
            try:
                if self.jobs:  # they may be slow to stop, and the process may be killed meanwhile
                    await self._report_stopping(leaving=False)
            finally:
                await stop(*self.jobs.values())
                await self._report_stopping(leaving=True)

    def drain(self) -> None:
        """Take no more work, hand back what has not begun, and end once the rest is answered."""
        self._draining = True
        for task in set(self.jobs.values()) - self._runner.begun:
            task.cancel()
        # At once: the referee blames no work for the death of a worker that has said that it is stopping.
        self._poll_again()
        if not self.jobs:
            self._end(None)

    async def _report_stopping(self, *, leaving: bool) -> None:
        with suppress(BlackboardError, TimeoutError):
            async with asyncio.timeout(1):
                await self._client.caller.bus.call(self._poll(0, leaving=leaving))

    def _poll_again(self) -> None:
        """Replace the poll that is waiting. Work that was on its way is offered again, as the next does not hold it."""
        if self._polling and not self._polling.expired():
            self._polling.reschedule(0)

    async def _until_ended(self) -> None:
        if error := await self._ended:
            raise error

    def _end(self, error: BaseException | None) -> None:
        if not self._ended.done():
            self._ended.set_result(error)

    def _poll(self, wait_ms: int, *, leaving: bool = False) -> Poll:
        # Never 0 unless it is stopping: work that can't be done must fail, not wait for ever.
        places = max(1, self.agent.concurrency - self.agent.overruns.count())
        concurrency = 0 if self._draining else min(places + self._runner.resting, CONCURRENCY_MAX)
        number = next(self._polls)
        holding = tuple(key for key, task in self.jobs.items() if not task.cancelling())
        return Poll(
            self.agent.name, self._id, number, self._key.public, concurrency, holding, wait_ms, leaving
        )

    async def _poll_for_ever(self) -> None:
        rules = (await self._client.trust.refresh(0)).charter.rules
        if self.agent.version and rules < self.agent.version_from_rules:
            log.warning(
                "Its version is left off its records until the board has rules 2, because older members of a "
                "fleet would refuse them.",
                agent=self.agent.name,
            )
        while True:
            poll = self._poll(POLL_MS)
            try:
                async with asyncio.timeout(None) as self._polling:
                    delivery = await self._client.caller.ask(poll, Delivery)
            except TimeoutError:
                continue
            except RefusedError as error:
                dismissed = error.reason in ("revoked-key", "unknown-signer")
                raise (DismissedError if dismissed else ConfigError)(error.detail) from None
            finally:
                self._polling = None
            board = (await self._client.trust.refresh(delivery.charter)).board
            self._client.cache.hear_of(delivery.erasure)
            if delivery.erasure > self._cache.erasure and (self._clearing is None or self._clearing.done()):
                self._clearing = in_thread(functools.partial(self._cache.clear, board, delivery.erasure))
            if orders := self._orders(delivery, poll):
                self._obey(orders, delivery)
            elif delivery.orders:
                log.warning("Ignoring work that the referee did not sign for this worker.", agent=poll.agent)
                await asyncio.sleep(_FORGERY_PAUSE_SECONDS)

    def _orders(self, delivery: Delivery, poll: Poll) -> Orders | None:
        """The orders in a delivery, if a referee of the board signed them in answer to this very poll."""
        if isinstance(delivery, Handover):
            return delivery.work
        trust = self._client.trust
        orders = trust.from_referee(delivery.orders, "orders", Orders) if delivery.orders else None
        addressed_to = orders and (orders.board, orders.agent, orders.worker, orders.poll)
        return (
            orders if addressed_to == (trust.membership.board, poll.agent, poll.worker, poll.number) else None
        )

    def _obey(self, orders: Orders, delivery: Delivery) -> None:
        for key in orders.withdrawn:
            if task := self.jobs.get(key):
                task.cancel()
        inline_blobs = {hashlib.sha256(blob).hexdigest(): blob for blob in delivery.blobs}
        for job in () if self._draining else orders.jobs:
            key = (job.case, job.round, job.attempt)
            if key not in self.jobs:
                task = asyncio.create_task(
                    self._runner.run(job, delivery, inline_blobs),
                    context=context_over(self.agent.imported, callers.get(job.case)),
                )
                self.jobs[key] = task
                task.add_done_callback(functools.partial(self._finished, key))

    def _finished(self, key: AssignmentKey, task: asyncio.Task[str]) -> None:
        del self.jobs[key]
        self._runner.begun.discard(task)
        if task.cancelled():
            self.counts["dropped"] += 1
        elif error := task.exception():
            self._end(error)
        else:
            self.counts[task.result()] += 1
        if self._draining and not self.jobs:
            self._end(None)


DEATHS_MAX = 3
RETRY_SECONDS_MAX = 60.0  # the delay stops doubling here
# However short the timeout, a call that overran gets this long to end before work fails for want of its place.
OVERRUN_SECONDS = 10.0
_PLACE_POLL_SECONDS = 0.02
_NOT_SENT = OutOfReach(needs_rules_2("In a fleet, reading an attachment"))
_NO_LONGER_WANTED = ("out-of-turn", "not-open", "erased")


class JobRunner:
    """Takes one assignment after another from the referee's order to its acknowledged answer."""

    def __init__(self, agent: Runnable, key: SigningKey, client: Client, on_rest: Callable[[], None]) -> None:
        self.resting = 0  # jobs that wait out a retry delay; `on_rest` is called at each change
        self.begun: set[asyncio.Task[Any] | None] = set()  # the tasks of jobs whose function has been called
        self._on_rest = on_rest
        self._terms: dict[tuple[str, str, str], tuple[Terms, bool]] = {}
        self._calls = 0
        self._agent = agent
        self._key = key
        self._client = client
        self._manifests = Manifests()
        self._secrets = secrets_in(agent.settings)

    async def run(self, job: Job, delivery: Delivery, inline_blobs: dict[str, bytes]) -> str:
        """Answer, or say why not in a `failure`. Return the kind of record that was admitted, or "dropped"."""
        began, charged = time.monotonic(), Charged()
        try:
            outcome = await self._attempt(job, delivery, inline_blobs, charged)
        except RefusedError as error:
            if error.reason in _NO_LONGER_WANTED:
                return "dropped"
            outcome = Failed(f"Its answer was refused: {error}")
        except (UsageError, LedgerError, OSError, ValueError) as error:
            outcome = Failed(str(error))
        except (TypeError, AttributeError) as error:  # such as an answer that was changed after it was made
            outcome = Failed(f"Its answer can't be used: {describe(error)}")
        if not isinstance(outcome, Failed):
            return outcome
        failure = self._composer(job, None, charged).failure(outcome.error, self._secrets, _ms_since(began))
        log.failed_attempt(self._agent.name, job.case, failure.error)
        try:
            return await self._submit(failure, [])
        except RefusedError as error:
            log.info("A failure was refused.", agent=self._agent.name, case=job.case, reason=error.reason)
            return "dropped"

    async def _attempt(
        self, job: Job, delivery: Delivery, inline_blobs: dict[str, bytes], charged: Charged
    ) -> str | Failed:
        if job.deaths >= DEATHS_MAX:
            return Failed(f"{job.deaths} workers died while they held this work, so it is not run again.")
        agent, client = self._agent, self._client
        if isinstance(delivery, Handover):
            records = delivery.cases[job.case]
        else:
            records = await self._records_for(job, delivery)
        case = CaseFile(records[0], records[1:])
        if job.attempt > 1 and agent.retry_seconds:
            await self._rest(job, case)
        terms, has_max_age = self._terms_of(job.charter, case.opening.policy)
        case.members, case.rules = terms.members, terms.rules
        with client.cache.in_use():
            source = client.caller.bus.blobs or await self._fetch(job, case, inline_blobs)
            attachments = source if terms.rules > 1 or client.caller.bus.blobs else _NOT_SENT
            inputs = self._manifests.files(case.opening.inputs, source)
            lessons = (
                await self._recall(case, terms) if terms.policy.lessons and agent.role == "generator" else ()
            )
            lead_ms = await client.lead_ms() if has_max_age else 0
            work, workspace = work_for(agent, case, job, terms, inputs, source, lessons, attachments, lead_ms)
            composer = self._composer(job, case, charged)
            asker = self._asker(case, source, composer) if work.tools else None
            work._charged, work._asker = charged, asker
            try:
                with current_folder:
                    value, time_ms = await self._call(job, work)
                    if isinstance(value, Failed):
                        return value
                    if job.request and case.records[job.request].body.tool and not workspace.was_read:
                        composer.job = replace(job, claim=None)
                    if has_max_age and isinstance(value, Finding) and value.as_of:
                        composer.lead_ms = await client.lead_ms()  # again: the call may have been long
                    compose = functools.partial(composer.answer, agent.role, value, inputs, time_ms)
                    return await self._submit(*(await in_thread(compose) if is_heavy(value) else compose()))
            finally:
                if asker:
                    asker.close()
                # Only now, because an answer may name files in a checkout.
                await workspace.close()

    def _asker(self, case: CaseFile, source: BlobSource, composer: Composer) -> Asker:
        return Asker(self._client, case, source, lambda tool, text: seal(composer.ask(tool, text), self._key))

    def _terms_of(self, charter: str, policy: str) -> tuple[Terms, bool]:
        """What a case is judged by, and whether any evidence in it can grow stale."""
        trust = self._client.trust
        key = (charter, policy, trust.membership.charter_id)
        if key not in self._terms:
            members = trust.members_since(charter)
            opened_with = trust.charter(charter)
            terms = Terms(opened_with.policies[policy], members, trust.membership.revoked, opened_with.rules)
            self._terms = {each: known for each, known in self._terms.items() if each[2] == key[2]}
            self._terms[key] = terms, any(member.max_age_ms for member in members.values())
        return self._terms[key]

    async def _rest(self, job: Job, case: CaseFile) -> None:
        """Wait before a retry. The ledger says how many failures came before, on whichever worker."""
        failures = 0
        answers = (each for each in case.round(job.round).answers() if each.body.author == self._agent.name)
        for record in sorted(answers, key=lambda each: each.body.attempt):
            if not getattr(record.body, "tool", False):  # asking a tool ends no attempt
                failures = failures + 1 if isinstance(record.body, Failure) else 0
        if not failures:
            return
        charter = self._client.trust.charter(job.charter)
        samples = (
            1 if case.opening.brought or not job.round else charter.policies[case.opening.policy].samples
        )
        seconds = retry_delay(self._agent.retry_seconds, math.ceil(failures / samples))
        if (
            (member := charter.members.get(self._agent.name))
            and member.subscribe is not None
            and not member.required
        ):
            seconds = min(seconds, job.timeout_ms / 4000)  # its turn lapses with its timeout
        self.resting += 1
        self._on_rest()
        try:
            await asyncio.sleep(seconds)
        finally:
            self.resting -= 1
            self._on_rest()

    async def _call(self, job: Job, work: Work) -> tuple[object, int]:
        """What the agent returned, or Failed, and how long it took. Never more calls at once than its concurrency."""
        agent, asked = self._agent, time.monotonic()
        seconds = min(job.timeout_ms / 1000, agent.timeout_seconds)
        while self._calls + agent.overruns.count() >= agent.concurrency:
            patience = max(asked + seconds, agent.overruns.latest + OVERRUN_SECONDS)
            if not self._calls and time.monotonic() > patience:
                return Failed(
                    f"Calls that did not end in time still take up its concurrency of {agent.concurrency}. "
                    "Restart its process, or set isolate = true so that such calls are killed."
                ), 0
            await asyncio.sleep(_PLACE_POLL_SECONDS)
        self.begun.add(asyncio.current_task())
        self._calls += 1
        began = time.monotonic()
        try:
            return await traced(call(agent, work, seconds), agent, job), _ms_since(began)
        finally:
            self._calls -= 1

    async def _records_for(self, job: Job, delivery: Delivery) -> Sequence[Record[Any]]:
        """The case as the referee signed for it, from the delivery or else from the board."""
        envelopes = delivery.records.get(job.case) or [
            each.envelope async for each in self._client.entries(job.case)
        ]
        records = [read_vouched(envelope) for envelope in envelopes[: job.records]]
        if digest_of(records) != job.records_sha256:
            raise LedgerError("The case's records are not those that the referee signed for.")
        return records

    async def _fetch(self, job: Job, case: CaseFile, inline_blobs: dict[str, bytes]) -> BlobSource:
        """Download the files that the agent can see."""
        cache, manifest = self._client.cache, case.opening.inputs
        if manifest:
            await cache.fetch([manifest])
        source = BlobsAtHand(inline_blobs, cache.source)
        shown = [round_.about(job.claim) if round_.number == job.round else round_ for round_ in case.rounds]
        files = [
            *self._manifests.files(manifest, source),
            *(file for round_ in shown for file in round_.files),
        ]
        refs = blobs_of(files)
        if case.rules > 1:
            refs += (
                ref for each in (case.triage, *shown) for e in each.evidence for ref in blobs_named(e.body)
            )
        if needed := [ref for ref in refs if ref.sha256 not in inline_blobs]:
            await cache.fetch(needed)
        return source

    async def _recall(self, case: CaseFile, terms: Terms) -> list[Lesson]:
        """Lessons of other cases. The referee picks them, and their own signatures vouch for them."""
        feedback = next((round_.feedback for round_ in reversed(case.rounds) if round_.verdict), "")
        about = "\n".join(text[: ABOUT_CHARS_MAX // 2 - 1] for text in (case.opening.goal, feedback))
        reply = await self._client.caller.ask(GetLessons(case.id, about, terms.policy.lessons), Lessons)
        trust = self._client.trust
        await trust.refresh(reply.charter)
        lessons: list[Lesson] = []
        for entry, index in reply.found:
            record = trust.check(entry).record
            if isinstance(record.body, Claim) and record.key not in trust.membership.revoked:
                lessons += (
                    Lesson(each.text, each.evidence) for each in record.body.lessons[index : index + 1]
                )
        return lessons

    def _composer(self, job: Job, case: CaseFile | None, charged: Charged) -> Composer:
        agent, membership = self._agent, self._client.trust.membership
        return Composer(
            membership.board,
            agent.name,
            job,
            agent.redact,
            agent.code_sha256,
            case,
            charged,
            rules=case.rules if case else 1,
            version=agent.version if membership.charter.rules >= agent.version_from_rules else "",
        )

    async def _submit(self, body: Body, blobs: list[Blob]) -> str:
        record = seal(body, self._key)
        await self._client.submit([record], blobs)
        log.info("Answered.", agent=self._agent.name, case=record.case, record=record.id, kind=record.kind)
        return record.kind


def retry_delay(first: float, failures: int) -> float:
    """It doubles with each failure. Up to half is added at random, so that retries do not come in step."""
    return min(first * 2.0 ** (failures - 1), max(first, RETRY_SECONDS_MAX)) * random.uniform(1, 1.5)


def _ms_since(began: float) -> int:
    return round((time.monotonic() - began) * 1000)
