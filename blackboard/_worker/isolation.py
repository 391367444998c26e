"""Runs one call of an agent in a new process, which can be killed.

    worker ── keeper ── agent's process, and the group of those that it starts

The keeper runs none of the agent's code, so it always notices when the worker hangs up or dies, and kills
the group. The agent's process asks the worker for blobs, checkouts, rulings and tools, and tells it of each charge
at once, so a crash loses none of them and leaves no folder behind.
"""

import asyncio
import dataclasses
import functools
import importlib
import inspect
import io
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from multiprocessing import spawn
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from blackboard._api.answers import Draft, Finding
from blackboard._api.views import Charged, Checkout, Evidence, Work, Workspace
from blackboard._records.errors import BlackboardError
from blackboard._tasks import CLEAN_UP_SECONDS, Overruns, clean_up_in_thread, in_thread

from .calling import AgentFunction, Failed, call_here, describe, importing_main, timed_out
from .lifespan import call_entered, is_managed, kept_open

# For Python to start and import the agent, unless its timeout is longer. The timeout counts from then.
START_SECONDS = 60.0
_KEEPER_POLL_SECONDS = 0.2
_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import keep; keep(*map(int, sys.argv[1:3]))"
)


@dataclasses.dataclass(frozen=True)
class ByName:
    """Unpickles as what a module has under a name, even a lambda or a decorated function."""

    module: str
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, (self.module, self.name)


def _look_up(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


async def call_isolated(function: AgentFunction, pickled: bytes, work: Work, seconds: float) -> object:
    """What the function returned, or Failed. Its processes have ended by then."""
    host = _Host(pickled, work, seconds)
    try:
        try:
            async with asyncio.timeout(patience := max(seconds, START_SECONDS)):
                failed = await in_thread(host.start)
        except TimeoutError:
            return Failed(f"Its process did not start within {patience:g} s.")
        # Over there, an async agent is cancelled for time as it would be here, and may still return a `fail`.
        grace = CLEAN_UP_SECONDS if inspect.iscoroutinefunction(function) else 0
        async with asyncio.timeout(seconds + grace):
            return failed or await in_thread(host.serve)
    except TimeoutError:
        return timed_out(seconds)
    finally:
        await clean_up_in_thread(host.close)


class _Host:
    """The worker's end."""

    def __init__(self, pickled: bytes, work: Work, seconds: float) -> None:
        self._pickled, self._work, self._seconds = pickled, work, seconds
        # The process is killed, so it can't remove its own temporary files.
        environment = os.environ | {"TMPDIR": str(work._workspace.scratch())}
        near, far = socket.socketpair()
        self._line, far_line = socket.socketpair()
        self._connection = Connection(near.detach())
        with far, far_line:
            self._keeper = subprocess.Popen(
                [sys.executable, "-uc", _PROGRAM, str(far.fileno()), str(os.getpid()), *map(str, sys.path)],
                stdin=far_line.fileno(),
                pass_fds=[far.fileno()],
                env=environment,
                start_new_session=True,
            )

    def start(self) -> object:
        """None once the function is about to be called, or Failed."""
        try:
            payload = self._pickled, _dumps(self._work, self._work), self._seconds
        except Exception as error:
            return Failed(f"Its work can't be sent to its process: {describe(error)}")
        with suppress(OSError):  # it has died, and `serve` says how
            self._connection.send((sys.argv, _main_program(), *payload))
        return self.serve()

    def serve(self) -> object:
        """Answer its requests, until it sends a result."""
        work = self._work
        services: dict[str, Callable[..., object]] = {
            "blob": self._blob,
            "checkout": lambda: str(work.checkout()),
            "scope": work._scope,
            "charge": work._charged.add,
            "read": work._workspace.note_read,
            "tool": lambda tool, text: _dumps(work.ask_sync(tool, text), work),
        }
        try:
            while (request := self._connection.recv())[0] != "result":
                try:
                    reply = services[request[0]](*request[1:])
                except (BlackboardError, OSError) as error:
                    reply = error
                self._connection.send(reply)
        except (EOFError, OSError):
            return Failed(f"Its process {self._fate()} before it answered.")
        try:
            return _loads(request[1], _shared(work))
        except Exception as error:
            return Failed(f"Its answer can't be used: {describe(error)}")

    def close(self) -> None:
        with self._line, suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)
        self._keeper.wait()

    def _blob(self, sha256: str) -> bytes:
        with self._work._workspace.source.open_blob(sha256) as file:
            return file.read()

    def _fate(self) -> str:
        try:
            status = int(self._line.recv(16))
        except (OSError, ValueError):
            status = self._keeper.wait()
        if status >= 0:
            return f"exited with status {status}"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def _main_program() -> dict[str, str]:
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return {"init_main_from_name": spec.name}
    return {"init_main_from_path": path} if (path := getattr(main, "__file__", None)) else {}


