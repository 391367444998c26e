"""Process 1 of a sandbox: it fills the writable folders, starts the program, and holds it to its limits.

A script that needs only the standard library. The program can't signal it or read its memory, and dies
with it. It tells the worker {"error"} or {"errno"}, or else {"started"} and then {"status"} or {"breach"}.
"""

# It starts with every program, and pathlib is slow.
# ruff: noqa: PTH102, PTH106, PTH108, PTH112, PTH114, PTH115, PTH116, PTH123, PTH208, PTH211

import ctypes
import errno
import json
import os
import re
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_WATCH_SECONDS = 0.025
_INODE_BYTES = 1024

_PR_SET_DUMPABLE, _PR_SET_SECUREBITS, _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 4, 28, 47, 2
_SECBIT_NO_SETUID_FIXUP, _CAPABILITY_VERSION_3, _CAP_DAC_OVERRIDE, _MNT_DETACH = 4, 0x20080522, 1, 2
_GONE = (FileNotFoundError, ProcessLookupError, PermissionError)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets only the signals that it handles
    with os.fdopen(int(sys.argv[1]), "rb") as file:
        spec = json.load(file)
    channel = socket.socket(fileno=spec["channel"])

    def say(descriptors: list[int], **message: object) -> None:
        socket.send_fds(channel, [json.dumps(message).encode()], descriptors)

    # An overlay has a disk of its own for what is written to it.
    disks = ["/tmp", "/dev/shm", *(folder["place"] for folder in spec["folders"] if folder["is_overlay"])]
    try:
        for packages in spec["packages"]:
            if os.path.isdir(packages) and not os.statvfs(packages).f_flag & os.ST_RDONLY:
                disks.append(packages)
                if spec["user"] is not None:
                    _open_folders(packages, spec["user"])
        _set_up(spec, disks)
    except OSError as error:
        full = error.errno == errno.ENOSPC
        return say([], error="the checkout is larger than `limits.disk_mib`" if full else str(error))
    # Before the program can put links in their places. These keep the files for the worker when we are gone.
    folders = [os.open(folder["place"], os.O_RDONLY | os.O_DIRECTORY) for folder in spec["folders"]]
    try:
        program = subprocess.Popen(
            spec["arguments"],
            stdin=spec["stdin"],
            cwd=spec["cwd"],
            env=spec["environment"],
            start_new_session=True,
        )
    except OSError as error:
        return say([], errno=error.errno)
    say(folders, started=True)
    return say([], **_watch(program.pid, spec, disks, channel))


def _set_up(spec: dict[str, Any], disks: list[str]) -> None:
    user, limits = spec["user"], spec["limits"]
    for folder in spec["folders"]:
        *layers, files = folder["sources"]
        for layer in () if folder["is_overlay"] else layers:
            _copy(layer, folder["place"], user)
        for path in (f"{folder['place']}/{name}" for name in folder["removed"]):
            os.rmdir(path) if _is_folder(path) else os.unlink(path)
        _copy(files, folder["place"], user)
    if _disk_bytes(disks) > limits["disk_mib"] << 20:
        raise OSError(errno.ENOSPC, "")
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")  # if the machine runs out of memory, this goes first
    if user is not None:
        _become(user, read_as_owner=spec["needs_owner"])
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Before Linux 5.14 this counts all of the user's processes, outside the sandbox too.
    if user is not None or tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
        # It stops a fork bomb between two looks. It is past the limit, so that the next look sees a breach.
        most, allowed = limits["processes"] * 5 // 4 + 32, resource.getrlimit(resource.RLIMIT_NPROC)[1]
        most = most if allowed == resource.RLIM_INFINITY else min(most, allowed)
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))


def _open_folders(overlay: str, owner: int) -> None:
    """Let the program add files. Those that are there stay root's, as giving one away would copy it."""
    for folder, _, _ in os.walk(overlay):
        with suppress(OSError):  # its owner has no ID here
            os.chown(folder, owner, owner)


