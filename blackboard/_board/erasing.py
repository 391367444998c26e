"""The part of a session that erases cases: it chooses them, ends and archives them, signs, and awaits the purge.

The referee's index only proposes cases. What is signed is read from a case's own checked records, and the erasure
lists them, so a referee can't have it cover anything else.
"""

import re
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from blackboard._api.answers import clean
from blackboard._bus import messages as m
from blackboard._bus.client import Client
from blackboard._bus.transfer import download
from blackboard._cases.case import CaseFile
from blackboard._config.values import Where, duration_ms
from blackboard._files.blobs import BlobFolder, sync
from blackboard._records import bodies, limits
from blackboard._records.envelope import seal
from blackboard._records.errors import LedgerError, RefusedError, UnreachableError, UsageError
from blackboard._records.fields import ERASED, BlobRef
from blackboard._records.files import blobs_of
from blackboard._replay.export import BLOBS
from blackboard._store.search import CaseFilter
from blackboard._tasks import all_of, groups, in_thread
from blackboard._worker.caches import MachineCaches

from .orders import digests_file
from .reading import case_filter, case_prefix
from .steering import Steering, check_reason
from .witnessing import witnessing_of

_AT_ONCE = 32


@dataclass(frozen=True, kw_only=True)
class Erased:
    """What `erase` did or, in a dry run, would do."""

    cases: list[str]
    declined: list[str]
    """Those of them that were still open, and so were declined first."""
    kept: dict[str, list[str]] = field(default_factory=dict)
    """By another case, the names of erased files whose content stays, because that case holds it too."""


