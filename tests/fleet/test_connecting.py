"""Logging in to existing servers, and being told what is wrong when that fails."""

import base64
import json
import socket

import nkeys
import pytest

from blackboard import Board, ConfigError, UnreachableError
from blackboard._bus.nats.address import Address, Subjects, login_seed, nkey_public
from blackboard._bus.nats.bus import NatsBus
from blackboard._bus.nats.link import Link
from blackboard._config.config_file import load_config
from blackboard._fleet import nats_config
from blackboard._fleet.nats_server import server_checks
from blackboard._fleet.serve import standby_for
from blackboard._records.envelope import SigningKey
from tests.shared_data import vectors
from tests.support.nats_server import free_port
from tests.support.rig import Rig
from tests.support.waiting import SECONDS

SEED = login_seed(SigningKey(bytes(32)), "a test")


@pytest.mark.parametrize(
    ("server", "message"),
    [
        (None, "is down or out of reach"),
        ({"jetstream": False}, "has no JetStream"),
        ({"extra": "authorization {token: right}"}, "refused the login"),
        ({}, "No referee serves the board 'fleet'"),
    ],
    ids=["down", "no JetStream", "login refused", "no referee"],
)
def test_a_starting_run_or_status_exits_5_and_says_why(board, cli, make_nats, monkeypatch, server, message):
    port = free_port() if server is None else make_nats(**server).port
    monkeypatch.setenv("BLACKBOARD_URL", f"nats://wrong-token@127.0.0.1:{port}")
    monkeypatch.setattr("blackboard._bus.caller.FIRST_CONTACT_SECONDS", 0)

    for command in (["run", "a goal"], ["status"]):
        said = cli(*command, status=5).stderr
        assert message in said
        assert "wrong-token" not in said


async def test_a_server_that_never_answers_is_out_of_reach(board, monkeypatch):
    monkeypatch.setattr("blackboard._bus.nats.connection._CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("BLACKBOARD_URL", f"127.0.0.1:{silent.getsockname()[1]}")

        with pytest.raises(UnreachableError, match="no answer"):
            await Board.open(board.path).run("a goal")


async def test_a_first_connection_that_gets_no_answer_is_tried_again(nats, monkeypatch):
    tries, connect = [], Link.connect

    async def lose_the_first(client, server, **options):
        tries.append(server)
        if len(tries) == 1:
            raise TimeoutError
        await connect(client, server, **options)

    monkeypatch.setattr(Link, "connect", lose_the_first)
    connection = NatsBus(Address((nats.url,), Subjects("board")), SigningKey.generate(), "a test").connection

    await connection.open()

    assert (connection.is_up, len(tries)) == (True, 2)
    await connection.close()


def jwt(issuer, subject, **nats):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {
        "iat": 1,
        "iss": issuer.public_key.decode(),
        "sub": subject.public_key.decode(),
        "nats": nats | {"version": 2},
    }
    signed = b".".join(
        encoded(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, claims)
    )
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


def creds(board):
    """An operator-mode server's settings, with a creds file for one of its users."""
    kinds = (
        nkeys.PREFIX_BYTE_OPERATOR,
        nkeys.PREFIX_BYTE_ACCOUNT,
        nkeys.PREFIX_BYTE_ACCOUNT,
        nkeys.PREFIX_BYTE_USER,
    )
    seeds = [nkeys.encode_seed(bytes([number]) * 32, kind) for number, kind in enumerate(kinds)]
    operator, system, account, user = (nkeys.from_seed(bytearray(seed)) for seed in seeds)
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = unlimited | dict.fromkeys(("conn", "disk_storage", "streams", "consumer"), -1)
    board.write(
        "user.creds",
        f"-----BEGIN NATS USER JWT-----\n{jwt(account, user, type='user', **unlimited)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{seeds[3].decode()}\n------END USER NKEY SEED------\n",
    )
    accounts = {
        system.public_key.decode(): jwt(operator, system, type="account"),
        account.public_key.decode(): jwt(operator, account, type="account", limits=limits),
    }
    return (
        f"operator: {jwt(operator, operator, type='operator')}\nsystem_account: {system.public_key.decode()}\n"
        f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts)}"
    ), 'creds = "user.creds"'


def nkey(board):
    board.write("user.nk", f"{SEED}\r\n")
    return f"authorization {{users: [{{nkey: {nkey_public(SEED)}}}]}}", 'nkey = "user.nk"'


