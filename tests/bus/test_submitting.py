"""The bus contract, on both buses: what is admitted, what is refused, and what can be read back."""

import asyncio
import hashlib
import tracemalloc
from random import Random

import pytest
from msgspec.structs import replace

from blackboard import RefusedError
from blackboard._bus import messages as m
from blackboard._bus.transfer import download
from blackboard._files.blobs import CHUNK_BYTES, Blob, BlobFolder, checked_chunks
from blackboard._records.bodies import Start, Tick
from blackboard._records.envelope import SigningKey, seal, sign
from blackboard._records.files import File, encode_manifest, link


async def test_a_record_is_acknowledged_with_its_place_in_the_ledger(rig):
    case = rig.case()

    [ack] = await rig.client.submit([case])

    assert (ack.id, ack.position) == (case.id, 2)
    assert await rig.kinds() == ["charter", "tick", "case"]


async def test_a_record_sent_again_gets_its_first_acknowledgement_even_from_the_next_referee(rig):
    case = rig.case()
    first, second = await asyncio.gather(rig.client.submit([case]), rig.client.submit([case]))
    await rig.stop()
    await rig.start()

    assert first == second == await rig.client.submit([case])
    assert await rig.kinds() == ["charter", "tick", "case", "tick"]


async def test_a_finished_case_is_not_opened_again_by_its_own_record(rig):
    case = rig.case()
    claim, blobs = rig.claim(case)
    await rig.client.submit([case, claim], blobs)
    await rig.client.submit([rig.evidence(claim)])

    await rig.client.submit([case, claim], blobs)

    assert await rig.kinds() == ["charter", "tick", "case", "claim", "evidence", "verdict"]


async def test_records_that_arrive_together_share_blocks(rig):
    await asyncio.gather(*(rig.client.submit([rig.case()]) for _ in range(200)))

    status = await rig.client.status()
    assert status.size == 202
    assert status.blocks < 100


async def test_the_largest_records_each_fit_a_block_and_come_back_whole(rig):
    cases = [rig.case(goal="\U0001f600" * 130_000 + str(number)) for number in range(3)]

    await asyncio.gather(*(rig.client.submit([case]) for case in cases))

    assert {record.id for record in await rig.ledger()} >= {case.id for case in cases}
    assert (await rig.client.case(cases[0].id))[0].opening == cases[0].body


def altered(rig):
    envelope = rig.case("honest").envelope
    return replace(envelope, payload=envelope.payload.replace(b"honest", b"forged"))


def signed(rig, change):
    return sign("case", change(rig.case().envelope.payload), rig.key("submitter"))


BAD_RECORDS = {
    "altered": ("bad-signature", altered),
    "stranger": ("unknown-signer", lambda rig: rig.case(key=SigningKey.generate()).envelope),
    "in another's name": ("wrong-author", lambda rig: rig.case(key=rig.key("ci")).envelope),
    "wrong role": ("wrong-role", lambda rig: rig.case(author="reviewer").envelope),
    "wrong board": ("wrong-board", lambda rig: rig.case(board="0" * 64).envelope),
    "oversized": ("too-large", lambda rig: signed(rig, lambda payload: payload + b" " * 600_000)),
    "not JSON": ("malformed", lambda rig: signed(rig, lambda payload: payload[:-5])),
    "duplicate key": ("malformed", lambda rig: signed(rig, lambda payload: b'{"goal":"x",' + payload[1:])),
    "unknown policy": ("unknown-policy", lambda rig: rig.case(policy="defualt").envelope),
    "no such case": ("not-open", lambda rig: rig.claim(rig.case(), {})[0].envelope),
    "a tick from outside": (
        "wrong-role",
        lambda rig: (
            seal(
                Tick(board=rig.board, author="referee", start=Start(epoch=2, idle_ms=0)), rig.key("referee")
            ).envelope
        ),
    ),
}


async def test_bad_records_are_refused_with_a_reason_and_the_referee_goes_on(rig):
    replies = {name: await rig.reply_to(m.Submit((make(rig),))) for name, (_, make) in BAD_RECORDS.items()}

    assert {name: reply.reason for name, reply in replies.items()} == {
        name: why for name, (why, _) in BAD_RECORDS.items()
    }
    await rig.open()
    assert await rig.kinds() == ["charter", "tick", "case", "claim"]


async def test_an_answer_out_of_turn_is_refused(rig):
    claim = await rig.open()

    with pytest.raises(RefusedError) as refused:
        await rig.client.submit([rig.evidence(claim, attempt=2)])

    assert refused.value.reason == "out-of-turn"


async def test_only_a_case_and_its_own_first_claim_go_together(rig):
    with pytest.raises(RefusedError, match="one record, or a case with the first claim"):
        await rig.client.submit([rig.case(), rig.case()])


