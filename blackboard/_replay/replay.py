"""Replay: every admission check again, the tree rebuilt, and every verdict derived from the log alone.

It needs no bus and no private key, and it streams: of a case that has ended, it keeps only digests of its
records and blobs. It asks the rules what is valid and never what is advised, so a log that replays once
replays on any later Python and with any later Blackboard.

Gaps are taken on credit. The log is sound only if an operator's erasure lists exactly those of each case.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from blackboard._cases.case import CaseFile
from blackboard._files.blobs import BlobFolder, Manifests, checked_chunks
from blackboard._ledger.block import (
    BlockError,
    Checked,
    CheckedEntry,
    Checkpoint,
    Head,
    PlacedGap,
    check_block,
    grow,
    open_checkpoint,
    parse_checkpoint,
)
from blackboard._records.bodies import Body, Case, Claim, Decision, Erasure, Verdict, chained
from blackboard._records.envelope import Record, blobs_named
from blackboard._records.errors import LedgerError, Refusal, UsageError
from blackboard._records.fields import ERASED, OPEN_OUTCOMES, BlobRef
from blackboard._records.files import File, blobs_of, check_overlay
from blackboard._rules import CaseState, Membership, State, step, step_gap

from .export import BLOBS, CHECKPOINT, LEDGER, read_note
from .parallel_verify import read_checking
from .receipt import read_kept

ABSENT_NAMED_MAX = 1000
_BUCKET_BYTES = 2
_KEPT_BYTES = 12


def awaited_in(case: CaseState | None) -> frozenset[tuple[int, str]]:
    """Whom a case waits for, and in which round."""
    if case is None:
        return frozenset()
    submitter = [(case.round.number, case.opening.author)] if case.awaits_submitter else []
    return frozenset([*((each.round, each.agent) for each in case.assignments()), *submitter])


class Moment(NamedTuple):
    position: int
    time_ms: int
    idle_ms: int
    record: Record[Any]
    awaited: frozenset[tuple[int, str]]  # after the record


@dataclass(slots=True)
class History:
    """One case as replay met it."""

    opened_with: Membership
    ended_with: Membership  # not counting a person's decision, which may come long after
    moments: list[Moment] = field(default_factory=list)

    @property
    def records(self) -> list[Record[Body]]:
        return [moment.record for moment in self.moments]

    def file(self, length: int | None = None) -> CaseFile:
        """The case as it stood after so many records."""
        file = CaseFile(self.moments[0].record, self.records[1:length])
        file.members = self.ended_with.charter.members | self.opened_with.charter.members
        file.rules = self.opened_with.charter.rules
        file.policy = self.opened_with.charter.policies[file.opening.policy]
        return file


@dataclass(slots=True)
class _Gaps:
    block: int
    position: int  # of the first
    digest: str = ""


def board_id(text: object) -> str:
    if not (isinstance(text, str) and re.fullmatch(r"[0-9a-f]{64}", found := text.strip().lower())):
        raise UsageError(
            "The board to trust is named by its whole ID, 64 hex digits. `blackboard status` shows it."
        )
    return found


class Replayer:
    """`kept` is a checkpoint from elsewhere, which the log must extend. A later fault voids what `on_block` got."""

    def __init__(
        self,
        folder: Path,
        trust: str | None = None,
        kept: Path | None = None,
        on_block: Callable[[Checked], None] | None = None,
    ) -> None:
        self._on_block = on_block
        self.head = Head()
        self.blobs = BlobCheck(BlobFolder(folder / BLOBS))
        self.outcomes: Counter[str] = Counter()
        self.verdicts = 0
        self.erased: list[CheckedEntry] = []  # the erasure of each case that is left as gaps
        self.kept_size: int | None = None
        self._folder = folder
        self._trust = None if trust is None else board_id(trust)
        self._kept = kept
        self._kept_root: bytes | None = None
        self._state = State()
        self._seen = Seen()
        self._gaps: dict[str, _Gaps] = {}  # by case, until its erasure
        self._histories: dict[str, History] = {}

    def run(
        self, wanted: Callable[[str], bool] | None = None, on_progress: Callable[[int], None] | None = None
    ) -> Iterator[History]:
        """Yield each wanted case when it ends, and those still open at last. Raises LedgerError at a fault.

        Only an iteration that reaches its end shows that the log is sound.
        """
        try:
            kept_note = self._read_kept()
            for block, genuine, bytes_read in read_checking(self._folder):
                before = self.head
                checked = check_block(before, block, known_genuine=genuine)
                self.head = checked.head
                if self._trust not in (None, self.membership.board):
                    raise LedgerError(
                        f"This is the log of board {self.membership.board}, not of {self._trust}."
                    )
                if self.kept_size is not None and before.tree.size < self.kept_size <= self.head.tree.size:
                    kept, _ = grow(before.tree, block.entries[: self.kept_size - before.tree.size])
                    self._kept_root = kept.root
                for entry in checked.in_order():
                    if isinstance(entry, PlacedGap):
                        if refusal := self._pass_over(entry, block.number):
                            raise BlockError(block.number, *refusal, entry.position, entry.gap.id)
                    elif refusal := self._admit(entry):
                        raise BlockError(block.number, *refusal, entry.position, entry.record.id)
                    elif wanted and (ended := self._follow(entry, wanted)):
                        yield ended
                if owed := self._state.owed:
                    problem = f"The rules give the verdict {owed.outcome} next, and the block lacks it."
                    last = checked.records[-1]
                    raise BlockError(block.number, "missing-verdict", problem, last.position, last.record.id)
                if self._on_block:
                    self._on_block(checked)
                if on_progress:
                    on_progress(bytes_read)
            self._check_end(kept_note)
        except OSError as error:
            raise UsageError(f"Can't read {error.filename}: {error.strerror}.") from None
        self.outcomes.update("escalated" if case.escalated else "open" for case in self._state.cases.values())
        yield from self._histories.values()

    def check(self) -> Membership:
        """Replay the whole log, and return its last membership."""
        for _ in self.run():
            pass
        return self.membership

    @property
    def membership(self) -> Membership:
        if self.head.membership is None:
            raise LedgerError(f"{LEDGER} holds no block. Copy or export it again.")
        return self.head.membership

    def _admit(self, entry: CheckedEntry) -> Refusal | None:
        _, time_ms, record = entry
        if not self._seen.add(record.id):
            return Refusal("duplicate", "It is in the log twice.")
        result = step(self._state, record, time_ms)
        if isinstance(result, Refusal):
            return result
        body = record.body
        if isinstance(body, Erasure) and (gaps := self._gaps.pop(body.case, None)):
            if gaps.digest != body.records:
                return Refusal(
                    "wrong-erasure", f"The gaps of case {body.case} are not the records that it lists."
                )
            self.erased.append(entry)
            self.outcomes[ERASED] += 1
        elif isinstance(body, Verdict):
            self.verdicts += 1
            if body.outcome not in OPEN_OUTCOMES:
                self.outcomes[body.outcome] += 1
            return None
        try:
            self.blobs.check(body, self._state.cases[body.case].opening if isinstance(body, Claim) else None)
        except (LedgerError, ValueError) as error:
            return Refusal("bad-blob", f"{str(error).rstrip('.')}.")
        return None

    def _pass_over(self, entry: PlacedGap, block: int) -> Refusal | None:
        position, time_ms, gap = entry
        if not self._seen.add(gap.id):
            return Refusal("duplicate", "It is in the log twice.")
        if gap.id == gap.case:
            self._gaps[gap.case] = _Gaps(block, position)
        if (gaps := self._gaps.get(gap.case)) is None:
            return Refusal("unexcused-gap", f"It was dropped from case {gap.case}, which is not erased.")
        gaps.digest = chained([gap.id], gaps.digest)
        return step_gap(self._state, gap.case, time_ms)

    def _follow(self, entry: CheckedEntry, wanted: Callable[[str], bool]) -> History | None:
        position, time_ms, record = entry
        membership = self._state.membership
        assert membership is not None
        if isinstance(record.body, Case) and wanted(record.id):
            self._histories[record.id] = History(membership, membership)
        if history := self._histories.get(case := record.case or ""):
            awaited = awaited_in(self._state.cases.get(case))
            history.moments.append(Moment(position, time_ms, self._state.idle_ms, record, awaited))
            if not any(isinstance(moment.record.body, Decision) for moment in history.moments[-2:]):
                history.ended_with = membership
            if case not in self._state.cases:
                return self._histories.pop(case)
        return None

    def _read_kept(self) -> str | None:
        if self._kept is None:
            return None
        note = read_kept(self._kept)
        try:
            self.kept_size = parse_checkpoint(note).size
        except ValueError as error:
            raise UsageError(f"{self._kept} is not a checkpoint: {error}.") from None
        return note

    def _check_end(self, kept_note: str | None) -> None:
        size, root = self.head.tree.size, self.head.tree.root
        for case, gaps in self._gaps.items():
            problem = f"Case {case} was dropped from the log, and no operator has erased it."
            raise BlockError(gaps.block, "unexcused-gap", problem, gaps.position, case)
        if not (self._folder / CHECKPOINT).is_file():
            raise LedgerError(
                f"The export has no {CHECKPOINT} file, so its end can't be checked. Export it again."
            )
        own = self._open(read_note(self._folder / CHECKPOINT), f"The export's {CHECKPOINT} file")
        if (own.size, own.root) != (size, root):
            raise LedgerError(
                f"The export's {CHECKPOINT} file signs a log of {own.size} records, which is not this one of "
                f"{size} in {LEDGER}. Blocks were cut off or added, or the export was interrupted."
            )
        if kept_note is None:
            return
        kept = self._open(kept_note, f"The checkpoint {self._kept}")
        if kept.size > size:
            raise LedgerError(
                f"The log has {size} records, but the checkpoint {self._kept} signs {kept.size}. "
                "It was rolled back, or this export is the older of the two."
            )
        if kept.root != self._kept_root:
            raise LedgerError(
                f"The log has forked: its first {kept.size} records are not those that the checkpoint "
                f"{self._kept} signs. A referee's key has signed two histories."
            )

    def _open(self, note: str, name: str) -> Checkpoint:
        try:
            return open_checkpoint(note, self.membership.board, self.membership.referee_keys_ever)
        except ValueError as error:
            raise LedgerError(f"{name} is invalid: {error}.") from None


class BlobCheck:
    """The admission checks that need blobs, made again on those that an export holds."""

    def __init__(self, folder: BlobFolder) -> None:
        self.present = 0
        self.absent = 0
        self.absent_named: list[str] = []
        self._folder = folder
        self._manifests = Manifests()
        self._checked = Seen()

    def check(self, body: Body, case: Case | None) -> None:
        """Raises LedgerError for a damaged blob, and ValueError for an unsafe tree."""
        for ref in blobs_named(body):
            self._check_blob(ref)
        if isinstance(body, Case) and body.inputs and self._checked.add(f"inputs {body.inputs.sha256}"):
            for ref in blobs_of(self._inputs(body)):
                self._check_blob(ref)
        elif isinstance(body, Claim) and case and (inputs := self._inputs(case)):
            check_overlay(inputs, body.files)

    def _inputs(self, case: Case) -> tuple[File, ...]:
        if case.inputs is None or not self._folder.has(case.inputs.sha256):
            return ()
        return self._manifests.files(case.inputs, self._folder)

    def _check_blob(self, ref: BlobRef) -> None:
        if not self._checked.add(f"{ref.sha256} {ref.size}"):
            return
        if self._folder.has(ref.sha256):
            for _ in checked_chunks(self._folder, ref):
                pass
            self.present += 1
            return
        self.absent += 1
        if len(self.absent_named) < ABSENT_NAMED_MAX:
            self.absent_named.append(ref.sha256)


class Seen:
    """A set at 12 bytes an item. They are hashed under a random key, so nobody can make two collide."""

    def __init__(self) -> None:
        self._key = os.urandom(16)
        self._buckets: dict[bytes, bytearray] = {}

    def add(self, item: str) -> bool:
        """Return whether the item is new."""
        digest = hashlib.blake2s(
            item.encode(), key=self._key, digest_size=_BUCKET_BYTES + _KEPT_BYTES
        ).digest()
        bucket = self._buckets.setdefault(digest[:_BUCKET_BYTES], bytearray())
        if digest[_BUCKET_BYTES:] in bucket:
            return False
        bucket += digest[_BUCKET_BYTES:]
        return True
