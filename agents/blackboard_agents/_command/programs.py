"""Finds a program on the worker, and what has to be visible for it to run."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

# Any of these beside `bin` marks one language's installation: Python, Node.js, Rust, Java, Go or Ruby.
_INSTALLATION_MARKS = (
    "lib/python3*/os.py",
    "include/node",
    "lib/rustlib",
    "lib/modules",
    "pkg/tool",
    "lib/ruby",
)
_INSTALLATION_PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "conf", "pkg", "src"),
    *("pyvenv.cfg", "go.env", "VERSION"),
)
_SYSTEM_PREFIXES = (Path("/"), Path("/usr"), Path("/usr/local"))
_SHIM = re.compile(rb'^exec "?([^"\n]+?)"? exec ', re.MULTILINE)  # pyenv, rbenv, nodenv and asdf
_HOPS_MAX = 40
_ASK_SECONDS = 30


@dataclass
class Tools:
    """The programs to start, folders for the front of PATH, and the files and links that those need."""

    programs: list[str] = field(default_factory=list)
    interpreters: set[Path] = field(default_factory=set)
    """What the programs may start in their turn."""
    path: list[Path] = field(default_factory=list)
    needs: set[Path] = field(default_factory=set)
    links: dict[Path, Path] = field(default_factory=dict)
    site_packages: list[Path] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)

    def add(self, program: Path) -> None:
        """Take in a program, each link on the way to it, and the interpreter of a script."""
        for _ in range(_HOPS_MAX):
            covered = self._add_surroundings(program)
            if not program.is_symlink():
                break
            target = Path(os.path.normpath(program.parent.resolve() / program.readlink()))
            if not covered:
                self.links[program] = target
            program = target
        if program not in self.needs:
            self.needs.add(program)
            if interpreter := _interpreter(program):
                self.add(interpreter)

    def _add_surroundings(self, program: Path) -> bool:
        prefix = program.parent.parent
        if "node_modules" in program.parts:
            self.needs.add(Path(*program.parts[: program.parts.index("node_modules") + 1]))
        elif program.parent.name != "bin" or prefix in _SYSTEM_PREFIXES:
            return False
        elif is_venv(prefix):
            self._add_installation(prefix, with_data=True)
            self._add_base(prefix)
        elif (conda := (prefix / "conda-meta").is_dir()) or any(
            any(prefix.glob(m)) for m in _INSTALLATION_MARKS
        ):
            self._add_installation(prefix, with_data=conda)
        else:
            return False
        return True

    def _add_installation(self, prefix: Path, *, with_data: bool) -> None:
        """By its parts: the prefix may hold other things too, as ~/.local does, or be the board's folder."""
        self.needs.update(prefix / part for part in _INSTALLATION_PARTS if (prefix / part).exists())
        if with_data:
            self.needs.update(prefix / part for part in ("share", "etc", "ssl") if (prefix / part).exists())

    def _add_base(self, venv: Path) -> None:
        """A virtualenv has no standard library of its own, even where its interpreter is a copy."""
        if (home := _venv_config(venv).get("home")) and (base := Path(home).parent) not in _SYSTEM_PREFIXES:
            self._add_installation(base, with_data=(base / "conda-meta").is_dir())

    def add_packages(self, python: Path) -> None:
        """Take in the folders where this Python, or the Python of this script, finds what is installed."""
        prefixes = [python.parent.parent]
        if is_venv(prefixes[0]):
            config = _venv_config(prefixes[0])
            shared = config.get("include-system-site-packages", "").lower() == "true"
            prefixes += [Path(config.get("home", "/usr/bin")).parent] * shared
        else:
            prefixes, shared = [python.resolve().parent.parent], True
        prefixes += [Path("/usr/local")] * (Path("/usr") in prefixes)
        found = [site for prefix in prefixes for site in sorted(prefix.glob("lib/python3*/*-packages"))]
        if shared:  # `pip install --user`
            user = Path(os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local"))  # noqa: PTH111
            own = [
                site for each in found if (site := user / "lib" / each.parent.name / "site-packages").is_dir()
            ]
            self.variables |= {"PYTHONUSERBASE": str(user)} if own else {}
            self.needs.update(own)
            found += own
        self.site_packages += [site for site in dict.fromkeys(found) if site not in self.site_packages]


def is_venv(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file()


def find_tools(
    names: Sequence[str],
    venv: str | None,
    folder: Path,
    search: Sequence[str],
    *,
    cwd: str = ".",
    in_checkout: bool = False,
    companions: Sequence[str] = (),
) -> Tools:
    """A bare name is looked up on the worker, so that the candidate can't supply it.

    With `in_checkout`, no relative path leads to a virtualenv of the worker's.
    """
    tools = Tools()
    if venv:
        tools.path.append(_named_venv(venv, folder) / "bin")
    for name in names:
        is_own = in_checkout and os.sep in name and not Path(name).is_absolute()
        program = None if is_own else _locate(name, folder / cwd, [*map(str, tools.path), *search])
        tools.programs.append(str(program or name))
        if program:
            tools.add(program)
            if program.parent.parent not in _SYSTEM_PREFIXES:
                tools.path.append(program.parent)
            if (python := _interpreter(program) or program).name.startswith(("python", "pypy")):
                tools.add_packages(python)
    # A shell script, a Makefile or a test may start these in its turn.
    for companion in ("python3", "node", *companions):
        with suppress(OSError):
            if found := _locate(companion, folder / cwd, [*map(str, tools.path), *search]):
                tools.add(found)
                tools.interpreters.add(found.resolve())
                if found.parent.parent not in _SYSTEM_PREFIXES:
                    tools.path.append(found.parent)
                if companion == "python3":
                    tools.add_packages(found)
    return tools


def _named_venv(venv: str, folder: Path) -> Path:
    path = Path(os.path.normpath(folder / os.path.expanduser(venv)))  # noqa: PTH111 (Path's can raise)
    if not (path / "bin" / "python").exists():
        raise FileNotFoundError(f"There is no virtualenv at {path} on this worker. Make it, or mend `venv`.")
    return path


def _locate(name: str, folder: Path, search: Sequence[str]) -> Path | None:
    """None for a path in the checkout."""
    if os.sep in name:
        path = Path(os.path.normpath(folder / name))
        if not (Path(name).is_absolute() or is_venv(path.parent.parent)):
            return None
        found = shutil.which(path)
    else:
        found = shutil.which(name, path=os.pathsep.join(search))
    if found is None:
        raise FileNotFoundError(
            f"The program {name!r} is not on this worker's PATH. Install it, or mend `run` or `venv`."
        )
    return _behind_shim(Path(found), folder)


def _behind_shim(program: Path, folder: Path) -> Path:
    """Ask a version manager what it would start in the board's folder. It can't work without home."""
    environment = dict(os.environ)
    if (real := program.resolve()).name in ("mise", "rustup") and real.name != program.name:
        manager = str(real)
    elif (
        program.name != "rustup"
        and (rustup := program.with_name("rustup")).exists()
        and rustup.samefile(program)
    ):
        manager = str(rustup)  # its older releases make hard links
    elif program.parent.name == "shims" and (match := _SHIM.search(text := _start_of(program))):
        manager = os.fsdecode(match[1])
        environment |= re.findall(r'^export (\w+_ROOT)="(.*)"$', os.fsdecode(text), re.MULTILINE)
    else:
        return program
    asked = subprocess.run(
        [manager, "which", program.name],
        cwd=folder if folder.is_dir() else None,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_ASK_SECONDS,
        check=False,
    )
    if asked.returncode or not (answer := Path(os.fsdecode(asked.stdout.strip()))).is_file():
        said = asked.stderr.decode(errors="replace").strip()
        raise FileNotFoundError(f"{program} is a shim with no program behind it. {said}")
    return answer


def _start_of(program: Path) -> bytes:
    with suppress(OSError), program.open("rb") as file:
        return file.read(4096)
    return b""


def _interpreter(script: Path) -> Path | None:
    """From its first line, or from the second, where pip puts a path that is long or has spaces."""
    match = re.match(rb"""#!/bin/sh\n'''exec' (?:["'](/[^"'\n]+)|(/\S+))|#!\s*(/\S+)""", _start_of(script))
    path = Path(os.fsdecode(match[match.lastindex or 0])) if match else None
    return path if path and path.exists() else None


def _venv_config(venv: Path) -> dict[str, str]:
    lines = (venv / "pyvenv.cfg").read_text(errors="surrogateescape").splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
