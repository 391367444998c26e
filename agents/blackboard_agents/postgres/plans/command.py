"""Applies migrations with the team's own command, such as Django's or Alembic's, in the sandbox.

The sandbox has no network. The one database that the command can reach is the clone, through the relay.
An exit status of 0 does not show that a migration ran. Its version in the runner's history table does.
"""

import asyncio
import re
import shutil
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from blackboard import ConfigError, Work

from ..._command.sandbox import Sandbox, SandboxError, find_bubblewrap
from ..._command.settings import Settings as CommandSettings
from ..._command.staging import Kept, Stage, Stager
from ..._command.trees import Trees
from ..catalog import Connection
from ..files import is_migration_in_code, is_migration_in_sql
from ..history import HISTORY_COLUMNS
from ..runner import Run
from ..scratch import Clone, connect
from ..script import Script, decode
from ..session import end_sessions
from ..settings import Settings
from .base import Plan
from .relay import Relay, Sent

_ENVIRONMENT = {
    "DATABASE_URL": "postgresql://gate:gate@127.0.0.1:5432/gate",
    **dict.fromkeys(("PGUSER", "PGPASSWORD", "PGDATABASE"), "gate"),
    "PGHOST": "127.0.0.1",
    "PGPORT": "5432",
    "PGSSLMODE": "disable",
}
_OUTPUT_CHARS_MAX = 3000
_TIDYING_STEPS_MAX = 10
_POLL_SECONDS = 0.05
_HANDOVER_SECONDS = 10
_WRITTEN = re.compile(rb'(?:insert\s+into|update)\s+(?:"?\w+"?\.)?"?(\w+)', re.IGNORECASE)
_HISTORY_NAME = re.compile(r"migration|version|changelog|history|sequelizemeta", re.IGNORECASE)
_REVISION = re.compile(rb"""^revision\b[^\n=]*=\s*["']([^"'\n]+)""", re.MULTILINE)
# The queries with which a framework inspects the server and its own history. They are left out of the report.
_INTROSPECTION = re.compile(
    rb"show |select\s+(pg_catalog\.)?(version|current_schema|set_config)\("
    rb'|select\s.*?\bfrom\s+"?(pg_|information_schema|%s)' % "|".join(HISTORY_COLUMNS).encode(),
    re.IGNORECASE | re.DOTALL,
)
_PREAMBLE = ("set ", "begin ", "start ", "lock ", "select ")
_CHANGES = ("CREATE", "ALTER", "DROP", "INSERT", "UPDATE", "DELETE")


