"""Runs a program under bubblewrap, with `sandbox_init.py` as the first process inside."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from .._process import ProcessTree, helper_environment
from . import store
from .programs import Tools
from .settings import Limits
from .staging import Folder, Stage
from .view import HOME

_NOBODY = 65534
_INIT = "/run/blackboard/init.py"
_SOURCES = "/run/blackboard/sources"
_SIZE_SINCE = (0, 7)
_OVERLAY_SINCE = (0, 11)
_TRIAL_SECONDS = 30


class SandboxError(Exception):
    """The sandbox did not start, which says nothing about the candidate."""


@dataclass(frozen=True)
class Bubblewrap:
    program: str
    version: str
    overlays: bool = False

    @property
    def user(self) -> int | None:
        """Whom programs run as, if not as the worker."""
        return _NOBODY if os.getuid() == 0 and _can_be_nobody() else None

    def is_since(self, version: tuple[int, int]) -> bool:
        return tuple(map(int, self.version.split("."))) >= version

    def describe(self, limits: Limits, *, network: bool) -> str:
        return (
            f"bubblewrap {self.version}, {'network' if network else 'no network'}, "
            f"{limits.memory_mib} MiB memory, {limits.disk_mib} MiB disk, {limits.processes} processes"
        )


# Only a success is kept: once the sandbox has worked, no later trouble lets a program run without it.
_working: dict[str, Bubblewrap] = {}
_being_tried: set[tuple[int, str]] = set()  # by process, as a fork does not take the trial with it


async def find_bubblewrap() -> Bubblewrap:
    """Bubblewrap, if it can run a program here. Raises SandboxError."""
    if sys.platform != "linux":
        raise SandboxError("bubblewrap needs Linux")
    search = os.environ.get("PATH", os.defpath)
    while (trial := (os.getpid(), search)) in _being_tried:  # by another check, which may be on another loop
        await asyncio.sleep(0.005)
    if search not in _working:
        program = shutil.which("bwrap", path=search)
        if program is None:
            raise SandboxError(
                "bubblewrap is not installed (`apt install bubblewrap`, `dnf install bubblewrap`)"
            )
        _being_tried.add(trial)
        try:
            _working[search] = await _try(str(Path(program).absolute()))
        finally:
            _being_tried.discard(trial)
    return _working[search]


async def _try(program: str) -> Bubblewrap:
    printed = await asyncio.to_thread(
        subprocess.run, [program, "--version"], capture_output=True, timeout=_TRIAL_SECONDS, check=False
    )
    version = re.search(rb"\d+(\.\d+)+", printed.stdout)
    bubblewrap = Bubblewrap(program, version[0].decode() if version else "0")
    if bubblewrap.is_since(_OVERLAY_SINCE):
        with suppress(SandboxError):  # the kernel, or the disk that holds the cache, may not allow them
            return await _trial(replace(bubblewrap, overlays=True))
    return await _trial(bubblewrap)


async def _trial(bubblewrap: Bubblewrap) -> Bubblewrap:
    with ExitStack() as stack:
        empty = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="blackboard-trial-")))
        layers = [await store.hold("turns", "trial", stack, shared=True)] if bubblewrap.overlays else []
        stage = Stage(
            ["/bin/sh", "-c", ":"], {}, [Folder(Path("/tmp/trial"), empty, layers)], Path("/tmp/trial")
        )
        await Sandbox(bubblewrap, stage, Limits(), stack, network=False).run()
    return bubblewrap


class Sandbox:
    """One run. Afterwards `folders` are the stage's as the program left them, open until `stack` closes."""

    def __init__(
        self,
        bubblewrap: Bubblewrap,
        stage: Stage,
        limits: Limits,
        stack: ExitStack,
        *,
        network: bool,
        linger_seconds: float = 0,
    ) -> None:
        self.folders: list[int] = []
        self.breach: str | None = None
        self._linger_seconds = linger_seconds
        # A build's cache goes by the times of files, and those of a layer may be older than a build of another tree.
        self._overlays = bubblewrap.overlays and not stage.cache
        self._bubblewrap = bubblewrap
        self._stage = stage
        self._limits = limits
        self._stack = stack
        self._network = network
        self._told: dict[str, Any] = {}
        self._inherited: list[int] = []
        self._python = Tools()
        self._python.add(Path(sys.executable).resolve())
        self._view = replace(stage.view, paths=stage.view.paths | self._python.needs)
        self._leaves_root = bubblewrap.user is not None
        self._channel = self._open_channel(socket.SOCK_SEQPACKET)
        self._handshake = self._open_channel(socket.SOCK_STREAM) if self._leaves_root else None
        self._tree = ProcessTree(
            self._arguments(), Path("/"), helper_environment(), keep=self._inherited, stop_flood=True
        )

    @property
    def started(self) -> bool:
        self._listen()
        return "started" in self._told

    @property
    def output(self) -> bytes:
        return self._tree.output

    @property
    def flooded(self) -> bool:
        return self._tree.flooded

    async def run(self) -> int:
        """The program's exit status. Raises SandboxError, or OSError if the program can't be started."""
        mapping = asyncio.create_task(self._map_users(self._handshake[0])) if self._handshake else None
        try:
            status = await self._tree.run()
        finally:
            if mapping:
                mapping.cancel()
            self._listen()
        if number := self._told.get("errno"):
            raise OSError(number, f"{os.strerror(number)} in the sandbox", self._stage.arguments[0])
        if not self.started:
            said = self._told.get("error") or self.output[-2000:].decode(errors="replace").strip()
            raise SandboxError(f"bubblewrap did not start: {said or f'exit status {status}'}")
        self.breach = self._told.get("breach", None if "status" in self._told else "broke its sandbox")
        return int(self._told.get("status", status))

    def _arguments(self) -> list[str]:
        arguments = [self._bubblewrap.program, "--unshare-all", "--unshare-user", "--hostname", "sandbox"]
        arguments += ["--die-with-parent", "--new-session", "--as-pid-1", *["--share-net"] * self._network]
        if self._handshake:
            # Its first process needs these to become nobody, and gives them up in doing so.
            copy = self._inherit(os.dup(self._handshake[1]))
            arguments += ["--cap-add", "ALL", "--info-fd", copy, "--userns-block-fd", str(self._handshake[1])]
        else:
            arguments += ["--cap-drop", "ALL"]
        arguments += [
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            *self._writable("/dev/shm"),
            *self._writable("/tmp"),
        ]
        arguments += ["--dir", "/var", "--symlink", "/tmp", "/var/tmp", "--dir", "/etc"]
        arguments += self._view.arguments(network=self._network, overlays=self._bubblewrap.overlays)
        arguments += self._sources()
        for path, content in self._files().items():
            arguments += ["--perms", "0444", "--file", self._descriptor_of(content), path]
        arguments += self._replacements()
        arguments += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
        spec = self._descriptor_of(json.dumps(self._spec()).encode())
        return [*arguments, str(Path(sys.executable).resolve()), "-I", "-S", _INIT, spec]

    def _sources(self) -> Iterator[str]:
        yield from ("--dir", "/run/blackboard")  # or it would be closed to the user who writes the cache
        for number, folder in enumerate(self._stage.folders):
            for index, source in enumerate([*folder.layers, folder.files]):
                yield from ("--ro-bind", str(source), f"{_SOURCES}/{number}-{index}")
            if self._overlays and folder.layers:
                yield from (word for layer in folder.layers for word in ("--overlay-src", str(layer)))
                yield from ("--tmp-overlay", str(folder.place))
        if self._stage.cache:
            yield from ("--bind", *map(str, self._stage.cache))

    def _writable(self, path: str) -> list[str]:
        # Room past the limit, so that a program is caught passing it, and not left to hide a full disk.
        size = ["--size", str((self._limits.disk_mib * 5 // 4 + 64) << 20)]
        return [*size * self._bubblewrap.is_since(_SIZE_SINCE), "--perms", "1777", "--tmpfs", path]

    def _files(self) -> dict[str, bytes]:
        user, group = (_NOBODY, _NOBODY) if self._leaves_root else (os.getuid(), os.getgid())
        files = {
            _INIT: Path(__file__).with_name("sandbox_init.py").read_bytes(),
            "/etc/passwd": f"sandbox:x:{user}:{group}::{HOME}:/bin/sh\n".encode(),
            "/etc/group": f"sandbox:x:{group}:\n".encode(),
        }
        if not self._network:
            files["/etc/hosts"] = b"127.0.0.1 localhost sandbox\n::1 localhost\n"
        return files

    def _replacements(self) -> Iterator[str]:
        """Real files: a sandbox within this one could not mount over those of `--ro-bind-data`."""
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="blackboard-sandbox-"))
        for number, (path, content) in enumerate(self._view.replaced.items()):
            file = Path(folder, str(number))
            file.write_bytes(content)
            file.chmod(0o444)
            yield from ("--ro-bind", str(file), str(path))

    def _spec(self) -> dict[str, object]:
        """Sent by descriptor. The environment may hold secrets, and any user can read a command line."""
        return {
            "channel": self._channel[1],
            "arguments": self._stage.arguments,
            "environment": self._stage.environment,
            "stdin": None if self._stage.stdin is None else int(self._descriptor_of(self._stage.stdin)),
            "folders": [
                {
                    "place": str(folder.place),
                    "is_overlay": self._overlays and bool(folder.layers),
                    "sources": [f"{_SOURCES}/{number}-{index}" for index in range(len(folder.layers) + 1)],
                    "removed": folder.removed,
                }
                for number, folder in enumerate(self._stage.folders)
            ],
            "packages": sorted(map(str, self._view.packages)),
            "cwd": str(self._stage.cwd),
            "linger_seconds": self._linger_seconds,
            "user": _NOBODY if self._leaves_root else None,
            "needs_owner": self._leaves_root and self._view.needs_owner(),
            "limits": msgspec.structs.asdict(self._limits),
        }

    def _descriptor_of(self, content: bytes) -> str:
        descriptor = os.memfd_create("blackboard")
        with os.fdopen(descriptor, "wb", closefd=False) as file:
            file.write(content)
            file.seek(0)
        return self._inherit(descriptor)

    def _inherit(self, descriptor: int) -> str:
        self._stack.callback(os.close, descriptor)
        self._inherited.append(descriptor)
        return str(descriptor)

    def _open_channel(self, kind: socket.SocketKind) -> tuple[socket.socket, int]:
        ours, theirs = socket.socketpair(type=kind)
        self._stack.enter_context(ours).setblocking(False)
        return ours, int(self._inherit(theirs.detach()))

    async def _map_users(self, handshake: socket.socket) -> None:
        """The kernel holds root to no limit on processes, so its sandbox gets a second user to run as."""
        try:
            info = b""
            while not (pid := re.search(rb'"child-pid": *(\d+)\D', info)):
                info += await asyncio.get_running_loop().sock_recv(handshake, 4096)
            for name, own in (("uid_map", 0), ("gid_map", os.getgid())):
                Path("/proc", pid[1].decode(), name).write_text(f"{own} {own} 1\n{_NOBODY} {_NOBODY} 1\n")
        except OSError as error:
            self._told["error"] = f"its users could not be mapped ({error})"
        handshake.send(b"\n")

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            while (received := socket.recv_fds(self._channel[0], 65536, len(self._stage.folders)))[0]:
                self._told |= json.loads(received[0])
                for descriptor in received[1]:
                    self._stack.callback(os.close, descriptor)
                    self.folders.append(descriptor)


def _can_be_nobody() -> bool:
    """Not where root is itself an ordinary user's alias, with no other IDs. The limits bind such a root."""
    ranges = (line.split() for line in Path("/proc/self/uid_map").read_text().splitlines())
    return any(int(first) <= _NOBODY < int(first) + int(count) for first, _, count in ranges)
