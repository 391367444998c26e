"""The command group, and the one place where errors are printed.

`--help` loads every command's module, so a command imports what it needs when it runs.
"""

import io
import os
import sys
from pathlib import Path

import click

from blackboard._records.errors import BlackboardError, LedgerError, UnreachableError

from . import (
    answer,
    cases,
    erase,
    fleet,
    hooks,
    insight,
    integrations,
    ledger,
    proofs,
    setup,
    snapshot,
    witnesses,
)
from .common import INTERRUPTED, Options, folder_type
from .terminal import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("-C", "folder", type=folder_type, default=".", metavar="DIR", help="The board's folder.")
@click.option("-v", "--verbose", is_flag=True, help="Log every record.")
@click.version_option(package_name="blackboard-bus", prog_name="blackboard")
@click.pass_context
def cli(context: click.Context, folder: Path, verbose: bool) -> None:
    """An evidence bus for agents: an objection blocks only if it cites evidence that can be checked.

    Start with `blackboard init`, then `blackboard run GOAL`.
    """
    context.obj = Options(folder, verbose)


for module in (
    setup,
    cases,
    answer,
    erase,
    ledger,
    proofs,
    witnesses,
    insight,
    fleet,
    snapshot,
    integrations,
    hooks,
):
    for command in module.COMMANDS:
        cli.add_command(command)


def _status_of(error: BlackboardError) -> int:
    if isinstance(error, LedgerError):
        return 1
    return 5 if isinstance(error, UnreachableError) else 2


def main() -> None:
    # A stream that the caller has closed must not change the exit status.
    sys.stdout, sys.stderr = (s or Path(os.devnull).open("w") for s in (sys.stdout, sys.stderr))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if os.environ.get("_BLACKBOARD_COMPLETE"):
        from .completion import add_completions

        add_completions(cli)
    try:
        status = cli.main(prog_name="blackboard", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and error.option_name in ("-C", "-v"):
            error = click.UsageError(f"{error.option_name} goes before the command.", error.ctx)
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    except BlackboardError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        status = _status_of(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except OSError as error:
        print(
            f"error: {printable(str(error))}. Check the path, its permissions and the free space.",
            file=sys.stderr,
        )
        status = 2
    sys.exit(status or 0)