class Erasing(Steering):
    async def erase(
        self,
        cases: Sequence[str],
        reason: str,
        label: tuple[str, str] | None,
        older_than: timedelta | str | None,
        dry_run: bool,
        archive: Path | None,
    ) -> Erased:
        reason = check_reason(reason, "An erasure")
        if bool(cases) == (label is not None or older_than is not None):
            both = ", but not both" if cases else ""
            raise UsageError(f"Name the cases to erase, or choose them by label or by age{both}.")
        # "6m" would be minutes, where months were meant.
        if not (
            older_than is None
            or isinstance(older_than, timedelta)
            or re.fullmatch(r"\d+[dh]", str(older_than))
        ):
            raise UsageError(
                f"Give the age in days or hours, such as 90d or 12h, and not as {older_than!r:.100}."
            )
        prefixes = [case_prefix(case) for case in cases]
        wanted = case_filter(None, None, None, label, None)
        age_ms = None if older_than is None else duration_ms(older_than, Where("older than"))
        if not self.backend.exists:
            raise UsageError("This board has no ledger yet, so there is nothing to erase.")
        client = await (self.backend.reader() if dry_run else self.backend.writer())
        membership = await client.trust.refresh()
        if membership.charter.rules < 2:
            raise UsageError(
                "Erasing needs a board on rules 2, and this one has rules 1. Set rules = 2 under [board], and run "
                "`blackboard apply`. Cases that were opened before can then be erased too."
            )
        self.operator(membership)
        # All are chosen before any is erased, so that a mistyped ID costs nothing.
        chosen = {file.id: file.is_final async for file in self._chosen(client, prefixes, wanted, age_ms)}
        still_open = [case for case, is_final in chosen.items() if not is_final]
        if dry_run:
            return Erased(cases=list(chosen), declined=still_open)
        if archive and chosen:  # before any case is declined, which can't be undone either
            with _writing_to(archive):
                (archive / BLOBS).mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=archive).close()
            await _check_witnessed(client)
        for case in still_open:
            await self._end(case, reason)
        if archive and still_open:
            await _check_witnessed(client)
        names: dict[str, str] = {}  # by digest, the name of a file with that content
        digests: dict[str, str] = {}  # of each case's records, which no longer change
        for case in chosen:
            with _unless_erased():
                file, _ = await self.case(case)
                digests[case] = bodies.chained([case, *file.records])
                blobs = await self._blobs_of(file)
                names |= {ref.sha256: name for ref, name in blobs.items()}
                if archive:
                    await self._archive(client, file, list(blobs), archive)
        for some in groups(digests, _AT_ONCE):
            await all_of(self._sign(client, case, digests[case], reason) for case in some)
        return Erased(cases=list(chosen), declined=still_open, kept=await self._purge(client, names))

    async def _chosen(
        self, client: Client, prefixes: Sequence[str], wanted: CaseFilter, age_ms: int | None
    ) -> AsyncIterator[CaseFile]:
        for prefix in prefixes:
            with _unless_erased():
                yield (await client.case(prefix))[0]
        latest_ms = limits.INTEGER_MAX if age_ms is None else time.time_ns() // 1_000_000 - age_ms
        before = limits.INTEGER_MAX
        while not prefixes and (rows := await client.page_of_cases(wanted, m.CASES_PER_PAGE_MAX, before)):
            before = rows[-1].position
            for row in (row for row in rows if row.outcome != ERASED and row.opened_ms <= latest_ms):
                with _unless_erased():
                    file, _ = await client.case(row.case)
                    # The index ignores letter case, which in a customer's ID may matter.
                    if wanted.label is None or wanted.label in map("=".join, file.labels):
                        yield file

    async def _end(self, case: str, reason: str) -> None:
        while True:
            try:
                await self.decide(case, False, reason)
                return
            except RefusedError as error:
                if error.reason in ("not-open", "erased"):
                    return
                if error.reason != "stale-decision":
                    raise

    async def _blobs_of(self, file: CaseFile) -> dict[BlobRef, str]:
        """Each with a name that a person would know it by."""
        blobs, files = {}, [each for claim in file.claims() for each in claim.body.files]
        if manifest := file.opening.inputs:
            blobs[manifest] = "(the list of inputs)"
            # Damage must not keep a case from going.
            with suppress(RefusedError, LedgerError, FileNotFoundError):
                files += await self.inputs(file)
        blobs |= {ref: each.path for each in files for ref in blobs_of([each])}
        attached = (each for record in file.evidence() for each in record.body.attachments)
        return blobs | {BlobRef(each.sha256, each.size): each.name for each in attached}

    async def _archive(self, client: Client, file: CaseFile, blobs: list[BlobRef], folder: Path) -> None:
        """A receipt, and the blobs beside it. They are on disk before anything is erased."""
        receipt = await self.receipt(file.id, False)
        with _writing_to(folder):
            await download(client.caller, blobs, BlobFolder(folder / BLOBS, durable=True))
            (path := folder / f"{file.id}.json").write_text(receipt + "\n", encoding="utf-8")
            for written in (path, folder, folder.resolve().parent):
                sync(written)

    async def _sign(self, client: Client, case: str, records: str, reason: str) -> None:
        membership = client.trust.membership
        author, key = self._member(membership, "operator")
        with _unless_erased():
            erasure = bodies.Erasure(
                board=membership.board,
                author=author,
                case=case,
                records=records,
                reason=clean(reason, self.config.redactions.get(author, ()))[: limits.TEXT_CHARS_MAX],
            )
            await client.submit([seal(erasure, key)])

    async def _purge(self, client: Client, names: dict[str, str]) -> dict[str, list[str]]:
        kept: dict[str, list[str]] = {}
        for some in list(groups(names, m.WANTED_MAX)) or [[]]:
            purged = await client.caller.ask(m.Purge(tuple(some)), m.Purged)
            for sha256 in filter(purged.holders.__contains__, some):
                kept.setdefault(purged.holders[sha256], []).append(names[sha256])
        if digests := digests_file(self.config):
            digests.unlink(missing_ok=True)  # it has the paths of a working tree
        await in_thread(lambda: MachineCaches().clear(client.trust.membership.board, purged.erasure))
        if purged.unfinished:
            raise UnreachableError(f"The erasure is on record, but some bytes remain. {purged.unfinished}")
        return {case: sorted(files) for case, files in kept.items()}


async def _check_witnessed(client: Client) -> None:
    """A receipt that lacks its cosignatures could never be asked for again."""
    size = (await client.status()).size
    if (found := await witnessing_of(client, sync=True)).witnesses and found.witnessed < size:
        raise UnreachableError(
            "No quorum of witnesses has cosigned the log, so the archive's receipts would lack one for good. "
            "Nothing was erased. `blackboard witnesses` says why."
        )


@contextmanager
def _writing_to(archive: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Can't write the archive to {error.filename or archive}: {error.strerror}. Nothing was erased."
        ) from None


@contextmanager
def _unless_erased() -> Iterator[None]:
    """A case that is erased already is passed over, so that the command can be repeated."""
    try:
        yield
    except RefusedError as error:
        if error.reason != "erased":
            raise
