"""Whoever changes an export is caught: with no key, with a member's, or with the referee's own."""

import base64
import json
import random
import re
from collections import Counter

import msgspec
import pytest
from msgspec.structs import replace

from blackboard import LedgerError, replay
from blackboard._files.blobs import Blob
from blackboard._records.bodies import KINDS, Check, PassedOver, ReviewRulings, Ruling, Start, Verdict
from blackboard._records.envelope import Envelope, seal, sign
from blackboard._records.fields import BlobRef
from blackboard._records.files import File, encode_manifest
from tests.rules.story import HOUR, MINUTE, Story, key_of

from .ledgers import blocks_of, changes, export_of, lines_of, write_export, write_lines

NAMES_BLOCK_AND_CHECK = r"^Block \d+.*: .* \([a-z-]+\)$"


def fault_in(folder, **options):
    with pytest.raises(LedgerError) as caught:
        replay(folder, **options)
    return str(caught.value)


def whole(value):
    """As JSON, with the fields that have their defaults too."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    return [whole(item) for item in value] if isinstance(value, tuple) else value


def with_entries(lines, number, entries):
    return [*lines[:number], lines[number] | {"entries": entries}, *lines[number + 1 :]]


OF_RULES_1 = [kind for kind in KINDS if kind != "erasure"]  # tests/erasure forges those


def places(lines):
    return [(number, index) for number, line in enumerate(lines) for index in range(len(line["entries"]))]


def test_the_export_as_it_was_written_is_sound(real):
    found = replay(real.path, trust=real.board)

    assert {record.kind for record, _ in real.ledger} == set(OF_RULES_1)
    assert (found.trusted, found.size, found.verdicts) == (True, len(real.ledger), 4)
    assert (found.outcomes, found.blobs, found.absent) == ({"declined": 1, "verified": 1}, 5, 0)


@pytest.mark.parametrize("kind", OF_RULES_1)
def test_each_changed_field_of_a_record_is_caught(real, copy, kind):
    lines = lines_of(copy)
    ours = [(position, record) for position, (record, _) in enumerate(real.ledger) if record.kind == kind]
    position, record = max(ours, key=lambda each: len(each[1].envelope.payload))
    number, index = places(lines)[position]
    entry, fields = lines[number]["entries"][index], set()
    # Of a charter's members and policies, one is like the next.
    unlike = {
        re.sub(r"^(\.members|\.policies)\.(?!extra)\w+", r"\1.*", path): body
        for path, body in changes(whole(record.body))
    }

    for path, body in unlike.items():
        field, payload = re.match(r"\.(\w+)", path)[1], json.dumps(body).encode()
        if field not in fields:  # a signature covers bytes, so one change of each field will do
            fields.add(field)
            entry["envelope"] = Envelope(record.envelope.payload_type, payload, record.envelope.signatures)
            unsigned = rf"Block {number}, record {position} \(\w{{12}}\): .* \(bad-signature\)"
            assert re.fullmatch(unsigned, fault_in(write_lines(copy, lines)))

        entry["envelope"] = sign(kind, payload, real.key(record.body.author))
        assert re.match(NAMES_BLOCK_AND_CHECK, fault_in(write_lines(copy, lines))), path

    assert fields == {*KINDS[kind].__struct_fields__, "extra"}


def test_each_changed_field_of_a_block_an_entry_or_an_envelope_is_caught(copy):
    lines = lines_of(copy)

    for number in (0, len(lines) - 1):
        for path, line in changes(lines[number]):
            fault = fault_in(write_lines(copy, [*lines[:number], line, *lines[number + 1 :]]))
            assert re.match(rf"Block {number}\b.* \([a-z-]+\)$", fault), path


def test_stray_bits_in_base64_are_caught(copy):
    lines = lines_of(copy)
    signature = lines[0]["entries"][0]["envelope"]["signatures"][0]
    stray = signature["sig"][:-3] + chr(ord(signature["sig"][-3]) + 1) + "=="
    assert base64.b64decode(stray) == base64.b64decode(signature["sig"])
    signature["sig"] = stray

    assert "not canonical" in fault_in(write_lines(copy, lines))


def rearranged(items, foreign):
    for at in range(len(items)):
        before, item, after = items[:at], items[at], items[at + 1 :]
        yield [*before, *after]
        yield [*before, item, item, *after]
        yield [*before, foreign[at % len(foreign)], *after]
        yield [*before, foreign[at % len(foreign)], item, *after]
        if after:
            yield [*before, after[0], item, *after[1:]]


def test_dropped_doubled_swapped_and_spliced_records_and_blocks_are_caught(copy, tmp_path):
    lines, foreign = lines_of(copy), lines_of(export_of(Story(), tmp_path / "other"))

    for number, line in enumerate(lines):
        for entries in rearranged(line["entries"], [*foreign[-1]["entries"], *lines[number - 1]["entries"]]):
            assert re.match(
                rf"Block {number}\b", fault_in(write_lines(copy, with_entries(lines, number, entries)))
            )
    for blocks in rearranged(lines, foreign):
        for each in (blocks, [block | {"number": number} for number, block in enumerate(blocks)]):
            fault = fault_in(write_lines(copy, each))
            assert re.match(NAMES_BLOCK_AND_CHECK, fault) or (each == lines[:-1] and "cut off" in fault)


def failed_story():
    story = Story()
    story.claim()
    story.evidence("tests", "fail")
    return story


def added(story, body, signer=None):
    return [*story.ledger, (story.sign(body, signer), story.now)]


WRONG = {
    "passed_over": (PassedOver("a" * 64, "repeated"),),
    "board": "a" * 64,
    "author": "root",
    "case": "a" * 64,
    "round": 2,
    "outcome": "verified",
    "reason": "checks-passed",
    "policy": "strict",
    "charter": "a" * 64,
    "inputs": "a" * 64,
    "claim": None,
    "candidate": "a" * 64,
    "checks": (Check("tests", "pass"),),
    "rulings": (ReviewRulings("a" * 64, ()),),
    "doubts": ("uncited",),
    "labels": (("priority", "sev1"),),
    "protected": ("tests/a.py",),
    "review": ("pyproject.toml",),
    "assertions": (Ruling("upheld", "cited"),),
    "uncited": True,
    "rebuttals": (Ruling("upheld", "cited"),),
    "waited_for": ("tests",),
    "rests_on": (),
}


@pytest.mark.parametrize("field", Verdict.__struct_fields__)
def test_a_referee_that_signs_a_wrong_verdict_is_caught(tmp_path, field):
    story = failed_story()
    wrong = story.sign(replace(story.ledger.pop().record.body, **{field: WRONG[field]}), "referee")

    fault = fault_in(export_of(story, tmp_path, [*story.ledger, (wrong, story.now)]))

    check = f"The rules give revise (check-failed). It differs in: {field}. (wrong-verdict)"
    assert fault.startswith(f"Block 4, record 5 ({wrong.id[:12]}): ")
    assert fault.endswith(f"(wrong-{field})" if field in ("board", "author") else check)


def a_verdict_left_out(story):
    return story.ledger[:-1], 4


def a_verdict_left_out_inside_a_block(story):
    story.open()
    return [*story.ledger[:5], story.ledger[6]], 5


def a_verdict_for_nothing(story):
    return added(story, replace(story.verdict, round=2, outcome="verified")), 6


def a_due_tick_left_out(story):
    story.claim()
    return [*story.ledger[:-1], (story.ledger[-1].record, story.now + 200 * HOUR)], 6


def a_tick_too_early(story):
    story.wait(200 * HOUR)
    return [*story.ledger[:6], (story.ledger[6].record, story.ledger[5].time_ms + MINUTE)], 6


def an_outage_made_longer(story):
    return added(story, replace(story.ledger[1].record.body, start=Start(epoch=2, idle_ms=HOUR))), 6


def time_turned_back(story):
    return [*story.ledger, (story.claim(), story.now - 1)], 6


def a_stranger(story):
    return [*story.ledger[:3], (seal(story.ledger[3].record.body, key_of("stranger")), story.now)], 3


def a_revoked_key(story):
    story.revoke("writer")
    claim = story.claim()
    return [*story.ledger[:-1], (story.sign(claim.body, "old writer"), story.now)], 7


def a_critic_as_verifier(story):
    story.claim()
    return added(story, replace(story.ledger[4].record.body, author="reviewer")), 7


def a_charter_of_its_own(story):
    return added(story, story.successor(author="referee")), 6


def evidence_twice(story):
    story.claim()
    story.volunteer("lint")
    return [*story.ledger, story.ledger[-1]], 8


def an_ended_case_again(story):
    story.decide(approve=False)
    return [*story.ledger, story.ledger[2]], 8


def inputs_that_leave_their_folder(story):
    manifest = Blob.of(encode_manifest([File("../up.sql", "file", "a" * 64, 1)]))
    story.blobs[manifest.ref.sha256] = manifest.content
    story.open(inputs=manifest.ref)
    return story.ledger, 6


def a_candidate_that_does_not_fit_the_inputs(story):
    manifest = Blob.of(encode_manifest([File("up.sql/inner", "file", "a" * 64, 1)]))
    story.blobs[manifest.ref.sha256] = manifest.content
    story.open(inputs=manifest.ref)
    story.claim("up.sql")
    return story.ledger, 7


def a_blob_of_another_size(story):
    story.open(inputs=BlobRef(next(iter(story.blobs)), 1))
    return story.ledger, 6


@pytest.mark.parametrize(
    ("cheat", "check"),
    [
        (a_verdict_left_out, "missing-verdict"),
        (a_verdict_left_out_inside_a_block, "missing-verdict"),
        (a_verdict_for_nothing, "wrong-verdict"),
        (a_due_tick_left_out, "missing-tick"),
        (a_tick_too_early, "wrong-tick"),
        (an_outage_made_longer, "wrong-tick"),
        (time_turned_back, "time-ran-back"),
        (a_stranger, "unknown-signer"),
        (a_revoked_key, "revoked-key"),
        (a_critic_as_verifier, "wrong-role"),
        (a_charter_of_its_own, "wrong-role"),
        (evidence_twice, "duplicate"),
        (an_ended_case_again, "duplicate"),
        (inputs_that_leave_their_folder, "bad-blob"),
        (a_candidate_that_does_not_fit_the_inputs, "bad-blob"),
        (a_blob_of_another_size, "bad-blob"),
    ],
)
def test_a_referee_that_breaks_the_rules_with_its_real_key_is_caught(tmp_path, cheat, check):
    story = failed_story()
    ledger, position = cheat(story)

    fault = fault_in(export_of(story, tmp_path, ledger, ends_block=lambda: False))

    assert fault.startswith(f"Block 0, record {position} ({ledger[position][0].id[:12]}): ")
    assert fault.endswith(f"({check})")


def test_a_referee_key_that_was_replaced_signs_no_later_block(tmp_path):
    story = Story()
    old, story.keys["referee"] = story.keys["referee"], key_of("next referee")
    story.amend(referee_keys=(story.keys["referee"].public,))
    story.claim()
    by_old, by_new = blocks_of(story.ledger, old), blocks_of(story.ledger, story.keys["referee"])

    assert replay(write_export(tmp_path, [*by_old[:4], by_new[4]])).size == 5
    assert fault_in(write_export(tmp_path, by_old)).startswith("Block 4: its checkpoint is invalid")


def test_the_state_machines_ledgers_replay_wherever_they_are_cut(stories, tmp_path):
    dice, seen = random.Random(4), Counter()
    for number, story in enumerate(stories):
        odds = dice.random()
        found = replay(
            export_of(story, tmp_path / str(number), ends_block=lambda odds=odds: dice.random() < odds)
        )

        verdicts = [record.body for record, _ in story.ledger if record.kind == "verdict"]
        assert (found.size, found.verdicts, found.absent) == (len(story.ledger), len(verdicts), 0)
        assert found.outcomes == Counter({verdict.case: verdict.outcome for verdict in verdicts}.values())
        seen += found.outcomes

    assert set(seen) == {"verified", "unchecked", "rejected", "escalated", "approved", "declined"}
