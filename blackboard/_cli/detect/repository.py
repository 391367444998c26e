"""What every language's search needs: a repository's files, and the checks that are found in them."""

import configparser
import os
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self

from blackboard._files.git import repository_for
from blackboard._files.repository import NoRepositoryError
from blackboard._records.errors import UsageError

TOP = PurePosixPath()

# A manifest inside one of these is not a project of the repository's own.
_NOT_PROJECTS = frozenset(
    {"node_modules", "site-packages", "vendor", "third_party", "testdata", "fixtures", "__fixtures__"}
    | {"test", "tests", "example", "examples", "_examples", "samples", "templates", "doc", "docs"}
    | {"bench", "benches", "benchmark", "benchmarks", "fuzz", "playground"}
)
_AUTOMATION = (
    *(".github/workflows/*", ".gitlab-ci.yml", ".circleci/*", ".pre-commit-config.yaml"),
    *("[Mm]akefile", "[Jj]ustfile", "tox.ini", "noxfile.py", "scripts/lint*", "scripts/check*"),
)


@dataclass
class Check:
    """One `command` verifier. `settings` is its `with` table, but for what all checks share."""

    language: str
    job: Literal["tests", "lint", "types"]
    tool: str
    folder: PurePosixPath
    settings: dict[str, Any]
    installed: bool


@dataclass
class Repository:
    top: Path
    board: Path

    @classmethod
    def around(cls, board: Path) -> Self:
        if shutil.which("git") is None:
            raise UsageError("The template `code` needs git. Install it.")
        try:
            return cls(repository_for(None, board), board.resolve())
        except NoRepositoryError:
            raise UsageError("The template `code` gates a git repository. Run this inside one.") from None

    @cached_property
    def base_branch(self) -> str:
        branches = self.git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()
        remote = self.git("symbolic-ref", "--short", "refs/remotes/origin/HEAD").strip()
        choices = (remote.removeprefix("origin/"), "main", "master")
        current = self.git("branch", "--show-current").strip()
        return next((name for name in choices if name in branches), remote or current or "main")

    @cached_property
    def files(self) -> list[PurePosixPath]:
        paths = self.git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]
        installed = ("site-packages/", "node_modules/")
        return [PurePosixPath(path) for path in paths if not any(each in path for each in installed)]

    @cached_property
    def automation(self) -> str:
        """The text of the workflows, Makefile and the like, which show what the project holds itself to."""
        paths = (path for path in self.files if any(fnmatch(str(path), each) for each in _AUTOMATION))
        return "\n".join(self.text(path) for path in paths)

    def folders_with(self, *manifests: str) -> list[PurePosixPath]:
        """Each comes after those that hold it."""
        found = {path.parent for path in self.files if path.name in manifests and self.has(path)}
        return sorted(folder for folder in found if is_project(folder))

    def has(self, *paths: str | PurePosixPath) -> bool:
        return any((self.top / path).exists() for path in paths)

    def text(self, path: PurePosixPath) -> str:
        file = self.top / path
        return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""

    def section(self, path: PurePosixPath, name: str) -> Mapping[str, Any] | None:
        """Of a TOML or INI file."""
        try:
            if path.suffix != ".toml":
                parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
                parser.read_string(self.text(path), str(path))
                return parser[name] if parser.has_section(name) else None
            table: Any = tomllib.loads(self.text(path))
        except (configparser.Error, tomllib.TOMLDecodeError) as error:
            raise UsageError(f"Can't read {path}: {' '.join(str(error).split())}. Mend it.") from None
        for key in name.split("."):
            table = table.get(key) if isinstance(table, dict) else None
        return table if isinstance(table, dict) else None

    def git(self, *arguments: str, given: str = "") -> str:
        """Its output, which is empty if it fails."""
        command = ["git", "-C", str(self.top), *arguments]
        done = subprocess.run(command, input=os.fsencode(given), capture_output=True, check=False)
        return "" if done.returncode else os.fsdecode(done.stdout)


def is_project(folder: PurePosixPath) -> bool:
    return not any(part.lower() in _NOT_PROJECTS or part.startswith(".") for part in folder.parts)


def outermost(
    folders: Iterable[PurePosixPath], covers: Callable[[PurePosixPath], bool] = lambda folder: True
) -> list[PurePosixPath]:
    """Leaves out each folder that lies inside another, if that one's check `covers` what it holds."""
    found = sorted(folders)
    covering = set(filter(covers, found))
    return [folder for folder in found if covering.isdisjoint(folder.parents)]
