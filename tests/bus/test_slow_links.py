"""A slow link is used once for each byte, and is not taken for a dead one."""

import asyncio
import dataclasses
import signal
from contextlib import AsyncExitStack
from random import Random
from unittest.mock import patch

import pytest
from nats.aio.client import Client as NatsClient

from blackboard._bus import messages as m
from blackboard._bus import transfer
from blackboard._bus.caller import Window
from blackboard._bus.client import Client
from blackboard._bus.nats.bus import NatsBus
from blackboard._bus.nats.link import Link
from blackboard._files.blobs import read_blob
from blackboard._tasks import stop
from tests.support.proxy import Proxy
from tests.support.rig import Rig
from tests.support.waiting import eventually

KIB = 1024


@pytest.fixture
async def rig(tmp_path, nats):
    async with Rig(tmp_path / "board", nats.url) as running:
        yield running


@pytest.fixture
async def proxy(nats):
    yield (started := await Proxy(nats.port).start())
    started.close()


@pytest.fixture
async def far(rig, proxy):
    """A client on the other side of the proxy."""
    address = dataclasses.replace(rig.config.address, servers=(f"nats://127.0.0.1:{proxy.port}",))
    async with AsyncExitStack() as stack:
        bus = NatsBus(address, rig.key("check"), "a test")
        await bus.connection.open()
        stack.push_async_callback(bus.connection.close)
        client = Client(bus, patient=True)
        stack.callback(client.close)
        yield client


async def submit(rig, client, content):
    case = rig.case()
    claim, blobs = rig.claim(case, {"file": content})
    await client.submit([case, claim], blobs)


async def test_transfers_that_outlast_every_time_out_cross_the_link_once(rig, proxy, far):
    contents = [Random(number).randbytes(500_000) for number in range(2)]
    stored = (await rig.open({"file": contents[0]})).body.files[0].blob
    proxy.bytes_per_second = 100_000  # one message takes 6.7 s

    await asyncio.gather(submit(rig, far, contents[1]), far.cache.fetch([stored]))

    assert read_blob(far.cache.source, stored) == contents[0]
    assert [carried // 100_000 for carried in proxy.carried.values()] == [6, 6]
    assert proxy.connections == 3


async def test_a_poll_does_not_wait_behind_bulk_data(rig, proxy, far):
    stored = (await rig.open({"file": b"a" * 500_000})).body.files[0].blob
    proxy.bytes_per_second = 16_000
    far.caller.downloads.size = 512 * KIB
    bulk = [
        asyncio.create_task(each) for each in (submit(rig, far, b"b" * 500_000), far.cache.fetch([stored]))
    ]
    await eventually(lambda: min(proxy.carried.values()) > 10_000)

    await far.caller.ask(m.Poll("check", "0" * 32, 0, rig.key("check").public, 0), m.Delivery)

    assert max(proxy.carried.values()) < 500_000
    await stop(*bulk)


async def test_a_ticket_is_kept_alive_while_its_upload_waits(rig, monkeypatch):
    monkeypatch.setattr(transfer, "_RENEW_SECONDS", 0.01)
    async with rig.client.caller.uploads.room(10**9):
        sending = asyncio.create_task(submit(rig, rig.client, b"a" * 100_000))
        [ticket] = await eventually(lambda: list(rig.referee._uploads._tickets.values()))
        issued = ticket.used_at

        await eventually(lambda: ticket.used_at > issued)
    await sending


async def test_a_referee_that_knows_no_smaller_chunks_sends_whole_ones(rig, monkeypatch):
    stored = (await rig.open({"file": b"a" * 600_000})).body.files[0].blob
    handle, asked = rig.referee.handle, []

    async def as_of_old(request):
        asked.append(request.bytes_max)
        return await handle(request) if request.bytes_max == 512 * KIB else m.Refused("malformed", "Unknown.")

    monkeypatch.setattr(rig.referee, "handle", as_of_old)
    await rig.client.cache.fetch([stored])

    assert asked == [128 * KIB, 512 * KIB, 512 * KIB]


@pytest.mark.parametrize(("sent", "seconds"), [(0, 4), (160 * KIB, 14)])
async def test_a_silent_server_gets_the_time_that_the_bytes_before_a_ping_need(nats, sent, seconds):
    link = Link()
    await link.connect(nats.url, allow_reconnect=False)
    nats.process.send_signal(signal.SIGSTOP)
    await link.publish("noise", b"x" * sent)
    link.note_sent(sent)
    pong = link.ping()

    assert [link.second_passed() for _ in range(seconds)] == [True] * (seconds - 1) + [False]
    nats.process.send_signal(signal.SIGCONT)
    await pong
    await link.close()


async def test_nats_py_still_has_the_private_parts_that_a_link_uses(nats):
    attributes = {
        "_ps",
        "_pongs",
        "_pending",
        "_pending_data_size",
        "_flush_queue",
        "_status",
        "_server_info",
    }
    assert attributes <= vars(NatsClient()).keys()
    link = Link()
    await link.connect(nats.url, allow_reconnect=False)
    await link.subscribe("echo")
    await link.publish("echo", b"x" * KIB)

    await link.ping()

    assert link._parser.received > KIB  # so the PING did not overtake the message
    assert link.server_info["jetstream"]
    with patch.object(link._transport, "drain", side_effect=ConnectionResetError):
        await link.publish("echo", b"never flushed")
        link._flusher_task.cancel()
        await link.close()
    assert link.client_id is None  # the last step of its clean-up


async def test_a_window_admits_what_fits_in_order_and_follows_the_links_speed():
    window, entered = Window(), []

    async def enter(size):
        async with window.room(size * KIB):
            entered.append(size)
            await asyncio.Future()

    tasks = [asyncio.create_task(enter(size)) for size in (100, 101, 1)]
    await eventually(lambda: entered)
    assert entered == [100]
    window.moved(100 * KIB, seconds=0.1)
    await eventually(lambda: entered == [100, 101, 1])
    window.moved(100 * KIB, seconds=3)
    assert window.size == 114 * KIB
    await stop(*tasks)