def token(board):
    return "authorization {token: sesame}", 'token = "sesame"'


def password(board):
    return "authorization {user: ada, password: sesame}", 'user = "ada"\npassword = "sesame"'


def client_certificate(board):
    nats_config.issue_certificate(board.path, ["127.0.0.1"], board.path / "authority.pem")
    names = {"cert_file": "server.pem", "key_file": "server-key.pem", "ca_file": "ca.pem"}
    files = ", ".join(f'{key}: "{board.path / name}"' for key, name in names.items())
    return (
        f"tls {{{files}, verify: true, timeout: {SECONDS}}}",
        'ca = "ca.pem"\ncert = "server.pem"\nkey = "server-key.pem"',
    )


def separate_ledger_account(board):
    server = """accounts {
        MEMBERS {users: [{user: member, password: one}]}
        LEDGER {jetstream: enabled, users: [{user: ledger, password: two}]}
    }"""
    return server, 'user = "member"\npassword = "one"\nledger = { user = "ledger", password = "two" }'


@pytest.mark.parametrize("way", [creds, nkey, token, password, client_certificate, separate_ledger_account])
async def test_an_existing_server_is_reached_by(board, make_nats, monkeypatch, way):
    server, settings = way(board)
    monkeypatch.setenv("BLACKBOARD_URL", make_nats(extra=server).url)
    board.append("blackboard.toml", f"[nats]\n{settings}\n")
    rig = Rig(board.path)
    rig.config = load_config(board.path)

    async with rig:
        await rig.open()

        assert await rig.kinds() == ["charter", "tick", "case", "claim"]


async def test_a_server_whose_certificate_is_not_trusted_is_refused(board, make_nats, monkeypatch):
    monkeypatch.setenv("BLACKBOARD_URL", make_nats(extra=client_certificate(board)[0]).url)

    with pytest.raises(UnreachableError, match=r"TLS with the NATS server.*nats\.ca"):
        await Board.open(board.path).run("a goal")


def test_the_published_nkey():
    assert nkey_public(vectors("nkeys")["seed"]) == vectors("nkeys")["public"]


@pytest.mark.parametrize(
    ("url", "settings", "message"),
    [
        ("http://secret@127.0.0.1", "", "BLACKBOARD_URL: this is not a NATS url"),
        ("nats://user:secret/x@127.0.0.1", "", "host or port can't be read"),
        ("127.0.0.1", 'nkey = "SUsecret"', "nats.nkey: expected the path of a readable file"),
        ("127.0.0.1", 'creds = "~no-secret-user/a"', "nats.creds: expected the path of a readable file"),
        ("127.0.0.1", 'nkey = "team.py"', "holds no user seed"),
        ("127.0.0.1", 'creds = "team.py"', "not a NATS creds file"),
        ("127.0.0.1", 'ca = "team.py"', "not a PEM file"),
        ("127.0.0.1", 'password = "secret"', "user and password go together"),
        ("127.0.0.1", 'tokn = "secret"', "nats.tokn: there is no such key. Did you mean 'token'"),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not(board, monkeypatch, url, settings, message):
    monkeypatch.setenv("BLACKBOARD_URL", url)
    board.append("blackboard.toml", f"[nats]\n{settings}\n")

    with pytest.raises(ConfigError, match=message) as error:
        load_config(board.path)

    assert "secret" not in str(error.value).replace(str(board.path), "")


async def test_serve_warns_of_settings_that_weaken_a_promise(board, nats, monkeypatch):
    monkeypatch.setenv("BLACKBOARD_URL", nats.url)
    config = load_config(board.path)
    async with standby_for(config, config.address) as candidate:
        subjects = config.address.subjects
        stream = {
            "name": subjects.ledger_stream,
            "subjects": [subjects.ledger],
            "storage": "memory",
            "max_msgs": 100,
        }
        await candidate.streams.connection.request(
            f"$JS.API.STREAM.CREATE.{stream['name']}", json.dumps(stream).encode(), SECONDS
        )
        await candidate.streams.ensure()

        found = await server_checks(candidate.streams)

    expected = ["sync_interval: always", "asks for no login", "discards history (max_msgs)", "kept in memory"]
    assert [words in warning for words, warning in zip(expected, found, strict=True)] == [True] * 4
