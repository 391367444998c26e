"""The `cli` generator: a command-line coding agent works in a checkout, and its diff is the claim."""

import asyncio
import functools
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from blackboard import Draft, Lesson, Work, declare

from ._launch_settings import check_launch, passed_on
from ._lessons import LESSON_CHARS_MAX, upholding
from ._platform import refuse_windows
from ._process import ProcessTree, plain_text
from ._secrets import SECRET_NAME, Secrets
from ._worktree import Worktree

refuse_windows("cli")

STATEMENT_CHARS_MAX = 4000

_ALWAYS_PASSED = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_*", "XDG_*")
_LESSON = re.compile(r"^[ *]*Lesson:[ *]*(\S.*)", re.MULTILINE)
# With processes of its own, it can't read the worker's environment in /proc.
_BUBBLEWRAP = ("--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--cap-drop", "ALL")


class Settings(msgspec.Struct):
    run: Annotated[list[str], msgspec.Meta(min_length=1, max_length=1024)]
    env: dict[str, str] = {}
    pass_env: list[str] = []
    ignore: list[str] = []
    sandbox: Literal["auto", "required", "off"] = "auto"
    reflect: bool = False

    def __post_init__(self) -> None:
        check_launch(self.run, self.env, self.pass_env)


@declare("generator", settings=Settings)
async def cli(work: Work) -> Draft:
    settings = msgspec.convert(work.settings, Settings)
    environment = passed_on([*_ALWAYS_PASSED, *settings.pass_env]) | settings.env
    named = {name: value for name, value in environment.items() if SECRET_NAME.search(name)}
    secrets = Secrets(passed_on(settings.pass_env) | named)
    _program("git", work.folder)
    arguments = [_program(settings.run[0], work.folder), *settings.run[1:]]
    sandbox = await asyncio.to_thread(_sandbox, settings.sandbox, work.folder.resolve())
    tree = await asyncio.to_thread(Worktree, work, settings.ignore)
    setback = _setback(work) if settings.reflect else None
    task = _prompt(work, wants_lesson=setback is not None)
    with tempfile.NamedTemporaryFile(prefix="blackboard-prompt-") as prompt:
        prompt.write(task.encode(errors="replace"))
        prompt.flush()
        # From a file, so that a program that never reads its input can't block us on a pipe.
        with_input = ["/bin/sh", "-c", 'exec "$@" <"$0"', prompt.name]
        process = ProcessTree([*sandbox, *with_input, *arguments], tree.top, environment)
        status = await process.run()
    said = secrets.blank_text(plain_text(process.output)).strip()[-STATEMENT_CHARS_MAX:]
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"ended with exit status {status}"
        raise ChildProcessError(f"{settings.run[0]} {how}.\n{said}")
    files, deleted = await asyncio.to_thread(tree.changes)
    await asyncio.to_thread(_check_for_secrets, files, secrets.sure, work.inputs)
    # Some programs echo their task, and a line of the feedback is no lesson of theirs.
    learnt = [line[1].strip() for line in _LESSON.finditer(said) if line[0].strip() not in task]
    return Draft(
        files,
        deleted=deleted,
        statement=said if files or deleted else f"{said}\n[changed no file]",
        lessons=[Lesson(learnt[-1][:LESSON_CHARS_MAX], setback)] if setback and learnt else [],
    )


def _prompt(work: Work, *, wants_lesson: bool) -> str:
    parts = [work.goal]
    if work.lessons:
        listed = "".join(f"\n- {' '.join(lesson.text.split())}" for lesson in work.lessons)
        parts.append(f"Lessons from earlier attempts, at this task or others:{listed}")
    if work.history and work.history[-1].reason == "polish":
        parts += ["Your last attempt is in the working tree. Polish it by these suggestions:", work.feedback]
    elif work.feedback:
        parts.append(
            "Your last attempt is in the working tree, and was not accepted. "
            f"Revise it. This is what the checks said:\n\n{work.feedback}"
        )
    if wants_lesson:
        parts.append('End your output with one line that starts "Lesson:", and says how to avoid this fault.')
    return "\n\n".join(parts) + "\n"


def _setback(work: Work) -> str | None:
    """The evidence that sent the last candidate back, if any did."""
    # A consulted check may have failed too, but only a required one is in the feedback.
    failed = (each.id for name, each in work.evidence.items() if f"Check {name} failed:" in work.feedback)
    return next(iter([*upholding(work), *failed]), None)


def _program(name: str, folder: Path) -> str:
    """Found before entering the checkout, so that the last candidate can't supply it."""
    found = shutil.which(folder.absolute() / name if os.sep in name else name)
    if found is None:
        where = "an executable file, from the board's folder" if os.sep in name else "on this worker's PATH"
        raise FileNotFoundError(f"The program {name!r} is not {where}. Install it, or mend `run`.")
    return str(Path(found).absolute())


def _sandbox(wanted: str, folder: Path) -> list[str]:
    """A coding agent needs the network and its home. So it keeps the machine, less the board's secrets."""
    bubblewrap = None if wanted == "off" else _bubblewrap()
    if bubblewrap is None:
        if wanted == "required":
            raise OSError('bubblewrap does not work here. Install it, or set sandbox = "off".')
        return []
    state, config = (folder / ".blackboard").resolve(), (folder / "blackboard.toml").resolve()
    return [
        *(bubblewrap, *_BUBBLEWRAP, "--die-with-parent"),
        *(("--tmpfs", str(state)) if state.is_dir() else ()),
        *(("--dev-bind", os.devnull, str(config)) if config.is_file() else ()),
        "--",
    ]


@functools.cache
def _bubblewrap() -> str | None:
    found = shutil.which("bwrap")
    if (
        found
        and not subprocess.run([found, *_BUBBLEWRAP, "true"], capture_output=True, check=False).returncode
    ):
        return found
    logging.getLogger("blackboard").warning(
        "bubblewrap does not work here, so a coding agent can read the board's keys. Install it."
    )
    return None


def _check_for_secrets(
    files: Mapping[str, Path], secrets: Mapping[str, str], inputs: Mapping[str, bytes]
) -> None:
    """A file can't be blanked as output is, so a change that holds a secret is kept off the ledger."""
    for path, file in files.items():
        content = file.read_bytes() if secrets and not file.is_symlink() else b""
        for value, name in secrets.items():
            if os.fsencode(value) in content and os.fsencode(value) not in inputs.get(path, b""):
                raise ValueError(f"It wrote the value of {name} into {path}, so its change is not recorded.")
