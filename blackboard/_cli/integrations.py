"""The commands that start the other faces: `ui`, `mcp` and `notify`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blackboard._records import limits
from blackboard._records.errors import UsageError

from .common import Options, chosen_policy, on_signal, path_type, policy_option, print_json

if TYPE_CHECKING:
    from blackboard._board.session import Session
    from blackboard._cases.case import CaseFile


_EXTRA = ("jinja2", "markupsafe", "starlette", "uvicorn")


def _missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(
        f'{what} needs the extra `{extra}`. In a clone of Blackboard, run: pip install ".[{extra}]". '
        f'With no clone, give its git URL: pip install "blackboard-bus[{extra}] @ git+URL"'
    )


@click.command()
@click.argument("export", metavar="[EXPORT]", type=path_type, required=False)
@click.option(
    "--http",
    "listen",
    default="127.0.0.1:8470",
    show_default=True,
    metavar="[HOST:]PORT",
    help="Port 0 is any.",
)
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Also answer to this host name.")
@click.option("--trust", metavar="BOARD_ID", help="The board that EXPORT must be the log of.")
@click.pass_obj
def ui(options: Options, export: Path | None, listen: str, hosts: Sequence[str], trust: str | None) -> None:
    """Serve the web console for this board, or for the export in the folder EXPORT.

    Open the link that it prints, which holds a new token. BLACKBOARD_UI_TOKEN sets a lasting one.
    """
    import asyncio

    if trust is not None and export is None:
        raise click.UsageError("--trust goes with an export. To pin a board, set board.id in its config.")
    try:
        from blackboard._web.server import Listener
        from blackboard._web.source import BoardSource, Source, export_source
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA:
            raise
        raise _missing_extra("The console", "ui") from None

    async def serve(source: Source) -> None:
        async with source:
            stopping = asyncio.Event()
            on_signal(stopping.set, "SIGTERM", "SIGINT")
            await listener.serve(source, stopping, lambda: click.echo(f"The console is at {listener.link}"))

    options.show_logs("warning")
    with closing(Listener(listen, hosts)) as listener:
        if export:
            click.echo("Checking the export by replay.", err=True)
        asyncio.run(
            serve(
                export_source(export, trust) if export else BoardSource(lambda: options.config(optional=True))
            )
        )


@click.command()
@click.option(
    "--root", type=path_type, metavar="DIR", help="The one folder that it reads. [default: the board's]"
)
@policy_option
@click.pass_obj
def mcp(options: Options, root: Path | None, policy: str | None) -> None:
    """Serve MCP on stdin and stdout, so that a coding agent can submit its changes."""
    if find_spec("mcp") is None:
        raise _missing_extra("`blackboard mcp`", "mcp")

    from blackboard._mcp.gate import Gate
    from blackboard._mcp.tools import server_for

    async def work(session: Session) -> None:
        config = session.config
        assert config.folder is not None
        chosen = policy
        if not config.address:  # a fleet may be down just now, and has policies that this config does not
            chosen = chosen_policy(config, policy)
            # A new board is made now, from the config that a person started it with.
            await session.connect()
        server = server_for(Gate(session, root or config.folder, chosen))
        if sys.platform != "win32":
            _end_stdin_on_signal()
        await server.run_stdio_async()

    options.in_session(work, needs_config=True)


def _end_stdin_on_signal() -> None:
    """The SDK reads stdin in a thread that can't be cancelled. So stdin is relayed, and a signal ends the relay."""
    import socket
    import threading

    source, (near, far) = os.dup(0), socket.socketpair()
    with far:
        os.dup2(far.fileno(), 0)

    def end() -> None:
        with suppress(OSError):
            near.shutdown(socket.SHUT_WR)

    def relay() -> None:
        with suppress(OSError):
            while data := os.read(source, 65536):
                near.sendall(data)
        end()

    threading.Thread(target=relay, daemon=True).start()
    on_signal(end, "SIGTERM", "SIGINT")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--once", is_flag=True, help="Try each that is owed once, and end. Exit status 1 if any failed."
)
@click.option("--name", metavar="NAME", help="What its progress is kept under. [default: from COMMAND]")
@click.option(
    "--timeout",
    type=click.IntRange(1, 86_400),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="After this, a command is killed and tried again.",
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.pass_obj
def notify(options: Options, once: bool, name: str | None, timeout: int, command: Sequence[str]) -> int:
    """Run a command for each escalation, at least once, with the case as JSON on its stdin.

    A first start covers the cases that still wait for a person, and a restart resumes.
    """
    import asyncio
    import hashlib
    import shutil

    from blackboard._notify.notifier import Notifier, Outbox

    if shutil.which(command[0]) is None:
        raise UsageError(
            f"{command[0]!r} is not a program that can be run. No shell is used: for one, write sh -c '...'."
        )
    if name is None:
        name = hashlib.sha256(b"\0".join(map(os.fsencode, command))).hexdigest()[:16]
    elif not (name.isprintable() and 0 < len(name.encode()) <= limits.NAME_BYTES_MAX):
        raise UsageError(f"--name takes 1 to {limits.NAME_BYTES_MAX} bytes of printable text.")

    async def work(session: Session) -> int:
        config, task = session.config, asyncio.current_task()
        assert config.state_folder and task  # noqa: PT018
        with closing(Outbox(config.state_folder, name)) as outbox:
            await session.connect()
            notifier = Notifier(session, outbox, functools.partial(run_command, command, timeout))

            def on_first_signal() -> None:
                notifier.drain()
                on_signal(task.cancel, "SIGTERM", "SIGINT")

            if not once:
                options.show_logs("info")
                on_signal(on_first_signal, "SIGTERM", "SIGINT")
            return await notifier.run(once=once)

    return 1 if options.in_session(work) and once else 0


async def run_command(
    command: Sequence[str], seconds: float, file: CaseFile, verdict: str | None = None
) -> str | None:
    """Return what went wrong, or None."""
    import asyncio
    import signal
    import tempfile

    from blackboard._cases.brief import escalation_of

    from .report import as_json

    try:
        # A file, not a pipe: the command need not read it, and can't block on it.
        with tempfile.TemporaryFile("w+", encoding="ascii") as case:
            print_json(as_json(file) | {"handoff": escalation_of(file, verdict)}, case)
            case.seek(0)
            process = await asyncio.create_subprocess_exec(*command, stdin=case, start_new_session=True)
    except OSError as error:
        return f"The command can't be started: {error.strerror}."
    try:
        async with asyncio.timeout(seconds):
            status = await process.wait()
    except TimeoutError:
        return f"The command did not end within {seconds:g} s."
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                if sys.platform == "win32":
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if status < 0:
        return f"The command was ended by signal {-status}."
    return f"The command ended with exit status {status}." if status else None


COMMANDS = (ui, mcp, notify)
