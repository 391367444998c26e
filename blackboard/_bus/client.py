"""What any member does with a board: submit records, and read them back checked.

A client trusts neither the bus nor whoever answers on it. It believes the chain of charters that starts at
the board's ID (`Trust`), and takes a record only if its signer could make it at that position.
"""

import asyncio
import secrets
import time
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import msgspec

from blackboard._cases.case import CaseFile
from blackboard._files.blobs import Blob, damaged_in
from blackboard._ledger.block import (
    Checked,
    CheckedEntry,
    Head,
    UncheckedEntry,
    admit_signer,
    check_block,
    entry_leaf,
    open_checkpoint,
)
from blackboard._ledger.merkle import Tree, check_inclusion
from blackboard._records import limits
from blackboard._records.bodies import Body, Case, Erasure, Verdict
from blackboard._records.charter import Charter, Member
from blackboard._records.envelope import Envelope, Record, open_envelope, payload_type, read_vouched
from blackboard._records.errors import ConfigError, LedgerError, RefusedError
from blackboard._rules import Membership
from blackboard._store.search import CaseFilter, CaseRow
from blackboard._tasks import groups

from . import messages as m
from .caller import Bus, Caller
from .transfer import BlobCache, report_damage, upload

T = TypeVar("T")

_FOLLOW_MS = 2000
_SUBMISSIONS_IN_FLIGHT = 256
_OPENED_REMEMBERED_MAX = 50_000

OnNews = Callable[[CaseFile, Sequence[m.Awaited]], None]


