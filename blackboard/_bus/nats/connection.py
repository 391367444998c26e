"""A NATS connection that comes back for ever.

nats-py's own reconnection gives up on several server errors, and sends what it buffered meanwhile,
however stale. So each outage here ends in a new client, and every request in flight fails at once.
"""

import asyncio
import itertools
import logging
import random
import secrets
import ssl
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import nats.errors
from nats.aio.msg import Msg

from blackboard import _log as log
from blackboard._bus.caller import OutageError, backoff
from blackboard._records.errors import ConfigError, UnreachableError
from blackboard._records.limits import MIB
from blackboard._tasks import first_to_end, stop, wait_at_most, wake

from .address import Address, Login
from .link import Link

_CONNECT_SECONDS = 2
_SILENT_SECONDS_MAX = 8
OnMessage = Callable[[Msg], Awaitable[None]]


def _is_not_tls_noise(record: logging.LogRecord) -> bool:
    # nats-py upgrades a stream to TLS in a way that makes asyncio warn of this at each disconnection.
    return "eof_received() has no effect" not in str(record.msg)


class NoResponderError(OutageError):
    """Nobody is subscribed to the subject."""


class DeniedError(OutageError):
    """The server has denied this login a subject."""


class _RefusedError(OutageError):
    """A server's machine answered that nothing listens there."""


class _NoAnswerError(OutageError):
    """A server neither took a connection nor refused it."""


class _Awaited:
    """The reply to one request. Its time-out wakes `arrived` too, which costs less than `asyncio.wait`."""

    __slots__ = ("arrived", "reply")

    def __init__(self) -> None:
        self.arrived: asyncio.Future[None] = asyncio.Future()
        self.reply: Msg | OutageError | None = None

    def take(self, reply: Msg | OutageError) -> None:
        self.reply = self.reply or reply
        wake(self.arrived)


