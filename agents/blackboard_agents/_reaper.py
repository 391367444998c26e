"""Stands between a worker and a program, and kills all that the program started when either of them ends.

A script that needs only the standard library. It reads one JSON line from the socket that it is given,
and answers with {"pid"} or {"errno"}, and then {"status"}. A worker that dies closes the socket.
"""

# It starts with every program, and pathlib is slow.
# ruff: noqa: PTH123, PTH208

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS_MAX = 10


def main() -> None:
    worker = os.getppid()
    channel = socket.socket(fileno=int(sys.argv[1]))
    if not (line := channel.makefile("rb").readline()).endswith(b"\n"):
        return
    spec = json.loads(line)
    _adopt_orphans()
    signals = _signals_as_bytes()
    try:
        program = subprocess.Popen(
            spec["arguments"], env=spec["environment"], pass_fds=spec["keep"], start_new_session=True
        )
    except OSError as error:
        _say(channel, errno=error.errno)
        return
    try:
        for descriptor in spec["keep"]:
            os.close(descriptor)
        _say(channel, pid=program.pid)
        # The parent is watched too, as a fork of the worker may hold the socket open.
        while (status := _reap(program.pid)) is None and os.getppid() == worker:
            if _told_to_stop(channel, signals, 1):
                break
        deadline = time.monotonic() + spec["linger_seconds"]
        while status is not None and (left := deadline - time.monotonic()) > 0 and _has_children():
            if _told_to_stop(channel, signals, left):
                break
    finally:
        _kill_all(program.pid)
    _say(channel, status=-signal.SIGKILL if status is None else status)


def _told_to_stop(channel: socket.socket, signals: int, seconds: float) -> bool:
    """Wait for that, or for a child to end."""
    ready, _, _ = select.select([channel.fileno(), signals], [], [], seconds)
    return channel.fileno() in ready or bool(ready and signal.SIGTERM in os.read(signals, 4096))


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _say(channel: socket.socket, **message: int | None) -> None:
    with suppress(OSError):
        channel.sendall(json.dumps(message).encode() + b"\n")


def _adopt_orphans() -> None:
    """A daemon that leaves its session and its parent then becomes our child, and can still be found."""
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _signals_as_bytes() -> int:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return reading


def _reap(program: int) -> int | None:
    """Collect the children that have ended. Return the program's status if it is among them."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == program:
                return os.waitstatus_to_exitcode(ended[1])
    return None


def _kill_all(program: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(program, signal.SIGKILL)
    deadline = time.monotonic() + _KILL_SECONDS_MAX
    with suppress(ChildProcessError):  # none is left
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in _descendants():
                    with suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.001)


def _descendants() -> set[int]:
    parents = {}
    with suppress(FileNotFoundError):
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
                parents[int(name)] = int(stat.read().rpartition(b")")[2].split()[1])
    found = {os.getpid()}
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    return found - {os.getpid()}


if __name__ == "__main__":
    main()