def _copy(source: str, target: str, owner: int | None) -> None:
    if not _is_folder(target):
        os.mkdir(target)
    for entry in list(os.scandir(source)):
        path = f"{target}/{entry.name}"
        if entry.is_symlink():
            if _is_folder(path):  # a cache takes the place of what `setup` left
                import shutil

                shutil.rmtree(path)
            os.symlink(os.readlink(entry), path)
        elif entry.is_dir():
            _copy(entry.path, path, owner)
        else:
            reading = os.open(entry, os.O_RDONLY)
            writing = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, os.fstat(reading).st_mode)
            while os.sendfile(writing, reading, None, 1 << 30):
                pass
            if owner is not None:
                os.fchown(writing, owner, owner)
            os.close(reading)
            os.close(writing)
    if owner is not None:
        os.chown(target, owner, owner)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _become(user: int, *, read_as_owner: bool) -> None:
    """Stop being root. With `read_as_owner`, root's private files among the read-only mounts stay usable."""
    os.fchown(1, user, user)  # or /dev/stdout could not be opened
    if read_as_owner:
        _call("prctl", _PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP, 0, 0, 0)
    else:
        # Bubblewrap covers these against root. Nobody can't write them, and covers stop a nested sandbox.
        for name in ("sys", "sysrq-trigger", "irq", "bus"):
            with suppress(OSError):
                _call("umount2", f"/proc/{name}".encode(), _MNT_DETACH)
    with suppress(PermissionError):
        os.setgroups([])
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)
    kept = read_as_owner << _CAP_DAC_OVERRIDE
    _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)(kept, kept, kept))
    if read_as_owner:
        _call("prctl", _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, _CAP_DAC_OVERRIDE, 0, 0)


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _watch(program: int, spec: dict[str, Any], disks: list[str], channel: socket.socket) -> dict[str, object]:
    wakers = [channel.fileno()]
    with suppress(OSError, AttributeError):
        wakers.append(os.pidfd_open(program))
    status, deadline = None, 0.0
    while True:
        if channel.fileno() in select.select(wakers, [], [], _WATCH_SECONDS)[0]:
            sys.exit(1)  # the worker is gone
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == program:
                    status, wakers = os.waitstatus_to_exitcode(ended[1]), wakers[:1]
                    deadline = time.monotonic() + spec["linger_seconds"]  # its reporter may still be writing
        except ChildProcessError:  # none is left
            deadline = 0
        if breach := _breach(spec["limits"], disks):
            return {"breach": f"passed its limit of {breach}"}
        if status is not None and time.monotonic() >= deadline:
            return {"status": status}


def _breach(limits: dict[str, int], disks: list[str]) -> str | None:
    pids = [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    states = {pid: _numbers(f"/proc/{pid}/status") for pid in pids}
    if sum(state.get(b"Threads", 0) for state in states.values()) > limits["processes"]:
        return f"{limits['processes']} processes and threads"
    if _disk_bytes(disks) > limits["disk_mib"] << 20:
        return f"{limits['disk_mib']} MiB of disk"
    room_kib = (limits["memory_mib"] << 10) - _unmapped_kib(pids)
    resident = {pid: _total(state, b"RssAnon", b"RssShmem", b"VmSwap") for pid, state in states.items()}
    # That counts pages once for each fork that shares them. The fair figure is slower to get.
    if sum(resident.values()) > room_kib and sum(_fair_kib(*each) for each in resident.items()) > room_kib:
        return f"{limits['memory_mib']} MiB of memory"
    return None


def _disk_bytes(disks: list[str]) -> int:
    return sum(
        (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * _INODE_BYTES
        for disk in map(os.statvfs, disks)
    )


def _fair_kib(pid: str, resident_kib: int) -> int:
    shares = _numbers(f"/proc/{pid}/smaps_rollup")
    if b"Pss_Anon" in shares:
        return _total(shares, b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
    return resident_kib if b"RssAnon" in _numbers(f"/proc/{pid}/status") else 0


def _unmapped_kib(pids: list[str]) -> int:
    """Memory that no process need have mapped: files made by memfd_create, and System V segments."""
    total = sum(dict(each for pid in pids for each in _memory_files(pid)).values())
    with suppress(FileNotFoundError), open("/proc/sysvipc/shm") as segments:
        total += sum(int(line.split()[14]) >> 10 for line in list(segments)[1:])
    return total


def _memory_files(pid: str) -> Iterator[tuple[int, int]]:
    with suppress(*_GONE):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.readlink(path := f"/proc/{pid}/fd/{number}").startswith("/memfd:"):
                    file = os.stat(path)
                    yield file.st_ino, file.st_blocks // 2


def _numbers(path: str) -> dict[bytes, int]:
    with suppress(*_GONE), open(path, "rb", buffering=0) as file:
        found = re.findall(rb"\n(Threads|Rss\w+|Pss_\w+|VmSwap|SwapPss):\s+(\d+)", file.read())
        return {name: int(value) for name, value in found}
    return {}


def _total(numbers: dict[bytes, int], *names: bytes) -> int:
    return sum(numbers.get(name, 0) for name in names)


if __name__ == "__main__":
    main()
