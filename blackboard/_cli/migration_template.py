"""The template `migration`, fitted to a repository's migrations. They are found by reading it; none is run."""

import os
import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, dirname, splitext
from typing import Any, Self

from blackboard._cases.wording import plural
from blackboard._files.git import repository_for
from blackboard._records.errors import UsageError

from .toml_text import toml_pairs, toml_value

_CONFIG = """\
# Gates a change's migrations: blackboard run GOAL --git BASE..HEAD
[board]
name = "BOARD_NAME"
rules = 2

[agents.dry-run]
role = "verifier"
tier = "data"
uses = "postgres"
citable = ["pass", "fail"]  # a run that passes still lists the rows that it deleted
when = {{ paths = {when} }}
# max_age = "7d"

[agents.dry-run.with]
snapshot = "snapshot.sql"  # make it with `blackboard snapshot`
on_data_loss = "review"
{settings}
{lint}
[policies.default]
# Add your other checks. A change with no migration skips the dry run, and with no other check it is `unchecked`.
require = ["dry-run"]
{consult}"""
_LINT = """
# Squawk flags most correct migrations too, so it is only consulted.
[agents.lint]
role = "verifier"
tier = "static"
uses = "squawk"
citable = ["fail"]
when = {{ paths = {when} }}

[agents.lint.with]
{settings}
"""
_HINTS = {
    "SQL": "# transaction = true  # if your runner wraps each file in one",
    "code": '# run = ["make", "migrate"]  # your own command. Until it is set, each migration needs a person',
}
_UNLIKELY = re.compile(
    r"(^|[/_.-])(mysql|mariadb|sqlite3?|h2|hsql\w*|oracle|mssql|sqlserver|clickhouse|cockroach\w*|cassandra"
    r"|tests?|testdata|fixtures|examples?|docs|vendor|node_modules|site-packages)([/_.-]|$)",
    re.IGNORECASE,
)
_ROOT = re.compile(r".*(?:^|/)(?:migrations?|postgres(?:ql)?)(?=/|$)", re.IGNORECASE)
_DJANGO_PATHS = ("**/migrations/*.py", "!__init__.py")
_HEAD_BYTES = 8192


