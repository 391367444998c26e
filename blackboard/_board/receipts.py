"""Getting a receipt from a board, and checking one without it."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from blackboard._api.views import RuledAssertion, assertions_of, to_datetime
from blackboard._bus import messages as m
from blackboard._bus.client import Client
from blackboard._cases.case import CaseFile
from blackboard._config.config import CONFIG_FILE
from blackboard._files.blobs import Blob
from blackboard._files.git import Change, read_change, repository_for
from blackboard._files.trees import StrPath, TreeSpec, gather
from blackboard._ledger.block import UncheckedEntry, parse_checkpoint
from blackboard._records import limits, strict_json
from blackboard._records.bodies import Verdict
from blackboard._records.errors import LedgerError, UsageError
from blackboard._records.fields import ACCEPTED
from blackboard._records.files import File, encode_manifest, tree_digest
from blackboard._replay.quorum import Demand, demand_of
from blackboard._replay.receipt import (
    RECEIPT_FORMAT,
    Proven,
    Receipt,
    check_receipt,
    check_same_files,
    read_receipt,
    read_receipt_file,
)
from blackboard._replay.replay import board_id
from blackboard._tasks import groups

from .witnessing import cosignatures_for


@dataclass(frozen=True, kw_only=True)
class Proof:
    """What a receipt was shown to say."""

    board: str
    case: str
    goal: str
    policy: str
    outcome: str
    reason: str
    time: datetime
    candidate: str | None
    """The candidate's digest."""
    files: list[str] = field(repr=False)
    deleted: list[str] = field(repr=False)
    checks: dict[str, str]
    """The required checks of the last round, and how each stood."""
    statement: str = field(default="", repr=False)
    """With `assertions`, the whole of an answer that has no files. `candidate` does not cover them."""
    assertions: list[RuledAssertion] = field(default_factory=list, repr=False)
    witnessed: int | None = None
    """How many records, the verdict among them, the quorum that you demanded covers."""
    witnesses: list[str] = field(default_factory=list)
    """Those of the witnesses that you named that vouch for them."""


async def receipt_of(client: Client, file: CaseFile) -> str:
    """The receipt for a case's latest verdict, checked before it is returned."""
    if file.verdict is None or file.standing is None:
        case = file.id[:12]
        raise UsageError(f"Case {case} has no verdict yet. Wait for it with `blackboard run --case {case}`.")
    records: list[UncheckedEntry] = []
    async for entry in client.entries(file.id):
        records.append(entry)
        if entry.envelope.id == file.verdict.id:
            break
    else:
        raise LedgerError(f"The board no longer sends the verdict of case {file.id}.")
    at = records[-1].position
    charters = [entry for entry in client.trust.charters if entry.position < at]
    checkpoint, of_case, starts = await _prove(client, at, records)
    _, others, _ = await _prove(client, at, [*charters, *starts])
    receipt = Receipt(
        RECEIPT_FORMAT, checkpoint, tuple(sorted(of_case + others, key=lambda each: each.position))
    )
    check_receipt(receipt, client.trust.membership.board)
    cosigned = await cosignatures_for(client, parse_checkpoint(checkpoint))
    return strict_json.encode(replace(receipt, cosigned=tuple(cosigned))).decode()


async def attestation_of(client: Client, file: CaseFile) -> str:
    envelope = (await client.caller.ask(m.Attest(file.id), m.Attestation)).envelope
    if envelope.key not in (await client.trust.refresh()).charter.referee_keys or not envelope.is_genuine():
        raise LedgerError("The attestation that came back is not signed by the board's referee.")
    return strict_json.encode(envelope).decode()


def verify(
    receipt: str | bytes | os.PathLike[str],
    *,
    trust: str,
    policy: str | None = None,
    candidate: TreeSpec | None = None,
    inputs: TreeSpec | None = None,
    git: str | None = None,
    repo: StrPath | None = None,
    witnesses: Iterable[str] | None = None,
    quorum: int | None = None,
) -> Proof:
    """Check a receipt offline: its text, or a Path to it.

    Raises LedgerError unless it holds, its verdict is `verified` or `approved`, and the `policy`,
    `candidate`, `inputs` and `git` range that you give are the ones that were judged. `witnesses` are
    verifier keys, of which `quorum`, or all, must have cosigned a log that holds the verdict.
    """
    proof = examine(receipt, trust, policy, candidate, inputs, git, repo, demand=demand_of(witnesses, quorum))
    if proof.outcome not in ACCEPTED:
        raise LedgerError(f"The receipt is genuine, but its verdict is {proof.outcome} ({proof.reason}).")
    return proof


