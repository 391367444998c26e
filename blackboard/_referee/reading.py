"""Answers to questions about a board. They need only its store, so a referee need not be running."""

import asyncio
import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from blackboard._bus import messages as m
from blackboard._config.config import WORKING_ROLES
from blackboard._ledger.block import Block, Entry, UncheckedEntry
from blackboard._ledger.merkle import prove_inclusion
from blackboard._records import limits, strict_json
from blackboard._records.bodies import Claim, Verdict
from blackboard._records.envelope import Envelope, SigningKey, open_envelope, sign_as
from blackboard._records.errors import RefusedError
from blackboard._records.fields import BlobRef
from blackboard._rules import CaseState
from blackboard._store.store import Store

from .queues import Queues
from .state import LedgerState, recover, recover_case

_POLL_SECONDS = 0.1
_GAP_BYTES = 300


# What a reader waits for: a case and "news" or "verdict", or any block.
Topic = tuple[str, str]
ANY_BLOCK = ("", "block")


class LiveState(Protocol):
    """What is known of a board beyond its store."""

    async def updates(self, topic: Topic, seconds: float) -> None:
        """Wait at most this long for something to happen."""

    def awaited(self, case: str, position: int) -> tuple[m.Awaited, ...]: ...

    def state_of(self, case: str) -> CaseState | None: ...

    def status(self) -> m.Status: ...


async def answer(request: m.Request, store: Store, live: LiveState) -> m.Reply:
    match request:
        case m.GetCase():
            return await _case_news(request, store, live)
        case m.GetBlocks():
            if request.wait_ms and request.position >= store.size():
                await live.updates(ANY_BLOCK, request.wait_ms / 1000)
            return _blocks(request.position, store)
        case m.GetAssignments():
            return _assignments(live.state_of(request.case))
        case m.GetCharters():
            return m.Charters(_page(store.charters(request.after))[0], store.latest_charter())
        case m.ListCases():
            return m.Cases(tuple(store.cases(request.before, request.limit, request.wanted)))
        case m.GetLessons():
            return recall(request, store)
        case m.Download():
            return _parts(request, store)
        case m.CheckBlob() if (size := store.blobs.size_of(request.sha256)) is not None:
            store.blobs.check(BlobRef(request.sha256, size))  # marks it for the next referee
        case m.Prove():
            return _proofs(request, store)
        case m.GetStatus():
            return live.status()
    raise RefusedError("read-only", "No referee is running, so the board can only be read.")


