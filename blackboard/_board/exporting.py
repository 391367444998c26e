"""Takes a board's log away, or brings an earlier export up to date, and serves an export as if it were a board."""

from collections.abc import Callable
from contextlib import ExitStack, aclosing, closing
from pathlib import Path

from blackboard import _log as log
from blackboard._bus.caller import LocalBus
from blackboard._bus.client import Client
from blackboard._bus.transfer import download
from blackboard._cases.wording import plural
from blackboard._config.config import Config
from blackboard._config.values import Where
from blackboard._files.blobs import BlobFolder, Manifests
from blackboard._files.scratch import Scratch
from blackboard._ledger.block import Checked, parse_checkpoint
from blackboard._records import limits
from blackboard._records.bodies import Case
from blackboard._records.envelope import blobs_named
from blackboard._records.errors import LedgerError, RefusedError, UsageError
from blackboard._records.fields import BlobRef
from blackboard._records.files import blobs_of
from blackboard._referee.reading import ReadOnlyServer
from blackboard._replay.export import BLOBS, ExportWriter, erasures_in
from blackboard._replay.replay import Replayer
from blackboard._store.database import Database
from blackboard._store.store import Store


async def export(client: Client, folder: Path) -> int:
    """Return how many records the export then holds."""
    try:
        with closing(ExportWriter(folder)) as writer:
            size = await _check_is_ours(client, writer, folder)
            writer.resume()
            manifests = Manifests()
            async for checked in client.blocks(size):
                try:
                    await _copy_blobs(client, checked, writer.blobs, manifests)
                except LedgerError:
                    # The export can't go past a damaged blob, but later erasures must still reach the folder.
                    later = (each.block async for each in client.blocks(size))
                    writer.erase([block async for block in later if any(erasures_in(block))])
                    raise
                writer.add(checked.block)
                size = checked.head.tree.size
            writer.finish()
    except OSError as error:
        raise UsageError(f"Can't write the export to {error.filename or folder}: {error.strerror}.") from None
    return size


async def _check_is_ours(client: Client, writer: ExportWriter, folder: Path) -> int:
    if writer.last is None:
        return 0
    try:
        size = min(parse_checkpoint(writer.last.checkpoint).size, limits.INTEGER_MAX)
    except ValueError:
        size = 0
    async with aclosing(client.blocks(max(size - 1, 0))) as blocks:
        async for checked in blocks:
            if checked.block.is_same(writer.last):
                return size
            break
    raise LedgerError(
        f"The log in {folder} is not a beginning of this board's: it is another board's, or one of the two was "
        "changed or rolled back. It was left as it is. Export to a new folder to compare them."
    )


async def _copy_blobs(client: Client, checked: Checked, folder: BlobFolder, manifests: Manifests) -> None:
    bodies = [record.body for _, _, record in checked.records]
    await _copy(client, [ref for body in bodies for ref in blobs_named(body)], folder)
    for body in bodies:
        if isinstance(body, Case) and body.inputs and folder.has(body.inputs.sha256):
            try:
                inputs = manifests.files(body.inputs, folder)
            except ValueError as error:
                raise LedgerError(
                    f"The inputs in blob {body.inputs.sha256} are malformed: {error}."
                ) from None
            await _copy(client, blobs_of(inputs), folder)


async def _copy(client: Client, refs: list[BlobRef], folder: BlobFolder) -> None:
    """A blob that the board has lost does not keep the log from leaving. Replay reports it as absent."""
    try:
        await download(client.caller, refs, folder)
    except RefusedError as error:
        if len(refs) == 1:
            log.warning(f"{error.detail} The export goes without it.")
        for ref in refs if len(refs) > 1 else ():
            await _copy(client, [ref], folder)


def check_export(folder: Path, trust: str | None, on_block: Callable[[Checked], None]) -> Replayer:
    """Replay an export for a reader, and warn of the blobs that it lacks. Raises LedgerError at a fault."""
    replayer = Replayer(folder, trust, on_block=on_block)
    replayer.check()
    if absent := replayer.blobs.absent:
        log.warning(
            f"The export lacks {plural(absent, 'blob')}, so some files or attachments can't be read. "
            "Its records are whole. `blackboard replay --json` names the blobs."
        )
    return replayer


class ExportBackend:
    """An export, replayed into a scratch ledger, which indexes it. Its server refuses every write."""

    exists = True

    def __init__(self, folder: Path, trust: str | None) -> None:
        with ExitStack() as stack:
            self.ledger = stack.enter_context(closing(Scratch())).path / "ledger.db"
            database = Database(self.ledger, writable=True)
            database.read("PRAGMA synchronous = OFF")
            store = stack.enter_context(closing(Store(database, None)))
            replayed = check_export(folder, trust, store.append)
            membership, self.blobs_absent = replayed.membership, replayed.blobs.absent
            self.config = Config(Where(str(folder)), membership.charter.name, None)
            self._client = Client(
                LocalBus(ReadOnlyServer(store).handle, BlobFolder(folder / BLOBS)), membership.board
            )
            self._stack = stack.pop_all()

    async def reader(self, *, to_run: bool = False, to_work: bool = True) -> Client:
        return self._client

    writer = reader

    async def pick_up(self, case: str | None) -> None:
        pass

    def own(self, case: str) -> None:
        pass

    async def close(self) -> None:
        self._stack.close()
