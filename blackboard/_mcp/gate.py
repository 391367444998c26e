"""Submits changes, and sees their checks through whatever becomes of the call that asked.

The coding agent is a submitter and no more. It names files in one folder only, and can't have its own edits
to the config or to the agents' code judge its change.
"""

import asyncio
import contextvars
import dataclasses
import logging
import os
import subprocess
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from blackboard._api.answers import Assertion, Rebuttal
from blackboard._api.views import assertions_of
from blackboard._board.keys import while_first_candidate_stood
from blackboard._board.orders import Order, Trees, read_trees
from blackboard._board.session import Awaited, Session
from blackboard._cases.case import CaseFile
from blackboard._config.config import CONFIG_FILE, Config
from blackboard._files.blobs import Blob
from blackboard._files.git import repository_for
from blackboard._files.repository import NoRepositoryError
from blackboard._files.trees import STATE_FOLDER, walk
from blackboard._log import is_failed_attempt
from blackboard._records.errors import ConfigError, UsageError
from blackboard._tasks import stop

_PRIVATE = (STATE_FOLDER, ".git", ".env")


class Workspace:
    """The one folder that the server reads a change from."""

    def __init__(self, root: Path, config: Config) -> None:
        assert config.folder is not None
        self.root = root.resolve()
        self._own_config = config.folder / CONFIG_FILE
        if not self.root.is_dir() or STATE_FOLDER in self.root.parts:
            raise UsageError(f"--root: {root} is not a folder that a change can be read from.")
        # A linked worktree keeps its objects outside the root. Only the place that it has now is allowed.
        self._objects_at_start = self._objects()

    def files(self, paths: Sequence[str]) -> dict[str, Path]:
        """Each file under its path from the root. A link is brought as a link, and never followed."""
        return {
            path.relative_to(self.root).as_posix(): path for given in paths for path in self._under(given)
        }

    def repository(self) -> Path:
        try:
            top = repository_for(self.root, None)
        except NoRepositoryError:
            raise UsageError(f"{self.root} is not a git repository. Give `paths` instead.") from None
        if top != self.root:
            raise UsageError(
                f"The git repository is {top}, but this server reads only {self.root}. "
                "Give `paths`, or have a person start it with --root."
            )
        objects = self._objects()
        if objects != self._objects_at_start and not all(each.is_relative_to(top) for each in objects):
            raise UsageError(f"The repository now takes its objects from outside {top}. Undo that.")
        return top

    def _under(self, given: str) -> Iterator[Path]:
        if not given or "\0" in given:
            raise UsageError(f"{given!r} is not a path. For the whole folder, write a dot.")
        try:
            named = self.root / given
            real = Path(os.path.realpath(named))
            self._check_place(given, real)
            if named.is_symlink():
                yield self._check_place(given, Path(os.path.realpath(named.parent), named.name))
            elif real.is_dir():
                yield from (path for _, path in walk(real, [self._own_config], gitignore=True))
            elif real.exists():
                yield real
            else:
                raise UsageError(f"There is no {given!r} in {self.root}. Only `git` can show a deletion.")
        except (OSError, UnicodeError) as error:
            raise UsageError(f"Can't read {given!r}: {getattr(error, 'strerror', error)}.") from None

    def _check_place(self, given: str, path: Path) -> Path:
        if not path.is_relative_to(self.root):
            raise UsageError(f"{given!r} leads out of {self.root}, and this server reads nothing else.")
        if path == self._own_config or any(p.lower() in _PRIVATE for p in path.relative_to(self.root).parts):
            raise UsageError(f"{given!r} may hold keys or secrets, so it is never read. Leave it out.")
        return path

    def _objects(self) -> list[Path]:
        """Every folder that git would read this repository's objects from."""
        own, counts = self._git("rev-parse", "--git-path", "objects"), self._git("count-objects", "-v")
        borrowed = [line.removeprefix("alternate: ") for line in counts if line.startswith("alternate: ")]
        # git quotes an unusual path, which is then taken to be outside.
        return [Path(os.path.realpath(self.root / each.replace('"', "/"))) for each in (*own, *borrowed)]

    def _git(self, *arguments: str) -> list[str]:
        command = ["git", "-C", str(self.root), *arguments]
        try:
            done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
        except FileNotFoundError:
            return []
        return os.fsdecode(done.stdout).splitlines()


