"""What every plan does: open a clone that has caught up with the base, and account for a run on it."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from blackboard import Work

from ..._launch_settings import passed_on
from ..._secrets import Secrets
from ..catalog import Connection
from ..files import Change
from ..runner import Run
from ..scratch import Clone, scratch
from ..settings import Settings

_NAMES_SHOWN = 10
_OWNERS_LOCKS = ("AccessExclusiveLock", "ShareLock", "ShareUpdateExclusiveLock")
_FORCED_POLICIES = """SELECT DISTINCT polrelid, polrelid::regclass::text
FROM pg_policy JOIN pg_class ON pg_class.oid = polrelid WHERE relforcerowsecurity"""


class Plan(ABC):
    """Each of `faults` fails the change, and each of `stops` needs a person. Opening the clone may add to them."""

    def __init__(self, work: Work, settings: Settings, stop: threading.Event) -> None:
        self.faults: list[str] = []
        self.stops: list[str] = []
        self.notes: list[str] = []
        self.has_way_back = False
        self.secrets = Secrets(passed_on(settings.pass_env))
        self._work = work
        self._settings = settings
        self._stop = stop
        self._change = Change(work, settings.files)

    @contextmanager
    def clone(self) -> Iterator[Clone]:
        """The database as the change will find it: the snapshot, and then what the base has added since."""
        path = (self._work.folder / self._settings.snapshot).resolve()
        server = scratch(self._settings.url, path)
        with server.clone(path, self._settings) as clone:
            pending, fault = self._catch_up(clone)
            if not (pending or fault):
                yield clone
                return
            if not fault:
                self.notes.append(
                    f"Note: the snapshot is behind the base, so these ran first: {_listed(pending)}"
                )
                with server.advance(clone, self._settings) as advanced:
                    yield advanced
                return
        with server.clone(path, self._settings) as clone:
            clone.gaps.append(f"The base's own migrations do not run on this snapshot.\n{fault}")
            yield clone

    def up(self, clone: Clone, observer: Connection) -> Run:
        """When it returns, the migration's sessions have ended."""
        unsure = (
            observer.execute(_FORCED_POLICIES).fetchall() if clone.snapshot.masked_without_a_record else []
        )
        run = self._up(clone, observer)
        unknown = re.match(r'ERROR: role "(.*)" does not exist', run.fault)
        if unknown and unknown[1] in (*clone.snapshot.loaded.origin.roles, *self._settings.roles):
            run.excuse(f"the server at `url` lacks the role {unknown[1]}. Create it there.")
        written = {oid for step in run.steps for oid, mode in step.reply.locks if mode == "RowExclusiveLock"}
        run.stops += [
            f"OLD SNAPSHOT: it does not say to which roles the policies of {table} apply. Take a new one."
            for oid, table in unsure
            if oid in written
        ]
        run.stops += _not_the_owner(clone, run)
        return run

    def down(self, clone: Clone, observer: Connection) -> Run:
        return Run()

    @abstractmethod
    def _up(self, clone: Clone, observer: Connection) -> Run: ...

    @abstractmethod
    def _catch_up(self, clone: Clone) -> tuple[list[str], str]:
        """Apply the base's migrations that the snapshot lacks. Returns their paths, and what went wrong."""


def _not_the_owner(clone: Clone, run: Run) -> Iterator[str]:
    """The gate's role owns every table, so the server can't say this. A few grants allow such a lock too."""
    origin = clone.snapshot.loaded.origin
    locked = {oid for step in run.steps for oid, mode in step.reply.locks if mode in _OWNERS_LOCKS}
    for oid, table in clone.snapshot.tables.items():
        if oid in locked and (table.schema, table.name) in origin.not_owned:
            yield (
                f"NOT THE OWNER: the migration alters or locks {table.label}, which {origin.role} does not own "
                "at the source. It may fail there with `must be owner`."
            )


def _listed(paths: Sequence[str]) -> str:
    more = len(paths) - _NAMES_SHOWN
    return ", ".join(paths[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
