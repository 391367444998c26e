"""The part of a session that looks at a board: cases, lists, events, blocks and files.

What comes from the referee's index is unsigned, and says so. All else is checked by the client that reads it.
"""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from blackboard._api.answers import clean, label_pairs, plain
from blackboard._api.definitions import check_choice
from blackboard._api.progress import CaseSummary, Event, Waiting, event_of, summary_of
from blackboard._api.views import Entry, entry_of
from blackboard._bus import messages
from blackboard._bus.client import history, is_settled
from blackboard._bus.messages import CASES_PER_PAGE_MAX
from blackboard._cases.case import CaseFile
from blackboard._config.config import Config
from blackboard._config.keyring import Keyring, revoked_key
from blackboard._files.blobs import BlobSource, Manifests
from blackboard._files.trees import write_tree
from blackboard._ledger.block import Checked
from blackboard._records import bodies, limits
from blackboard._records.envelope import SigningKey
from blackboard._records.errors import ConfigError, RefusedError, UsageError, suggest
from blackboard._records.fields import ERASED, BlobRef, Outcome
from blackboard._records.files import File, blobs_of
from blackboard._rules import Membership
from blackboard._store.search import FILTER_CHARS_MAX, CaseFilter, CaseRow

from .embedded import EmbeddedBackend
from .witnessing import add_cosignatures

if TYPE_CHECKING:
    from .exporting import ExportBackend
    from .remote import RemoteBackend


Awaited = messages.Awaited | Waiting


class Reading:
    """The base of the other parts, which read a case before they write to it."""

    keyring: Keyring
    backend: "EmbeddedBackend | RemoteBackend | ExportBackend"

    @property
    def config(self) -> Config:
        return self.backend.config

    async def case(self, case: str) -> tuple[CaseFile, Sequence[Awaited]]:
        prefix = case_prefix(case)  # first, since a reader founds a new board
        client, external = await self.backend.reader(), self.config.external
        file, awaited = await client.case(prefix)
        if external.isdisjoint(who.agent for who in awaited):
            return file, awaited
        try:
            checks = [check for check in await client.open_checks(file.id) if check.verifier in external]
        except RefusedError:
            return file, awaited  # an older referee. `answer` says to upgrade it
        others = (who for who in awaited if who.agent not in external)
        return file, [*others, *(Waiting(check.verifier, "external", check.claim) for check in checks)]

    async def events(self, case: str, start: int, until: str) -> AsyncIterator[Event]:
        _check_position("start", start)
        check_choice("`until`", until, Literal["settled", "ended"])
        prefix = case_prefix(case)
        async for file, entries, awaited in (await self.backend.reader()).follow(prefix):
            for entry in entries:
                if entry.position >= start and (event := event_of(entry, file)):
                    yield event
            if file.is_final or (until == "settled" and is_settled(file, awaited)):
                return

    async def watch(
        self, start: int, follow: bool, case: str | None, kinds: Collection[str], agents: Collection[str]
    ) -> AsyncGenerator[Entry, None]:
        """Every record is checked, those that `kinds` and `agents` leave out too."""
        _check_position("start", start)
        for kind in kinds:
            if kind not in bodies.KINDS:
                raise UsageError(
                    f"There is no kind of record {kind!r:.100}. {suggest(str(kind), bodies.KINDS)}"
                )
        case_id = None if case is None else (await self.case(case))[0].id
        client = await self.backend.reader()
        if agents and not follow:  # a follower may be waiting for a member that has yet to join
            names = {holder.name for holder in (await client.trust.refresh()).ever_held.values()}
            if unknown := sorted(set(agents) - names):
                raise UsageError(
                    f"The board never had a member {unknown[0]!r:.100}. {suggest(unknown[0], names)}"
                )
        async for entry in history(client, start, follow, case_id):
            record = entry.record
            if (not kinds or record.kind in kinds) and (not agents or record.body.author in agents):
                yield entry_of(entry)

    async def cases(self, limit: int | None, outcome: str | None, only_open: bool) -> AsyncIterator[CaseRow]:
        """Rows of the referee's index, newest first. They are not signed; `case` checks what it shows."""
        async for row in (await self.backend.reader()).cases(limit, outcome, only_open):
            yield row

    async def search(self, wanted: CaseFilter, size: int, before: int | None = None) -> Sequence[CaseRow]:
        """One page of such rows, from before a position."""
        client = await self.backend.reader()
        return await client.page_of_cases(wanted, size, limits.INTEGER_MAX if before is None else before)

    async def page(self, wanted: CaseFilter, limit: int, before: int | None) -> list[CaseSummary]:
        if type(limit) is not int or not 1 <= limit <= CASES_PER_PAGE_MAX:
            raise UsageError(f"A page takes 1 to {CASES_PER_PAGE_MAX} cases. Get the next with `before`.")
        _check_position("before", 0 if before is None else before)
        return [summary_of(row) for row in await self.search(wanted, limit, before)]

    async def blocks(self, position: int = 0, *, follow: bool = False) -> AsyncIterator[Checked]:
        """Checked blocks, from the one that holds `position`."""
        async for checked in (await self.backend.reader()).blocks(position, follow=follow):
            yield checked

    @asynccontextmanager
    async def blobs(self, refs: list[BlobRef], *, if_held: bool = False) -> AsyncIterator[BlobSource]:
        """A place to read these blobs from. With `if_held`, one that the board lacks fails only when it is read."""
        cache = (await self.backend.reader()).cache
        with cache.in_use():
            with suppress(RefusedError) if if_held else nullcontext():
                await cache.fetch(refs)
            yield cache.source

    async def inputs(self, file: CaseFile) -> Sequence[File]:
        async with self.blobs([file.opening.inputs] if file.opening.inputs else []) as source:
            return Manifests().files(file.opening.inputs, source)

    async def write_out(self, file: CaseFile, folder: Path, on_kept: Callable[[Path, Path], None]) -> int:
        """Apply a case's latest candidate to a folder, and return how many files it has."""
        files, inputs = file.claim.body.files if file.claim else (), await self.inputs(file)
        async with self.blobs(blobs_of(files)) as source:
            write_tree(files, source, folder, inputs, on_kept)
        return len(files)

    async def export(self, folder: Path) -> tuple[str, int]:
        """Write the ledger and its blobs to a folder. Return the board's ID, and how many records that holds."""
        from .exporting import export

        client = await self.backend.reader()
        size = await export(client, folder)
        await add_cosignatures(client, folder)
        return client.trust.membership.board, size

    async def receipt(self, case: str, in_toto: bool) -> str:
        from .receipts import attestation_of, receipt_of

        file, _ = await self.case(case)
        if in_toto:
            return await attestation_of(await self.backend.writer(), file)
        return await receipt_of(await self.backend.reader(), file)

    def _member(self, membership: Membership, role: str, name: str | None = None) -> tuple[str, SigningKey]:
        """A member with this role whose key is at hand. The environment's comes first, then the board's own."""
        holders = [
            (key, h.name)
            for key, h in membership.holders.items()
            if h.role == role and name in (None, h.name)
        ]
        key = self.keyring.find(key for key, holder in sorted(holders, key=lambda pair: pair[1] != role))
        if key is None:
            if (own := self.keyring.get(name or role)) and own.public in membership.revoked:
                raise revoked_key(name or role)
            who = f"the {role} {name!r}" if name else f"any {role} of this board"
            raise ConfigError(
                f"Neither this folder nor BLACKBOARD_KEY holds a current key of {who}. Make one with "
                f"`blackboard key new NAME --role {role}`, and have the board's owner add its stanza and apply."
            )
        return membership.holders[key.public].name, key


