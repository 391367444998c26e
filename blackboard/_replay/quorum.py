"""A reader's demand that witnesses vouch for an export or a receipt, and an export's file of cosignatures.

The keys come from the reader alone. The quorum must cover every record: whoever holds a referee's key can sign
any tail after the last checkpoint that was cosigned.
"""

import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from blackboard._files.blobs import sync
from blackboard._ledger.block import Checkpoint, decode_versioned
from blackboard._ledger.cosignature import AllCosigned, Cosigned, WitnessKey, covered_by, covered_by_quorum
from blackboard._records import strict_json
from blackboard._records.errors import LedgerError, UsageError
from blackboard._records.fields import Count, Shape
from blackboard._records.limits import MIB

COSIGNATURES = "cosignatures.json"
_FORMAT = 1
_FILE_BYTES_MAX = 1 * MIB


class ExportCosignatures(Shape, frozen=True):
    """The proofs are for the export's checkpoint, which has this `size`."""

    format: Count
    size: Count
    cosigned: AllCosigned


class Demand(NamedTuple):
    keys: tuple[WitnessKey, ...]
    quorum: int

    def check(self, own: Checkpoint, cosigned: Sequence[Cosigned], what: str) -> list[str]:
        """The names of the witnesses that vouch for all that `own` signs. Raises LedgerError if too few do."""
        # By public key, since a cosignature does not sign its witness's name.
        covered: dict[str, tuple[int, str]] = {}
        for key in self.keys:
            try:
                size = max((covered_by(key, each, own) for each in cosigned), default=0)
            except ValueError as error:
                raise LedgerError(f"The {what}'s cosignature by {key.name} is invalid: {error}.") from None
            covered[key.public] = max(covered.get(key.public, (0, "")), (size, key.name))
        witnessed = covered_by_quorum([size for size, _ in covered.values()], self.quorum)
        if witnessed < own.size:
            each = ", ".join(f"{name}: {size:,}" for size, name in covered.values())
            raise LedgerError(
                f"A quorum of {self.quorum} of the witnesses that you named covers the first {witnessed:,} of the "
                f"log's {own.size:,} records ({each}). The rest is only the referee's word. "
                f"Ask for a new {what}, made when the witnesses have caught up."
            )
        return [name for size, name in covered.values() if size == own.size]


def demand_of(witnesses: str | Iterable[str] | None, quorum: int | None) -> Demand | None:
    """Raises UsageError. An empty list is refused, since it would turn the check off unseen."""
    if witnesses is None and quorum is None:
        return None
    keys = []
    texts = witnesses if isinstance(witnesses, Iterable) and not isinstance(witnesses, str) else [witnesses]
    for number, text in enumerate(() if witnesses is None else texts, 1):
        try:
            keys.append(WitnessKey.parse(text))
        except ValueError as error:
            raise UsageError(f"Witness {number} can't be used: {error}.") from None
    if not (count := len({key.public for key in keys})):
        raise UsageError("A quorum is of witnesses that you name. Give the verifier key of each.")
    if quorum is not None and not (type(quorum) is int and 1 <= quorum <= count):
        raise UsageError(f"The quorum is from 1 to {count}, the number of different keys that you named.")
    return Demand(tuple(keys), quorum or count)


def write_cosignatures(folder: Path, size: int, cosigned: Sequence[Cosigned]) -> None:
    fresh = folder / f"{COSIGNATURES}.{secrets.token_hex(4)}"
    try:
        fresh.write_bytes(strict_json.encode(ExportCosignatures(_FORMAT, size, tuple(cosigned))) + b"\n")
        sync(fresh)
        fresh.replace(folder / COSIGNATURES)
    except OSError as error:
        raise UsageError(f"Can't write {folder / COSIGNATURES}: {error.strerror}.") from None
    finally:
        fresh.unlink(missing_ok=True)


def read_cosignatures(folder: Path, size: int) -> Sequence[Cosigned]:
    """Those of an export of `size` records."""
    try:
        with (folder / COSIGNATURES).open("rb") as file:
            data = file.read(_FILE_BYTES_MAX + 1)
        if len(data) > _FILE_BYTES_MAX:
            raise ValueError(f"it is larger than {_FILE_BYTES_MAX // MIB} MiB, the limit")
        found = decode_versioned(strict_json.as_utf8(data), msgspec.json.Decoder(ExportCosignatures), _FORMAT)
    except FileNotFoundError:
        return ()
    except OSError as error:
        raise UsageError(f"Can't read {folder / COSIGNATURES}: {error.strerror}.") from None
    except ValueError as error:
        raise LedgerError(f"The export's {COSIGNATURES} can't be read: {error}. Export it again.") from None
    if found.size != size:
        raise LedgerError(
            f"The export's {COSIGNATURES} is for a log of {found.size:,} records, and this one has {size:,}. "
            "Blocks were cut off, or added while no witness could be asked. Export it again."
        )
    return found.cosigned