def _shared(work: Work) -> dict[str, Any]:
    """The parts of a Work that stay with the worker."""
    space = work._workspace
    shared = {"source": space.source, "workspace": space, "scope": work._scope, "charged": work._charged}
    return shared | ({"asker": work._asker} if work._asker else {})


def _dumps(value: object, work: Work) -> bytes:
    names = {id(part): name for name, part in _shared(work).items()}

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> str | None:
            return names.get(id(part))

    Pickler(data := io.BytesIO()).dump(value)
    return data.getvalue()


def _loads(data: bytes, shared: Mapping[str, object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> object:
            return shared[name]

    return Unpickler(io.BytesIO(data)).load()


def keep(descriptor: int, worker: int) -> NoReturn:
    """The keeper's program. Its stdin is its line to the worker."""
    # A service manager may signal every process at once. The worker decides whether this call is finished.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    if not (child := os.fork()):
        try:
            os.setpgid(0, 0)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.set_inheritable(descriptor, False)
            os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
            _Guest(Connection(descriptor)).work()
        finally:
            os._exit(1)
    with suppress(OSError):
        os.setpgid(child, child)
    os.close(descriptor)

    def kill() -> None:
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)

    def watch() -> None:
        # A fork of the worker would keep the line open, so the worker itself is looked for as well.
        while os.getppid() == worker and not select.select([0], [], [], _KEEPER_POLL_SECONDS)[0]:
            pass
        kill()

    threading.Thread(target=watch, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    kill()
    with suppress(OSError):
        os.write(0, str(status).encode())
    os._exit(0)


class _Guest:
    """The agent's end."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._turn = threading.Lock()

    def work(self) -> None:
        sys.argv, main, code, packed, seconds = self._connection.recv()
        workspace = _RemoteWorkspace(self)
        shared = {
            "source": self,
            "workspace": workspace,
            "charged": _RemoteCharged(self),
            "asker": self._ask_tool,
        }
        try:
            if b"__main__" in code + packed:
                importing_main.set()
                spawn.prepare(main)
                importing_main.clear()
            function = pickle.loads(code)
            work: Work = _loads(packed, shared | {"scope": functools.partial(self.ask, "scope")})
        except BaseException as error:
            self._result(pickle.dumps(Failed(f"Its process can't load it: {describe(error)}")))
            return
        workspace.inputs, workspace.candidate = work._trees
        self._result(pickle.dumps(None))

        async def answer() -> None:
            if is_managed(function):
                async with kept_open(work.role, function):
                    value = await call_entered(function, copy_context(), Overruns(), work, seconds)
            else:
                value = await call_here(function, work, seconds, Overruns())
            try:
                data = _dumps(_portable(value), work)
            except Exception as error:
                data = pickle.dumps(Failed(f"Its answer can't be used: {describe(error)}"))
            self._result(data)

        asyncio.run(answer())

    def ask(self, *request: object) -> Any:
        with self._turn:
            self._connection.send(request)
            reply = self._connection.recv()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _ask_tool(self, tool: str, text: str, blocking: bool) -> Future[Evidence]:
        future: Future[Evidence] = Future()
        future.set_running_or_notify_cancel()

        def wait() -> None:
            try:
                future.set_result(_loads(self.ask("tool", tool, text), {"source": self}))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=wait, daemon=True).start()
        return future

    def open_blob(self, sha256: str) -> BinaryIO:
        return io.BytesIO(self.ask("blob", sha256))

    def _result(self, data: bytes) -> None:
        with self._turn:
            self._connection.send(("result", data))


class _RemoteWorkspace(Workspace):
    def __init__(self, guest: _Guest) -> None:
        super().__init__((), (), guest)
        self._guest = guest

    def note_read(self) -> None:
        if not self.was_read:
            self.was_read = True
            self._guest.ask("read")

    def checkout(self) -> Checkout:
        return Checkout(self._guest.ask("checkout"))


class _RemoteCharged(Charged):
    def __init__(self, guest: _Guest) -> None:
        super().__init__()
        self._guest = guest

    def add(self, tokens: int, model: str) -> None:
        self._guest.ask("charge", tokens, model)


def _portable(value: object) -> object:
    """Its files in a plain dict, by paths that do not depend on this process's current folder."""
    if not isinstance(value, Draft | Finding):
        return value
    name = "files" if isinstance(value, Draft) else "attachments"
    files = {
        key: Path(content).absolute() if isinstance(content, os.PathLike) else content
        for key, content in getattr(value, name).items()
    }
    object.__setattr__(value, name, files)
    return value
