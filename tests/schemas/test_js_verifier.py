"""examples/js_verifier: in a real fleet, and before a mock referee that replays the vectors, spoiled."""

import asyncio
import base64
import json
import shutil
import signal
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from nats import connect

from tests.support.folder import ROOT
from tests.support.in_process import command_in
from tests.support.nats_server import free_port, program
from tests.support.waiting import SECONDS

from . import reader
from .reader import unbase64, vector

EXAMPLE = ROOT / "examples/js_verifier"
KEYS = vector("keys")
CHARTERS, POLL, DOWNLOAD, SUBMIT = (pair["reply"] for pair in vector("exchange"))
[JOB] = json.loads(unbase64(POLL["orders"]["payload"]))["jobs"]
ASSIGNMENT = [JOB["case"], JOB["round"], JOB["attempt"]]


def start_verifier(folder, **flags):
    assert shutil.which("node"), "Node.js 18.3 or newer is not installed."
    assert (EXAMPLE / "node_modules").is_dir(), "The npm packages are not installed. `make test` does that."
    arguments = [f"--{flag}={value}" for flag, value in flags.items()]
    return folder.start(*arguments, program=["node", EXAMPLE / "verifier.js"])


@pytest.mark.parametrize(("server", "rules"), [("a plain server", 1), ("TLS and nkeys", 2)])
def test_it_joins_a_fleet(folder, cli, make_folder, make_nats, monkeypatch, server, rules):
    member, flags = make_folder("member"), {}
    with command_in(member.path) as there:
        stanza = there.json("key", "new", "json", "--tier", "static")["stanza"]
    folder.write(
        "blackboard.toml",
        f'[board]\nname = "café.eu"\nrules = {rules}\n{stanza}[policies.default]\nrequire = ["json"]\n',
    )
    if server == "a plain server":
        url = make_nats().url
    else:
        port = free_port()
        version = subprocess.check_output([program(), "--version"], text=True).split()[-1].lstrip("v")
        written = cli.json("nats-config", "nats", f"--server=127.0.0.1:{port}", "--server-version", version)
        make_nats(config=folder.path / written["configs"][0], port=port)
        folder.append("blackboard.toml", '[nats]\nca = "nats/ca.pem"\n')
        url, flags = written["url"], {"ca": folder.path / "nats/ca.pem"}
    monkeypatch.setenv("BLACKBOARD_URL", url)
    folder.start("serve").says("The referee is at work")
    board = cli.json("status")["board"]
    start_verifier(
        member, url=url, name="café.eu", board=board, agent="json", key=".blackboard/keys/json.pem", **flags
    ).says("is ready")
    large = folder.write("large.json", json.dumps(list(range(200_000))))
    folder.write("empty.txt", "")
    folder.write("bad.json", '{"a": 1,}')

    good = cli.json("run", "gate it", "--candidate", "large.json", "--candidate", "empty.txt")
    bad = cli.json("run", "gate it", "--candidate", "bad.json", status=1)

    assert large.stat().st_size > 2 * 524_288
    assert good["outcome"] == "verified"
    assert good["evidence"][0]["output"] == f"parsed 1 JSON files, {large.stat().st_size} bytes"
    assert (bad["outcome"], bad["reason"]) == ("revise", "check-failed")
    assert "bad.json: " in bad["feedback"]


