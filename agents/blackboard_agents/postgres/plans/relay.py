"""Passes a client's connections on to a clone, and keeps an account of every statement that goes by.

The client may ask for any user and database. It gets the clone's role, and never learns that password.
libpq logs in for it; after that, messages go over libpq's socket as they are. The protocol is described in
PostgreSQL's manual, under "Frontend/Backend Protocol".
"""

import asyncio
import os
import re
import socket
import struct
import time
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, field

from psycopg.conninfo import make_conninfo

from blackboard import UnreachableError

from ..catalog import Connection
from ..runner import Step
from ..scratch import Clone, connect
from ..script import Script, Statement, decode
from ..session import GRACE_SECONDS, NOTICES_MAX, POLL_SECONDS, Reply, locks_of

STATEMENTS_MAX = 500_000
SQL_BYTES_MAX = 1 << 30
CONNECTIONS_MAX = 20

_MESSAGE_BYTES_MAX = 256 << 20
_VALUES_KEPT, _VALUE_BYTES_KEPT = 16, 255  # enough for a row of a history table
_PROTOCOL_3, _ENCRYPTION_REQUESTS = 3 << 16, (80877103, 80877104)
_REPORTED = (
    *("server_version", "server_encoding", "client_encoding", "DateStyle", "IntervalStyle", "TimeZone"),
    *("integer_datetimes", "standard_conforming_strings", "is_superuser", "session_authorization"),
)
_DETAILS = {"DETAIL": b"D", "HINT": b"H", "CONTEXT": b"W", "SQLSTATE": b"C"}


@dataclass
class Sent:
    """A statement that the client sent, and the start of the values that it bound to it."""

    step: Step
    values: bytes = b""


@dataclass
class Relay:
    """`breach` says which of the gate's limits the client has passed."""

    clone: Clone
    observer: Connection
    statement_seconds: float
    sent: list[Sent] = field(default_factory=list)
    pids: list[int] = field(default_factory=list)
    serving: bool = False
    breach: str = ""
    timed_out: Step | None = None
    _bytes: int = 0
    _links: "set[_Link]" = field(default_factory=set)

    async def serve(self, listener: socket.socket) -> None:
        """Until it is cancelled, or the client passes a limit."""
        loop, tasks = asyncio.get_running_loop(), set[asyncio.Task[None]]()
        self.serving = True
        listener.setblocking(False)
        accepting = asyncio.ensure_future(loop.sock_accept(listener))
        try:
            while not (self.breach or self.timed_out):
                done, _ = await asyncio.wait([accepting], timeout=POLL_SECONDS)
                if done:
                    tasks.add(asyncio.create_task(self._link(accepting.result()[0])))
                    accepting = asyncio.ensure_future(loop.sock_accept(listener))
                for task in [task for task in tasks if task.done()]:
                    tasks.remove(task)
                    task.result()
                if len(tasks) > CONNECTIONS_MAX:
                    self.breach = f"opened more than {CONNECTIONS_MAX} connections at once"
                for link in self._links:
                    link.watch()
        finally:
            for each in (accepting, *tasks):
                each.cancel()
            await asyncio.gather(accepting, *tasks, return_exceptions=True)

    def record(self, sql: bytes, reply: Reply, values: bytes = b"") -> Step:
        number = len(self.sent) + 1
        self._bytes += len(sql) + len(values)
        if number > STATEMENTS_MAX or self._bytes > SQL_BYTES_MAX:
            self.breach = (
                f"sent more than {STATEMENTS_MAX:,} statements, or {SQL_BYTES_MAX >> 20} MiB of them"
            )
        self.sent.append(Sent(Step(f"statement {number}", Statement(sql, number), reply), values))
        return self.sent[-1].step

    async def _link(self, accepted: socket.socket) -> None:
        from_client, to_client = await asyncio.open_connection(sock=accepted)
        # A client that hangs up, or speaks something else, ends only its own connection.
        with closing(to_client), suppress(OSError, EOFError, ValueError, LookupError, struct.error):
            asked = await _startup(from_client, to_client)
            try:
                upstream = connect(self._url(asked))
            except UnreachableError as error:
                # This raises if the server is down. If it is up, a setting of the client's was refused.
                self.observer.execute("")
                to_client.write(_message(b"E", b"SFATAL\0C08004\0M%s\0\0" % str(error).encode()))
                return
            with closing(upstream), socket.socket(fileno=os.dup(upstream.fileno())) as wire:
                if encoding := asked.get("client_encoding"):
                    upstream.pgconn.exec_params(
                        b"SELECT set_config('client_encoding', $1, false)", [encoding.encode()]
                    )
                to_client.write(_greeting(upstream))
                link = _Link(self, upstream.info.backend_pid)
                self.pids.append(upstream.info.backend_pid)
                self._links.add(link)
                try:
                    await link.run(from_client, to_client, *await asyncio.open_connection(sock=wire))
                finally:
                    self._links.remove(link)

    def _url(self, asked: dict[str, str]) -> str:
        own = ("user", "database", "options", "replication", "client_encoding")
        settings = {name: value for name, value in asked.items() if name not in own and name[:5] != "_pq_."}
        settings = {"statement_timeout": f"{self.statement_seconds * 1000:.0f}"} | settings
        options = [
            "-c" + re.sub(r"[\\\s]", r"\\\g<0>", f"{name}={value}") for name, value in settings.items()
        ]
        return make_conninfo(
            self.clone.owner_url,
            options=" ".join([*options, asked.get("options", "")]),
            sslmode="disable",
            gssencmode="disable",
        )


