"""The gate as a hook: `hook install`, `hook uninstall` and `hook run`."""

import shlex
import sys
from pathlib import Path

import click

from blackboard._hooks.hosts import GIT, HOSTS, TIMEOUT_SECONDS, Answer, Event, read_event
from blackboard._records.errors import BlackboardError

from .common import Options, chosen_policy, policy_option, print_json, repo_option, reserve_stdout
from .terminal import printable, say

# Of the host's time-out, the part that the checks may take. The rest is for reading the change, and answering.
_SHARE_OF_TIMEOUT = 0.9

_host_argument = click.argument("host", type=click.Choice([*HOSTS, GIT]), metavar="HOST")
_timeout_option = click.option(
    "--timeout",
    type=click.IntRange(1, 86_400),
    default=TIMEOUT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long the host waits for the hook.",
)


@click.group()
def hook() -> None:
    """Gate a coding agent's work when it tries to stop, or each commit.

    HOST is claude-code, codex, gemini, copilot, cursor or git.
    """


@hook.command()
@_host_argument
@repo_option
@policy_option
@_timeout_option
@click.option(
    "--program", metavar="COMMAND", help="How the hook starts Blackboard. [default: by its full path]"
)
@click.pass_obj
def install(
    options: Options, host: str, repo: Path | None, policy: str | None, timeout: int, program: str | None
) -> None:
    """Add the hook to this repository's settings for HOST. Its other settings are kept."""
    from blackboard._files.git import repository_for
    from blackboard._files.repository import Repository
    from blackboard._hooks import install as installing

    options.show_logs("warning")
    config = options.config()
    assert config.folder is not None
    if not config.address:
        chosen_policy(config, policy)
    top = repository_for(repo, config.folder)
    board = config.folder.relative_to(top) if config.folder.is_relative_to(top) else config.folder
    words = [
        *(["-C", str(board)] if board != Path() else []),
        *("hook", "run", host),
        *(["--policy", policy] if policy else []),
        *(["--timeout", str(timeout)] if timeout != TIMEOUT_SECONDS else []),
    ]
    # Without -P, a file in the repository could take the place of a module.
    command = f"{program or shlex.join([sys.executable, '-P', '-m', 'blackboard'])} {shlex.join(words)}"
    path = installing.install(Repository.find(top), host, board, policy, command, timeout)
    say(
        f"Installed the hook in {path}. {HOSTS[host].after_install if host in HOSTS else 'It gates each commit.'}",
        f"To undo it: {options.program} hook uninstall {host}",
    )


@hook.command()
@_host_argument
@repo_option
@click.pass_obj
def uninstall(options: Options, host: str, repo: Path | None) -> None:
    """Take the hook out of this repository's settings for HOST."""
    from blackboard._files.git import repository_for
    from blackboard._files.repository import Repository
    from blackboard._hooks import install as installing

    path = installing.uninstall(Repository.find(repository_for(repo, options.folder)), host)
    say(f"Removed the hook from {path}." if path else f"The hook is not installed for {host}.")


@hook.command()
@_host_argument
@policy_option
@_timeout_option
@click.pass_obj
def run(options: Options, host: str, policy: str | None, timeout: int) -> int:
    """Answer the event that HOST sends on stdin. -C starts at the top of the repository.

    For a coding agent, the exit status is always 0, and the answer is JSON. For git, 1 stops the commit.
    """
    from blackboard._hooks.gate import Call, answer, not_verified

    options.show_logs("warning")
    has_event = host != GIT and sys.stdin and not sys.stdin.isatty()
    event = read_event(sys.stdin.buffer.read()) if has_event else Event("stop", "", [Path()])
    call = Call(
        host,
        event._replace(folders=[*event.folders, options.folder]),
        options.folder,
        policy,
        timeout * _SHARE_OF_TIMEOUT,
        lambda board, work: options._replace(folder=board).in_session(work, needs_config=True),
    )
    with reserve_stdout() as stdout:
        try:
            found = answer(call)
        except (BlackboardError, OSError) as error:
            # Its usual exit status, 2, would send the agent back for ever.
            found = not_verified(f"The gate could not run. {error}")
        lines = [printable(line) for line in found.text.replace("\r\n", "\n").split("\n")]
        if host != GIT:
            print_json(HOSTS[host].reply(Answer(found.kind, "\n".join(lines))), stdout)
    if found.text:
        say(*lines, stream=sys.stderr)
    if host == GIT and found.kind != "clear":
        say("To commit without the gate: git commit --no-verify", stream=sys.stderr)
        return 1
    return 0


COMMANDS = (hook,)
