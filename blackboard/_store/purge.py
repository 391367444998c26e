"""Takes what is left of erased cases off a store's disk: index rows, blobs, and the bytes of deleted rows.

Blobs are shared, and a refused record may have left some that nothing names. So they are marked and swept, which
is safe only while no submission is under way: a referee purges before its term, and a standby between two reads.

Each step can be done twice, and the store counts as purged only after the last. So a crash costs only time.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from blackboard._files.blobs import Manifests
from blackboard._records.envelope import read_vouched
from blackboard._records.errors import BlackboardError, LedgerError, unusable_disk
from blackboard._records.fields import ERASED
from blackboard._tasks import in_thread

from .store import Store

_PURGED_NOTE = "purged"  # the position of the latest erasure then
_OF_ERASED = f"IN (SELECT position FROM cases WHERE outcome = '{ERASED}')"
# For each blob that the last purge kept, the latest record that named it.
_HOLDERS = (
    "CREATE TABLE IF NOT EXISTS holders (sha256 BLOB PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID"
)


def is_purged(store: Store) -> bool:
    latest = store.latest_erasure()
    return not latest or str(latest) == store.note(_PURGED_NOTE)


async def purge(store: Store) -> str | None:
    """Return what kept it from finishing, if anything. The board works all the same."""
    if is_purged(store):
        return None
    running = in_thread(lambda: _purge(store))
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        with suppress(BlackboardError, OSError):
            await running  # or the store would be closed under it
        raise
    except OSError as error:
        return str(unusable_disk(store.blobs.folder.path, error))
    except BlackboardError as error:
        return str(error)
    return None


def holders_of(store: Store, blobs: Iterable[str]) -> dict[str, str]:
    """For each of these blobs that the last purge kept, a case that holds it."""
    if store.note(_PURGED_NOTE) is None:
        return {}
    holder = (
        "SELECT cases.id FROM holders JOIN entries USING (position) "
        "JOIN entries AS cases ON cases.position = entries.case_position WHERE sha256 = ?"
    )
    found = ((sha256, store.database.value(holder, bytes.fromhex(sha256))) for sha256 in blobs)
    return {sha256: case.hex() for sha256, case in found if case}


def _purge(store: Store) -> None:
    holders = _mark(store)
    store.database.write_all(
        {
            f"DELETE FROM labels WHERE position {_OF_ERASED}": [()],
            f"DELETE FROM lessons WHERE case_position {_OF_ERASED}": [()],
            _HOLDERS: [()],
            "DELETE FROM holders": [()],
            "INSERT INTO holders VALUES (?, ?)": list(holders.items()),
        }
    )
    store.reindex_goals()
    store.blobs.keep_only(holders)
    store.database.compact()
    store.set_note(_PURGED_NOTE, str(store.latest_erasure()))


def _mark(store: Store) -> dict[bytes, int]:
    holders, manifests = dict[bytes, int](), Manifests()
    for entry in store.whole_entries("case", "claim", "evidence"):
        # A digest that has rotted in a record would cost the blob that it once named.
        if entry.envelope.id != store.id_at(entry.position):
            raise LedgerError(f"Record {entry.position} is damaged. Restore the ledger from a backup.")
        for ref in manifests.blobs_held_by(read_vouched(entry.envelope).body, store.blobs):
            holders[bytes.fromhex(ref.sha256)] = entry.position
    return holders