class CommandPlan(Plan):
    def __init__(self, work: Work, settings: Settings, stop: threading.Event) -> None:
        super().__init__(work, settings, stop)
        change = self._change
        self._applied = [path for path in change.base if self._is_migration(path, in_base=True)]
        self._new = [path for path in change.changed if path not in change.base and self._is_migration(path)]
        touched = {*change.changed, *change.deleted}
        self.stops += change.edits([path for path in self._applied if path in touched])

    def _is_migration(self, path: str, *, in_base: bool = False) -> bool:
        change = self._change
        if is_migration_in_code(path, change.base if in_base else change.tree):
            return not change.rules_out(path)
        return is_migration_in_sql(path) and change.names(path)

    def _catch_up(self, clone: Clone) -> tuple[list[str], str]:
        if not (self._applied and self._new):
            return [], ""
        with connect(clone.owner_url) as observer:
            run, sent = self._run(clone, observer, base_only=True)
        wrote = any(each.step.reply.tag.startswith(_CHANGES) for each in sent)
        absent = set(self._not_applied(self._applied, sent))
        pending = [path for path in self._applied if path not in absent]
        return pending or ["its start-up statements"] * wrote, run.fault

    def _up(self, clone: Clone, observer: Connection) -> Run:
        if not self._new:
            return Run()
        run, sent = self._run(clone, observer, base_only=False)
        if not run.fault:
            run.stops += [
                f"NOT RUN: the command ended well, but recorded no migration {path}. Is it where the runner "
                f'looks? If it is none of this database\'s, add "!{path}" to `files`.'
                for path in self._not_applied(self._new, sent)
            ]
        return run

    def _not_applied(self, paths: Sequence[str], sent: Sequence[Sent]) -> Iterator[str]:
        """Each record stands for one file, since two of Django's apps may each have a 0001_initial."""
        records = list(filter(None, map(_history_record, sent)))
        texts = {_squeezed(each.step.statement.sql) for each in sent}
        for path in paths:
            content = self._change.tree.get(path) or self._change.base.get(path, b"")
            named = re.compile(rb"(?<![\w.])(%s)(?!\w)" % b"|".join(map(re.escape, _names(path, content))))
            if record := next(filter(named.search, records), None):
                records.remove(record)
            elif not (path.endswith(".sql") and _first_change(content) in texts):
                yield path

    def _run(self, clone: Clone, observer: Connection, *, base_only: bool) -> tuple[Run, list[Sent]]:
        relay = Relay(clone, observer, self._settings.statement_seconds)
        try:
            problem, output = asyncio.run(self._supervise(relay, base_only=base_only))
        finally:
            end_sessions(observer, relay.pids)
        steps = [each.step for each in relay.sent]
        run = Run(
            [step for step in steps if step.reply.error or not _INTROSPECTION.match(step.statement.sql)],
            bookkeeping=frozenset(HISTORY_COLUMNS),
        )
        if problem:
            # The command may have lived through earlier errors. After the last, it only tidies up.
            refused = (
                step
                for step in reversed(steps[-_TIDYING_STEPS_MAX:])
                if step.reply.sqlstate not in ("", "25P02")
            )
            last = relay.timed_out or next(refused, None)
            if last:
                run.fail_at(last)
            text = decode(self.secrets.blank(output)).strip()
            tail = text if len(text) <= _OUTPUT_CHARS_MAX else f"[...] {text[-_OUTPUT_CHARS_MAX:]}"
            run.fault = "\n".join(filter(None, [run.fault, f"THE COMMAND {problem}.", tail]))
            if relay.breach:
                run.excuse("the gate follows no command that far.")
        return run, relay.sent

    async def _supervise(self, relay: Relay, *, base_only: bool) -> tuple[str, bytes]:
        """What went wrong with the command, if anything did, and its output."""
        try:
            bubblewrap = await find_bubblewrap()
        except SandboxError as error:
            raise ConfigError(
                f"`run` needs the sandbox, which keeps it from real databases, but {error}."
            ) from None
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="blackboard-migrate-")))
            handover = stack.enter_context(_open_handover(scratch / "port"))
            settings, trees = self._command_settings(scratch / "port"), Trees(self._work)
            stager = Stager(self._work, settings, trees, sandboxed=True)
            if not base_only and (shadow := stager.shadow(Kept())):
                return f"was {shadow}", b""
            stage = stager.stage(trees.base if base_only else trees.candidate, Kept(), scratch)
            sandbox = Sandbox(
                bubblewrap, _listening(stage, scratch / "port"), settings.limits, stack, network=False
            )
            running = asyncio.create_task(sandbox.run())
            relaying = asyncio.create_task(_relay(handover, relay))
            while not (running.done() or relaying.done() or self._stop.is_set()):
                await asyncio.wait([running, relaying], timeout=_POLL_SECONDS, return_when="FIRST_COMPLETED")
            status = None
            for task in (running, relaying):
                task.cancel()
            with suppress(asyncio.CancelledError):
                status = await running
            with suppress(asyncio.CancelledError):
                await relaying
            if problem := relay.breach or sandbox.breach or (sandbox.flooded and "wrote too much output"):
                return problem, sandbox.output
            if status and not relay.serving:
                raise ConfigError(f"The command did not start: {decode(sandbox.output).strip()}. Mend `run`.")
            if status is None:
                return "ran out of time, and was killed", sandbox.output
            return f"ended with exit status {status}" if status else "", sandbox.output

    def _command_settings(self, handover: Path) -> CommandSettings:
        given = self._settings
        assert given.run is not None
        return CommandSettings(
            given.run,
            cwd=given.cwd,
            venv=given.venv,
            env=_ENVIRONMENT | given.env,
            pass_env=tuple(given.pass_env),
            mounts=(*given.mounts, str(handover)),
        )


def _listening(stage: Stage, handover: Path) -> Stage:
    python = Path(sys.executable).resolve()
    script = [str(python), "-I", "-S", str(handover / "listen.py"), str(handover / "socket")]
    return replace(stage, arguments=[*script, *stage.arguments])


def _open_handover(folder: Path) -> socket.socket:
    """The sandbox may run as another user. The folder above keeps out everyone else."""
    folder.mkdir()
    shutil.copyfile(Path(__file__).with_name("_listen.py"), folder / "listen.py")
    handover = socket.create_server(str(folder / "socket"), family=socket.AF_UNIX)
    handover.setblocking(False)
    for path in (folder, *folder.iterdir()):
        path.chmod(0o777 if path.is_socket() else 0o755)
    return handover


async def _relay(handover: socket.socket, relay: Relay) -> None:
    """The first to connect is our own script, since the command starts only after it."""
    with (await asyncio.get_running_loop().sock_accept(handover))[0] as caller:
        caller.settimeout(_HANDOVER_SECONDS)
        _, [descriptor], _, _ = socket.recv_fds(caller, 1, 1)
    with socket.socket(fileno=descriptor) as listener:
        await relay.serve(listener)


def _history_record(sent: Sent) -> bytes | None:
    """What it writes to a history table. Alembic's WHERE names the version before."""
    sql = sent.step.statement.sql.lstrip()
    found = _WRITTEN.match(sql)
    if not found or sent.step.reply.error or not _HISTORY_NAME.search(decode(found[1])):
        return None
    return re.split(rb"(?i)\swhere\s", sql)[0] + b" " + sent.values


def _first_change(sql: bytes) -> bytes | None:
    """The first statement that another file is unlikely to share."""
    telling = (each for each in iter(Script(sql).next, None) if not each.opening.startswith(_PREAMBLE))
    return next((_squeezed(each.sql) for each in telling), None)


def _names(path: str, content: bytes) -> Iterator[bytes]:
    """What a runner may call this migration: Alembic's revision, or its file's or folder's name, or their number."""
    yield from _REVISION.findall(content)
    file = PurePosixPath(path)
    name = (file.parent.name if file.stem in ("migration", "up") else file.stem).encode()
    yield name
    yield from re.findall(rb"^[0-9]{3,}", name)


def _squeezed(sql: bytes) -> bytes:
    return b"".join(sql.split()).rstrip(b";")