class Client:
    def __init__(
        self, bus: Bus, board_id: str | None = None, *, patient: bool = False, cache: BlobCache | None = None
    ) -> None:
        self.caller = Caller(bus, patient=patient)
        self.trust = Trust(self.caller, board_id)
        self.cache = cache or BlobCache(self.caller)
        self._submitting = asyncio.Semaphore(_SUBMISSIONS_IN_FLIGHT)
        self._followers = 0
        # The charter that each new case must lie after. Otherwise a key that was revoked before
        # could answer for the referee, with a verdict that it dates back to its own time.
        self._opened: OrderedDict[str, int] = OrderedDict()

    def close(self) -> None:
        self.caller.closed = True
        self.cache.close()

    async def submit(self, records: Sequence[Record[Any]], blobs: Sequence[Blob] = ()) -> tuple[m.Ack, ...]:
        """Return once the records are durable. Raises RefusedError."""
        first = records[0]
        if (size := sum([len(record.envelope.payload) for record in records])) > limits.PAYLOAD_BYTES_MAX:
            raise RefusedError(
                "too-large",
                f"The goal and the list of files take {size:,} bytes together, "
                f"and the limit is {limits.PAYLOAD_BYTES_MAX:,}. Shorten one.",
            )
        if first.kind == "case" and self.trust.charters:
            self._opened[first.id] = self.trust.charters[-1].position
            if len(self._opened) > _OPENED_REMEMBERED_MAX:
                self._opened.popitem(last=False)
        elif first.kind == "failure":
            # Before the failure, so that the next attempt finds the blob mended.
            for sha256 in damaged_in(first.body.error):
                self.cache.suspect(sha256)
                await report_damage(self.caller, sha256)
        request = m.Submit(tuple([record.envelope for record in records]), _inline(blobs) if blobs else ())
        await self._submitting.acquire()
        try:
            while not isinstance(reply := await self.caller.ask(request, m.Submitted), m.Acks):
                assert isinstance(reply, m.Wanted)
                await upload(self.caller, reply, {blob.ref.sha256: blob for blob in blobs})
        finally:
            self._submitting.release()
        return reply.acks

    async def case(self, case: str) -> tuple[CaseFile, Sequence[m.Awaited]]:
        """A case as it stands, by any unique prefix of its ID, and whom it waits for."""
        reader = _CaseReader(self, case)
        awaited = await reader.read(0, "news")
        return reader.file, awaited

    async def entries(self, case: str, after: int = -1, wait_ms: int = 0) -> AsyncIterator[UncheckedEntry]:
        """A case's records past a position, as the referee sends them."""
        request: m.GetCase | None = m.GetCase(case, after, wait_ms)
        while request:
            news, request = await self.page(request)
            for entry in news.entries:
                yield entry

    async def page(self, request: m.GetCase) -> tuple[m.CaseNews, m.GetCase | None]:
        """The reply, whose charters are then known, and the request that continues it."""
        news = await self.caller.ask(request, m.CaseNews)
        await self.trust.refresh(news.charter)
        if not news.case.startswith(request.case):
            raise LedgerError(f"The board sent case {news.case} in place of {request.case}.")
        more = news.more and news.entries
        return news, m.GetCase(news.case, news.entries[-1].position, 0, request.until) if more else None

    async def settled(self, case: str, on_news: OnNews | None = None) -> CaseFile:
        """Follow a case until it has ended, or waits for a person or for its submitter."""
        reader = _CaseReader(self, case, self._opened.pop(case, -1))
        self._followers += 1
        try:
            while True:
                # Many followers each ask less often, so that together they stay a small load.
                wait_ms = min(_FOLLOW_MS + 5 * self._followers, m.WAIT_MS_MAX)
                awaited = await reader.read(wait_ms, "news" if on_news else "verdict")
                if on_news:
                    on_news(reader.file, awaited)
                if is_settled(reader.file, awaited):
                    return reader.file
        finally:
            self._followers -= 1

    async def follow(
        self, case: str
    ) -> AsyncIterator[tuple[CaseFile, list[UncheckedEntry], Sequence[m.Awaited]]]:
        """A case as it stands and after each change, with the entries that its file has taken since the last."""
        reader, wait_ms = _CaseReader(self, case), 0
        while True:
            awaited = await reader.read(wait_ms, "news")
            taken, reader.taken, wait_ms = reader.taken, [], _FOLLOW_MS
            yield reader.file, taken, awaited

    async def open_checks(self, case: str) -> Sequence[m.OpenCheck]:
        try:
            return (await self.caller.ask(m.GetAssignments(case), m.Assignments)).checks
        except RefusedError as error:
            if error.reason != "malformed":
                raise
            raise RefusedError("old-referee", "The referee knows no external checks. Upgrade it.") from None

    async def cases(self, limit: int | None, outcome: str | None, only_open: bool) -> AsyncIterator[CaseRow]:
        """Rows of the referee's index, newest first. They are not signed; `case` checks what it shows."""
        wanted = CaseFilter(outcome=outcome, only_open=only_open)
        before, left = 2**53, 2**53 if limit is None else limit
        while left:
            size = min(left, m.CASES_PER_PAGE_MAX)
            rows = await self.page_of_cases(wanted, size, before)
            for row in rows:
                yield row
            if len(rows) < size:
                return
            before, left = rows[-1].position, left - len(rows)

    async def page_of_cases(self, wanted: CaseFilter, size: int, before: int = 2**53) -> Sequence[CaseRow]:
        return (await self.caller.ask(m.ListCases(before, size, wanted), m.Cases)).rows

    async def status(self) -> m.Status:
        await self.trust.refresh(0)
        return await self.caller.ask(m.GetStatus(), m.Status)

    async def lead_ms(self) -> int:
        """What to add to a date, so that the ledger's time gives its true age."""
        nonce = secrets.token_hex(16)
        try:
            envelope = (await self.caller.ask(m.GetClock(nonce), m.Clock)).envelope
        except RefusedError:
            return 0  # an older referee
        if envelope.key not in self.trust.membership.charter.referee_keys:
            await self.trust.refresh()
        lead = self.trust.from_referee(envelope, "lead", m.Lead)
        if lead is None or lead.nonce != nonce:
            raise LedgerError("The time that came back is not signed by the board's referee.")
        return lead.lead_ms

    async def blocks(self, position: int = 0, *, follow: bool = False) -> AsyncGenerator[Checked, None]:
        """Checked blocks, from the one that holds `position`. Each is shown to extend the one before."""
        head: Head | None = None
        end: int | None = None
        withheld: set[str] = set()  # the cases with a gap, until their erasure
        while end is None or position < end:
            reply = await self.caller.ask(m.GetBlocks(position, _FOLLOW_MS if follow else 0), m.Blocks)
            await self.trust.refresh(reply.charter)
            if not follow and end is None:
                end = reply.size
            if not reply.blocks and end is not None and position < end:
                raise LedgerError(f"The ledger has {end} records, but the board sent only {position}.")
            for block in reply.blocks:
                # The peaks need no trust: the block's signed checkpoint fits only the true ones.
                if head is None and len(reply.peaks) != reply.start.bit_count():
                    raise LedgerError("The board sent a tree that can't be one.")
                tree = Tree(reply.start, reply.peaks)
                head = head or Head(block.number, reply.epoch, tree, self.trust.membership_at(reply.start))
                checked = check_block(head, block)
                head, position = checked.head, checked.head.tree.size
                if head.membership is None or head.membership.board != self.trust.membership.board:
                    raise LedgerError("The board sent another board's blocks.")
                if checked.gaps or withheld:
                    withheld.update(gap.case for _, _, gap in checked.gaps)
                    withheld.difference_update(r.case for _, _, r in checked.records if r.kind == "erasure")
                    if withheld and position >= reply.size:
                        raise LedgerError(f"Case {min(withheld)} has a gap, and no operator has erased it.")
                    if withheld and end:
                        end = reply.size  # it may have been erased since this began
                yield checked


