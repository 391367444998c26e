"""What an agent's login can and can't do on the config that `nats-config` writes."""

import base64
import json
import subprocess

import nats
import pytest

from blackboard._bus import messages as m
from blackboard._bus.nats.address import login_seed, nkey_public
from blackboard._config.config_file import load_config
from blackboard._fleet.nats_server import parse_version, server_checks
from blackboard._records import strict_json
from blackboard._records.envelope import SigningKey, key_bytes
from tests.support.nats_server import free_port, program
from tests.support.rig import Rig
from tests.support.waiting import SECONDS

VERSION = subprocess.check_output([program(), "--version"], text=True).split()[-1].lstrip("v")


class Login:
    """A plain NATS client with one member's login."""

    def __init__(self, rig, key):
        self.key, self.address = key, rig.config.address
        self.inbox = f"{self.address.subjects.inbox(key.public)}.test"
        self.ask = self.address.subjects.ask(key.public)
        self.denied = []

    async def __aenter__(self):
        async def on_error(error):
            self.denied.append(str(error))

        self.client = await nats.connect(
            self.address.servers[0],
            tls=self.address.tls,
            nkeys_seed_str=login_seed(self.key, "member"),
            inbox_prefix=self.inbox,
            error_cb=on_error,
            allow_reconnect=False,
            connect_timeout=SECONDS,
        )
        return self

    async def __aexit__(self, *error):
        await self.client.close()

    async def call(self, request):
        return json.loads(
            (await self.client.request(self.ask, strict_json.encode(request), timeout=SECONDS)).data
        )

    async def settle(self):
        """Once the referee has answered a later request, it and the server have dealt with the earlier ones."""
        assert (await self.call(m.GetStatus()))["type"] == "status"


@pytest.fixture
def secured(board, cli, make_nats):
    port = free_port()
    written = cli.json("nats-config", "nats", "--server", f"127.0.0.1:{port}", "--server-version", VERSION)
    make_nats(config=board.path / written["configs"][0], port=port)
    config = (
        (board.path / "blackboard.toml").read_text().replace("[board]", f'[board]\nurl = "{written["url"]}"')
    )
    board.write("blackboard.toml", f'{config}\n[nats]\nca = "nats/ca.pem"\n')
    return board


@pytest.fixture
async def rig(secured):
    rig = Rig(secured.path)
    rig.config = load_config(secured.path)
    async with rig:
        rig.first_claim = await rig.open()
        yield rig


@pytest.fixture
async def agent(rig):
    async with Login(rig, rig.key("reviewer")) as login:
        yield login


async def streams_hold(rig):
    streams, blob = rig.candidate.streams, rig.first_claim.body.files[0].sha256
    return (await streams.last())[0], await streams.chunks_held(), await streams.get_chunk(blob, 0)


def sensitive_subjects(rig):
    subjects, other = rig.config.address.subjects, rig.key("check").public
    streams = (subjects.ledger_stream, subjects.blob_stream)
    return [
        subjects.ledger,
        f"{subjects.blobs}.{rig.first_claim.body.files[0].sha256}.0",
        *(
            f"$JS.API.STREAM.{call}.{name}"
            for call in ("DELETE", "PURGE", "UPDATE", "MSG.DELETE")
            for name in streams
        ),
        subjects.ask(other),
        f"{subjects.inbox(other)}.test.1",
    ]


async def test_an_agent_cannot_write_or_erase_the_ledger_overwrite_a_blob_or_speak_as_another(rig, agent):
    for subject in sensitive_subjects(rig):
        await agent.client.publish(subject, b"{}", reply=f"{agent.inbox}.1")
    await agent.settle()

    assert agent.denied == [
        f'nats: permissions violation for publish to "{s.lower()}"' for s in sensitive_subjects(rig)
    ]
    assert await streams_hold(rig) == (2, 1, b"text")


async def test_an_agent_cannot_reach_them_through_a_reply_subject_either(rig, agent):
    async with Login(rig, rig.key("check")) as victim:
        overheard = await victim.client.subscribe(f"{victim.inbox}.1")
        await victim.settle()

        for subject in sensitive_subjects(rig):
            await agent.client.publish(agent.ask, strict_json.encode(m.GetStatus()), reply=subject)
        await agent.settle()
        await victim.settle()

        assert overheard.pending_msgs == 0
    assert await streams_hold(rig) == (2, 1, b"text")


async def test_an_agent_cannot_listen_to_another_or_pose_as_the_referee(rig, agent):
    subjects, other = rig.config.address.subjects, rig.key("check").public
    others = [
        f"{subjects.inbox(other)}.>",
        subjects.ask(None),
        subjects.ask(other),
        agent.ask,
        subjects.ledger,
        ">",
    ]

    for subject in others:
        await agent.client.subscribe(subject)
    await agent.settle()

    assert agent.denied == [f'nats: permissions violation for subscription to "{s.lower()}"' for s in others]


async def test_an_agent_cannot_take_anothers_work(rig, agent):
    for key in ("reviewer", "check"):
        reply = await agent.call(m.Poll("check", "a" * 32, 0, rig.key(key).public, concurrency=1))
        assert (reply["type"], reply["reason"]) == ("refused", "wrong-author")

    assert [(each.name, each.queued) for each in (await rig.client.status()).agents if each.queued] == [
        ("check", 1)
    ]


@pytest.mark.parametrize("call", ["UPDATE", "PURGE", "MSG.DELETE"])
async def test_not_even_the_referees_login_can_change_a_stream(rig, call):
    stream = rig.config.address.subjects.ledger_stream

    with pytest.raises(Exception, match="denies the referee a subject"):
        await rig.candidate.streams.connection.request(f"$JS.API.STREAM.{call}.{stream}", b"", SECONDS)

    assert await streams_hold(rig) == (2, 1, b"text")


async def test_a_stranger_cannot_log_in(rig):
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await Login(rig, SigningKey.generate()).__aenter__()


async def test_the_server_insists_on_tls_and_is_warned_of_only_where_it_cannot_sync(rig):
    warnings = await server_checks(rig.candidate.streams)

    assert rig.candidate.streams.connection.server_info["tls_required"]
    assert len(warnings) == (parse_version(VERSION) < (2, 10))


def test_the_config_holds_no_signing_key_and_no_seed(board, cli):
    cli("nats-config", "nats", "--server-version", "2.10")
    key = Rig(board.path).key("check")
    accounts = (board.path / "nats/accounts.conf").read_text()

    login = nkey_public(login_seed(key, "member"))
    assert login in accounts
    assert key_bytes(key.public) not in base64.b32decode(login)
    assert login_seed(key, "member") not in accounts
    assert "sync_interval: always" in (board.path / "nats/nats.conf").read_text()
    assert (board.path / "nats/server-key.pem").stat().st_mode & 0o077 == 0
