"""What the CLI and the notifier keep in a board's folder, or look up there, without opening the board.

A shell's completion waits for this file, so it does not import the referee.
"""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from blackboard._bus.nats.address import safe_token
from blackboard._config.keyring import Keyring, prepare_state_folder
from blackboard._files.trees import STATE_FOLDER
from blackboard._records.errors import UsageError
from blackboard._records.limits import INTEGER_MAX
from blackboard._rules import CharterError, check_name
from blackboard._store.locks import WriterLock
from blackboard._store.search import CaseFilter, CaseRow
from blackboard._store.store import Store


def stored_cases(folder: Path, limit: int, *, only_open: bool, text: str | None) -> list[CaseRow]:
    """The newest rows of the folder's own index, if it has one."""
    if (store := Store.for_reading(folder / STATE_FOLDER / "ledger.db")) is None:
        return []
    with closing(store):
        return list(store.cases(INTEGER_MAX, limit, CaseFilter(only_open=only_open, text=text)))


def keyring_for(folder: Path, name: str) -> Keyring:
    """The folder's keys, once `name` is known to be one that a member may have."""
    try:
        check_name(name, ())
    except CharterError as error:
        raise UsageError(f"Can't use {name!r}: {error.problem}") from None
    return Keyring(folder / STATE_FOLDER)


def lock_outbox(state_folder: Path, name: str) -> tuple[Path, Callable[[], None]]:
    """The file of the notifier with this name, and how to release it."""
    prepare_state_folder(state_folder)
    path = state_folder / "notify" / f"{safe_token(name)}.db"
    path.parent.mkdir(exist_ok=True)
    if not (lock := WriterLock(path)).try_acquire():
        raise UsageError(
            f"The notifier {name!r} is running already. For a second one, give it another --name."
        )
    return path, lock.release