class _Link:
    """One connection. The server answers in order, so each answer belongs to the oldest statement that waits."""

    def __init__(self, relay: Relay, pid: int) -> None:
        self._relay = relay
        self._pid = pid
        self._prepared: dict[bytes, bytes] = {}
        self._bound: dict[bytes, tuple[bytes, bytes]] = {}
        # SQL and its values. None stands where the server will say that it is ready.
        self._waiting: deque[tuple[bytes, bytes] | None] = deque()
        self._latest_sql = b""
        self._reply = Reply()
        self._unsettled: Reply | None = None
        self._since = 0.0

    async def run(
        self,
        from_client: asyncio.StreamReader,
        to_client: asyncio.StreamWriter,
        from_server: asyncio.StreamReader,
        to_server: asyncio.StreamWriter,
    ) -> None:
        async def requests() -> None:
            with suppress(EOFError, ConnectionError):
                while True:
                    kind, body = await _read(from_client)
                    to_server.write(_message(kind, self._request(kind, body)))
                    await to_server.drain()
            to_server.write(_message(b"X", b""))

        async def answers() -> None:
            # To the end, even if the client has gone: the server still runs what it was sent.
            while True:
                kind, body = await _read(from_server)
                self._answer(kind, body)
                if not to_client.is_closing():
                    to_client.write(_message(kind, body))
                    with suppress(ConnectionError):
                        await to_client.drain()

        tasks = [asyncio.create_task(requests()), asyncio.create_task(answers())]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            to_server.transport.abort()

    def watch(self) -> None:
        """A statement that commits as it goes has let go of its locks by its end. And any can lift the time-out."""
        if not self._waiting or (seconds := time.monotonic() - self._since) < POLL_SECONDS:
            return
        self._reply.locks |= locks_of(self._relay.observer, self._pid)
        if seconds > self._relay.statement_seconds + GRACE_SECONDS:
            self._reply.time_out(seconds)
            self._relay.timed_out = self._finish()

    def _request(self, kind: bytes, body: bytes) -> bytes:
        """Returns the body to send on."""
        adapt = self._relay.clone.stand_in.adapt
        if not self._waiting:
            self._since = time.monotonic()
        match kind:
            case b"Q":
                self._latest_sql = body[:-1]
                statements = [(each.sql, b"") for each in iter(Script(body[:-1]).next, None)]
                self._waiting += [*statements, None]
                return adapt(body[:-1]) + b"\0"
            case b"P":
                name, self._latest_sql, types = body.split(b"\0", 2)
                self._prepared[name] = self._latest_sql
                return b"\0".join([name, adapt(self._latest_sql), types])
            case b"B":
                portal, name, values = body.split(b"\0", 2)
                self._bound[portal] = self._prepared.get(name, b"EXECUTE " + name), _values(values)
            case b"E":
                portal = body.partition(b"\0")[0]
                self._waiting.append(self._bound.get(portal, (b"FETCH " + portal, b"")))
            case b"S" | b"F":
                self._waiting.append(None)
        return body

    def _answer(self, kind: bytes, body: bytes) -> None:
        reply = self._reply
        match kind:
            case b"C" | b"s" | b"I" if self._waiting and self._waiting[0]:
                reply.tag = decode(body[:-1])
                # Until the server says otherwise: what is sent together runs in one transaction.
                reply.in_transaction = reply.tag not in ("COMMIT", "ROLLBACK")
                self._finish()
            case b"N" if len(reply.notices) < NOTICES_MAX:
                fields = _fields(body)
                said = "; ".join(filter(None, [fields.get(b"M"), fields.get(b"D")]))
                reply.notices.append(f"{fields.get(b'V')}: {said}"[:500])
            case b"E":
                fields = _fields(body)
                details = (f"{name}: {fields[code]}" for name, code in _DETAILS.items() if code in fields)
                reply.error, reply.sqlstate = "\n".join([f"ERROR: {fields[b'M']}", *details]), fields[b"C"]
                self._finish()
            case b"Z":
                while self._waiting and self._waiting.popleft():
                    pass
                if last := self._unsettled:
                    last.in_transaction, self._unsettled = body != b"I", None
                    # Before the client hears that it may go on.
                    if body == b"T":
                        last.locks |= locks_of(self._relay.observer, self._pid)

    def _finish(self) -> Step:
        reply, now = self._reply, time.monotonic()
        waiting = self._waiting.popleft() if self._waiting and self._waiting[0] else None
        # An error in parsing comes before any statement of the text has run.
        sql, values = waiting if waiting and reply.sqlstate != "42601" else (self._latest_sql, b"")
        reply.seconds, self._since, self._reply, self._unsettled = now - self._since, now, Reply(), reply
        return self._relay.record(sql, reply, values)