class ReadOnlyServer:
    """Answers for a board that is only being read. Its referee, if any, is another process."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def handle(self, request: m.Request) -> m.Reply:
        try:
            return await answer(request, self._store, self)
        except RefusedError as error:
            return m.Refused(error.reason, error.detail)

    async def updates(self, topic: Topic, seconds: float) -> None:
        await asyncio.sleep(min(seconds, _POLL_SECONDS))

    def awaited(self, case: str, position: int) -> tuple[m.Awaited, ...]:
        return awaited_in(recover_case(self._store, position), None)

    def state_of(self, case: str) -> CaseState | None:
        position = self._store.case_position(case)
        return None if position is None else recover_case(self._store, position)

    def status(self) -> m.Status:
        with self._store.snapshot():
            ledger, queues = recover(self._store, lazily=True), Queues(lambda case: None)
            queues.park(each for case in ledger.state.cases.values() for each in case.assignments())
            return status_of(ledger, queues, None, ())


def awaited_in(case: CaseState | None, queues: Queues | None) -> tuple[m.Awaited, ...]:
    if case is None:
        return ()
    each = (m.Awaited(a.agent, queues.state_of(a) if queues else "queued") for a in case.assignments())
    agents = dict.fromkeys(each)
    return (*agents, m.Awaited(case.opening.author, "submitter")) if case.awaits_submitter else tuple(agents)


def _assignments(case: CaseState | None) -> m.Assignments:
    if case is None:
        return m.Assignments(())
    checks = [task for task in case.assigned.values() if task.terms.role == "verifier" and not task.request]
    claims = ((task, case.sample_of(task).claim_id) for task in checks)
    return m.Assignments(
        tuple(m.OpenCheck(t.agent, t.round, t.attempt, claim) for t, claim in claims if claim)
    )


def status_of(
    ledger: LedgerState, queues: Queues, referee: str | None, standbys: tuple[str, ...]
) -> m.Status:
    members = ledger.membership.charter.members
    roles = {name: member.role for name, member in members.items() if member.role in WORKING_ROLES}
    open_cases, escalated = ledger.store.open_counts()  # the rules' state may be a block ahead
    return m.Status(
        board=ledger.membership.board,
        name=ledger.membership.charter.name,
        size=ledger.head.tree.size,
        blocks=ledger.head.blocks,
        epoch=ledger.head.epoch,
        referee=referee,
        standbys=standbys,
        open_cases=open_cases,
        escalated=escalated,
        agents=queues.status(roles, ledger.unread_awaited()),
    )


async def _case_news(request: m.GetCase, store: Store, live: LiveState) -> m.CaseNews:
    found = store.cases_matching(request.case)
    if not found:
        raise RefusedError(
            "unknown-case", f"No case starts with {request.case}. `blackboard cases` lists them."
        )
    if len(found) > 1:
        choices = ", ".join(case[: len(request.case) + 8] for case, _ in found)
        raise RefusedError(
            "ambiguous-case", f"Several cases start with {request.case}: {choices}. Type more."
        )
    [(case, position)] = found
    if request.wait_ms:
        has_news = store.has_news(position, request.after, only_verdicts=request.until == "verdict")
        if not (has_news or (request.after < position and _is_at_rest(live.awaited(case, position)))):
            await live.updates((case, request.until), request.wait_ms / 1000)
    with store.snapshot():
        entries, more = _page(store.entries_of(position, request.after))
        return m.CaseNews(case, entries, more, live.awaited(case, position), store.latest_charter())


def _is_at_rest(awaited: Sequence[m.Awaited]) -> bool:
    return all(who.state == "submitter" for who in awaited)


def _page(entries: Iterable[UncheckedEntry]) -> tuple[tuple[UncheckedEntry, ...], bool]:
    page: list[UncheckedEntry] = []
    size = 0
    for entry in entries:
        size += entry.envelope.wire_bytes
        if page and size > m.REPLY_BYTES:
            return tuple(page), True
        page.append(entry)
    return tuple(page), False


def _blocks(position: int, store: Store) -> m.Blocks:
    with store.snapshot():
        first = store.block_at(position)
        start = first[0] if first else store.size()
        before = store.head(None, start)
        blocks: list[Block] = []
        size = 0
        for block in store.blocks_from(start):
            size += len(block.checkpoint) + 100 + sum(map(_wire_bytes, block.entries))
            if blocks and size > m.REPLY_BYTES:
                break
            blocks.append(block)
        return m.Blocks(
            tuple(blocks), start, before.epoch, before.tree.peaks, store.size(), store.latest_charter()
        )


def _wire_bytes(entry: Entry) -> int:
    return entry.envelope.wire_bytes if entry.envelope else _GAP_BYTES


def _proofs(request: m.Prove, store: Store) -> m.Proofs:
    found = store.block_at(request.at)
    if found is None or any(position > request.at for position in request.positions):
        raise RefusedError("unknown-position", "The ledger holds no such position under that checkpoint.")
    start, block = found
    size, subtrees = start + len(block.entries), functools.cache(store.subtree)
    proofs = tuple(tuple(prove_inclusion(position, size, subtrees)) for position in request.positions)
    starts = {tick.position: tick for tick in map(store.start_before, request.positions) if tick}
    return m.Proofs(block.checkpoint, proofs, tuple(starts.values()))


def _parts(request: m.Download, store: Store) -> m.Parts:
    parts: list[m.Part] = []
    size = 0
    for part in request.parts:
        try:
            with store.blobs.open_blob(part.sha256) as blob:
                blob.seek(part.offset)
                data = blob.read(request.bytes_max)
        except FileNotFoundError:
            if parts:
                break
            raise RefusedError("missing-blob", f"The board does not have blob {part.sha256}.") from None
        size += len(data) + 100
        if parts and size > request.bytes_max:
            break
        parts.append(m.Part(part.sha256, part.offset, data))
    return m.Parts(tuple(parts))


LESSONS_SEARCHED_MAX = 1000

# A pair of characters counts as a word in Thai, kana, Han and Hangul, where spaces don't part the words.
_WORD = re.compile(
    r"(?=([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{2}))|([^\W_\u0e00-\ud7af]{3,})"
)
_COMMON = re.compile(
    "and|are|but|can|check|failed|for|from|has|have|into|its|must|not|should|that|the|then|this|was|when|with|you"
)


def recall(request: m.GetLessons, store: Store) -> m.Lessons:
    """The lessons of earlier cases that bear on a text: those that share its rarer words."""
    rows = store.lessons_beside(request.case, LESSONS_SEARCHED_MAX)
    wanted = _words(request.about)
    shared = [wanted & (_words(row.text) | _words(row.goal)) for row in rows]
    holders = Counter(word for words in shared for word in words)
    scores = [sum(math.log(1 + len(rows) / holders[word]) for word in words) for words in shared]
    found: dict[str, tuple[UncheckedEntry, int]] = {}
    size = 0
    # The sort is stable, so the newest of equals comes first.
    for score, row in sorted(zip(scores, rows, strict=True), key=lambda scored: -scored[0]):
        if not score or len(found) == request.limit:
            break
        if row.text not in found:
            claim = store.entry_at(row.position)
            size += claim.envelope.wire_bytes
            if size > m.REPLY_BYTES:
                break
            found[row.text] = (claim, row.number)
    return m.Lessons(tuple(found.values()), store.latest_charter())


@functools.lru_cache(maxsize=2 * LESSONS_SEARCHED_MAX + 64)
def _words(text: str) -> frozenset[str]:
    words = (pair or word for pair, word in _WORD.findall(text.casefold()))
    return frozenset(word.removesuffix("s") for word in words if not _COMMON.fullmatch(word))


PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:blackboard:verdict:v1"


def attest(ledger: LedgerState, case: str, key: SigningKey) -> Envelope:
    """A verified case as a signed in-toto Statement (github.com/in-toto/attestation, spec v1).

    The subjects are the files that the candidate writes. The predicate is the verdict's own payload.
    """
    records = [
        open_envelope(each.envelope) for each in ledger.store.entries_of(ledger.store.case_position(case))
    ]
    verdict = records[-1].body if records else None
    if not isinstance(verdict, Verdict) or verdict.outcome != "verified":
        raise RefusedError("not-verified", "Only a verified case is attested. A receipt shows any verdict.")
    if (
        records[-1].key not in ledger.membership.referee_keys_ever
        or records[-1].key in ledger.membership.revoked
    ):
        raise RefusedError("revoked-key", "The key that signed this case's verdict is revoked. Run it again.")
    claim = next((record.body for record in records if record.id == verdict.claim), None)
    if not isinstance(claim, Claim):
        raise RefusedError("not-verified", "The stored ledger lacks the claim of this case.")
    subjects = [{"name": file.path, "digest": {"sha256": file.sha256}} for file in claim.files if file.sha256]
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": subjects or [{"name": "candidate", "digest": {"sha256": verdict.candidate}}],
        "predicateType": PREDICATE_TYPE,
        "predicate": verdict,
    }
    payload = strict_json.encode(statement)
    if len(payload) > limits.PAYLOAD_BYTES_MAX + limits.VERDICT_BYTES_MAX:
        raise RefusedError("too-large", "The statement would not fit one message. Use a receipt.")
    return sign_as(PAYLOAD_TYPE, payload, key)