@pytest.mark.parametrize("size", [0, 1, 70_000, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES])
async def test_a_blob_comes_back_as_it_was_sent(rig, tmp_path, size):
    content = Random(size).randbytes(size)
    claim = await rig.open({"data": content})
    folder = BlobFolder(tmp_path / "fetched")

    await download(rig.client.caller, [claim.body.files[0].blob], folder)

    assert (folder.path / hashlib.sha256(content).hexdigest()).read_bytes() == content


async def test_more_blobs_than_one_reply_can_ask_for_all_arrive(rig, monkeypatch):
    monkeypatch.setattr("blackboard._referee.intake.WANTED_MAX", 7)
    files = {f"file-{number}": bytes([number]) * 5000 for number in range(40)}

    claim = await rig.open(files)

    await rig.client.cache.fetch([file.blob for file in claim.body.files])
    assert {f.path: rig.client.cache.source.open_blob(f.sha256).read() for f in claim.body.files} == files


@pytest.mark.parametrize("size", [100_000, 2 * CHUNK_BYTES])
async def test_a_record_is_not_admitted_with_a_blob_that_is_not_what_it_names(rig, size):
    case = rig.case()
    claim, [blob] = rig.claim(case, {"data": b"a" * size})

    with pytest.raises(RefusedError) as wrong:
        await rig.client.submit([case, claim], [Blob(blob.ref, b"b" * size)])
    with pytest.raises(RefusedError) as missing:
        await rig.client.submit([case, claim])

    assert (wrong.value.reason, missing.value.reason) == ("bad-blob", "missing-blob")
    assert await rig.kinds() == ["charter", "tick"]


async def test_a_blob_that_no_record_names_is_not_taken(rig):
    stray = Blob.of(b"stray")
    await rig.client.caller.ask(m.Submit((rig.case().envelope,), (stray.content,)), m.Acks)

    upload = await rig.reply_to(m.Upload("0" * 32, (m.Part(stray.ref.sha256, 0, stray.content),)))
    fetch = await rig.reply_to(m.Download((m.Part(stray.ref.sha256, 0),)))

    assert (upload.reason, fetch.reason) == ("unknown-ticket", "missing-blob")


@pytest.mark.parametrize(
    ("inputs", "candidate", "problem"),
    [
        ([link("out", "../secret")], {}, "leaves the tree"),
        ([File("../up", "file", hashlib.sha256(b"").hexdigest())], {}, "'..'"),
        ([link("README", "a")], {"readme": "text"}, "differ only by case"),
        ([link("docs/a", "b")], {"docs": "text"}, "both a file and a folder"),
    ],
)
async def test_inputs_and_candidate_must_make_a_safe_tree(rig, inputs, candidate, problem):
    manifest = Blob.of(encode_manifest(inputs))
    case = rig.case(inputs=manifest.ref)
    claim, blobs = rig.claim(case, candidate)

    with pytest.raises(RefusedError, match=problem):
        await rig.client.submit([case, claim], [manifest, *blobs])


async def test_a_watcher_starts_at_any_position_and_then_follows(rig):
    cases = [rig.case(str(number)) for number in range(40)]
    for case in cases[:39]:
        await rig.client.submit([case])
    blocks = rig.client.blocks(39, follow=True)

    seen = [await anext(blocks), await anext(blocks)]
    coming = asyncio.ensure_future(anext(blocks))
    await rig.client.submit([cases[39]])

    assert [checked.records[0].record.body.goal for checked in (*seen, await coming)] == ["37", "38", "39"]
    await blocks.aclose()


async def test_cases_are_listed_newest_first_and_found_by_prefix(rig, monkeypatch):
    monkeypatch.setattr(m, "CASES_PER_PAGE_MAX", 2)
    claims = [await rig.open(goal=goal) for goal in "abcde"]
    await rig.client.submit([rig.evidence(claims[1])])

    async def goals(limit=None, outcome=None, only_open=False):
        return "".join([row.goal async for row in rig.client.cases(limit, outcome, only_open)])

    assert await goals() == "edcba"
    assert await goals(limit=3) == "edc"
    assert await goals(outcome="verified") == "b"
    assert await goals(only_open=True) == "edca"
    file, awaited = await rig.client.case(claims[0].body.case[:12])
    assert (file.opening.goal, awaited) == ("a", (m.Awaited("check", "no-worker"),))


async def test_a_large_blob_travels_in_bounded_memory(rig, tmp_path):
    large = tmp_path / "large"
    with large.open("wb") as file:
        file.truncate(16 * 1024 * 1024)
    worker = await rig.connect("check")
    tracemalloc.start()
    try:
        ref = (await rig.open({"large": large})).body.files[0].blob
        await asyncio.gather(*(worker.cache.fetch([ref]) for _ in range(4)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 12 * 1024 * 1024
    assert sum(map(len, checked_chunks(worker.cache.source, ref))) == 16 * 1024 * 1024
