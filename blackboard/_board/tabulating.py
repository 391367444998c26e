"""`tables`: an export as files of JSON Lines, for DuckDB and pandas.

Rows are written as replay meets each case, so memory does not grow with them. But only the end of a replay shows
that the log is sound. Until then they are in files with no name, which neither a fault nor a kill leaves behind.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, get_args, get_origin

import msgspec

from blackboard._files.blobs import BlobFolder
from blackboard._files.trees import StrPath
from blackboard._insight.rows import TABLES, CaseRows, ErasureRow, Row, Time
from blackboard._ledger.block import CheckedEntry
from blackboard._records.errors import UsageError
from blackboard._replay.export import BLOBS
from blackboard._replay.replay import History

from .replaying import Replay, replay_with_history

VIEWS = "views.sql"
_VIEWS_START = b"-- Written by `blackboard tables`"
_SQL_TYPES = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN", Time: "TIMESTAMP"}
_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, kw_only=True)
class Tables:
    """How many rows each table got, by its name, and what the check of the log found."""

    rows: dict[str, int]
    replay: Replay


def tables(export: StrPath, out: StrPath, *, trust: str | None = None, eval_set: bool = False) -> Tables:
    """Check an export as `replay` does, and write its cases to the folder `out` as tables in JSON Lines.

    `eval_set` adds drafts.jsonl: each draft with its files, its verdict and the feedback that it got.
    Raises LedgerError at the first fault, and then leaves `out` as it was.
    """
    return write_tables(Path(export), Path(out), trust, eval_set)


def write_tables(
    export: Path,
    out: Path,
    trust: str | None,
    eval_set: bool,
    on_progress: Callable[[int], None] | None = None,
) -> Tables:
    blobs = BlobFolder(export / BLOBS)
    try:
        with ExitStack() as stack:
            _check_is_free(out)
            if not out.exists():
                out.mkdir(parents=True)
                stack.callback(_remove_if_empty, out)
            writers = {
                row: _TableWriter(name, row, stack.enter_context(tempfile.TemporaryFile(dir=out)))
                for name, row in TABLES.items()
                if eval_set or name != "drafts"
            }

            def add(history: History | CheckedEntry) -> None:
                if isinstance(history, CheckedEntry):
                    writers[ErasureRow].add(ErasureRow.of(history))
                    return
                case = CaseRows(history)
                for rows in (case.tables(), case.drafts(blobs) if eval_set else ()):
                    for row in rows:
                        writers[type(row)].add(row)

            found, _ = replay_with_history(export, trust, None, None, None, None, on_progress, on_case=add)
            _publish(list(writers.values()), found, out)
    except OSError as error:
        raise UsageError(f"Can't write the tables to {out}: {error.strerror}.") from None
    return Tables(rows={each.name: each.rows for each in writers.values()}, replay=found)


class _TableWriter:
    """Readers guess a column's type from the first rows, so the first row with a value in each goes to the top."""

    def __init__(self, name: str, row: type[Row], scratch: IO[bytes]) -> None:
        self.name = name
        self.rows = 0
        self._unseen = set(row.__struct_fields__)
        self._top: list[bytes] = []
        self._rest = scratch

    def add(self, row: Row) -> None:
        self.rows += 1
        line = _encode(row) + b"\n"
        if seen := {column for column in self._unseen if getattr(row, column) not in (None, [])}:
            self._unseen -= seen
            self._top.append(line)
        else:
            self._rest.write(line)

    def save(self, path: Path) -> None:
        with self._rest, path.open("wb") as file:
            file.writelines(self._top)
            self._rest.seek(0)
            shutil.copyfileobj(self._rest, file)


def _check_is_free(out: Path) -> None:
    if (out / VIEWS).is_file() and (out / VIEWS).read_bytes().startswith(_VIEWS_START):
        return
    for name in (VIEWS, *(f"{table}.jsonl" for table in TABLES)):
        if (out / name).exists():
            raise UsageError(f"{out} has a {name} that is not from an earlier run. Choose another folder.")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _publish(writers: list[_TableWriter], found: Replay, out: Path) -> None:
    """The earlier tables go before any new one comes, so that no query joins two logs."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as name:
        fresh = Path(name)
        (fresh / VIEWS).write_bytes(_views([each.name for each in writers], found))
        for each in writers:
            each.save(fresh / each.name)
        for table in TABLES:
            (out / f"{table}.jsonl").unlink(missing_ok=True)
        (fresh / VIEWS).replace(out / VIEWS)
        for each in writers:
            (fresh / each.name).replace(out / f"{each.name}.jsonl")


def _views(names: Iterable[str], found: Replay) -> bytes:
    """They give a type also to a column that has no value, and columns to a table that has no row."""
    lines = [f", for DuckDB.\n-- Board {found.board}, {found.size} records."]
    for name in names:
        columns = ",\n".join(
            f"    '{column}': '{type_}'" for column, type_ in columns_of(TABLES[name]).items()
        )
        source = f"read_ndjson('{name}.jsonl', columns = {{\n{columns}\n}})"
        lines.append(f"\nCREATE OR REPLACE TEMP VIEW {name} AS FROM {source};")
    return _VIEWS_START + "\n".join([*lines, ""]).encode()


def columns_of(row: type[msgspec.Struct]) -> dict[str, str]:
    return {field.name: _sql_type(field.type) for field in msgspec.structs.fields(row)}


def _sql_type(type_: Any) -> str:
    if get_origin(type_) is list:
        fields = columns_of(get_args(type_)[0])
        return f"STRUCT({', '.join(map(' '.join, fields.items()))})[]"
    return _SQL_TYPES[(*get_args(type_), type_)[0]]  # of `X | None`, the X
