"""Tells a slow link to a NATS server from a dead one.

A server answers a PING after all that was sent before it, and its PONG arrives after all that it had
queued for us. So a late PONG means a dead link only if no backlog explains it. One on the way in can be
seen: a message is half received, and grows. One on the way out can't, because the network's buffers have
taken it, so it is allowed the time that its bytes need at the rate that earlier PINGs measured.

nats-py has no public way to count the bytes that arrive, to send a PING in order, or to read the server's INFO.
This is the only file that uses its private attributes, and tests/bus/test_slow_links.py fails if they change.
"""

import asyncio
import time
from collections import deque
from typing import Any, NamedTuple

from nats.aio.client import PING_PROTO, Client
from nats.protocol.parser import Parser

from blackboard._records.limits import KIB

SILENT_SECONDS_MAX = 4
BYTES_PER_SECOND_MIN = 16 * KIB
_BYTES_PER_PING = 32 * KIB
_RATE_MARGIN = 4


class _Ping(NamedTuple):
    pong: asyncio.Future[bool]
    bytes_ahead: int  # sent since the PING before it


class _Parser(Parser):
    received = 0

    async def parse(self, data: bytes = b"") -> None:
        self.received += len(data)
        await super().parse(data)  # type: ignore[no-untyped-call, unused-ignore]


class Link(Client):
    """One client, which is never connected twice. Its owner calls `second_passed`."""

    def __init__(self) -> None:
        super().__init__()
        self._ps = self._parser = _Parser(self)
        self._pings: deque[_Ping] = deque()
        self._bytes_since_ping = self._received = self._silent_seconds = 0
        self._bytes_per_second = float(BYTES_PER_SECOND_MIN)
        self._pong_at = self._backlog_at = 0.0

    @property
    def server_info(self) -> dict[str, Any]:
        return self._server_info

    def note_sent(self, size: int) -> None:
        self._bytes_since_ping += size
        if self._bytes_since_ping >= _BYTES_PER_PING:
            self.ping(size)

    def ping(self, after_bytes: int = 0) -> asyncio.Future[bool]:
        """Its PONG, which never comes if the link is lost. `after_bytes` were published just now."""
        pong: asyncio.Future[bool] = asyncio.Future()
        sent_at = time.monotonic()
        pong.add_done_callback(lambda _: self._take_pong(sent_at, after_bytes))
        self._pings.append(_Ping(pong, self._bytes_since_ping))
        self._bytes_since_ping = 0
        # Not nats-py's own PING, which overtakes the messages that wait to be written.
        self._pongs.append(pong)
        self._pending.append(PING_PROTO)
        self._pending_data_size += len(PING_PROTO)
        if self._flush_queue is not None and self._flush_queue.empty():
            self._flush_queue.put_nowait(asyncio.Future())
        return pong

    def second_passed(self) -> bool:
        """Whether the link is alive. Seconds are counted, so a stall of this process is not held against it."""
        is_receiving = self._parser.received > self._received and bool(self._parser.buf)
        self._received = self._parser.received
        bytes_ahead = self._pings[0].bytes_ahead if self._pings else 0
        if is_receiving or bytes_ahead >= BYTES_PER_SECOND_MIN:
            self._backlog_at = time.monotonic()
        if not self._pings:
            self.ping()
        elif not is_receiving:
            self._silent_seconds += 1
        return self._silent_seconds < SILENT_SECONDS_MAX + bytes_ahead // self._bytes_per_second

    def had_backlog(self, since: float) -> bool:
        return self._backlog_at >= since

    def _take_pong(self, sent_at: float, after_bytes: int) -> None:
        now = time.monotonic()
        if after_bytes >= _BYTES_PER_PING:
            measured = after_bytes / max(now - max(sent_at, self._pong_at), 0.001)
            self._bytes_per_second = max(measured / _RATE_MARGIN, BYTES_PER_SECOND_MIN)
        self._pings.popleft()
        self._pong_at, self._silent_seconds = now, 0

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        try:
            await super()._close(status, do_cbs)
        except OSError:
            # It flushed to a connection that was reset, and so skipped its clean-up. Nothing is pending now.
            self._status = Client.DISCONNECTED
            await super()._close(status, do_cbs)
