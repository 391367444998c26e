"""Makes ready one run: its files, the program, its environment, and what it needs to see."""

import json
import os
import posixpath
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blackboard import Work

from .._launch_settings import passed_on
from . import store
from .editable import Editables, Redirection
from .programs import find_tools
from .report_files import is_report
from .runners import RUNNERS
from .settings import Settings
from .trees import Entry, Tree, Trees, differing, folders_of, vacated
from .view import HOME, View

_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH")
_INHERITED_UNCONFINED = ("HOME", "USER", "LOGNAME", "TMPDIR")
_NODE_CACHES = (".cache", ".vite", ".vite-temp", ".vitest", ".tmp")
_TOOLCHAINS = {"go.mod": "go", "Cargo.toml": "cargo"}
_CACHES = Path("/run/blackboard/cache")


@dataclass(frozen=True)
class Folder:
    """One that the program can write to, at `place`. It holds `layers`, less `removed`, and then `files`.

    Layers are kept between runs, so the program gets an overlay or a copy of them.
    """

    place: Path
    files: Path
    layers: Sequence[Path] = ()
    removed: Sequence[str] = ()


@dataclass(frozen=True)
class Stage:
    """The first of the `folders` is the checkout, then home, then the runner's. `cache` is writable, and lasts."""

    arguments: list[str]
    environment: dict[str, str]
    folders: Sequence[Folder]
    cwd: Path
    view: View = field(default_factory=View)
    stdin: bytes | None = None
    cache: tuple[Path, Path] | None = None


@dataclass(frozen=True)
class Kept:
    """What a run takes from earlier ones. `installed` are the paths in `setup`/checkout."""

    mirror: Path | None = None
    setup: Path | None = None
    installed: Sequence[str] = ()
    cache: Path | None = None


