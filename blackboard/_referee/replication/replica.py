"""Keeps a store and the board's JetStream ledger the same, whichever of them is behind.

Whoever can publish in the ledger's account can put bytes in its stream, so a message counts as a
block only if a referee of the board signed it. All else is passed over.

An erasure replaces both streams. NATS never lifts `deny_delete` from a stream that has it, and a message that is
deleted or aged out can stay in the stream's files and in a cluster's Raft log. Only deleting the stream removes
those. The referee then restores it from its store, as after any loss.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import takewhile

import msgspec

from blackboard import _log as log
from blackboard._bus.caller import Delays, OutageError, backoff
from blackboard._bus.client import check_board_id
from blackboard._bus.nats.jetstream import StreamMissingError, Streams
from blackboard._files.blobs import CHUNK_BYTES, Blob, Manifests, chunk_count, chunks
from blackboard._ledger.block import (
    Block,
    BlockError,
    Checked,
    CheckedEntry,
    Checkpoint,
    Head,
    PlacedGap,
    admit_signer,
    check_block,
    decode_block,
    open_checkpoint,
)
from blackboard._ledger.merkle import Tree
from blackboard._records import strict_json
from blackboard._records.bodies import Body, Case
from blackboard._records.envelope import blobs_named, open_envelope, read_vouched
from blackboard._records.errors import ConfigError, LedgerError, Refusal
from blackboard._records.fields import BlobRef
from blackboard._records.files import File, blobs_of
from blackboard._referee.mending import is_whole
from blackboard._referee.sequencer import SupersededError
from blackboard._referee.state import LedgerState
from blackboard._rules import step, step_gap
from blackboard._store.store import BlobStore
from blackboard._tasks import all_of, groups

# Longer than this without word from the stream, and it may have been replaced by one just as long.
_CONFIRMED_SECONDS = 2.5
# Less than a standby waits: a referee that was out of touch for no longer than this has not been replaced.
_IN_TOUCH_SECONDS = 3.0
_AT_ONCE = 16


class StreamLostError(SupersededError):
    def __init__(self, what: str, was_in_touch: bool) -> None:
        super().__init__(what)
        self.was_in_touch = was_in_touch


class _AnyBlock(msgspec.Struct):
    checkpoint: str


class Replica:
    def __init__(self, ledger: LedgerState, streams: Streams, board_id: str | None) -> None:
        self._ledger = ledger
        self._streams = streams
        self._board_id = board_id
        self._blobs = BlobReplica(ledger.store.blobs, streams)
        self._sequence = 0  # of the last message that was read or written,
        self._last = b""  # and its bytes
        self._shared_size = 0  # how many records the stream is known to hold
        self._confirmed = (0, 0.0)  # on which connection, and when
        self._in_touch_at = -math.inf
        self._turn = asyncio.Lock()
        self._delays = Delays("the ledger's stream")

    @property
    def stream_is_empty(self) -> bool:
        return not self._shared_size

    @property
    def is_ahead(self) -> bool:
        return self._ledger.head.tree.size > self._shared_size

    @property
    def is_confirmed(self) -> bool:
        return self._is_fresh()

    async def align(self) -> None:
        """Find the latest block that the store and the stream share, and take in those that follow it."""
        # Block N is message N + 1, unless foreign messages pushed it on.
        sequence = min((await self._streams.last())[0], self._ledger.head.blocks)
        while sequence:
            data = await self._streams.read(sequence) or b""
            self._sequence, self._last = sequence, data
            if (block := self._parse(data)) and self._is_known(block):
                break
            sequence -= 1
        else:
            self._sequence, self._last = 0, b""
        await self.catch_up()

    async def catch_up(self) -> None:
        """Take in new blocks, through every check and the rules. Raises LedgerError at a fork."""
        async for sequence, data in self._unread():
            if (block := self._parse(data)) and not self._is_known(block) and (checked := self._next(block)):
                await self._take(checked)
            self._sequence, self._last = sequence, data
        if self._sequence and not self._ledger.head.blocks and await self._streams.first_sequence() > 1:
            raise LedgerError(
                "The stream has lost its first blocks. Restore it, or a referee's folder, from a backup."
            )

    async def restore(self, checked: int = 0) -> None:
        """Give the stream what only the store holds: a lost tail, or an embedded board's history.

        The store's first `checked` records were found whole a moment ago.
        """
        store = self._ledger.store
        behind = self._ledger.head.tree.size - self._shared_size
        if behind:
            await self._check_from(max(self._shared_size, checked))
        if behind or await self._streams.chunks_held() < store.blobs.chunks():
            log.info("Copying to the stream what only this replica holds.", records=behind)
            await self._blobs.restore()
        for block in store.blocks_from(self._shared_size):
            await self.append(block)

    async def holds_erased(self) -> bool:
        """Whether the stream is older than the latest erasure. One made since has a gap where that case opens."""
        store = self._ledger.store
        if not (position := store.latest_erasure()):
            return False
        found = store.block_at(
            store.case_position(read_vouched(store.entry_at(position).envelope).case or "") or 0
        )
        assert found is not None
        for sequence in range(found[1].number + 1, self._sequence + 1):
            if (block := self._parse(await self._streams.read(sequence) or b"")) and block.is_same(found[1]):
                return block != found[1]
        return True

    async def discard(self) -> bool:
        """Delete the streams, once the store is known to hold all that they do.

        Return whether this referee was in touch throughout, so that nobody can have replaced it.
        """
        await self._check_from(0, self._blobs.fetch_for)
        await self._blobs.fetch_damaged()
        await self.confirm()
        await self._streams.delete()
        return self._is_in_touch()

    async def _check_from(self, start: int, take: Callable[[Body], Awaitable[None]] | None = None) -> None:
        """Nothing can be taken out of the stream again, so all is checked before any of it is copied."""
        store, end = self._ledger.store, self._ledger.head
        membership = None
        for entry in takewhile(lambda entry: entry.position < start, store.charters()):
            membership = admit_signer(membership, open_envelope(entry.envelope))
        head = store.head(membership, start)
        try:
            for block in store.blocks_from(start):
                checked = check_block(head, decode_block(strict_json.encode(block)))
                head = checked.head
                if take:
                    for _, _, record in checked.records:
                        await take(record.body)
                await asyncio.sleep(0)
            if head.tree != end.tree:
                raise LedgerError("It is missing.")
        except (LedgerError, ValueError, TypeError) as error:
            raise LedgerError(
                f"Block {head.blocks} of this replica is damaged, so nothing was copied to the stream. "
                "Start a referee whose replica is whole, or restore this folder from a backup. If the stream "
                f"is whole, move this folder's .blackboard/ledger.* away to follow it. The damage: {error}"
            ) from None

    async def append(self, block: Block) -> None:
        data, pauses, began = strict_json.encode(block), backoff(), time.monotonic()
        async with self._turn:
            while True:
                # As of the asking: the process may be paused, and replaced, before it reads the reply.
                asked = (self._streams.generation, time.monotonic())
                try:
                    if not self._is_fresh() and await self._read_back(data):
                        return  # stored, but a rival's blocks may follow it
                    sequence = await self._streams.append(data, after=self._sequence)
                    if sequence == self._sequence + 1:
                        self._sequence, self._last, self._confirmed = sequence, data, asked
                        self._in_touch_at = asked[1]
                        return
                    self._delays.report(f"It does not take a message after number {self._sequence}.", began)
                except OutageError as outage:
                    self._note_outage(outage, began)
                # It may be stored with its reply lost, or a rival may have the slot. Only the stream knows.
                self._confirmed = (0, 0.0)
                await asyncio.sleep(next(pauses))

    async def confirm(self) -> None:
        pauses, began = backoff(), time.monotonic()
        while not self._is_fresh(within=0.5):
            try:
                async with self._turn:
                    await self._read_back(None)
                return
            except OutageError as outage:
                self._note_outage(outage, began)
                await asyncio.sleep(next(pauses))

    async def put_blob(self, blob: Blob) -> None:
        await self._blobs.put(blob)

    async def fetch_blob(self, ref: BlobRef) -> bool:
        try:
            return await self._blobs.fetch(ref)
        except OutageError:
            return False

    async def mend_blob(self, ref: BlobRef) -> None:
        await self._blobs.mend(ref)

    def _note_outage(self, outage: OutageError, since: float) -> None:
        self._delays.report(str(outage), since)
        if self._streams.connection.is_refused and self._is_in_touch():
            self._in_touch_at = time.monotonic()  # with every server down, nobody can take over

    def _is_in_touch(self) -> bool:
        return time.monotonic() - self._in_touch_at < _IN_TOUCH_SECONDS

    def _is_fresh(self, within: float = _CONFIRMED_SECONDS) -> bool:
        generation, at = self._confirmed
        return generation == self._streams.generation and time.monotonic() - at < within

    async def _read_back(self, ours: bytes | None) -> bool:
        """Whether the stream holds `ours` as the next block. Raises SupersededError if it holds another."""
        generation, began = self._streams.generation, time.monotonic()
        async for sequence, data in self._unread():
            rival = (
                data != ours
                and (block := self._parse(data))
                and not self._is_known(block)
                and self._next(block)
            )
            if rival:
                raise SupersededError("Another referee has taken over.")
            self._sequence, self._last = sequence, data
            if data == ours:
                return True
        self._confirmed, self._in_touch_at = (generation, began), began
        return False

    async def _unread(self) -> AsyncIterator[tuple[int, bytes]]:
        try:
            last, data = await self._streams.last()
            if last > self._sequence > 0:
                data = await self._streams.read(self._sequence) or b""
            if last < self._sequence or (self._sequence and data != self._last):
                raise StreamLostError("The stream has lost its tail, or was replaced.", self._is_in_touch())
            for some in groups(range(self._sequence + 1, last + 1), _AT_ONCE):
                messages = await all_of(map(self._streams.read, some))
                for sequence, message in zip(some, messages, strict=True):
                    yield sequence, message or b""
        except StreamMissingError:
            raise StreamLostError("The stream is gone.", self._is_in_touch()) from None

    def _parse(self, data: bytes) -> Block | None:
        try:
            return decode_block(data)
        except ValueError as error:
            problem = error
        # A block that is signed but unreadable, such as a newer referee's, must never be written over.
        with suppress(ValueError, RecursionError):
            checkpoint = self._signed(msgspec.json.decode(data, type=_AnyBlock).checkpoint)
            if checkpoint and checkpoint.size > self._ledger.head.tree.size:
                raise BlockError(
                    self._ledger.head.blocks, "malformed", f"it can't be read from the stream: {problem}."
                )
        return None

    def _signed(self, note: str) -> Checkpoint | None:
        membership = self._ledger.head.membership
        try:
            return (
                open_checkpoint(note, membership.board, membership.referee_keys_ever) if membership else None
            )
        except ValueError:
            return None

    def _is_known(self, block: Block) -> bool:
        """Whether the store holds this block. Raises LedgerError if it holds a rival in its place."""
        checkpoint, store = self._signed(block.checkpoint), self._ledger.store
        if checkpoint is None or checkpoint.size > self._ledger.head.tree.size:
            return False
        if Tree.at(checkpoint.size, store.subtree).root != checkpoint.root:
            raise _fork(block)
        found = store.block_at(checkpoint.size - 1)
        if found is None or not found[1].is_same(block):
            return False
        self._shared_size = max(self._shared_size, checkpoint.size)
        return True

    def _next(self, block: Block) -> Checked | None:
        """The block, checked, if it follows the store's last. None if it is foreign."""
        head = self._ledger.head
        try:
            return check_block(head, block)
        except LedgerError as error:
            checkpoint = self._signed(block.checkpoint)
            if checkpoint and checkpoint.size > head.tree.size:
                if block.number > head.blocks:
                    raise LedgerError(
                        f"The stream lacks a block. {error} Restore it from a backup."
                    ) from None
                raise _fork(block) from None
        if head.membership and not self._shared_size and (other := _first_block_of_a_board(block)):
            raise ConfigError(
                f"The server holds another board of this name ({other}), and this folder holds "
                f"{head.membership.board}. Change board.name, or use another server."
            )
        log.warning("Passing over a message in the ledger's stream that no referee signed.")
        return None

    async def _take(self, checked: Checked) -> None:
        ledger = self._ledger
        assert checked.head.membership is not None
        check_board_id(checked.head.membership.board, self._board_id)
        for _, _, record in checked.records:
            await self._blobs.fetch_for(record.body)
        opened = {gap.id for _, _, gap in checked.gaps}
        for entry in checked.in_order():
            if isinstance(entry, PlacedGap):
                id_, refusal = entry.gap.id, step_gap(ledger.state, entry.gap.case, entry.time_ms)
                if entry.gap.case not in opened and ledger.store.case_position(entry.gap.case) is None:
                    refusal = Refusal("unexcused-gap", "It is a gap in a case that was never opened.")
            else:
                id_, refusal = entry.record.id, self._step(entry)
            if refusal:
                raise BlockError(checked.block.number, *refusal, entry.position, id_)
        ledger.store.append(checked)
        ledger.head = checked.head
        self._shared_size = checked.head.tree.size

    def _step(self, entry: CheckedEntry) -> Refusal | None:
        ledger = self._ledger
        if isinstance(result := step(ledger.state, entry.record, entry.time_ms), Refusal):
            return result
        if ledger.store.place_of(entry.record):
            return Refusal("duplicate", "It is in the ledger twice.")
        return ledger.check_erasure(entry.record)


