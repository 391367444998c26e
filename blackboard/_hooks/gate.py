"""What a hook does when a session starts, and when its agent tries to stop.

The start pins the base and the gate, so a commit hides nothing, and an edit to the gate is seen before any of its
code is loaded. Each stop is a case of one round. The hook counts the rounds itself, because some never reach the
board, and some hosts have no limit of their own.
"""

from __future__ import annotations

import asyncio
import hashlib
import os
import secrets
import shlex
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blackboard._api.answers import clean, clip
from blackboard._cases.brief import handoff_of, remedy_of
from blackboard._cases.wording import explained, plural, short
from blackboard._config.config import CONFIG_FILE
from blackboard._files import git_snapshot
from blackboard._files.git import Change, compare
from blackboard._files.git_snapshot import Snapshot, UnfitChangeError
from blackboard._files.repository import NoRepositoryError, Repository
from blackboard._files.trees import some_of
from blackboard._records.bodies import Commits
from blackboard._records.errors import RefusedError, UsageError

from .hosts import GIT, Answer, Event
from .state import (
    Gate,
    Installation,
    Pin,
    Progress,
    State,
    Verified,
    base_without_pin,
    fingerprint,
    gate_on_disk,
)

if TYPE_CHECKING:  # a stop with nothing to gate does not wait for the referee to be imported
    from blackboard._board.session import Session
    from blackboard._cases.case import CaseFile

# Claude Code moves a text of more than 10,000 characters to a file.
FEEDBACK_BYTES_MAX = 8500
_CAUSE_BYTES_MAX = 1000


@dataclass(frozen=True)
class Call:
    host: str
    event: Event
    folder: Path  # the board's, as it was given with -C
    policy: str | None
    seconds: float
    in_session: Callable[[Path, Callable[[Session], Coroutine[Any, Any, Any]]], Any]


def answer(call: Call) -> Answer:
    if call.event.kind == "abort":
        return Answer("clear")
    hook = _find_project(call)
    if call.event.kind == "stop":
        return hook.stop()
    hook.start()
    return Answer("clear")


def not_verified(why: str) -> Answer:
    return Answer("open", f"Blackboard: the work is not verified. {why}")


def _find_project(call: Call) -> Hook:
    """The agent may have gone into a submodule, a worktree or another repository."""
    hooks = [Hook(call, repository) for repository in _repositories(call.event.folders)]
    if not hooks:
        raise UsageError(f"{call.event.folders[0].absolute()} is not in a git repository.")
    first = next((hook for hook in hooks if hook.has_gate), hooks[0])
    pinned = next((hook for hook in hooks if hook.pin), first)
    return first if pinned is first or first.repository.common_dir == pinned.repository.common_dir else pinned


def _repositories(folders: list[Path]) -> Iterator[Repository]:
    seen: set[Path] = set()
    for folder in dict.fromkeys(each.resolve() for each in folders):
        with suppress(UsageError if seen else NoRepositoryError):
            while (repository := Repository.find(folder)).top not in seen:
                seen.add(repository.top)
                yield repository
                folder = repository.top.parent