def case_prefix(case: object) -> str:
    prefix = case.strip().lower() if isinstance(case, str) else ""
    if not re.fullmatch(r"[0-9a-f]{4,64}", prefix):
        raise UsageError(
            f"{case!r:.100} is not a case ID: give 4 to 64 of its hex digits. `blackboard cases` lists them."
        )
    return prefix


def case_filter(only_open: object, outcome: Any, policy: Any, label: Any, text: Any) -> CaseFilter:
    """Raises UsageError. A filter that is empty would match every case, so it is refused."""
    if only_open is not None and not only_open:
        raise UsageError("Pass open=True, or leave it out. To list cases that have ended, filter by outcome.")
    if outcome not in (None, ERASED):
        check_choice("outcome", outcome, Outcome)
    if label is not None:
        if len(pairs := label_pairs(label if isinstance(label, Mapping) else [label])) != 1:
            raise UsageError('Give one label, as ("team", "payments").')
        label = "=".join(pairs[0])
    for name, value in (("policy", policy), ("text", text)):
        if value is not None and not (isinstance(value, str) and 0 < len(value) <= FILTER_CHARS_MAX):
            raise UsageError(f"{name} takes 1 to {FILTER_CHARS_MAX} characters of text.")
    policy, text = (value and clean(plain(value)) for value in (policy, text))
    return CaseFilter(
        only_open=bool(only_open), outcome=plain(outcome), policy=policy, label=label, text=text
    )


def _check_position(name: str, position: object) -> None:
    if not isinstance(position, int) or not 0 <= position <= limits.INTEGER_MAX:
        raise UsageError(f"{name} is a position in the ledger: a whole number, 0 or more.")


def check_open(file: CaseFile) -> None:
    if file.verdict and file.is_final:
        raise RefusedError("not-open", f"Case {file.id[:12]} has ended as {file.verdict.body.outcome}.")
