"""Runs a program so that nothing it starts outlives it or the worker, and its output takes bounded memory."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

OUTPUT_BYTES_MAX = 32 * 1024 * 1024

_REAPER = Path(__file__).with_name("_reaper.py")
_READ_BYTES = 256 * 1024
_LAST_READS_MAX = 50
_STOP_SECONDS = 3
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def plain_text(output: bytes) -> str:
    """A program's output, without colours and other terminal codes."""
    return _TERMINAL_CODE.sub("", output.decode(errors="backslashreplace"))


def helper_environment() -> dict[str, str]:
    """All that this Python needs to start again."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


class ProcessTree:
    """`keep` names descriptors that the program inherits. With `stop_flood`, too much output ends it.

    What the program leaves running has `linger_seconds` to end by itself.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        *,
        keep: Sequence[int] = (),
        stop_flood: bool = False,
        linger_seconds: float = 0,
    ) -> None:
        self.started = False
        self._arguments = arguments
        self._folder = folder
        self._environment = environment
        self._keep = keep
        self._stop_flood = stop_flood
        self._linger_seconds = linger_seconds
        self._head = bytearray()
        self._tail: deque[bytes] = deque()
        self._tail_bytes = self._dropped = 0

    @property
    def output(self) -> bytes:
        """Standard output and error, interleaved. Past the limit, its head and tail."""
        cut = b"\n[... %d bytes cut ...]\n" % self._dropped if self._dropped else b""
        return b"".join([self._head, cut, *self._tail])

    @property
    def flooded(self) -> bool:
        return self._dropped > 0

    async def run(self) -> int:
        """Return the exit status. However this ends, the program and its descendants are dead."""
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        # A pipe of our own: asyncio's would make `wait` wait for every descendant that holds it.
        reading, writing = os.pipe()
        try:
            reaper = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", _REAPER, str(theirs.fileno())),
                cwd=self._folder,
                env=helper_environment(),
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=writing,
                pass_fds=[theirs.fileno(), *self._keep],
                start_new_session=True,
            )
            theirs.close()
            ours.setblocking(False)
            os.set_blocking(reading, False)
            loop.add_reader(reading, self._read, reading, ours)
            try:
                return await self._follow(ours)
            finally:
                loop.remove_reader(reading)
                _hang_up(ours)
                await _wait_or_kill(reaper)
                for _ in range(_LAST_READS_MAX):
                    if not self._read(reading, ours):
                        break
        finally:
            ours.close()
            theirs.close()
            os.close(reading)
            os.close(writing)

    async def _follow(self, channel: socket.socket) -> int:
        loop = asyncio.get_running_loop()
        spec = {
            "arguments": self._arguments,
            "environment": dict(self._environment),
            "keep": self._keep,
            "linger_seconds": self._linger_seconds,
        }
        await loop.sock_sendall(channel, json.dumps(spec, default=os.fspath).encode() + b"\n")
        told: dict[str, int] = {}
        unread = b""
        while "status" not in told and (received := await loop.sock_recv(channel, 4096)):
            *lines, unread = (unread + received).split(b"\n")
            for line in lines:
                told |= json.loads(line)
            self.started = "pid" in told
        if "errno" in told:
            raise OSError(told["errno"], os.strerror(told["errno"]), self._arguments[0])
        if not self.started:
            raise ChildProcessError(f"{self._arguments[0]} could not be started: {self.output[-1000:]!r}")
        if "status" not in told:  # the reaper was killed
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(told["pid"], signal.SIGKILL)
        return told.get("status", -signal.SIGKILL)

    def _read(self, descriptor: int, channel: socket.socket) -> bool:
        try:
            chunk = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return False
        if len(self._head) < OUTPUT_BYTES_MAX // 2:
            self._head += chunk
            return True
        self._tail.append(chunk)
        self._tail_bytes += len(chunk)
        while len(self._head) + self._tail_bytes > OUTPUT_BYTES_MAX:
            dropped = len(self._tail.popleft())
            self._tail_bytes -= dropped
            self._dropped += dropped
        if self.flooded and self._stop_flood:
            _hang_up(channel)
        return True


def _hang_up(channel: socket.socket) -> None:
    """This tells the reaper to kill the program."""
    with suppress(OSError):
        channel.shutdown(socket.SHUT_WR)


async def _wait_or_kill(reaper: asyncio.subprocess.Process) -> None:
    try:
        await asyncio.wait_for(reaper.wait(), _STOP_SECONDS)
    except TimeoutError:
        with suppress(ProcessLookupError):
            reaper.kill()
        await reaper.wait()