UNDER_WAY_MAX = 16
_NOTES_MAX = 10


@dataclass(frozen=True)
class Change:
    goal: str | None = None
    case: str | None = None
    git: str | None = None
    paths: Sequence[str] = ()
    inputs: Sequence[str] = ()
    statement: str = ""
    assertions: Sequence[Assertion] = ()
    rebuts: Sequence[Rebuttal] = ()
    text_only: bool = False
    key: str | None = None
    priority: int | None = None


@dataclass(eq=False)
class Submission:
    """One round, from reading its files to its verdict. A new case has no ID until it is on record."""

    case: str | None
    keyed: bool = False  # it may be a repeat, of a case that has gone on to other files
    on_record: bool = False  # until then, the case still shows its last round's verdict
    notes: list[str] = field(default_factory=list)
    task: asyncio.Task[None] = field(init=False)


_notes: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("notes", default=None)


class NoteTaker(logging.Handler):
    """Warnings such as "submodules are empty" are for the agent, which never sees stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        notes = None if is_failed_attempt(record) else _notes.get()
        if notes is not None and record.levelno >= logging.WARNING and len(notes) < _NOTES_MAX:
            notes.append(record.getMessage())


class Gate:
    def __init__(self, session: Session, root: Path, policy: str | None) -> None:
        self.workspace = Workspace(root, session.config)
        self.latest: Submission | None = None
        self._session = session
        self._policy = policy
        self._under_way: set[Submission] = set()
        self._judges = self._fingerprints()
        self._writers = 0
        self._turn = asyncio.Lock()

    async def close(self) -> None:
        await stop(*(submission.task for submission in self._under_way))

    async def read(self, case: str) -> tuple[CaseFile, Sequence[Awaited]]:
        return await self._session.case(case)

    async def read_for(self, submission: Submission) -> tuple[CaseFile, Sequence[Awaited]]:
        assert submission.case is not None
        file, awaited = await self.read(submission.case)
        own = while_first_candidate_stood(file) if submission.keyed else file
        return own, awaited if own is file else ()

    async def submit(self, change: Change) -> Submission:
        if change.git is not None and (change.paths or change.inputs):
            raise UsageError("`git` gives both the inputs and the change. Leave out `paths` and `inputs`.")
        if change.text_only and (change.git is not None or change.paths):
            raise UsageError("With `text_only` there are no files. Leave out `git` and `paths`.")
        if change.case is not None:
            file, _ = await self.read(change.case)
            if self._submission_of(file.id):
                raise UsageError(f"Case {file.id[:12]} is still being judged. Call get_verdict first.")
            change = _next_round(change, file)
        elif change.inputs and not (change.paths or change.text_only):
            raise UsageError("`inputs` go with `paths`, which name the change.")
        elif change.git is None and not (change.paths or change.text_only):
            change = dataclasses.replace(change, git="HEAD")
        if change.text_only and not (change.statement or change.assertions):
            raise UsageError("An answer that is text alone needs a `statement` or `assertions`.")
        self.latest = self._start(change.case, change)
        return self.latest

    async def follow(self, case: str) -> Submission | None:
        """The submission that will bring this case's next verdict. One that an earlier server left is picked up."""
        file, awaited = await self.read(case)
        if submission := self._submission_of(file.id):
            return submission
        return self._start(file.id, None) if any(who.state != "submitter" for who in awaited) else None

    async def cancel(self, case: str, reason: str | None) -> CaseFile:
        async with self._writing():
            return await self._session.cancel(case, reason)

    def _submission_of(self, case: str) -> Submission | None:
        return next((submission for submission in self._under_way if submission.case == case), None)

    def _start(self, case: str | None, change: Change | None) -> Submission:
        if len(self._under_way) >= UNDER_WAY_MAX:
            raise UsageError(f"{UNDER_WAY_MAX} changes are being judged already. Wait for one of them.")
        submission = Submission(case, keyed=change is not None and change.key is not None)
        submission.task = asyncio.create_task(self._run(submission, change))
        # Its error is for a caller, and there may be none left.
        submission.task.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._under_way.add(submission)
        return submission

    async def _run(self, submission: Submission, change: Change | None) -> None:
        session = self._session
        try:
            async with self._writing():
                await self._check_gate()
                order, trees = await asyncio.to_thread(self._gather, submission, change)
                submission.case = await session.submit(order, trees)
                submission.on_record = True
                await session.settle(submission.case)
        finally:
            self._under_way.discard(submission)

    @asynccontextmanager
    async def _writing(self) -> AsyncIterator[None]:
        """The last writer to finish leaves an embedded board to the other processes."""
        async with self._turn:
            self._writers += 1
        try:
            yield
        finally:
            async with self._turn:
                self._writers -= 1
                if not self._writers:
                    await self._session.leave()

    def _gather(self, submission: Submission, change: Change | None) -> tuple[Order, Trees]:
        _notes.set(submission.notes)
        order, workspace = Order(policy=self._policy, case=submission.case), self.workspace
        if change:
            order = order._replace(
                goal=change.goal,
                statement=change.statement,
                assertions=change.assertions,
                rebuts=change.rebuts,
                key=change.key,
                priority=change.priority,
            )
        if change and change.git is not None:
            order = order._replace(git=change.git, repo=workspace.repository(), untracked=True)
        elif change:
            inputs, candidate = workspace.files(change.inputs) or None, workspace.files(change.paths)
            if not (candidate or change.text_only):
                raise UsageError("`paths` hold no file, so there is nothing to gate.")
            order = order._replace(inputs=inputs, candidate=candidate)
        return order, read_trees(order, self._session.config)

    async def _check_gate(self) -> None:
        """On an embedded board, a run applies the config and loads its code. A submitter may choose neither."""
        if self._session.config.address:
            return
        now = await asyncio.to_thread(self._fingerprints)
        if edited := [
            path for path in now.keys() | self._judges.keys() if now.get(path) != self._judges.get(path)
        ]:
            raise ConfigError(
                f"{min(edited)} is part of the gate, and has changed since this server started. "
                "Undo that edit. If a person wants it, they can restart the server."
            )
        if changes := (await self._session.apply(dry_run=True, prune=True))[1]:
            raise ConfigError(
                f"The config differs from the board's charter ({changes[0]}), and this server does not apply "
                "it. A person can, with `blackboard apply --prune`, and then restart the server."
            )

    def _fingerprints(self) -> dict[Path, str]:
        config = self._session.config
        assert config.folder is not None
        named = [path for each in config.agents.values() for path in (*each.code_paths, *each.setting_paths)]
        digests = {}
        for path in {config.folder / name for name in (CONFIG_FILE, *named)}:
            with suppress(OSError, ValueError):  # a setting that is no path
                if path.is_file():
                    digests[path] = Blob.of(path).ref.sha256
        return digests


def _next_round(change: Change, file: CaseFile) -> Change:
    """With nothing named, the same files as last time, as they are now."""
    change = dataclasses.replace(change, case=file.id)
    if file.claim is None:
        return change
    claim = file.claim.body
    if change.rebuts:  # what it said last time stands, unless it says otherwise
        asserted = [Assertion(each.text, each.cites) for each in assertions_of(file)]
        change = dataclasses.replace(
            change, statement=change.statement or claim.statement, assertions=change.assertions or asserted
        )
    if change.git is not None or change.paths or change.text_only:
        return change
    if claim.commits:
        return dataclasses.replace(change, git=claim.commits.base)
    return dataclasses.replace(change, paths=[each.path for each in claim.files], text_only=not claim.files)
