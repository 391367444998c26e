"""What can be done with a board, wherever it is. `Board`, the CLI, the console, MCP and notify are faces on this.

A `Session` turns what a person asks for into signed records, and reads cases back checked. Its backend
hides where the referee is: in this process or one beside it, on NATS, or nowhere, as for an export. No
face sees a backend, a client or a store, and nothing here decides a verdict.

This file has what concerns the board as a whole: reaching it, its status and its charter. What concerns a case is
in the parts that a session is made of.
"""

import asyncio
from collections.abc import Awaitable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from blackboard import _log as log
from blackboard._api.witnesses import Witnessing
from blackboard._bus.client import Client
from blackboard._bus.messages import Status
from blackboard._config.charters import OWN_MEMBERS, changes, draft_charter, sign_charter
from blackboard._config.config import Config
from blackboard._config.keyring import Keyring
from blackboard._records.errors import ConfigError, RefusedError
from blackboard._referee.reading import ReadOnlyServer
from blackboard._rules import Membership
from blackboard._store.search import FILTER_CHARS_MAX, CaseFilter, CaseRow
from blackboard._store.store import Store
from blackboard._worker.loading import check_ready_made

from .answering import Answering
from .embedded import LEDGER_FILE, EmbeddedBackend, note_applied
from .erasing import Erasing
from .orders import Order
from .reading import Awaited, case_filter, case_prefix
from .submitting import Submitting
from .witnessing import witnessing_of

if TYPE_CHECKING:
    from .exporting import ExportBackend


# The plain data that faces are given, from packages that they may not import.
__all__ = [
    "FILTER_CHARS_MAX",
    "Awaited",
    "CaseFilter",
    "CaseRow",
    "Membership",
    "Order",
    "Session",
    "Status",
    "case_filter",
    "case_prefix",
]


class Session(Submitting, Erasing, Answering):
    """One use of a board. It reaches nothing until it is asked to, and only reads until its first write."""

    def __init__(
        self,
        config: Config,
        keyring: Keyring | None = None,
        memory: Store | None = None,
        export: "ExportBackend | None" = None,
    ) -> None:
        self.keyring = keyring or Keyring(config.state_folder)
        self._ledger = export.ledger if export else config.state_folder and config.state_folder / LEDGER_FILE
        self._is_export = export is not None
        self.blobs_absent = export.blobs_absent if export else 0  # known only once a log is replayed
        self._cleared = {}
        self._status_store: Store | None = None
        self._status: Status | None = None
        if export:
            self.backend = export
        elif config.address:
            from . import remote  # an embedded board does not pay for importing NATS

            self.backend = remote.RemoteBackend(config, config.address, self.keyring)
        else:
            self.backend = EmbeddedBackend(config, self.keyring, memory)

    @classmethod
    def of_export(cls, folder: Path, trust: str | None) -> Self:
        """A session that only reads. The export is replayed first, which raises LedgerError at its first fault."""
        from .exporting import ExportBackend

        export = ExportBackend(folder, trust)
        return cls(export.config, export=export)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._status_store:
            self._status_store.close()  # which ends the thread of `status_in_thread`, at its next read
        await self.backend.close()

    async def connect(self) -> Membership:
        """Reach the board as it is now, and return its members. A new embedded board is founded.

        Without this, a fleet whose referee is down is read from a copy of its stream, which never moves on.
        """
        return await (await self._live()).trust.refresh()

    async def join(self) -> None:
        """Wait until records can be written. This process may then be the board's host, until it leaves."""
        await self.backend.writer()

    async def leave(self) -> None:
        """Stop this process's agents, and leave an embedded board to the others until the next write."""
        if isinstance(self.backend, EmbeddedBackend):
            await self.backend.step_down()

    async def status(self) -> Status:
        return await (await self._live()).status()

    async def witnessing(self, *, sync: bool = False) -> Witnessing:
        found = await witnessing_of(await self._live(), sync=sync)
        if sync and not found.witnesses:
            fix = "Add [witnesses.NAME] to its config" + (", and restart it" if self.config.address else "")
            raise ConfigError(f"The referee has no witnesses to ask. {fix}.")
        if self.config.witnesses.listed and not found.witnesses:
            log.warning("The config lists witnesses, and the referee has none. Restart it with this config.")
        return found

    async def witnesses_now(self) -> Witnessing:
        """`witnessing` without its advice, for a face that asks every second."""
        return await witnessing_of(await self._live(), sync=False)

    def unattended(self, status: Status) -> list[str]:
        """A fleet's agents that are awaited, and lack the worker that they should have."""
        idle = (agent.name for agent in status.agents if agent.queued and not agent.workers)
        return [name for name in idle if self.config.address and name not in self.config.external]

    async def status_in_thread(self) -> Status:
        """`status`, without blocking the loop: for a ledger on disk, every open case has to be checked."""
        if self._status_store is None and self._ledger and not self.config.address:
            # A connection of its own: the thread's long snapshot would hold the other reads in the past.
            self._status_store = Store.for_reading(self._ledger)
        if self._status_store is None:
            return await self.status()
        if self._status is None or self._status.size != self._status_store.size():
            self._status = await asyncio.to_thread(ReadOnlyServer(self._status_store).status)
        return self._status

    def check_settings(self) -> None:
        """Those of the ready-made agents, which can be checked without running a user's code."""
        check_ready_made(self.config)

    async def apply(self, *, dry_run: bool, prune: bool) -> tuple[str | None, list[str]]:
        """Sign the config into the ledger. Return the board's ID, and what changes."""
        if not self.backend.exists:
            listed = changes(
                None, draft_charter(self.config, self.keyring, None, prune=prune, make_keys=False)
            )
            return None if dry_run else (await (await self.backend.writer()).trust.refresh()).board, listed
        client = await (self.backend.reader() if dry_run else self.backend.writer())
        membership = await client.trust.refresh()
        charter = draft_charter(self.config, self.keyring, membership, prune=prune, make_keys=not dry_run)
        unnamed = charter.members.keys() - self.config.agents.keys() - set(OWN_MEMBERS)
        if kept := sorted(unnamed | (charter.policies.keys() - self.config.policies.keys())):
            log.warning(
                f"The charter keeps {', '.join(kept)}, which the config does not name. --prune retires them."
            )
        if not (dry_run or self.config.address):
            note_applied(self.config)
        if (listed := changes(membership.charter, charter)) and not dry_run:
            try:
                await client.submit([sign_charter(charter, self.keyring, membership)])
            except RefusedError as error:
                # The charter passed the same checks here.
                if charter.rules > membership.charter.rules and error.reason in ("malformed", "newer-format"):
                    raise RefusedError(
                        "old-referee", f"The referee can't follow rules {charter.rules}. Upgrade it first."
                    ) from None
                raise
        return membership.board, listed

    def _live(self) -> Awaitable[Client]:
        return self.backend.writer() if self.config.address else self.backend.reader()
