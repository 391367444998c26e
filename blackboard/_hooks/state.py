"""What a hook keeps between its calls, and the base and the gate that follow from it.

It is kept in the worktree's git folder, where no commit, checkout or `git clean` changes it. A file that can't be
read counts as absent.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from blackboard._api.definitions import Policy
from blackboard._config.config import CONFIG_FILE
from blackboard._config.config_file import load_config
from blackboard._files.blobs import chunks
from blackboard._files.repository import Repository
from blackboard._records.errors import ConfigError

from .hosts import HOSTS

T = TypeVar("T")
_KEPT_SECONDS = 90 * 24 * 3600


class Gate(msgspec.Struct):
    """Fingerprints by path. None stands for a file that is absent."""

    files: dict[str, str | None]  # the files that judge, from the board's folder
    settings: dict[str, str | None]  # the hosts' settings, from the top of the repository
    max_rounds: int


class Installation(msgspec.Struct):
    board: str  # from the top, or absolute
    commit: str | None
    gate: Gate
    hosts: list[str]


class Pin(msgspec.Struct):
    """What a session's work is judged against. If its start was not seen, only the base is known."""

    base: str | None  # None before the first commit
    why: str
    gate: Gate | None = None
    files_at_start: str | None = None
    session: str = ""  # our own name for it, since a host may give it another when it resumes


class Progress(msgspec.Struct):
    """How often one host's agent was sent back in a row, and the last answer that let it stop."""

    rounds: int = 0
    files: str = ""
    case: str | None = None
    is_clear: bool = False
    text: str = ""


class Verified(msgspec.Struct):
    """The last commit whose files were all verified."""

    commit: str


class State:
    def __init__(self, git_dir: Path) -> None:
        self._folder = git_dir / "blackboard"

    def path(self, kind: type, *key: str) -> Path:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return self._folder / f"{kind.__name__.lower()}{f'-{digest}' if key else ''}.json"

    def get(self, kind: type[T], *key: str) -> T | None:
        return _read(self.path(kind, *key), kind)

    def put(self, value: object, *key: str) -> None:
        replace_file(self.path(type(value), *key), msgspec.json.encode(value))

    def drop(self, kind: type, *key: str) -> None:
        self.path(kind, *key).unlink(missing_ok=True)

    def latest_pin(self) -> Pin | None:
        paths = sorted(self._folder.glob("pin-*.json"), key=os.path.getmtime)
        return _read(paths[-1], Pin) if paths else None

    def forget_old_sessions(self) -> None:
        for path in self._folder.glob("*-*.json"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    path.unlink()


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError):
        return None


def replace_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    """A crash leaves the old file or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".blackboard-") as scratch:
        (fresh := Path(scratch, "new")).write_bytes(content)
        fresh.chmod(mode)
        fresh.replace(path)


def fingerprint(file: Path | BinaryIO) -> str | None:
    """The same whichever line endings git gave it."""
    if isinstance(file, Path) and not file.is_file():
        return None
    digest = hashlib.sha256()
    for chunk in chunks(file.open("rb") if isinstance(file, Path) else file):
        digest.update(chunk.replace(b"\r", b""))
    return digest.hexdigest()


def gate_on_disk(board: Path, top: Path, policy: str | None) -> Gate:
    """It reads the config, and runs none of its code."""
    names, max_rounds = [CONFIG_FILE], Policy.max_rounds
    with suppress(ConfigError):  # which is reported when the gate is run
        config = load_config(board, connect=False)
        names = config.gate_files()
        if terms := config.policies.get(policy or config.default_policy):
            max_rounds = terms.max_rounds
    settings = {host.file: fingerprint(top / host.file) for host in HOSTS.values()}
    return Gate({name: fingerprint(board / name) for name in names}, settings, max_rounds)


def base_without_pin(repository: Repository, installation: Installation | None) -> Pin:
    head = repository.commit("HEAD")
    for revision, why in _landmarks(repository, installation) if head else ():
        if revision is None:
            return Pin(None, why)
        if parted := repository.ask("merge-base", "--end-of-options", revision, "HEAD"):
            return Pin(parted, why)
    return Pin(head, "HEAD, as no earlier commit is known")


def _landmarks(repository: Repository, installation: Installation | None) -> Iterator[tuple[str | None, str]]:
    if upstream := repository.ask("rev-parse", "--abbrev-ref", "@{upstream}"):
        yield "@{upstream}", f"where the branch left its upstream, {upstream}"
    usual = [*filter(None, [repository.config.get("init.defaultbranch")]), "main", "master"]
    refs = [
        *(f"refs/remotes/origin/{name}" for name in ("HEAD", *usual)),
        *(f"refs/heads/{n}" for n in usual),
    ]
    default = next(filter(repository.commit, refs), None)
    # The branch that is checked out moves with each commit.
    if default and default != repository.ask("symbolic-ref", "--quiet", "HEAD"):
        yield default, f"where the branch left the default branch, {default.split('/', 2)[2]}"
    verified = State(repository.git_dir).get(Verified)
    if verified and repository.ask("merge-base", "--is-ancestor", verified.commit, "HEAD") is not None:
        yield verified.commit, "the commit that was last verified"
    if installation:
        yield installation.commit, "the commit that the hook was installed on"
