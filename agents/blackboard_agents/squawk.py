"""The `squawk` verifier: what the Squawk linter says of the candidate's migrations."""

import asyncio
import os
import re
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from blackboard import ConfigError, Finding, Work, declare

from ._patterns import Patterns
from ._platform import refuse_windows
from ._process import ProcessTree
from .postgres.files import Change, select
from .postgres.installed import INSTALL_EXTRA
from .postgres.runners import RunnerName, check_placeholders
from .postgres.runners.base import Section

refuse_windows("squawk")

Rule = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9-]*$")]

_NOTHING = "The candidate has no migration to lint."
_SYNTAX_ERROR = "syntax-error"
_WRAPPED = "--assume-in-transaction"
_SOURCE_CHARS_MAX = 200
# Every comment that Squawk obeys starts so: squawk-ignore, squawk-ignore-file, squawk-disable-...
_DIRECTIVE = re.compile(rb"squawk(?=-(?:ignore|disable))", re.IGNORECASE)


class Settings(msgspec.Struct):
    fail_rules: list[Rule] = msgspec.field(default_factory=list)
    exclude_rules: list[Rule] = msgspec.field(default_factory=list)
    files: Patterns = "*"
    transaction: bool = False
    runner: RunnerName | None = None
    placeholders: dict[str, str] = msgspec.field(default_factory=dict)
    pg_version: Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+){0,2}$")] | None = None

    def __post_init__(self) -> None:
        if both := sorted({*self.fail_rules} & {*self.exclude_rules}):
            raise ValueError(f"{both[0]} is in both fail_rules and exclude_rules")
        check_placeholders(self.runner, self.placeholders)


class File(NamedTuple):
    path: str
    sql: bytes
    transaction: bool


class Violation(msgspec.Struct):
    file: str
    line: int  # from 0
    rule_name: str
    message: str
    help: str | None = None


@declare("verifier", settings=Settings)
async def squawk(work: Work) -> Finding:
    settings = msgspec.convert(work.settings, Settings)
    # The way back is left out: dropping what the way up added is its purpose.
    chosen = await asyncio.to_thread(
        lambda: select(
            Change(work, settings.files),
            settings.runner,
            transaction=settings.transaction,
            way_back=False,
            placeholders=settings.placeholders,
        )
    )
    files = [_file(section) for section in chosen.up if section.path in work.files]
    if not files:
        return Finding("info", "\n".join([_NOTHING, *chosen.faults, *chosen.stops]), boilerplate=[_NOTHING])
    options = _options(settings)
    violations = [each for wrapped in (False, True) for each in await _lint(files, options, wrapped=wrapped)]
    # A file that Squawk can't parse gets no other finding, so it might hide any of them.
    blocking = {*settings.fail_rules, _SYNTAX_ERROR} if settings.fail_rules else set()
    blocked = sum(violation.rule_name in blocking for violation in violations)
    lines = [f"Files linted: {len(files)}. Findings: {len(violations)}, of which {blocked} block."]
    for violation in sorted(
        violations, key=lambda each: (each.rule_name not in blocking, each.file, each.line)
    ):
        lines.append(
            _describe(violation, files[int(Path(violation.file).stem)], violation.rule_name in blocking)
        )
    lines += [
        f"Note: the ignore comments in {path} were not obeyed."
        for path, sql, _ in files
        if _DIRECTIVE.search(sql)
    ]
    unread = any(violation.rule_name == _SYNTAX_ERROR for violation in violations)
    output, command = "\n".join(lines), ["squawk", *options, *[_WRAPPED] * any(f.transaction for f in files)]
    return Finding(
        "fail" if blocked else "info" if unread else "pass", output, command=command, boilerplate=lines[:1]
    )


def _file(section: Section) -> File:
    """Its SQL, at the lines where the file has it."""
    parts, line = [], 1
    for chunk in (chunk for chunk in section.chunks if chunk.path == section.path):
        parts += [b"\n" * (chunk.line - line), chunk.sql]
        line = chunk.line + chunk.sql.count(b"\n")
    return File(section.path, b"".join(parts), section.transaction)


def _options(settings: Settings) -> list[str]:
    options = ["--reporter=json"]
    # Naming a rule turns it on if it is optional, and makes Squawk refuse a misspelt one.
    options += [f"--include={rule}" for rule in settings.fail_rules if rule != _SYNTAX_ERROR]
    options += [f"--exclude={rule}" for rule in settings.exclude_rules]
    if settings.pg_version:
        options.append(f"--pg-version={settings.pg_version}")
    return options


async def _lint(files: list[File], options: list[str], *, wrapped: bool) -> list[Violation]:
    """In a folder with names and a config of our own, so that nothing in the candidate can steer it."""
    chosen = [(number, file) for number, file in enumerate(files) if file.transaction == wrapped]
    if not chosen:
        return []
    options = [*options, *[_WRAPPED] * wrapped]
    with tempfile.TemporaryDirectory(prefix="blackboard-squawk-") as name:
        folder = Path(name)
        (folder / "squawk.toml").touch()
        for number, file in chosen:
            text = _DIRECTIVE.sub(b"unheard", file.sql).decode("utf-8-sig", errors="replace")
            (folder / f"{number:06}.sql").write_bytes(text.encode())
        process = ProcessTree([_program(), "--config=squawk.toml", *options, "*.sql"], folder, {})
        status = await process.run()
    try:
        violations = msgspec.json.decode(process.output, type=list[Violation])
        if status == 0 or (status == 1 and violations):
            return violations
    except msgspec.DecodeError:
        pass
    raise ConfigError(f"squawk ended with status {status}: {process.output.decode(errors='replace').strip()}")


def _program() -> str:
    # An environment that is not activated has it beside Python, but not on PATH.
    found = shutil.which("squawk", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if found is None:
        raise ConfigError(
            f"The program `squawk` is not installed. It comes with the extra `postgres`. {INSTALL_EXTRA}"
        )
    return str(Path(found).absolute())


def _describe(violation: Violation, file: File, blocks: bool) -> str:
    source = b"".join(file.sql.split(b"\n")[violation.line : violation.line + 1]).decode(errors="replace")
    advice = f" | Help: {violation.help}" if violation.help else ""
    return (
        f"{file.path}:{violation.line + 1}: {violation.rule_name}{' (blocks)' if blocks else ''}: "
        f"{violation.message}{advice}\n    {source.strip()[:_SOURCE_CHARS_MAX]}"
    )