def examine(
    receipt: str | bytes | os.PathLike[str],
    trust: str,
    policy: str | None,
    candidate: TreeSpec | None,
    inputs: TreeSpec | None,
    git: str | None,
    repo: StrPath | None,
    folder: Path = Path(),
    demand: Demand | None = None,
) -> Proof:
    """`verify`, for a verdict of any outcome. As in `run`, the config in `folder` is no part of a tree."""
    if repo is not None and git is None:
        raise UsageError("A repository goes with a git range, such as --git main..HEAD.")
    document = read_receipt(_text_of(receipt))
    checked, own = check_receipt(document, board_id(trust)), parse_checkpoint(document.checkpoint)
    witnesses = demand.check(own, document.cosigned, "receipt") if demand else []
    file, leave_out = checked.file, [folder.resolve() / CONFIG_FILE]
    assert file.verdict is not None
    verdict, files = file.verdict.body, file.claim.body.files if file.claim else ()
    if policy not in (None, verdict.policy):
        raise LedgerError(f"The case was judged by the policy {verdict.policy!r}, not by {policy!r}.")
    if git is not None:
        top = repository_for(repo, folder)
        _either_way(lambda raw: _check_change(read_change(top, git, as_stored=raw), verdict))

    def check_trees(raw: bool) -> None:
        read = functools.partial(gather, leave_out=leave_out, gitignore=not raw)
        base = read({} if inputs is None else inputs, "inputs", limits.INPUT_FILES_MAX).files
        if inputs is not None and _manifest_digest(base) != verdict.inputs:
            raise LedgerError("These are not the inputs that the candidate was judged on.")
        if candidate is not None:
            given = read(candidate, "candidate", limits.CANDIDATE_FILES_MAX).files
            unchanged = set(base)
            paths = {each.path for each in files}
            check_same_files(
                files, [each for each in given if each not in unchanged or each.path in paths], "candidate"
            )

    _either_way(check_trees)
    # A decision's verdict has no checks of its own, and may come before any on the latest claim.
    rulings = (round_.verdict.body for round_ in file.rounds if round_.verdict)
    judged = next((ruling for ruling in rulings if ruling.claim == verdict.claim), verdict)
    return Proof(
        board=verdict.board,
        case=file.id,
        goal=file.opening.goal,
        policy=verdict.policy,
        outcome=verdict.outcome,
        reason=verdict.reason,
        time=to_datetime(checked.time_ms),
        candidate=verdict.candidate,
        files=[each.path for each in files if each.mode != "deleted"],
        deleted=[each.path for each in files if each.mode == "deleted"],
        checks={check.verifier: check.status for check in judged.checks},
        statement=file.claim.body.statement if file.claim else "",
        assertions=assertions_of(file),
        witnessed=own.size if demand else None,
        witnesses=witnesses,
    )


def _either_way(check: Callable[[bool], None]) -> None:
    """Older receipts are about raw files: git's objects as they are stored, and folders with what git ignores."""
    try:
        check(False)
    except (LedgerError, UsageError) as error:
        try:
            check(True)
        except (LedgerError, UsageError):
            raise error from None


def _check_change(change: Change, verdict: Verdict) -> None:
    """Trees are compared, not commit IDs, so a change that was squashed or reworded since still counts."""
    if tree_digest(change.candidate.files) != verdict.candidate:
        raise LedgerError(
            "This is not the change that was judged. If its base branch has moved on, use BASE...HEAD."
        )
    # The board's own config was left out of the inputs, and a receipt does not say which one that was.
    base = change.inputs.files
    configs = [each for each in base if each.path.rpartition("/")[2] == CONFIG_FILE]
    if all(_manifest_digest([f for f in base if f is not own]) != verdict.inputs for own in (None, *configs)):
        raise LedgerError("The change was judged on another base than this one.")


def _manifest_digest(files: Sequence[File]) -> str | None:
    return Blob.of(encode_manifest(files)).ref.sha256 if files else None


def _text_of(receipt: object) -> bytes:
    if isinstance(receipt, os.PathLike):
        try:
            return read_receipt_file(Path(receipt))
        except OSError as error:
            raise UsageError(f"Can't read the receipt {receipt}: {error.strerror}.") from None
    if isinstance(receipt, str) and receipt.lstrip("\ufeff \t\r\n").startswith("{"):
        return receipt.encode(errors="replace")
    if isinstance(receipt, bytes):
        return receipt
    raise UsageError("Give the receipt's text, or a pathlib.Path to its file.")


async def _prove(
    client: Client, at: int, records: list[UncheckedEntry]
) -> tuple[str, list[Proven], list[UncheckedEntry]]:
    checkpoint, proven, starts = "", list[Proven](), dict[int, UncheckedEntry]()
    for some in groups(records, m.PROOFS_MAX):
        reply = await client.caller.ask(m.Prove(at, tuple(entry.position for entry in some)), m.Proofs)
        proven += [
            Proven(entry.time_ms, entry.envelope, entry.position, proof)
            for entry, proof in zip(some, reply.proofs, strict=False)
        ]
        starts |= {entry.position: entry for entry in reply.starts}
        checkpoint = reply.checkpoint
    return checkpoint, proven, list(starts.values())