class Stager:
    """Finds the program once, and stages it on any tree."""

    def __init__(self, work: Work, settings: Settings, trees: Trees, *, sandboxed: bool) -> None:
        self._work, self._settings, self._trees, self._sandboxed = work, settings, trees, sandboxed
        self._folder = work.folder.absolute()
        self._given = passed_on(settings.pass_env) | settings.env
        entries = os.get_exec_path(self._given if "PATH" in self._given else None)
        self._search = [str(Path(entry).absolute()) for entry in entries if entry]
        self._tools = find_tools(
            [settings.run[0], *(settings.setup or ())[:1]],
            settings.venv,
            self._folder,
            self._search,
            cwd=settings.cwd,
            in_checkout=bool(settings.setup),
            companions=[
                name for file, name in _TOOLCHAINS.items() if settings.in_cwd(file) in trees.candidate
            ],
        )
        self._mounts = {name: _mount(name, self._folder) for name in settings.mounts}
        self._modules = [] if settings.setup else list(self._find_modules())

    def shadow(self, kept: Kept) -> str | None:
        """Why the candidate can't be run: `python -m pytest` looks in `cwd` first, and would run its pytest.py."""
        settings, run = self._settings, self._settings.run
        at = run.index("-m") if "-m" in run[:-1] else 0
        if not any(Path(word).name.startswith("python") for word in run[:at]):
            return None
        module, sites = run[at + 1].partition(".")[0], list(self._tools.site_packages)
        if kept.setup:
            for prefix in ("home/.local", *(f"checkout/{name}" for name in kept.installed)):
                sites += (kept.setup / prefix).glob("lib/python*/site-packages")
        homes = [home for site in sites for home in (site, site.parent)]
        installed = any((home / module).is_dir() or (home / f"{module}.py").is_file() for home in homes)
        provides = re.compile(
            rf"{re.escape(settings.in_cwd(module))}(/__init__)?(\.pyc?|\.[^/]*so)?"
        ).fullmatch
        if (
            (installed or module in sys.stdlib_module_names)
            and not any(map(provides, self._work.inputs))
            and (added := next(filter(provides, self._work.files), None))
        ):
            return f"not run: the candidate adds {added}, which would take the place of {module}"
        return None

    def fingerprint(self) -> str:
        """It changes with the settings, and when a program or a package is installed."""
        paths = [*map(Path, self._tools.programs), *self._tools.site_packages, *self._mounts.values()]
        paths += [self._folder / each / name for each in self._modules for name in ("", ".package-lock.json")]
        times = [(path, path.stat().st_mtime_ns) for path in paths if path.is_absolute() and path.exists()]
        return store.name_for(self._folder, self._settings, self._given, self._sandboxed, times)

    def setup_fingerprint(self) -> str:
        settings, programs = self._settings, sorted(self._tools.interpreters)
        return store.name_for(
            self._folder, settings.setup, settings.cwd, settings.env, self._sandboxed, programs
        )

    def stage(
        self, tree: Tree, kept: Kept, scratch: Path, *, canary: str | None = None, is_setup: bool = False
    ) -> Stage:
        settings, tools = self._settings, self._tools
        checkout, home, helpers = folders = self._write(tree, kept, scratch)
        editables = Redirection(self._work.inputs, self._work.files, self._folder, checkout.place).of(
            tools.site_packages
        )
        modules = {self._folder / each for each in self._modules}
        paths = tools.needs | editables.libraries | {*self._mounts.values()} | modules
        view = View(self._folder, paths, tools.links, editables.rewritten, modules)

        environment = {"LANG": "C.UTF-8", "HOME": str(home.place)} if self._sandboxed else {}
        environment |= passed_on(_INHERITED if self._sandboxed else _INHERITED + _INHERITED_UNCONFINED)
        environment |= tools.variables | self._given
        shown = (entry for entry in self._search if not self._sandboxed or view.shows(Path(entry)))
        environment["PATH"] = os.pathsep.join(dict.fromkeys([*map(str, tools.path), *shown])) or os.defpath
        if editables.rewritten and not self._sandboxed:
            _write_site_hook(editables, helpers.files)
            environment["PYTHONPATH"] = os.pathsep.join(
                filter(None, (str(helpers.place), self._given.get("PYTHONPATH")))
            )

        arguments = [
            tools.programs[is_setup],
            *(settings.setup if is_setup and settings.setup else settings.run)[1:],
        ]
        if settings.runner and not is_setup:
            runner = RUNNERS[settings.runner]
            arguments = runner.arguments(arguments, helpers.place, canary)
            environment |= runner.environment(environment, helpers.place)
            for reporter in runner.reporters:
                shutil.copy(Path(__file__).with_name("reporters") / reporter, helpers.files)
        stdin = None if self._work.request is None or is_setup else self._work.request.encode()
        cache = (kept.cache, _CACHES) if kept.cache else None
        return Stage(arguments, environment, folders, checkout.place / settings.cwd, view, stdin, cache)

    def _write(self, tree: Tree, kept: Kept, scratch: Path) -> list[Folder]:
        files = [scratch / name for name in ("checkout", "home", "runner")]
        for folder in files:
            folder.mkdir()
        links, home_links = self._links(kept)
        tree = vacated(vacated(tree, [*kept.installed, *self._modules]) | self._module_links(), links) | links
        for pattern in filter(None, (self._settings.junit, self._settings.sarif)):
            pattern = self._settings.in_cwd(pattern)
            name = re.split(r"[*?\]/]", pattern)[-1]  # how each report's name ends
            tree = {
                path: each
                for path, each in tree.items()
                if not (path.endswith(name) and is_report(path, pattern))
            }
        if (cwd := self._settings.in_cwd(".")) != "." and not any(
            path.startswith(f"{cwd}/") for path in tree
        ):
            tree = vacated(tree, [cwd]) | {f"{cwd}/.empty": self._trees.make("")}  # the other version has it

        below = self._trees.base if kept.mirror else {}
        changed = differing(below, tree)
        self._trees.write({path: tree[path] for path in changed if path in tree}, files[0])
        self._trees.write(home_links, files[1])
        removed = [path for path in changed if path in below]
        if gone := [path for path in removed if path not in tree]:
            removed += sorted(folders_of(gone) - folders_of([*tree, *kept.installed]), reverse=True)
        setup = [[kept.setup / name] if kept.setup else [] for name in ("checkout", "home")]
        # The same in every run, as a virtualenv and a build's cache hold paths.
        name = store.name_for(self._folder)[:8]
        places = [Path(f"/tmp/blackboard-work-{name}"), Path(HOME), Path(f"/tmp/blackboard-runner-{name}")]
        places = places if self._sandboxed else files
        return [
            Folder(places[0], files[0], [*filter(None, [kept.mirror]), *setup[0]], removed),
            Folder(places[1], files[1], setup[1]),
            Folder(places[2], files[2]),
        ]

    def _links(self, kept: Kept) -> tuple[dict[str, Entry], dict[str, Entry]]:
        """Into the checkout and into home: the caches, and what the board's folder has and a case leaves out."""
        checkout = {
            path.relative_to(self._folder).as_posix(): path
            for name, path in self._mounts.items()
            if path.is_relative_to(self._folder) and not name.startswith(("/", "~"))
        }
        home = {}
        for number, name in enumerate(self._settings.cache if kept.cache else ()):
            target = (_CACHES if self._sandboxed or not kept.cache else kept.cache) / str(number)
            if name.startswith("~/"):
                home[posixpath.normpath(name[2:].lstrip("/"))] = target
            else:
                checkout[self._settings.in_cwd(name)] = target
        # One that is inside another is reached through that.
        first, second = (
            {
                path: self._trees.make(str(to), "link")
                for path, to in each.items()
                if not folders_of([path]) & each.keys()
            }
            for each in (checkout, home)
        )
        return first, second

    def _find_modules(self) -> Iterator[str]:
        """Each package of a workspace may have a node_modules of its own, with other versions in it."""
        base = self._trees.base
        manifests = [path for path in (*base, *self._trees.changed) if path.endswith("/package.json")]
        for holder in sorted({"", *folders_of(path for path in manifests if "node_modules/" not in path)}):
            name = posixpath.join(holder, "node_modules")
            if (
                (self._folder / name).is_dir()
                and not any((self._folder / name).is_relative_to(each) for each in self._linked_mounts())
                and not any(path.startswith(f"{name}/") for path in base)
            ):
                yield name

    def _linked_mounts(self) -> Iterator[Path]:
        return (
            path
            for name, path in self._mounts.items()
            if not name.startswith(("/", "~")) and path.is_relative_to(self._folder)
        )

    def _module_links(self) -> dict[str, Entry]:
        """Entry by entry, so that tools can write their caches, and a workspace's links lead to the candidate."""
        links, ahead = {}, list(self._modules)
        while ahead:
            inner = ahead.pop()
            for entry in (self._folder / inner).iterdir():
                path = f"{inner}/{entry.name}"
                if (
                    not entry.is_symlink()
                    and entry.is_dir()
                    and (entry.name.startswith("@") or entry.name == ".bin")
                ):
                    ahead.append(path)
                elif entry.is_symlink() or entry.name not in _NODE_CACHES:
                    links[path] = self._trees.make(
                        str(entry.readlink() if entry.is_symlink() else entry), "link"
                    )
        return links


def _mount(name: str, folder: Path) -> Path:
    path = Path(os.path.normpath(folder / os.path.expanduser(name)))  # noqa: PTH111 (Path's can raise)
    if not path.exists():
        raise FileNotFoundError(f"There is no {path} on this worker. Make it, or take it out of `mounts`.")
    if path.resolve() in (folder.resolve(), Path.home().resolve()) or ".blackboard" in path.resolve().parts:
        raise PermissionError(
            f"`mounts` can't show {path}, as it holds keys. Name the folders that are needed."
        )
    return path


def _write_site_hook(editables: Editables, scratch: Path) -> None:
    shutil.copyfile(Path(__file__).with_name("site_hook.py"), scratch / "sitecustomize.py")
    (scratch / "originals.json").write_text(json.dumps(list(map(str, editables.originals))))
    (scratch / "rewritten").mkdir()
    for file, content in editables.rewritten.items():
        (scratch / "rewritten" / file.name).write_bytes(content)
        # A hook runs again only if the .pth file that imports it does.
        for loader in file.parent.glob("*.pth") if file.suffix == ".py" else ():
            if loader not in editables.rewritten and os.fsencode(file.stem) in loader.read_bytes():
                shutil.copyfile(loader, scratch / "rewritten" / loader.name)