def test_a_check_of_its_own_takes_the_file_of_one_that_it_needs(folder, cli, nats, monkeypatch):
    stanza = cli.json("key", "new", "json", "--tier", "static")["stanza"]
    build = 'role = "verifier"\ntier = "test"\nuses = "team.py:build"'
    folder.write(
        "blackboard.toml",
        f'[board]\nname = "b"\n{stanza}needs = ["build"]\n'
        f'[agents.build]\n{build}\n[policies.default]\nrequire = ["json"]',
    )
    folder.write(
        "team.py",
        "from blackboard import Finding\nbuild = lambda work: Finding('pass', attachments={'a': 'zip'})",
    )
    monkeypatch.setenv("BLACKBOARD_URL", nats.url)
    folder.start("serve").says("The referee is at work")
    folder.start("agent", "build")
    flags = {"url": nats.url, "name": "b", "board": cli.json("status")["board"], "agent": "json"}
    script = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ loadKey }} from "{EXAMPLE.as_uri()}/wire.js";
        import {{ Worker }} from "{EXAMPLE.as_uri()}/worker.js";
        const check = async (work) => ({{ outcome: "pass", output: `${{await work.attachment("build", "a")}}` }});
        const key = loadKey(readFileSync(".blackboard/keys/json.pem"));
        await new Worker({{ ...{json.dumps(flags)}, key, check }}).run(new AbortController().signal);
    """
    folder.start(folder.write("own.mjs", script), program=["node"]).says("is ready")

    result = cli.json("run", "gate it", "--statement", "So.")

    assert [(each["verifier"], each["output"]) for each in result["evidence"]] == [
        ("build", ""),
        ("json", "zip"),
    ]


def private_key(name):
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(KEYS["keys"][name]["seed"]))


def sealed(kind, body, signer):
    payload = base64.b64encode(json.dumps(body).encode()).decode()
    envelope = {"payloadType": f"application/vnd.blackboard.{kind}.v1+json", "payload": payload}
    sig = base64.b64encode(private_key(signer).sign(reader.pae(envelope))).decode()
    return envelope | {"signatures": [{"keyid": KEYS["keys"][signer]["public"], "sig": sig}]}


def delivery(poll, /, signer="referee", **changes):
    orders = {"board": KEYS["board"], "agent": "tests", "worker": poll["worker"], "poll": poll["number"]}
    return POLL | {"orders": sealed("orders", orders | {"jobs": [JOB]} | changes, signer)}


class MockReferee:
    """The test takes each request by its type, and answers when and how it likes."""

    def __init__(self, folder, url):
        self._folder, self._url, self._queues = folder, url, {}

    async def receive(self, message):
        request = json.loads(message.data)
        self._queue(request["type"]).put_nowait((request, message))

    async def take(self, type_):
        request, message = await asyncio.wait_for(self._queue(type_).get(), SECONDS)
        reader.schema("bus-request").validate(request)
        return request, lambda reply: message.respond(json.dumps(reply).encode())

    async def answer(self, type_, reply):
        request, respond = await self.take(type_)
        await respond(reply(request) if callable(reply) else reply)
        return request

    async def greet(self, board=KEYS["board"], charters=CHARTERS):
        pem = private_key("tests").private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        key = self._folder.write("tests.pem", pem)
        verifier = start_verifier(
            self._folder, url=self._url, name=KEYS["name"], board=board, agent="tests", key=key
        )
        await self.answer("getcharters", charters)
        return verifier

    async def submitted(self):
        [envelope] = (await self.answer("submit", SUBMIT))["records"]
        return reader.open_envelope(envelope)[1:]

    def _queue(self, type_):
        return self._queues.setdefault(type_, asyncio.Queue())


@pytest.fixture
async def referee(folder, nats):
    mock, client = MockReferee(folder, nats.url), await connect(nats.url, connect_timeout=SECONDS)
    await client.subscribe(f"{KEYS['subjects'][KEYS['name']]}.ask.*", cb=mock.receive)
    await client.flush()
    yield mock
    await client.close()


async def test_it_polls_while_it_works_and_says_when_it_leaves(referee):
    verifier = await referee.greet()
    await referee.answer("poll", lambda poll: delivery(poll) | {"records": {}})
    entries = [
        {"position": n, "time_ms": 0, "envelope": e} for n, e in enumerate(POLL["records"][JOB["case"]])
    ]
    for page in (entries[:2], entries[2:]):
        await referee.answer("getcase", {"type": "casenews", "entries": page})
    _, send_blob = await referee.take("download")

    for _ in range(3):
        assert (await referee.answer("poll", {"type": "delivery", "charter": 0}))["holding"] == [ASSIGNMENT]
    await send_blob(DOWNLOAD)
    kind, evidence = await referee.submitted()
    assert (kind, evidence["claim"]) == ("evidence", reader.record_id(entries[-1]["envelope"]))

    verifier.send(signal.SIGTERM)
    while not (await referee.answer("poll", {"type": "delivery", "charter": 0})).get("leaving"):
        pass
    assert await asyncio.to_thread(verifier.wait) == 0


async def test_it_drops_a_job_that_is_withdrawn(referee):
    verifier = await referee.greet()
    await referee.answer("poll", delivery)
    _, send_blob = await referee.take("download")
    await referee.answer("poll", lambda poll: delivery(poll, jobs=[], withdrawn=[ASSIGNMENT]))
    await referee.take("poll")
    await send_blob(DOWNLOAD)

    await asyncio.to_thread(verifier.says, "Dropped")
    assert "Sent" not in verifier.stderr


@pytest.mark.parametrize("change", [{"signer": "writer"}, {"poll": 99}], ids=["a member's", "another poll's"])
async def test_it_ignores_orders_that_the_referee_did_not_sign_for_this_poll(referee, change):
    verifier = await referee.greet()
    await referee.answer("poll", lambda poll: delivery(poll, **change))

    assert (await referee.take("poll"))[0]["holding"] == []
    assert "Ignoring orders" in verifier.stderr


@pytest.mark.parametrize(
    ("change", "error"),
    [({}, "is damaged"), ({"records_sha256": "0" * 64}, "not those that"), ({"deaths": 3}, "3 workers died")],
)
async def test_work_that_it_cannot_do_is_a_failure(referee, change, error):
    await referee.greet()
    await referee.answer("poll", lambda poll: delivery(poll, jobs=[JOB | change]))
    if not change:
        [part] = DOWNLOAD["parts"]
        data = base64.b64encode(unbase64(part["data"]).upper()).decode()
        await referee.answer("download", DOWNLOAD | {"parts": [part | {"data": data}]})

    kind, failure = await referee.submitted()
    assert (kind, [failure["case"], failure["round"], failure["attempt"]]) == ("failure", ASSIGNMENT)
    assert error in failure["error"]


@pytest.mark.parametrize(
    ("board", "signer", "error"),
    [("0" * 64, "root", "starts board"), (KEYS["board"], "stranger", "is not signed by a root key")],
    ids=["another board", "a stranger's charter"],
)
async def test_it_stops_at_a_charter_that_is_not_its_boards(referee, board, signer, error):
    [first] = CHARTERS["entries"]
    body = json.loads(unbase64(first["envelope"]["payload"]))
    body |= {"nonce": None, "board": board, "replaces": board, "root_keys": [KEYS["keys"][signer]["public"]]}
    second = first | {"position": 1, "envelope": sealed("charter", body, signer)}

    verifier = await referee.greet(board, CHARTERS | {"entries": [first, second], "latest": 1})
    await referee.answer("poll", {"type": "delivery", "charter": 1})  # its goodbye

    assert await asyncio.to_thread(verifier.wait) == 1
    assert error in verifier.stderr
