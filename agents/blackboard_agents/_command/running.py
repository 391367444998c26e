"""Runs the check's program on a tree, with what is kept from earlier runs, and reads what it left."""

import asyncio
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from blackboard import Work

from .._launch_settings import passed_on
from .._patterns import matches
from .._process import OUTPUT_BYTES_MAX, ProcessTree
from .._secrets import Secrets
from . import canary, dependencies, mirror, store
from .dependencies import SetupError
from .reading import Outputs, read_run, still_running
from .report_files import opened_folder
from .results import Run
from .runners import RUNNERS
from .sandbox import Bubblewrap, Sandbox
from .settings import Settings
from .staging import Kept, Stage, Stager
from .trees import Tree, Trees, digest_of, folders_of

T = TypeVar("T")

LINGER_SECONDS = 5
# A test can depend on more than its files: on the date, or on a server.
KEPT_SECONDS_MAX = 24 * 3600


class Launcher:
    """One check's runs. What they share is held until `stack` closes."""

    def __init__(
        self, work: Work, settings: Settings, bubblewrap: Bubblewrap | None, stack: ExitStack, began: float
    ) -> None:
        """`began` is when the check did, by the loop's clock."""
        self.settings = settings
        self.trees = Trees(work)
        self.secrets = Secrets(passed_on(settings.pass_env))
        self.runner_plants_canary = bool(
            settings.compare and settings.runner and RUNNERS[settings.runner].canary_flag
        )
        self._work = work
        self._bubblewrap = bubblewrap
        self._owner = bubblewrap.user if bubblewrap else None
        self._stack = stack
        self._began = began
        self._stager = Stager(work, settings, self.trees, sandboxed=bool(bubblewrap))
        self._mirror: Path | None = None

    async def run_candidate(self) -> Run:
        return await self.run(self.trees.candidate, None)

    async def run(self, tree: Tree, seconds_max: float | None) -> Run:
        """With no `seconds_max`, it is the candidate's own run, and running out of the agent's time is its fault."""
        settings, trees = self.settings, self.trees
        name = canary.new_name() if self.runner_plants_canary else None
        async with _closing_in_thread() as stack:
            kept = await self._installed(tree, stack) if settings.setup else Kept()
            if isinstance(kept, Run):
                return kept
            if seconds_max is None and (shadow := self._stager.shadow(kept)):
                return Run(stopped=shadow)
            kept = replace(kept, mirror=await self._base_on_disk(), cache=await self._cache(stack))
            scratch = await self._scratch(stack, kept.setup.name if kept.setup else None)
            stage = await store.in_thread(lambda: self._stager.stage(tree, kept, scratch, canary=name))
            began = time.monotonic()
            try:
                ended, folders = await self._execute(stage, stack, seconds_max, network=settings.network)
            except (FileNotFoundError, PermissionError) as error:
                if tree is trees.candidate or error.filename != stage.arguments[0]:
                    raise
                # The candidate has added the script, or mended its mode.
                return Run(status=127, problems=[f"{settings.run[0]} can't be started: {error.strerror}"])
            if ended.status is None:
                place = str(stage.folders[0].place)
                ended.running = still_running(settings, ended.log, place, folders[2] if folders else -1)
                return ended
            status, seconds = ended.status, time.monotonic() - began
            outputs = Outputs(
                folders[0], str(stage.folders[0].place), folders[2], lambda path: trees.text(tree, path)
            )
            run = await store.in_thread(lambda: read_run(settings, status, ended.log, outputs))
        run.seconds = seconds
        run.silenced = bool(name and canary.take(run, [name]).get(name, "passed") == "passed")
        return run

    async def recall(self, tree: Tree, shape: type[T]) -> T | None:
        def read() -> T | None:
            path = store.folder_of("runs") / self._name(tree, shape) / "result"
            with suppress(FileNotFoundError, msgspec.DecodeError):
                if 0 <= time.time() - path.stat().st_mtime < KEPT_SECONDS_MAX:
                    return msgspec.msgpack.decode(path.read_bytes(), type=shape)
            return None

        return await store.in_thread(read)

    async def remember(self, tree: Tree, value: object) -> None:
        def write() -> None:
            with ExitStack() as stack, suppress(OSError, UnicodeError):
                if entry := store.try_hold("runs", self._name(tree, type(value)), stack):
                    (entry / "result").write_bytes(msgspec.msgpack.encode(value))

        await store.in_thread(write)

    def _name(self, tree: Tree, shape: type[object]) -> str:
        return store.name_for(
            self._stager.fingerprint(), digest_of(tree), shape.__name__, Run.__struct_fields__
        )

    async def _base_on_disk(self) -> Path | None:
        if self._bubblewrap and not self._mirror and len(self.trees.base) >= mirror.FILES_MIN:
            self._mirror = await mirror.mirror_of(
                self.trees, self._work.folder.absolute(), self._owner, self._stack
            )
        return self._mirror

    async def _cache(self, stack: ExitStack) -> Path | None:
        """Runs at the same time get one each: a build of one tree would look like a fresh build of the other."""
        settings = self.settings
        name = store.name_for(
            self._work.folder.absolute(), settings.run, settings.cwd, settings.cache, self._owner
        )

        def take() -> Path:
            slots = (store.try_hold("caches", f"{name}-{slot}", stack) for slot in itertools.count())
            top = next(filter(None, slots)) / "folders"
            for folder in (top, *(top / str(number) for number in range(len(settings.cache)))):
                folder.mkdir(exist_ok=True)
                if self._owner is not None:
                    os.lchown(folder, self._owner, self._owner)
            return top

        return await store.in_thread(take) if settings.cache else None

    async def _scratch(self, stack: ExitStack, setup: str | None) -> Path:
        if self._bubblewrap or not setup:
            scratch = Path(tempfile.mkdtemp(prefix="blackboard-command-")).resolve()
        else:  # a virtualenv works only at the path where it was made, so its runs take turns there
            scratch = await store.hold("turns", f"{setup}-place", stack) / "scratch"
            await store.in_thread(lambda: store.remove(scratch))
            scratch.mkdir()
        stack.callback(store.remove, scratch)
        return scratch

    async def _installed(self, tree: Tree, stack: ExitStack) -> Kept | Run:
        """What `setup` makes of this tree's lock files, or how it failed on those of the candidate."""
        trees, patterns = self.trees, self.settings.lock_files
        locks = await store.in_thread(lambda: {path: tree[path] for path in tree if matches(path, patterns)})
        as_base = not any(
            matches(path, patterns) and tree.get(path) != trees.base.get(path) for path in trees.changed
        )
        name = store.name_for(self._stager.setup_fingerprint(), digest_of(locks))
        with ExitStack() as turn:
            await store.hold("turns", name, turn)
            entry = await store.hold("setups", name, stack, shared=True)
            # It has the network and its result is kept, so it sees no code of the candidate's unless it must.
            source = trees.base if as_base and trees.base else tree
            if dependencies.installed_in(entry) is None and (failed := await self._set_up(source, entry)):
                if source is trees.base and (tree is trees.candidate or not trees.changed):
                    said = self.secrets.blank(failed.log)[-2000:].decode(errors="replace").strip()
                    raise SetupError(
                        f"{failed.stopped}, with the base's lock files. Mend `setup`, or the network.\n{said}"
                    )
                return failed
        return Kept(setup=entry, installed=dependencies.installed_in(entry) or ())

    async def _set_up(self, tree: Tree, entry: Path) -> Run | None:
        async with _closing_in_thread() as stack:
            scratch = await self._scratch(stack, entry.name)
            stage = await store.in_thread(lambda: self._stager.stage(tree, Kept(), scratch, is_setup=True))
            ended, folders = await self._execute(stage, stack, float("inf"), network=True)
            if ended.status != 0:
                return Run(
                    ended.log, stopped=f"setup {ended.stopped or f'ended with exit status {ended.status}'}"
                )
            checkout, home = (
                Path(f"/proc/self/fd/{folders[number]}") if self._bubblewrap else stage.folders[number].place
                for number in (0, 1)
            )
            place, tracked = stage.folders[0].place, folders_of(tree)
            await store.in_thread(
                lambda: dependencies.keep(entry, checkout, home, place, tracked, self._owner)
            )
        return None

    async def _execute(
        self, stage: Stage, stack: ExitStack, seconds_max: float | None, *, network: bool
    ) -> tuple[Run, list[int]]:
        """The log and the exit status, and the stage's folders as the program left them."""
        settings = self.settings
        linger = LINGER_SECONDS if settings.junit or settings.sarif else 0
        process: Sandbox | ProcessTree
        if self._bubblewrap:
            process = Sandbox(
                self._bubblewrap, stage, settings.limits, stack, network=network, linger_seconds=linger
            )
            folders = process.folders
        else:
            arguments = await store.in_thread(lambda: _unconfined(stage))
            process = ProcessTree(
                arguments, stage.cwd, stage.environment, stop_flood=True, linger_seconds=linger
            )
            folders = [stack.enter_context(opened_folder(folder.place)) for folder in stage.folders]
        try:
            async with asyncio.timeout(None if seconds_max == float("inf") else seconds_max) as limit:
                status = await process.run()
        except TimeoutError:
            if not limit.expired():
                raise
            return Run(process.output, stopped=f"had not ended after {seconds_max:.0f} s"), folders
        except asyncio.CancelledError:
            if not (seconds_max is None and self._work.timed_out and process.started):
                raise
            seconds = asyncio.get_running_loop().time() - self._began
            stopped = f"timed out, and was killed at its `timeout` of {seconds:.0f} s"
            return Run(process.output, stopped=stopped), folders
        if process.flooded:
            return Run(
                process.output, stopped=f"passed its limit of {OUTPUT_BYTES_MAX >> 20} MiB of output"
            ), folders
        if isinstance(process, Sandbox) and process.breach:
            return Run(process.output, stopped=process.breach), folders
        return Run(process.output, status), folders


@asynccontextmanager
async def _closing_in_thread() -> AsyncIterator[ExitStack]:
    """Removing a large checkout takes long enough to stall the worker."""
    stack = ExitStack()
    try:
        yield stack
    finally:
        await store.in_thread(stack.close)


def _unconfined(stage: Stage) -> list[str]:
    """Do what a sandbox would: fill the checkout, and give the program its standard input. Return the arguments."""
    checkout = stage.folders[0]
    for layer in checkout.layers:

        def taken(inner: str, names: list[str], layer: Path = layer) -> list[str]:
            return [
                name for name in names if (checkout.place / Path(inner, name).relative_to(layer)).is_symlink()
            ]

        shutil.copytree(layer, checkout.place, symlinks=True, ignore=taken, dirs_exist_ok=True)
    if stage.stdin is None:
        return stage.arguments
    # The shell would report this as an exit status, which is evidence.
    if not shutil.which(stage.cwd / stage.arguments[0]):
        raise FileNotFoundError(f"{stage.arguments[0]} is not an executable file. Mend `run`.")
    request = stage.folders[2].place / "request"
    request.write_bytes(stage.stdin)
    return ["/bin/sh", "-c", 'exec "$@" <"$0"', str(request), *stage.arguments]