def _first_block_of_a_board(block: Block) -> str | None:
    try:
        membership = check_block(Head(), block).head.membership
    except LedgerError:
        return None
    return membership.board if membership else None


def _fork(block: Block) -> LedgerError:
    return LedgerError(
        f"The ledger has forked at or before block {block.number}: the stream and this replica hold different "
        "histories, each signed by a referee. Nothing was changed. Export both, and keep one: move this "
        "folder's .blackboard/ledger.* and replica-* files away to follow the stream, or delete the server's "
        "BLACKBOARD_LEDGER_ stream of this board to restore it from here."
    )


class BlobReplica:
    """Copies blobs between a store and the board's stream of blobs."""

    def __init__(self, blobs: BlobStore, streams: Streams) -> None:
        self._blobs = blobs
        self._streams = streams
        self._manifests = Manifests()
        self._delays = Delays("the stream of blobs")

    async def put(self, blob: Blob) -> None:
        for index, chunk in enumerate(chunks(blob.open())):
            began = time.monotonic()
            for pause in backoff():
                try:
                    await self._streams.put_chunk(blob.ref.sha256, index, chunk)
                    break
                except OutageError as outage:
                    self._delays.report(str(outage), began)
                    await asyncio.sleep(pause)

    async def restore(self) -> None:
        """Put every blob that the stream lacks, if the store's copy is whole. Raises OutageError."""
        is_empty = not await self._streams.chunks_held()
        for some in groups(self._blobs, _AT_ONCE):
            await all_of(self._restore(ref, is_empty) for ref in some)

    async def mend(self, ref: BlobRef) -> None:
        """Put the chunks that differ from those of the store's copy, which the caller has checked."""
        with suppress(OutageError):  # it is checked again when it is next named
            for index, chunk in enumerate(chunks(self._blobs.open_blob(ref.sha256))):
                if await self._streams.get_chunk(ref.sha256, index) != chunk:
                    await self._streams.put_chunk(ref.sha256, index, chunk)
                    log.warning("Mended a blob that was damaged or missing in its stream.", blob=ref.sha256)

    async def fetch_damaged(self) -> None:
        """Get the stream's copy of each blob that is damaged in the store."""
        for ref in self._blobs:
            if not await is_whole(self._blobs, ref):
                await self.fetch(ref)
            await asyncio.sleep(0)

    async def fetch_for(self, body: Body) -> None:
        """Get the blobs that a record names, and a case's inputs."""
        await self._fetch_all(blobs_named(body))
        if isinstance(body, Case) and body.inputs:
            await self._fetch_all(blobs_of(await self._inputs(body.inputs)))

    async def _inputs(self, manifest: BlobRef) -> Sequence[File]:
        for _ in range(2):
            try:
                return self._manifests.files(manifest, self._blobs)
            except ValueError as error:
                raise LedgerError(f"The inputs in blob {manifest.sha256} are malformed: {error}.") from None
            except (LedgerError, FileNotFoundError):
                await self.fetch(manifest)
        return ()

    async def _restore(self, ref: BlobRef, is_absent: bool) -> None:
        if not is_absent and await self._streams.get_chunk(ref.sha256, chunk_count(ref.size) - 1) is not None:
            return
        if not await is_whole(self._blobs, ref):
            log.warning(
                f"Blob {ref.sha256} is damaged or missing in this replica, so the stream goes without it. "
                "Work that needs it fails until its file is submitted again."
            )
            return
        for index, chunk in enumerate(chunks(self._blobs.open_blob(ref.sha256))):
            await self._streams.put_chunk(ref.sha256, index, chunk)

    async def _fetch_all(self, refs: list[BlobRef]) -> None:
        missing = [ref for ref in dict.fromkeys(refs) if self._blobs.size_of(ref.sha256) is None]
        for some in groups(missing, _AT_ONCE):
            for ref, found in zip(some, await all_of(map(self.fetch, some)), strict=True):
                if not found:
                    log.warning(
                        "A blob is damaged or missing in its stream. Submitting its file again mends it.",
                        blob=ref.sha256,
                    )

    async def fetch(self, ref: BlobRef) -> bool:
        """Whether the stream's copy was whole, and is now in the store. Raises OutageError."""
        data = None
        if ref.size <= CHUNK_BYTES:
            data = await self._streams.get_chunk(ref.sha256, 0)
            if data is None or Blob.of(data).ref != ref:
                return False
        else:
            incoming = self._blobs.folder.receive(ref)
            try:
                for index in range(chunk_count(ref.size)):
                    incoming.write(await self._streams.get_chunk(ref.sha256, index) or b"")
                incoming.finish()
            except LedgerError:
                return False
            finally:
                incoming.discard()
        self._blobs.add(ref, data)
        return True