class Connection:
    def __init__(self, address: Address, login: Login, inbox: str, who: str) -> None:
        self.address = address
        self.generation = 0  # counts the clients so far
        self.server_info: dict[str, Any] = {}
        self.is_refused = False  # the latest try found no server running, where a partition would be silent
        self._login = login
        self._who = who
        self._inboxes = inbox
        self._lanes: dict[str, Connection] = {}
        self._opening_lane = asyncio.Lock()
        self._inbox = f"{inbox}.{secrets.token_hex(8)}"
        self._numbers = itertools.count()
        self._client: Link | None = None
        self._lost = asyncio.Event()
        self._replies: dict[str, _Awaited] = {}
        self._subscriptions: dict[str, OnMessage] = {f"{self._inbox}.*": self._take_reply}
        self._unsubscribe: dict[str, Callable[[], Awaitable[None]]] = {}
        self._discovered: list[str] = []
        self._keeper: asyncio.Task[None] | None = None
        self._trouble = ""
        self._server = ""
        self._silent: dict[tuple[str, ...], tuple[float, float]] = {}  # first and latest failure, by service

    @property
    def is_up(self) -> bool:
        return self._client is not None and self._client.is_connected

    async def open(self) -> None:
        """Raises UnreachableError, and says why, if no server takes the login."""
        logging.getLogger("asyncio").addFilter(_is_not_tls_noise)
        try:
            await self._connect_any()
        except _NoAnswerError:  # one lost packet, or a stall of either machine, looks the same
            await self._connect_any()
        self._keeper = asyncio.create_task(self._stay_connected())

    async def close(self) -> None:
        if self._keeper:
            await stop(self._keeper)
        async with self._opening_lane:
            await self._drop()
        for lane in self._lanes.values():
            await lane.close()

    async def lane(self, name: str) -> "Connection":
        """A further connection with the same login, so that bulk data does not hold up this one's messages."""
        async with self._opening_lane:
            if name not in self._lanes and self.is_up:
                lane = Connection(self.address, self._login, self._inboxes, self._who)
                with suppress(UnreachableError):  # an account may limit its connections
                    await lane.open()
                    self._lanes[name] = lane
        return self._lanes.get(name, self)

    async def request(
        self, subject: str, data: bytes, seconds: float, headers: dict[str, str] | None = None
    ) -> bytes:
        """Raises OutageError."""
        try:
            reply = await self._request(subject, data, seconds, headers)
        except OutageError:
            self._note_silence(_service(subject))
            raise
        if self._silent:
            self._silent.pop(_service(subject), None)
        return reply

    def _note_silence(self, service: tuple[str, ...]) -> None:
        # A server that is cut off from part of its cluster still answers pings, so try another.
        now = time.monotonic()
        since, latest = self._silent.get(service, (now, now))
        self._silent[service] = (since if now - latest < _SILENT_SECONDS_MAX else now, now)
        if now - self._silent[service][0] > _SILENT_SECONDS_MAX and len(self.address.servers) > 1:
            self._lost.set()

    async def _request(
        self, subject: str, data: bytes, seconds: float, headers: dict[str, str] | None
    ) -> bytes:
        reply_to = f"{self._inbox}.{next(self._numbers)}"
        waiting = self._replies[reply_to] = _Awaited()
        try:
            began = time.monotonic()
            await self.publish(subject, data, reply_to, headers)
            await wait_at_most(seconds, waiting.arrived)
            if waiting.reply is None and (link := self._client) and link.had_backlog(since=began):
                # To send it again would only lengthen the backlog. Time counts from when the server has
                # the request, and a reply that is on its way by then is waited for.
                arrived: asyncio.Future[Any] = asyncio.Future()
                waiting.arrived = arrived
                await asyncio.wait([arrived, link.ping()], return_when=asyncio.FIRST_COMPLETED)
                await asyncio.wait([arrived], timeout=seconds)
                await asyncio.wait([arrived, link.ping()], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._replies[reply_to]
        if (reply := waiting.reply) is None:
            raise OutageError(self._trouble or f"No reply came from {self.address} in {seconds:g} s.")
        if isinstance(reply, OutageError):
            raise type(reply)(str(reply))
        if reply.headers and reply.headers.get("Status") == "503":
            raise NoResponderError(f"Nothing at {self.address} answers yet.")
        return bytes(reply.data)

    async def publish(
        self, subject: str, data: bytes, reply_to: str = "", headers: dict[str, str] | None = None
    ) -> None:
        if self._client is None or not self._client.is_connected:
            raise OutageError(self._trouble or f"The connection to {self.address} is lost.")
        try:
            await self._client.publish(subject, data, reply_to, headers)
        except (nats.errors.Error, OSError) as error:
            raise OutageError(f"Can't send to {self.address}: {error}") from None
        self._client.note_sent(len(data))

    async def subscribe(self, subject: str, on_message: OnMessage) -> None:
        self._subscriptions[subject] = on_message
        if self._client:
            with suppress(nats.errors.Error):  # the next client subscribes again
                self._unsubscribe[subject] = (
                    await self._client.subscribe(subject, cb=on_message)
                ).unsubscribe

    async def unsubscribe(self, subject: str) -> None:
        self._subscriptions.pop(subject, None)
        if unsubscribe := self._unsubscribe.pop(subject, None):
            with suppress(nats.errors.Error):
                await unsubscribe()

    async def _take_reply(self, message: Msg) -> None:
        if waiting := self._replies.get(message.subject):
            waiting.take(message)

    async def _stay_connected(self) -> None:
        while True:
            # Polled as well: nats-py calls back only after a last flush, which a frozen server never ends.
            while self._client and self.is_up and not self._lost.is_set() and self._client.second_passed():
                await first_to_end(self._lost.wait(), asyncio.sleep(1))
            self._trouble = f"The connection to {self.address} is lost."
            log.info("Lost the connection to NATS. Reconnecting.", member=self._who)
            await self._drop()
            for pause in backoff(longest=2.0):
                try:
                    await self._connect_any()
                    break
                except (UnreachableError, ConfigError) as error:
                    self._trouble = str(error)
                    await asyncio.sleep(pause)
            log.info("Connected to NATS again.", member=self._who)

    async def _drop(self) -> None:
        client, self._client = self._client, None
        self._fail_requests(self._trouble or "The connection was closed.")
        if client:
            self._discovered = [f"{uri.scheme}://{uri.netloc}" for uri in client.discovered_servers]
            await _close(client)

    def _fail_requests(self, why: str, kind: type[OutageError] = OutageError) -> None:
        for waiting in self._replies.values():
            waiting.take(kind(why))

    async def _connect_any(self) -> None:
        # The server that just failed comes after the others, and those that the cluster told of last of all:
        # their addresses may be private to it.
        given = random.sample(self.address.servers, len(self.address.servers))
        given.sort(key=lambda server: server == self._server)
        errors = []
        for server in dict.fromkeys([*given, *self._discovered]):
            try:
                return await self._connect(server)
            except UnreachableError as error:
                errors.append(error)
        self.is_refused = all(isinstance(error, _RefusedError) for error in errors)
        raise next((error for error in errors if not isinstance(error, OutageError)), errors[0])

    async def _connect(self, server: str) -> None:
        client, lost, causes = Link(), asyncio.Event(), list[Exception]()

        async def on_error(error: Exception) -> None:
            causes[:] = [error]
            if "permissions violation" in str(error).lower():
                self._trouble = (
                    f"The NATS server at {server} denies {self._who} a subject ({error}). "
                    "Check board.name, and this login's permissions."
                )
                self._fail_requests(self._trouble, DeniedError)

        async def on_lost() -> None:
            lost.set()

        login, first = self._login, urlsplit(self.address.servers[0])
        secure = self.address.tls is not None or first.scheme == "tls"
        try:
            async with _keeping_cancellation(), asyncio.timeout(1.5 * _CONNECT_SECONDS):
                await client.connect(
                    server,
                    name=f"blackboard {self._who}",
                    error_cb=on_error,
                    disconnected_cb=on_lost,
                    closed_cb=on_lost,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=_CONNECT_SECONDS,
                    ping_interval=sys.maxsize,  # the link sends its own
                    pending_size=0,  # publishing never waits; callers bound what they have in flight
                    tls=self.address.tls or (ssl.create_default_context() if secure else None),
                    tls_hostname=None if server in self.address.servers or not secure else first.hostname,
                    user_credentials=str(login.creds) if login.creds else None,
                    nkeys_seed_str=login.nkey_seed,
                    token=login.token,
                    user=login.user,
                    password=login.password,
                )
                self._unsubscribe = {}
                while pending := self._subscriptions.keys() - self._unsubscribe.keys():
                    subject = pending.pop()
                    subscription = await client.subscribe(subject, cb=self._subscriptions[subject])
                    self._unsubscribe[subject] = subscription.unsubscribe
        except BaseException as error:
            await _close(client)
            if not isinstance(error, Exception):
                raise
            cause = causes[0] if causes and isinstance(error, nats.errors.NoServersError) else error
            raise self._explain(server, cause) from None
        if client.max_payload < MIB:
            await _close(client)
            raise ConfigError(
                f"The NATS server at {server} has max_payload {client.max_payload}. Raise it to 1MB."
            )
        self._client, self._lost, self._trouble = client, lost, ""
        self.server_info = client.server_info
        self._server, self._silent, self.is_refused = server, {}, False
        self.generation += 1

    def _explain(self, server: str, error: Exception) -> UnreachableError:
        if "authoriz" in str(error).lower() or "authentic" in str(error).lower():
            return UnreachableError(
                f"The NATS server at {server} refused the login of {self._who}. Check the [nats] settings or, "
                "on a generated config, add this member, run `blackboard nats-config` again and reload the server. "
                "If its key was rotated, restart it."
            )
        if isinstance(error, ssl.SSLError | nats.errors.SecureConnWantedError):
            return UnreachableError(
                f"TLS with the NATS server at {server} failed: {error}. "
                "Check that it has TLS on, and that nats.ca names the certificate that signed its own."
            )
        silent = isinstance(error, TimeoutError)
        cause = "no answer" if silent else str(error) or type(error).__name__
        refused = isinstance(error, ConnectionRefusedError)
        return (_NoAnswerError if silent else _RefusedError if refused else OutageError)(
            f"The NATS server at {server} is down or out of reach ({cause}). Start it, or check the url."
        )


@asynccontextmanager
async def _keeping_cancellation() -> AsyncIterator[None]:
    """nats-py can swallow one that arrives while it connects, and whoever cancelled would wait for ever."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


def _service(subject: str) -> tuple[str, ...]:
    return tuple(subject.split(".")[:3])


async def _close(client: Link) -> None:
    # Closing flushes first, which never ends if the server is frozen.
    closing = asyncio.create_task(client.close())
    await asyncio.wait([closing], timeout=1)
    await stop(closing)