class Hook:
    def __init__(self, call: Call, repository: Repository) -> None:
        self.call, self.repository = call, repository
        self.state = State(repository.git_dir)
        self.pin = None if call.host == GIT else self.state.get(Pin, call.event.session)
        own = self.state.get(Installation)
        self.installation = own or State(repository.common_dir).get(Installation)
        named = Path(self.installation.board) if self.installation and call.folder == Path() else call.folder
        self.board = (repository.top / named).resolve()
        # Where the board's folder is in the tree, if it is.
        self.place = (
            self.board.relative_to(repository.top) if self.board.is_relative_to(repository.top) else None
        )
        if self.installation and not own and self.place is not None:
            self._share_board(repository.common_dir.parent / self.place)

    def _share_board(self, main: Path) -> None:
        """A linked worktree has no virtualenv and no ledger. The main one's board judges, if its gate is the same."""
        files = self._gate_in(main).files
        if files[CONFIG_FILE] and all(
            fingerprint(self.board / name) in (None, files[name]) for name in files
        ):
            self.board = main

    @property
    def has_gate(self) -> bool:
        return bool(self.pin or self.installation) or (self.board / CONFIG_FILE).is_file()

    def start(self) -> None:
        event = self.call.event
        self.state.forget_old_sessions()
        if self.pin and (event.session or event.kind == "resume"):
            pin: Pin | None = self.pin
        elif event.kind == "resume":
            pin = self.state.latest_pin()  # the host has given the session a new ID
        else:
            pin = Pin(
                self.repository.commit("HEAD"), "pinned when the session started", self._gate_in(self.board)
            )
            pin.session = secrets.token_hex(6)
            with suppress(UsageError):  # the stop says why
                pin.files_at_start = self._snapshot().identity
        if pin:
            self.state.put(pin, event.session)

    def stop(self) -> Answer:
        host, session = self.call.host, self.call.event.session
        if host == GIT:
            pin = Pin(self.repository.commit("HEAD"), "HEAD")
        else:
            pin = self.pin or base_without_pin(self.repository, self.installation)
        progress = self.state.get(Progress, host, session) or Progress()
        now = Progress()
        found = self._judge(pin, progress, now)
        against = f"The base is {short(pin.base) if pin.base else 'empty'}: {pin.why}."
        if found.kind == "fails" and host != GIT:
            rounds = progress.rounds + 1
            most = (pin.gate or self._gate_in(self.board)).max_rounds
            if rounds < most:
                self.state.put(pin, session)  # or a push could move a base that was not pinned
                self.state.put(Progress(rounds), host, session)
                head = (
                    f"Blackboard sends this work back (round {rounds} of {most}). Mend it, then stop again."
                )
                return Answer("fails", f"{head} {against}\n\n{found.text}")
            found = not_verified(f"It still fails after {plural(rounds, 'round')}. {against}\n\n{found.text}")
        elif found.kind == "fails":
            return Answer("fails", f"Blackboard stops this commit.\n\n{found.text}")
        elif found.text and found.text != progress.text:
            found = found._replace(text=f"{found.text}\n{against}")
        if found.kind == "clear" and pin.gate is None and host != GIT:
            self.state.drop(Pin, session)
        now.is_clear, now.text = found.kind == "clear", found.text
        if now != progress:
            self.state.put(now, host, session)
        return found

    def _judge(self, pin: Pin, last: Progress, now: Progress) -> Answer:
        """Notes in `now` which files it judged, and in which case."""
        try:
            after = self._snapshot()
            if after.identity == pin.files_at_start:
                return Answer("clear")
            if pin.base and after.identity == self.repository.ask("rev-parse", f"{pin.base}^{{tree}}"):
                return _unchanged(pin)
            gate = self._gate_in(self.board)
            now.files = hashlib.sha256(repr((pin.base, after.identity, gate.files)).encode()).hexdigest()
            if now.files == last.files and (again := self._as_before(last)):
                now.case = last.case
                return again
            if edited := self._edited(gate, pin):
                return Answer("fails", _gate_was_edited([str(self.board / name) for name in edited]))
            if not gate.files[CONFIG_FILE]:
                return Answer("clear", not_verified(f"There is no {self.board / CONFIG_FILE}.").text)
            file = self.call.in_session(self.board, lambda session: self._run(session, pin, gate, after))
        except UnfitChangeError as error:
            return Answer("fails", str(error))
        except RefusedError as error:
            if error.reason != "malformed":
                raise
            return Answer("fails", str(error))
        if file is None:
            return _unchanged(pin)
        now.case = file.id
        assert file.standing is not None
        if file.standing.outcome == "verified":
            self._note_verified(after, gate)
        return self._answer_for(file)

    def _snapshot(self) -> Snapshot:
        if self.call.host == GIT:
            return git_snapshot.staged(self.repository)
        return git_snapshot.working_tree(self.repository, untracked=True)

    def _gate_in(self, board: Path) -> Gate:
        return gate_on_disk(board, self.repository.top, self.call.policy)

    def _as_before(self, last: Progress) -> Answer | None:
        """A person may have decided or retried meanwhile. A commit that was stopped is tried again."""
        if last.is_clear:
            return Answer("clear", last.text)
        if case := last.case:
            with suppress(RefusedError):  # the ledger is a new one
                file, _ = self.call.in_session(self.board, lambda session: session.case(case))
                if file.standing and file.standing.outcome in ("approved", "verified"):
                    return self._answer_for(file)
        return None if self.call.host == GIT else Answer("open", last.text)

    def _edited(self, gate: Gate, pin: Pin) -> list[str]:
        """With no pin, each of the gate's files must be as it was at the install, or as the base has it."""
        known = pin.gate or (self.installation and self.installation.gate)
        if known is None and self.place is None:
            return []
        files = known.files if known else {}
        names = files.keys() if pin.gate else files.keys() | gate.files.keys()
        differing = (name for name in names if fingerprint(self.board / name) != files.get(name))
        return [name for name in differing if pin.gate or not self._is_as_in(pin.base, name)]

    def _is_as_in(self, base: str | None, name: str) -> bool:
        if base is None or (path := self._in_tree(name)) is None:
            return False
        ask = self.repository.ask
        on_disk = ask("hash-object", f"--path={path}", "--", str(self.board / name))
        return on_disk == ask("rev-parse", "--verify", "--quiet", f"{base}:{path}")

    def _in_tree(self, name: str) -> str | None:
        return None if self.place is None else Path(os.path.normpath(self.place / name)).as_posix()

    async def _run(self, session: Session, pin: Pin, gate: Gate, after: Snapshot) -> CaseFile | None:
        from blackboard._board.orders import Order, digests_file, trees_of

        commits = Commits(pin.base) if pin.base else None
        change = compare(self.repository, commits, after, digests_file=digests_file(session.config))
        # Neither the gate nor the hook need be committed yet. As they were pinned, they are no part of the change.
        known = pin.gate or (self.installation.gate if self.installation else None)
        settings = _as_fingerprinted(change, known.settings if known else {})
        change.candidate.files = [file for file in change.candidate.files if file.path not in settings]
        accepted = _as_fingerprinted(change, {self._in_tree(name): mark for name, mark in gate.files.items()})
        trees = trees_of(change, session.config, accepted)
        if not change.candidate.files:
            return None
        goal = "Commit what is staged" if self.call.host == GIT else f"End a turn in {self.call.host}"
        # By this label, `command` holds a stop to the tests that failed at the session's earlier ones.
        name = pin.session or hashlib.sha256(repr(self.call.event.session).encode()).hexdigest()[:12]
        order = Order(
            goal, self.call.policy, {} if self.call.host == GIT else {"hook-session": name}, once=True
        )
        try:
            async with asyncio.timeout(self.call.seconds):
                return await session.settle(await session.submit(order, trees))
        except TimeoutError:
            raise UsageError(
                f"The checks did not end within {self.call.seconds:g} s. "
                f"Allow more with `blackboard hook install {self.call.host} --timeout SECONDS`."
            ) from None

    def _answer_for(self, file: CaseFile) -> Answer:
        verdict, case = file.standing, short(file.id)
        assert verdict is not None
        program = (
            "blackboard" if self.board == Path.cwd() else f"blackboard -C {shlex.quote(str(self.board))}"
        )
        if verdict.outcome in ("verified", "approved"):
            return Answer("clear", f"Blackboard: {verdict.outcome}, in case {case}.")
        if verdict.outcome == "unchecked":
            return Answer("clear", not_verified(f"In case {case}, {explained(verdict)}.").text)
        if feedback := file.feedback:
            whole = f"`{program} show {case} --full` has the whole case."
            return Answer("fails", f"{clip(clean(feedback), FEEDBACK_BYTES_MAX)}\n\n{whole}")
        handoff = handoff_of(file)
        causes = [
            clip(point.text, _CAUSE_BYTES_MAX) for point in (handoff.points if handoff else ()) if point.cause
        ]
        lines = [f"A person must look: {explained(verdict)}.", *causes[:3]]
        if remedy := remedy_of(file, program):
            repin = (
                f"run `{program} hook install git` again" if self.call.host == GIT else "start a new session"
            )
            lines += [remedy, f"If you change the gate, also {repin}."]
        decide = f"`{program} decide {case} --approve --reason TEXT`"
        return not_verified("\n".join([*lines, f"To decide, see `{program} show {case}`, then {decide}."]))

    def _note_verified(self, after: Snapshot, gate: Gate) -> None:
        """Only if HEAD has just the files that were verified."""
        if self.call.host != GIT and (head := self.repository.commit("HEAD")):
            differing = after.repository.rows("diff-tree", "-r", "--name-only", "-z", head, after.tree)
            if {*gate.settings, *map(self._in_tree, gate.files)}.issuperset(differing):
                self.state.put(Verified(head))


def _unchanged(pin: Pin) -> Answer:
    """Without a pin, the base is a guess, which the user should see."""
    return Answer("clear", "" if pin.gate or pin.why == "HEAD" else "Blackboard: nothing changed.")


def _gate_was_edited(paths: list[str]) -> str:
    return f"The gate was edited, so nothing was checked. Put these back as they were: {some_of(paths)}"


def _as_fingerprinted(change: Change, marks: dict[Any, str | None]) -> set[str]:
    blobs = {blob.ref: blob for blob in change.candidate.blobs}
    return {
        file.path
        for file in change.candidate.files
        if file.path in marks and file.blob and fingerprint(blobs[file.blob].open()) == marks[file.path]
    }
