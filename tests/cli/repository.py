"""A small Python project in git, with pytest and ruff in its virtualenv."""

import functools
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

GOOD = {"src/calc.py": "def add(a, b):\n    return b + a\n"}
BUG = {"src/calc.py": "def add(a, b):\n    return a - b\n"}
PROJECT = {
    ".gitignore": ".venv\n",
    "pyproject.toml": "[tool.ruff.lint]\nselect = ['F']\n",
    "src/calc.py": "def add(a, b):\n    return a + b\n",
    "tests/test_add.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    "tests/test_zero.py": "from calc import add\n\n\ndef test_zero():\n    assert add(2, 0) == 2\n",
}


def git(folder, *arguments):
    who = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *who, *arguments], cwd=folder.path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files, branch=None):
    """None deletes a file."""
    if branch:
        git(folder, "checkout", "--quiet", "-b", branch)
    for name, content in files.items():
        (folder.path / name).unlink() if content is None else folder.write(name, content)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "Change")


def start(folder, files=PROJECT, branch="main"):
    git(folder, "init", "--quiet", f"--initial-branch={branch}")
    commit(folder, files)


def add_venv(path):
    (path / ".venv").symlink_to(_venv().name)


@functools.cache
def _venv():
    """Only pytest and ruff. The plugins in our own virtualenv would make each run four times as slow."""
    folder = tempfile.TemporaryDirectory()
    venv.create(folder.name, symlinks=True)
    ours, theirs = Path(sysconfig.get_path("purelib")), Path(folder.name)
    site = theirs / ours.relative_to(sys.prefix)
    for package in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        shutil.copytree(ours / package, site / package)
    shutil.copy(ours / "py.py", site)
    # Collecting garbage, which that plugin does too, is a quarter of so short a run.
    (site / "quick.pth").write_text(
        "import atexit, gc, os; gc.disable(); atexit.register(gc.freeze); "
        "os.environ.setdefault('PYTEST_ADDOPTS', '-p no:unraisableexception')\n"
    )
    shutil.copy(Path(sys.prefix, "bin/ruff"), theirs / "bin")
    program = Path(shutil.copy(Path(sys.prefix, "bin/pytest"), theirs / "bin"))
    program.write_text(program.read_text().replace(sys.prefix, folder.name))
    return folder
