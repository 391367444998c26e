"""Running tasks together without exception groups, so that an error reaches the user as it was raised."""

import asyncio
import contextvars
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from contextvars import Context
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

# How long a task that is cancelled gets to stop what it started.
CLEAN_UP_SECONDS = 5.0


async def stop(*tasks: asyncio.Future[Any]) -> None:
    """Cancel tasks and wait until they have cleaned up."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def first_to_end(*work: Awaitable[object]) -> None:
    """Run everything until one thing ends, stop the rest, and raise what that one raised."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(*tasks)
    for task in tasks:
        if task in done:
            task.result()


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but if one thing fails, the rest is stopped."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await stop(*tasks)
        raise


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, but a task or a thread that will not stop can't keep it from returning."""
    runner = asyncio.Runner()
    loop = runner.get_loop()
    try:
        return runner.run(work)
    finally:
        if left := asyncio.all_tasks(loop):
            for task in left:
                task.cancel()
            for task in loop.run_until_complete(asyncio.wait(left, timeout=CLEAN_UP_SECONDS))[1]:
                abandon(task)
        loop.run_until_complete(loop.shutdown_asyncgens())
        asyncio.set_event_loop(None)
        loop.close()


def abandon(task: asyncio.Task[Any]) -> None:
    """Give up on a task that ignores cancellation, so that neither its loop's end nor Python's waits for it."""
    import ctypes

    asyncio.tasks._unregister_task(task)
    # Collecting it would raise GeneratorExit in it, which it may swallow too, for ever.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(task))


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """A daemon thread, not a pool's: a function that never returns must not use up the pool, or block exit."""
    loop = asyncio.get_running_loop()
    result: asyncio.Future[T] = loop.create_future()

    def deliver(settle: Callable[[Any], None], value: object) -> None:
        if not result.done():
            settle(value)

    def run() -> None:
        outcome: tuple[Callable[[Any], None], object]
        try:
            outcome = result.set_result, function()
        except BaseException as error:
            outcome = result.set_exception, error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(deliver, *outcome)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return result


async def clean_up_in_thread(function: Callable[[], None]) -> None:
    """A cancellation takes effect only afterwards. With `to_thread`, the function might never be called."""
    running, cancelled = in_thread(function), None
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError as error:
            cancelled = error
    running.result()
    if cancelled:
        raise cancelled


def wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def wait_at_most(seconds: float, waiter: asyncio.Future[None]) -> None:
    """Until `wake`, or until the time is up. Cheaper than `asyncio.timeout`, for waits that every record makes."""
    timer = waiter.get_loop().call_later(seconds, wake, waiter)
    try:
        await waiter
    finally:
        timer.cancel()


def groups(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group


class Overruns:
    """An agent's calls that were given up on and are still running. Each takes up some of its concurrency."""

    def __init__(self) -> None:
        self.latest = -math.inf  # when one was last added, by `time.monotonic`
        self._running: set[Callable[[], bool]] = set()

    def add(self, is_running: Callable[[], bool]) -> None:
        self._running.add(is_running)
        self.latest = time.monotonic()

    def count(self) -> int:
        if self._running:
            self._running -= {is_running for is_running in tuple(self._running) if not is_running()}
        return len(self._running)


class LoopThread:
    """An event loop in a thread of its own, for callers that are not async, or whose loop is busy.

    The process has one, and it lasts: a lock or a client that agents share belongs to the loop that first used it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._inner: LoopThread | None = None

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._loop is None:
                self._loop, self._inner = asyncio.new_event_loop(), LoopThread()
                self._thread = threading.Thread(target=Context().run, args=(_run, self._loop), daemon=True)
                self._thread.start()
        assert self._inner is not None
        # An async agent that calls run_sync blocks its own loop, so it needs another.
        if self._runs(threading.current_thread()):
            return self._inner.call(work)
        return run_on(self._loop, work)

    def _runs(self, thread: threading.Thread) -> bool:
        return thread is self._thread or (self._inner is not None and self._inner._runs(thread))


loop_thread = LoopThread()
if hasattr(os, "register_at_fork"):  # no thread survives a fork
    os.register_at_fork(after_in_child=lambda: LoopThread.__init__(loop_thread))


def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run on another thread's loop. If this thread is interrupted, the work cleans up first."""
    ended = threading.Event()

    async def tracked() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(tracked(), loop)
    try:
        return future.result()
    finally:
        if future.cancel():
            ended.wait(timeout=30)


def _run(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:  # whatever an agent does to it, callers are waiting
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
