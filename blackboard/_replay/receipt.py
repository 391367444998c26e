"""Receipts: one case, portable.

A receipt holds a checkpoint and, each with its inclusion proof, the charters, the case's records up
to its latest verdict, and the start ticks that give their times. Checking one steps them through the
rules, so the verdict is derived again and not just found to be signed. It may also carry witnesses' cosignatures.
"""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from blackboard._cases.case import CaseFile
from blackboard._ledger.block import (
    LedgerTime,
    decode_versioned,
    entry_leaf,
    open_checkpoint,
    parse_checkpoint,
)
from blackboard._ledger.cosignature import AllCosigned
from blackboard._ledger.merkle import check_inclusion
from blackboard._records import strict_json
from blackboard._records.bodies import Body, Case
from blackboard._records.envelope import Envelope, Record, open_envelope
from blackboard._records.errors import LedgerError, Refusal, RefusedError
from blackboard._records.fields import Count, Shape
from blackboard._records.files import File, tree_digest
from blackboard._records.limits import MIB
from blackboard._rules import Membership, State, step_excerpt

from .export import note_from

RECEIPT_FORMAT = 1
RECEIPT_BYTES_MAX = 256 * MIB


class Proven(Shape, frozen=True):
    time_ms: LedgerTime
    envelope: Envelope
    position: Count
    proof: Annotated[tuple[bytes, ...], msgspec.Meta(max_length=64)]


class Receipt(Shape, frozen=True):
    format: Count
    checkpoint: str
    records: Annotated[tuple[Proven, ...], msgspec.Meta(min_length=1)]
    cosigned: AllCosigned = ()


_RECEIPT = msgspec.json.Decoder(Receipt)
_ENVELOPE = re.compile(rb'\s*\{\s*"payloadType"')


@dataclass(frozen=True)
class CheckedReceipt:
    file: CaseFile
    time_ms: int  # of the verdict


def check_receipt_size(size: int) -> None:
    if size > RECEIPT_BYTES_MAX:
        raise LedgerError(
            f"This is larger than {RECEIPT_BYTES_MAX // MIB} MiB, the limit of a receipt. "
            "Check the path, or replay an export instead."
        )


def read_receipt_file(path: Path) -> bytes:
    with path.open("rb") as file:
        # A pipe has no size. Asking for the most at once would reserve that much memory.
        check_receipt_size(os.fstat(file.fileno()).st_size)
        data = io.BytesIO()
        while chunk := file.read(MIB):
            data.write(chunk)
            check_receipt_size(data.tell())
        return data.getvalue()


def read_kept(path: Path) -> str:
    """The checkpoint in a file: a note, or a receipt that holds."""
    data = read_receipt_file(path)
    if not (note := note_from(data)).lstrip().startswith("{"):
        return note
    try:
        receipt = read_receipt(data)
        check_receipt(receipt, parse_checkpoint(receipt.checkpoint).origin.rpartition("/")[2])
    except (LedgerError, ValueError) as error:
        raise LedgerError(f"{path} can't serve as a checkpoint. {error}") from None
    return receipt.checkpoint


def read_receipt(data: bytes) -> Receipt:
    check_receipt_size(len(data))
    try:
        data = strict_json.as_utf8(data)
        return decode_versioned(data, _RECEIPT, RECEIPT_FORMAT)
    except ValueError as error:
        if _ENVELOPE.match(data):
            raise LedgerError(
                "This is not a receipt but a DSSE envelope, such as an in-toto Statement, which is for other tools. "
                "To get a receipt, run `blackboard receipt CASE` without --in-toto."
            ) from None
        raise LedgerError(
            f"This is not a receipt that can be read: {error}. `blackboard receipt CASE` prints one."
        ) from None


def check_receipt(receipt: Receipt, trust: str) -> CheckedReceipt:
    """Raises LedgerError."""
    state, file, membership = State(epoch=1), None, None
    records = []
    for proven, position in zip(
        receipt.records, (-1, *(each.position for each in receipt.records)), strict=False
    ):
        try:
            if proven.position <= position:
                raise RefusedError("out-of-order", "It comes before the record that it follows.")
            records.append(record := open_envelope(proven.envelope))
            file = _step(state, file, record, proven.time_ms)
        except RefusedError as error:
            raise LedgerError(f"Record {proven.position} of the receipt fails its check: {error}") from None
        membership = state.membership
        if membership is None or membership.board != trust:
            raise LedgerError(
                f"The receipt is from board {membership and membership.board}, not from {trust}."
            )
    if (
        membership is None
        or file is None
        or file.verdict is None
        or records[-1] is not file.verdict
        or state.owed
    ):
        raise LedgerError("The receipt does not end with its case's verdict.")
    _check_proofs(receipt, records, membership)
    return CheckedReceipt(file, receipt.records[-1].time_ms)


def check_same_files(judged: Sequence[File], given: Sequence[File], what: str) -> None:
    """Files on a disk can't show a deletion, so deletions are compared only if `given` lists some."""
    if not any(file.mode == "deleted" for file in given):
        judged = [file for file in judged if file.mode != "deleted"]
    if tree_digest(judged) == tree_digest(given):
        return
    theirs, ours = {file.path: file for file in judged}, {file.path: file for file in given}
    differences = [
        f"{path} {_difference(theirs.get(path), ours.get(path))}"
        for path in sorted(theirs | ours)
        if theirs.get(path) != ours.get(path)
    ]
    more = f", and {len(differences) - 5} more" if len(differences) > 5 else ""
    raise LedgerError(f"This is not the {what} that was judged: {', '.join(differences[:5])}{more}.")


def _difference(judged: File | None, given: File | None) -> str:
    if judged is None or given is None:
        return "is missing" if judged else "was not judged"
    return f"has the mode {given.mode}, not {judged.mode}" if judged.sha256 == given.sha256 else "differs"


def _step(state: State, file: CaseFile | None, record: Record[Any], time_ms: int) -> CaseFile | None:
    body = record.body
    if isinstance(body, Case) and file:
        raise RefusedError("other-case", "A receipt holds one case.")
    if isinstance(result := step_excerpt(state, record, time_ms), Refusal):
        raise RefusedError(*result)
    if isinstance(body, Case):
        return CaseFile(record)
    if file and record.case:
        file.add(record)
    return file


def _check_proofs(receipt: Receipt, records: Sequence[Record[Body]], membership: Membership) -> None:
    try:
        _, size, root = open_checkpoint(receipt.checkpoint, membership.board, membership.charter.referee_keys)
    except ValueError as error:
        raise LedgerError(f"The receipt's checkpoint is invalid: {error}.") from None
    for proven, record in zip(receipt.records, records, strict=True):
        leaf = entry_leaf(proven.time_ms, bytes.fromhex(record.id), proven.envelope.signature)
        if not check_inclusion(leaf, proven.position, size, proven.proof, root):
            raise LedgerError(
                f"Record {proven.position} of the receipt is not in the log that its checkpoint signs."
            )
