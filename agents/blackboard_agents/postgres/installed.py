"""Finds what the migration gate needs on this machine, or says how to install it."""

import functools
import os
import re
import shutil
import subprocess
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from blackboard import ConfigError

from .._extras import how_to_install

INSTALL_EXTRA = how_to_install("postgres")

# Packagers keep the server's programs off PATH.
_HOMES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/libexec/postgresql*",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "usr/local/pgsql/bin",
)


def require_driver() -> None:
    if find_spec("psycopg") is None:
        raise ConfigError(f"This needs the extra `postgres`, which is not installed. {INSTALL_EXTRA}")


def program(name: str) -> Path:
    """One of PostgreSQL's programs: from the installation on PATH, or else from the newest."""
    return _find(name, _installations())


def newest_program(name: str) -> Path:
    return _find(name, sorted(_installations(), key=major_of, reverse=True))


def server_programs(major: int | None) -> Path:
    """The folder of that major version's server. Failing that, of the next newer one, or else of the newest."""
    usual = program("initdb").resolve().parent
    if major is None or major_of(usual) == major:
        return usual
    return min(_installations(), key=lambda folder: (major_of(folder) < major, abs(major_of(folder) - major)))


@functools.cache
def major_of(folder: Path) -> int:
    """0 for an installation that does not run."""
    with suppress(OSError):
        said = subprocess.run([folder / "initdb", "--version"], capture_output=True, check=False).stdout
        if found := re.search(rb"\) (\d+)", said):
            return int(found[1])
    return 0


def _installations() -> list[Path]:
    homes = sorted((path for home in _HOMES for path in Path("/").glob(home)), key=_version, reverse=True)
    found = (shutil.which("initdb", path=folder) for folder in (*os.get_exec_path(), *map(str, homes)))
    return list(dict.fromkeys(Path(initdb).resolve().parent for initdb in found if initdb))


def _find(name: str, folders: list[Path]) -> Path:
    if found := shutil.which(name, path=os.pathsep.join([*map(str, folders), *os.get_exec_path()])):
        return Path(found).absolute()
    raise ConfigError(
        f"PostgreSQL's program `{name}` is not on PATH. Install it with `sudo apt-get install postgresql`, "
        "`brew install postgresql` or `conda install -c conda-forge postgresql`."
    )


def _version(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]
