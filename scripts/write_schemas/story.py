"""The ledger of the test vectors: a real referee, with fixed keys and a clock that only the story moves."""

import asyncio
import functools
import hashlib
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blackboard._board.exporting import export
from blackboard._board.receipts import attestation_of, receipt_of
from blackboard._bus import messages as m
from blackboard._bus.caller import LocalBus
from blackboard._bus.client import Client
from blackboard._config.config import Limits
from blackboard._files.blobs import Blob
from blackboard._ledger.block import Checked
from blackboard._records import bodies as b
from blackboard._records.charter import Charter, Member, Policy
from blackboard._records.envelope import Record, SigningKey, seal
from blackboard._records.files import File, encode_manifest, link
from blackboard._referee.referee import Referee
from blackboard._referee.sequencer import Clock
from blackboard._referee.state import recover
from blackboard._store.store import Store
from blackboard._tasks import stop

BOARD_NAME = "test vectors"
ROLES = {
    "submitter": "submitter",
    "operator": "operator",
    "writer": "generator",
    "tests": "verifier",
    "reviewer": "critic",
}
KEYS = {
    name: SigningKey(hashlib.sha256(f"blackboard test vector: {name}".encode()).digest())
    for name in ("root", "referee", *ROLES, "revoked", "stranger", "build", "docs", "sql")
}


def charter(revoked: bool, **chain: str) -> Record[Charter]:
    """`tests` has a second key, which the second charter revokes."""
    members = {name: Member(role=role, keys=(KEYS[name].public,)) for name, role in ROLES.items()}
    second = (KEYS["revoked"].public,)
    members["tests"] = Member(
        role="verifier", tier="test", keys=(KEYS["tests"].public, *(() if revoked else second))
    )
    policy = Policy(
        generator="writer", require=("tests",), critics=("reviewer",), escalate_on={"priority": ("sev1",)}
    )
    body = Charter(
        author="root",
        name=BOARD_NAME,
        rules=1,
        root_keys=(KEYS["root"].public,),
        referee_keys=(KEYS["referee"].public,),
        revoked=second if revoked else (),
        members=members,
        policies={"default": policy},
        **chain,
    )
    return seal(body, KEYS["root"])


def file(path: str, content: bytes, mode: Any = "file") -> File:
    return File(path, mode, *_digest_and_size(content))


FIRST_CHARTER = charter(revoked=False, nonce="00" * 16)
BOARD = FIRST_CHARTER.id


@dataclass
class Story:
    now_ms: int = 1_700_000_000_000
    blocks: list[Checked] = field(default_factory=list)
    exchange: list[dict[str, Any]] = field(default_factory=list)
    receipt: Any = None
    statement: Any = None


async def play(export_folder: Path) -> Story:
    story = Story()
    async with refereed(story, export_folder) as client:
        await _tell(story, client)
    return story


@asynccontextmanager
async def refereed(story: Story, export_folder: Path) -> AsyncIterator[Client]:
    store = Store.for_writing(None)
    referee = Referee(
        recover(store),
        lambda _: KEYS["referee"],
        Limits(),
        clock=Clock(lambda: story.now_ms, lambda: story.now_ms),
    )
    await referee.start(FIRST_CHARTER)
    running = asyncio.create_task(referee.run())
    client = Client(LocalBus(referee.handle, store.blobs), BOARD)
    try:
        yield client
        await export(client, export_folder)
        story.blocks = [checked async for checked in client.blocks()]
    finally:
        await stop(running)
        store.close()


async def tell_record(
    story: Story, client: Client, kind: Any, author: str, *blobs: bytes, **fields: Any
) -> str:
    story.now_ms += 1000
    record = seal(kind(board=BOARD, author=author, **fields), KEYS[author])
    await client.submit([record], map(Blob.of, blobs))
    return record.id


async def _tell(story: Story, client: Client) -> None:
    say = functools.partial(tell_record, story, client)

    async def ask(request: m.Request) -> None:
        story.exchange.append({"request": request, "reply": await client.caller.bus.call(request)})

    # A case that takes two rounds, and ends verified.
    old, first, second = b"old\n", b"DELETE FROM users;\n", "-- naïve, but safe\n".encode()
    manifest = encode_manifest([file("old.sql", old)])
    opening = {"goal": "Make e-mails unique", "policy": "default", "inputs": Blob.of(manifest).ref}
    case = await say(b.Case, "submitter", manifest, old, nonce="01" * 16, **opening)

    turn = {"case": case, "round": 1}
    claim = await say(b.Claim, "writer", first, **turn, attempt=1, files=(file("up.sql", first),))
    await say(b.Failure, "tests", **turn, attempt=1, error="The database is not up.")
    output = "users: 100 rows before, 97 after"
    rows = await say(b.Evidence, "tests", **turn, attempt=2, claim=claim, outcome="pass", output=output)
    objection = b.Objection("It deletes accounts.", True, (b.Citation(rows, "100 rows before, 97 after"),))
    await say(b.Review, "reviewer", **turn, attempt=1, claim=claim, objections=(objection,))

    turn = {"case": case, "round": 2, "attempt": 1}
    files = (File("old.sql", "deleted"), file("up.sql", second), link("latest.sql", "up.sql"))
    claim = await say(b.Claim, "writer", second, **turn, files=files, confidence=0.9)
    log = b"ok\n"
    evidence = b.Evidence(
        board=BOARD,
        author="tests",
        **turn,
        claim=claim,
        outcome="pass",
        output="users: 100 rows before, 100 after",
        attachments=(b.Attachment("run.log", *_digest_and_size(log)),),
        method=b.Method(command=("make", "check"), exit_status=0),
    )
    await ask(m.GetCharters())
    await ask(m.Poll("tests", "02" * 16, 0, KEYS["tests"].public, 1))
    await ask(m.Download((m.Part(_digest_and_size(second)[0], 0),)))
    await ask(m.Submit((seal(evidence, KEYS["tests"]).envelope,), (log,)))
    await say(b.Review, "reviewer", **turn, claim=claim)

    verified, _ = await client.case(case)
    story.receipt = json.loads(await receipt_of(client, verified))
    story.statement = json.loads(await attestation_of(client, verified))

    # A second charter, and a case that a person decides.
    await client.submit([charter(revoked=True, board=BOARD, replaces=BOARD)])
    opening = {"goal": "Hotfix", "policy": "default", "labels": (("priority", "sev1"),), "brought": True}
    case = await say(b.Case, "submitter", nonce="03" * 16, **opening)
    turn = {"case": case, "round": 1, "attempt": 1}
    claim = await say(b.Claim, "submitter", **turn, files=(file("up.sql", second),))
    await say(b.Evidence, "tests", **turn, claim=claim, outcome="pass")
    escalated, _ = await client.case(case)
    await say(
        b.Decision, "operator", case=case, verdict=escalated.verdict.id, approve=True, reason="Read it."
    )


def _digest_and_size(content: bytes) -> tuple[str, int]:
    return hashlib.sha256(content).hexdigest(), len(content)