def erased(erasure: Erasure, time_ms: int) -> RefusedError:
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(time_ms // 1000))
    return RefusedError(
        "erased", f"Case {erasure.case[:12]} was erased by {erasure.author!r} on {when}: {erasure.reason}"
    )


def is_settled(file: CaseFile, awaited: Sequence[Any]) -> bool:
    """Whether a case has ended, or waits for a person or for its submitter."""
    standing = file.standing
    return bool(standing and standing.outcome != "revise") or [who.state for who in awaited] == ["submitter"]


class _CaseReader:
    """Builds a case's file from the referee's replies, and takes none of it on trust."""

    file: CaseFile

    def __init__(self, client: Client, prefix: str, after: int = -1) -> None:
        self._client = client
        self._case = prefix
        self._after = after
        self._seen: set[str] = set()
        self.taken: list[UncheckedEntry] = []

    async def read(self, wait_ms: int, until: Literal["news", "verdict"]) -> Sequence[m.Awaited]:
        request: m.GetCase | None = m.GetCase(self._case, self._after, wait_ms, until)
        while request:
            news, request = await self._client.page(request)
            self._case = news.case
            for entry, record in zip(news.entries, self._checked(news.entries), strict=True):
                if isinstance(record.body, Erasure) and record.case == self._case:
                    raise erased(record.body, entry.time_ms)
                self._add(entry.position, record)
            self.taken += news.entries
        if not self._seen:
            raise LedgerError(f"The board sent no record of case {self._case}.")
        self.file.contents = {Blob.of(blob).ref.sha256: blob for blob in news.blobs}
        return news.awaited

    def _checked(self, entries: Sequence[UncheckedEntry]) -> list[Record[Body]]:
        # Newest first: a checked verdict vouches, by ID, for the records that it rests on.
        vouched: set[str] = set()
        records = []
        for entry in reversed(entries):
            if entry.envelope.id in vouched:
                record = read_vouched(entry.envelope)
            else:
                record = self._client.trust.check(entry).record
            if isinstance(record.body, Verdict):
                vouched.update(record.body.rests_on, [record.body.case])
            records.append(record)
        return records[::-1]

    def _add(self, position: int, record: Record[Any]) -> None:
        opens = isinstance(record.body, Case)
        out_of_place = position <= self._after or opens == bool(self._seen) or record.id in self._seen
        if record.case != self._case or out_of_place:
            raise LedgerError(
                f"Record {position} does not belong where the board put it in case {self._case}."
            )
        if opens:
            self.file, trust = CaseFile(record), self._client.trust
            opened_with = trust.membership_at(position) or trust.membership
            self.file.members = trust.members_since(opened_with.charter_id)
            self.file.rules = opened_with.charter.rules
            self.file.policy = opened_with.charter.policies.get(record.body.policy, self.file.policy)
        else:
            self.file.add(record)
        self._after = position
        self._seen.add(record.id)


def _inline(blobs: Iterable[Blob]) -> tuple[bytes, ...]:
    contents, room = dict[str, bytes](), m.INLINE_BYTES
    for ref, content in blobs:
        if isinstance(content, bytes) and ref.size + 4 <= room and ref.sha256 not in contents:
            contents[ref.sha256] = content
            room -= ref.size + 4
    return tuple(contents.values())


class Trust:
    def __init__(self, caller: Caller, board_id: str | None) -> None:
        self._caller = caller
        self._board_id = board_id
        self.charters: list[UncheckedEntry] = []
        self._memberships: list[Membership] = []
        self._refreshing = asyncio.Lock()

    @property
    def membership(self) -> Membership:
        return self._memberships[-1]

    async def refresh(self, latest: int | None = None) -> Membership:
        """Fetch and check new charters, unless the one at position `latest` is known already."""
        if latest is not None and self._known >= latest:
            return self.membership
        async with self._refreshing:
            while latest is None or self._known < latest:
                reply = await self._caller.ask(m.GetCharters(self._known), m.Charters)
                for entry in reply.entries:
                    self._follow(entry)
                latest = reply.latest
                if not reply.entries:
                    break
        if not self._memberships:
            raise LedgerError("The board sent no charter.")
        return self.membership

    def membership_at(self, position: int) -> Membership | None:
        """The membership that judges the record at this position."""
        earlier = bisect_left(self.charters, position, key=lambda entry: entry.position)
        return self._memberships[earlier - 1] if earlier else None

    def charter(self, charter_id: str) -> Charter:
        for membership in reversed(self._memberships):
            if membership.charter_id == charter_id:
                return membership.charter
        raise LedgerError(f"The board names the charter {charter_id}, and has sent none such.")

    def members_since(self, charter_id: str) -> Mapping[str, Member]:
        """Members as that charter has them or, if they joined later, as they are now."""
        if charter_id == self.membership.charter_id:
            return self.membership.charter.members
        return self.membership.charter.members | self.charter(charter_id).members

    def from_referee(self, envelope: Envelope, kind: str, shape: type[T]) -> T | None:
        """Its payload, if a current referee signed it as one of that kind."""
        is_referees = envelope.key in self.membership.charter.referee_keys
        if is_referees and envelope.payload_type == payload_type(kind) and envelope.is_genuine():
            return msgspec.json.decode(envelope.payload, type=shape)
        return None

    def check(self, entry: UncheckedEntry) -> CheckedEntry:
        """Check a record's signature, and that its signer could make it there."""
        return self._check(entry)[0]

    @property
    def _known(self) -> int:
        return self.charters[-1].position if self.charters else -1

    def _check(self, entry: UncheckedEntry) -> tuple[CheckedEntry, Membership]:
        try:
            record = open_envelope(entry.envelope)
            membership = admit_signer(self.membership_at(entry.position), record)
        except RefusedError as error:
            raise LedgerError(f"Record {entry.position} of the ledger fails its check: {error}") from None
        return CheckedEntry(entry.position, entry.time_ms, record), membership

    def _follow(self, entry: UncheckedEntry) -> None:
        checked, membership = self._check(entry)
        if checked.record.kind != "charter" or entry.position <= self._known:
            raise LedgerError(f"Record {entry.position} was sent as the next charter, and is not.")
        check_board_id(membership.board, self._board_id)
        self.charters.append(entry)
        self._memberships.append(membership)


def check_board_id(found: str, pinned: str | None) -> None:
    if pinned and found != pinned:
        raise ConfigError(
            f"This is board {found}, but board.id in blackboard.toml pins {pinned}. "
            "Check the url and the board's name; change the ID only if you mean to trust another board."
        )


async def history(client: Client, start: int, follow: bool, case: str | None) -> AsyncIterator[CheckedEntry]:
    """From position `start`, every record or those of one case, each shown to be in the signed ledger."""
    if case is None:
        async for checked in client.blocks(start, follow=follow):
            for entry in checked.records:
                if entry.position >= start:
                    yield entry
        return
    after = start - 1
    request: m.GetCase | None = m.GetCase(case, after)
    while request or follow:
        news, request = await client.page(request or m.GetCase(case, after, _FOLLOW_MS))
        for some in groups(news.entries, m.PROOFS_MAX):
            await _check_included(client, some)
            for entry in map(client.trust.check, some):
                if entry.record.case != case or entry.position <= after:
                    raise LedgerError(f"Record {entry.position} does not belong there in case {case}.")
                after = entry.position
                yield entry


async def _check_included(client: Client, entries: Sequence[UncheckedEntry]) -> None:
    positions = tuple(entry.position for entry in entries)
    reply = await client.caller.ask(m.Prove(positions[-1], positions), m.Proofs)
    trust = client.trust
    # A block that changes the referee's key may be signed by the outgoing key or the incoming one.
    membership = trust.membership_at(positions[-1]) or trust.membership
    later = (
        trust.membership_at(charter.position + 1)
        for charter in trust.charters
        if charter.position > positions[-1]
    )
    keys = membership.charter.referee_keys + (next(later, None) or membership).charter.referee_keys
    try:
        _, size, root = open_checkpoint(reply.checkpoint, membership.board, keys)
    except ValueError as error:
        raise LedgerError(f"The checkpoint over record {positions[-1]} is invalid: {error}.") from None
    proofs = dict(zip(positions, reply.proofs, strict=False))
    for entry in entries:
        leaf = entry_leaf(entry.time_ms, bytes.fromhex(entry.envelope.id), entry.envelope.signature)
        if not check_inclusion(leaf, entry.position, size, proofs.get(entry.position, ()), root):
            raise LedgerError(f"Record {entry.position} is not in the ledger that the referee signed.")