@dataclass
class MigrationTemplate:
    """`kind` is a runner's name, "Django", "Alembic", "SQL" for plain files, or "code" for any other framework."""

    kind: str
    count: int
    where: str
    when: list[str]
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        """None outside a repository, and in one that has no migrations."""
        if (top := _repository(folder)) is None:
            return None
        listed = subprocess.run(["git", "-C", top, "ls-files", "-z"], capture_output=True, check=False).stdout
        paths = listed.decode(errors="replace").split("\0")
        found = Counter(each for path in paths for each in _kinds(top, path))
        if not found:
            return None
        kind, where = max(found, key=lambda each: (not _UNLIKELY.search(each[1]), found[each]))
        template = cls(kind, found[kind, where], where, [])
        template._fit(paths, top, folder)
        if kind != "Django" and ("Django", "") in found:  # they are not run, but they must not slip by
            template.when += _DJANGO_PATHS
        return template

    @property
    def found(self) -> dict[str, object]:
        return {"runner": self.kind, "migrations": self.count, "paths": self.when}

    @property
    def config(self) -> str:
        lines = toml_pairs(self.settings)
        when, in_sql = toml_value(self.when), "files" in self.settings
        return _CONFIG.format(
            when=when,
            settings="\n".join([*lines, *filter(None, [_HINTS.get(self.kind)])]),
            lint=_LINT.format(when=when, settings="\n".join(lines)) * in_sql,
            consult='consult = ["lint"]\n' * in_sql,
        )

    def advice(self, program: str) -> list[str]:
        lines = [
            f"Found {plural(self.count, 'migration')} ({self.kind}) in {shlex.quote(self.where or '.')}."
        ]
        if "run" in self.settings:
            lines.append(
                f"The gate will run `{shlex.join(self.settings['run'])}` in a sandbox. It must take its database "
                "from DATABASE_URL or the PG variables, or else use localhost:5432."
            )
        elif self.kind in _HINTS:
            lines.append(
                "Their runner is not one that the gate knows. See the comment in [agents.dry-run.with]."
            )
        return [
            *lines,
            "Take a masked snapshot of a database that has run them, commit blackboard.toml, and gate a branch:",
            f"  {program} snapshot postgresql://USER@HOST/DATABASE",
            f'  {program} run "What the change is for" --git BASE..HEAD',
        ]

    def _fit(self, paths: list[str], top: Path, folder: Path) -> None:
        inside = f"/{_escaped(self.where)}/".replace("//", "/")
        if self.kind == "Django":
            self.when = [*_DJANGO_PATHS]
            script = min(
                (path for path in paths if basename(path) == "manage.py"), key=len, default="manage.py"
            )
            self.settings = {"run": ["python3", script, "migrate", "--no-input"], **_venv(top, folder)}
        elif self.kind == "Alembic":
            self.when = [f"{inside}**/*.py", "!__init__.py"]
            configs = (path for path in paths if basename(path) == "alembic.ini")
            config = max(configs, key=lambda path: len(os.path.commonpath([path, self.where])), default="")
            self.settings = {"run": ["alembic", "upgrade", "head"], **_venv(top, folder)}
            if cwd := dirname(config):
                self.settings["cwd"] = cwd
        elif self.kind == "code":
            suffixes = {splitext(path)[1] for path in paths if dirname(path) == self.where}
            self.when = [f"{inside}*{suffix}" for suffix in sorted(suffixes - {"", ".md"})]
        else:
            # A migration in code is not run, but it must not slip by.
            code = {
                "flyway": ["**/migration*/**/V[0-9]*.java", "**/migration*/**/V[0-9]*.kt"],
                "goose": [f"{inside}[0-9]*.go"],
            }
            self.when = [f"{inside}**/*.sql", *code.get(self.kind, [])]
            self.settings = ({} if self.kind == "SQL" else {"runner": self.kind}) | {"files": inside + "**"}


def _repository(folder: Path) -> Path | None:
    try:
        return repository_for(next(filter(Path.is_dir, (folder, *folder.absolute().parents))), None)
    except (UsageError, FileNotFoundError):
        return None


def _kinds(top: Path, path: str) -> Iterator[tuple[str, str]]:
    """If this is a migration: its kind, and the folder that it counts for."""
    from blackboard_agents.postgres.files import is_migration_in_code
    from blackboard_agents.postgres.runners.plain import leading_version

    name, folder = basename(path), dirname(path)
    if name == "migration.sql" and (leading_version(folder) or "prisma" in folder):
        yield "prisma", dirname(folder)
    elif re.fullmatch(r"V[0-9][0-9._]*__.*\.sql", name):
        yield "flyway", root[0] if (root := _ROOT.match(folder)) and not _UNLIKELY.search(folder) else folder
    elif re.fullmatch(r"[0-9]+_.*\.up\.sql", name):
        yield "golang-migrate", folder
    elif name.endswith(".sql") and leading_version(path) and not name.endswith(".down.sql"):
        head = _head(top / path)
        if b"+goose" in head or b"migrate:up" in head:
            yield "goose" if b"+goose" in head else "dbmate", folder
        elif "migrat" in folder.lower():
            yield "SQL", folder
    elif re.search(r"migrat|versions", folder.lower()) and is_migration_in_code(
        path, {path: (head := _head(top / path))}
    ):
        if b"(migrations.Migration)" in head:
            yield "Django", "tests" if _UNLIKELY.search(folder) else ""
        else:
            yield "Alembic" if b"down_revision" in head else "code", folder


def _head(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as opened:
        return opened.read(_HEAD_BYTES)


def _venv(top: Path, folder: Path) -> dict[str, str]:
    found = sorted(marker.parent for marker in top.glob("*/pyvenv.cfg"))
    return {"venv": os.path.relpath(found[0], folder.resolve())} if found else {}


def _escaped(path: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", path)