async def _startup(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> dict[str, str]:
    """What the client asks for."""
    while True:
        body = await _body(reader)
        if (version := int.from_bytes(body[:4])) not in _ENCRYPTION_REQUESTS:
            break
        writer.write(b"N")
    if version >> 16 != 3:
        raise ValueError("not a start-up message")
    if version != _PROTOCOL_3:
        writer.write(_message(b"v", struct.pack("!II", _PROTOCOL_3, 0)))
    words = decode(body[4:]).split("\0")[:-2]
    return dict(zip(words[::2], words[1::2], strict=True))


def _greeting(upstream: Connection) -> bytes:
    reported = ((name.encode(), upstream.pgconn.parameter_status(name.encode()) or b"") for name in _REPORTED)
    return b"".join(
        [
            _message(b"R", bytes(4)),
            *(_message(b"S", b"%s\0%s\0" % pair) for pair in reported),
            _message(b"K", struct.pack("!II", upstream.info.backend_pid, 0)),
            _message(b"Z", b"I"),
        ]
    )


async def _read(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    return await reader.readexactly(1), await _body(reader)


async def _body(reader: asyncio.StreamReader) -> bytes:
    size = int.from_bytes(await reader.readexactly(4)) - 4
    if size > _MESSAGE_BYTES_MAX:
        raise ValueError("the message is too long")
    return await reader.readexactly(size)


def _message(kind: bytes, body: bytes) -> bytes:
    return kind + (len(body) + 4).to_bytes(4) + body


def _values(bind: bytes) -> bytes:
    """The first few of a Bind message, with spaces between. They follow their formats, each after its size."""
    at = 2 + 2 * int.from_bytes(bind[:2])
    count, at, values = int.from_bytes(bind[at : at + 2]), at + 2, []
    for _ in range(min(count, _VALUES_KEPT)):
        size = max(0, int.from_bytes(bind[at : at + 4], signed=True))
        values.append(bind[at + 4 : at + 4 + min(size, _VALUE_BYTES_KEPT)])
        at += 4 + size
    return b" ".join(values)


def _fields(body: bytes) -> dict[bytes, str]:
    return {part[:1]: decode(part[1:]) for part in body.split(b"\0")}
