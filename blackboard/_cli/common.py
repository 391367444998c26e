"""What the commands share: their options, how they reach the board and are stopped, and how they print JSON."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO, TypeVar

import click

from blackboard._records.errors import UsageError, suggest

if TYPE_CHECKING:
    import asyncio

    from blackboard._board.session import Session
    from blackboard._config.config import Config

T = TypeVar("T")

INTERRUPTED = 130
EXIT_STATUS = {
    "verified": 0,
    "approved": 0,
    "rejected": 1,
    "declined": 1,
    "revise": 1,
    "escalated": 3,
    "unchecked": 4,
}


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # An unset shell variable would otherwise mean the current folder.
        if value == "":
            self.fail("A path can't be empty. For the current folder, write a dot.", param, ctx)
        return super().convert(value, param, ctx)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
policy_option = click.option(
    "--policy", metavar="NAME", help="The policy to judge by. [default: `default`, or the only one]"
)
trust_option = click.option("--trust", metavar="BOARD_ID", help="The board that this must be the log of.")
path_type = _Path(path_type=Path)
folder_type = _Path(path_type=Path, file_okay=False)
repo_option = click.option(
    "--repo", type=path_type, metavar="DIR", help="[default: the board's, or the current one]"
)


def export_options(command: Callable[..., T]) -> Callable[..., T]:
    export = click.option(
        "--export", type=path_type, metavar="DIR", help="Read this export. It needs no board or key."
    )
    return export(trust_option(command))


def git_options(command: Callable[..., T]) -> Callable[..., T]:
    git = click.option(
        "--git", metavar="BASE..HEAD", help="A change in git. BASE alone means the working tree."
    )
    return git(repo_option(command))


def chosen_policy(config: Config, name: str | None) -> str:
    """The policy that --policy means. Raises UsageError if the config lacks it."""
    chosen = name or config.default_policy
    if chosen not in config.policies:
        raise UsageError(f"--policy: there is no policy {chosen!r}. {suggest(chosen, config.policies)}")
    return chosen


class Options(NamedTuple):
    folder: Path
    verbose: bool
    export: Path | None = None  # read in place of the board
    trust: str | None = None

    def reading(self, export: Path | None, trust: str | None) -> Options:
        if trust is not None and export is None:
            raise click.UsageError("--trust goes with --export. To pin a board, set board.id in its config.")
        return self._replace(export=export, trust=trust)

    @property
    def program(self) -> str:
        """How a command for this board starts, in advice that can be pasted."""
        return "blackboard" if self.folder == Path() else f"blackboard -C {shlex.quote(str(self.folder))}"

    def show_logs(self, level: str, *, as_json: bool = False) -> None:
        from .logs import show_logs

        show_logs("debug" if self.verbose else level, as_json=as_json)

    def config(self, *, optional: bool = False) -> Config:
        """With `optional`, a board that was made from code, and so has a ledger but no file, will do."""
        from blackboard._board.embedded import LEDGER_FILE
        from blackboard._config.config import CONFIG_FILE, Config
        from blackboard._config.config_file import load_config
        from blackboard._config.values import Where
        from blackboard._replay.export import LEDGER

        bare = Config(Where(str(self.folder)), "board", self.folder.resolve())
        has_ledger = bare.state_folder and (bare.state_folder / LEDGER_FILE).is_file()
        if optional and has_ledger and not (self.folder / CONFIG_FILE).exists():
            return bare
        if (self.folder / LEDGER).is_file() and not (self.folder / CONFIG_FILE).exists():
            raise UsageError(
                f"{self.folder.absolute()} is an export, not a board. `log`, `show`, `cases`, `stats` and "
                f"`audit` read it with --export {shlex.quote(str(self.folder))}"
            )
        return load_config(self.folder)

    def in_session(
        self, work: Callable[[Session], Coroutine[Any, Any, T]], *, needs_config: bool = False
    ) -> T:
        """Run one command against the board, or the export. SIGTERM cleans up as Ctrl-C does."""
        import asyncio

        from blackboard._board.session import Session

        self.show_logs("warning")
        exported = None
        if self.export:
            with _sigterm_interrupts():  # its check may be long, and fills a scratch folder
                exported = Session.of_export(self.export, self.trust)
        config = exported.config if exported else self.config(optional=not needs_config)

        async def run() -> T:
            task = asyncio.current_task()
            assert task is not None
            on_signal(task.cancel, "SIGTERM")
            async with exported or Session(config) as session:
                return await work(session)

        try:
            return _run(run())
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None

    def as_service(
        self, work: Callable[[Config, asyncio.Event], Coroutine[Any, Any, None]], as_json: bool
    ) -> None:
        """Run until told to stop. The first signal sets the event, and a second one cancels the work."""
        import asyncio

        self.show_logs("info", as_json=as_json)
        config = self.config()

        async def run() -> None:
            stopping = asyncio.Event()
            task = asyncio.create_task(work(config, stopping))
            on_signal(lambda: task.cancel() if stopping.is_set() else stopping.set(), "SIGTERM", "SIGINT")
            with suppress(asyncio.CancelledError):
                await task

        _run(run())


def _run(work: Coroutine[Any, Any, T]) -> T:
    from blackboard._tasks import run_to_end

    try:
        return run_to_end(work)
    except SystemExit as error:  # such as from a signal handler. Its status must not pass for a verdict.
        raise UsageError(
            f"An agent's code called sys.exit({error.code!r:.100}) outside any of its calls. "
            "Remove that, or set isolate = true."
        ) from None


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    import signal

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def on_signal(handler: Callable[[], object], *names: str) -> None:
    import asyncio
    import signal

    for name in names if sys.platform != "win32" else ():
        asyncio.get_running_loop().add_signal_handler(getattr(signal, name), handler)


def reserve_stdout() -> TextIO:
    """Return the only way to stdout. From now on, what agents or their child processes print goes to stderr.

    It is never undone: an agent that timed out may still be printing while the process ends.
    """
    stdout = sys.stdout
    stdout.flush()
    reserved = os.fdopen(os.dup(stdout.fileno()), "w", encoding=stdout.encoding, errors=stdout.errors)
    os.dup2(sys.stderr.fileno(), stdout.fileno())
    sys.stdout = sys.stderr
    return reserved


def print_json(value: object, stream: TextIO | None = None) -> None:
    """One line, in ASCII, so that no control character reaches a terminal."""
    print(json.dumps(value, default=_plain).replace("\x7f", r"\u007f"), file=stream, flush=True)


def _plain(value: Any) -> object:
    """Every field is kept. msgspec would leave out those of a record that have their default."""
    import dataclasses

    import msgspec

    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return msgspec.to_builtins(value)
