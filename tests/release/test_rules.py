"""Each version of the rules admits, refuses and decides as its release did, for ever. See rules1/README.md."""

import base64
import gzip
import hashlib
import json
from contextlib import nullcontext
from pathlib import Path

import pytest

from blackboard import LedgerError, RefusedError, replay

from .steps import Referee

LEDGERS_1, LEDGERS_2 = (
    [
        json.loads(line)
        for path in sorted(Path(__file__).with_name(folder).glob("*.jsonl.gz"))
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    for folder in ("rules1", "rules2")
)
LEDGERS = LEDGERS_1 + LEDGERS_2
KINDS = {
    *("charter", "case", "claim", "evidence", "request"),
    *("review", "failure", "tick", "verdict", "decision"),
}
REASONS = {
    "verified": {"checks-passed"},
    "unchecked": {"no-checks"},
    "revise": {"check-failed", "objection-upheld", "protected-path", "polish"},
    "rejected": {"repeated", "max-rounds", "budget", "no-progress"},
    "escalated": {
        *("label", "asked", "unavailable", "flaky", "stale", "inconclusive", "revoked-signer"),
        *("low-confidence", "uncited", "deadline"),
        *("repeated", "max-rounds", "budget", "no-progress"),
    },
    "approved": {"decision"},
    "declined": {"decision"},
}
REFUSALS = {
    *("malformed", "too-large", "newer-format", "bad-signature", "bad-blob", "duplicate", "too-many"),
    *("wrong-board", "wrong-author", "wrong-role", "unknown-signer", "revoked-key", "key-reused"),
    *("time-ran-back", "wrong-tick", "missing-tick", "wrong-verdict", "missing-verdict", "out-of-turn"),
    *("stale-charter", "stale-decision", "not-open", "not-escalated", "not-on-request"),
    *("unknown-policy", "unknown-evidence"),
}
RULINGS = {
    "upheld": {"cited"},
    "advisory": {
        *("not-blocking", "no-citation", "unknown-evidence", "other-claim", "opinion"),
        *("no-quote", "quote-not-found", "revoked-signer", "flaky", "stale"),
    },
}
REASONS_2 = REASONS | {
    "revise": REASONS["revise"] | {"uncited-assertion", "sent-back"},
    "escalated": REASONS["escalated"] | {"review-path", "disputed"},
    "declined": {"decision", "cancelled"},
}
RULINGS_2 = RULINGS | {"advisory": RULINGS["advisory"] | {"not-citable", "boilerplate", "unknown-objection"}}
NEW_REFUSALS = {
    *("budget", "needs-rules-2", "not-a-tool", "not-retryable"),
    *("older-rules", "still-open", "unchanged"),
}
# By ledger, the refusals that are advice. A live referee still makes them, and replay does not.
ADVICE = {
    "trees": {"accent form", "case folding", "case of an accent"},
    "a policy's parts need each other": {
        *("on_request with no critic", "polish with no critic", "polish with no generator"),
        *("samples with no generator", "lessons with no generator"),
    },
}


def pinning(what):
    return next(ledger for ledger in LEDGERS_1 if ledger["pins"] == what)


def entries(blocks):
    return [entry for block in blocks for entry in block["entries"]]


def kind_of(entry):
    return entry["envelope"]["payloadType"].split(".")[2]


def export(folder, blocks, blobs):
    (folder / "blobs").mkdir(exist_ok=True)
    lines = (json.dumps(block, ensure_ascii=False, separators=(",", ":")) + "\n" for block in blocks)
    files = {"ledger.jsonl": "".join(lines), "checkpoint": blocks[-1]["checkpoint"]}
    for name, text in (files | {f"blobs/{digest}": text for digest, text in blobs.items()}).items():
        (folder / name).unlink(missing_ok=True)  # ext4 writes a truncated file to disk at once
        (folder / name).write_bytes(text.encode())
    return folder


def grouped(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, set()).add(value)
    return groups


def reached(admitted):
    """The reasons and the rulings in the verdicts among these entries."""
    payloads = (entry["envelope"]["payload"] for entry in admitted if kind_of(entry) == "verdict")
    verdicts = [json.loads(base64.b64decode(payload)) for payload in payloads]
    reviews = [review for verdict in verdicts for review in verdict.get("rulings", ())]
    rulings = [ruling for review in reviews for ruling in review["objections"]]
    rulings += [ruling for verdict in verdicts for ruling in verdict.get("rebuttals", ())]
    return (
        grouped((verdict["outcome"], verdict["reason"]) for verdict in verdicts),
        grouped((ruling["standing"], ruling["reason"]) for ruling in rulings),
    )


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("export")


@pytest.mark.parametrize("ledger", LEDGERS, ids=lambda ledger: ledger["pins"])
def test_a_ledger_is_judged_as_it_was(ledger, scratch):
    a_referee_assigns_and_refuses_the_same(ledger)
    the_ledger_replays(ledger, scratch)
    it_does_not_replay_with_a_refused_record(ledger, scratch)


def a_referee_assigns_and_refuses_the_same(ledger):
    referee, admitted = Referee(), entries(ledger["blocks"])
    for position in range(len(admitted) + 1):
        for refused in ledger["refused"]:
            # The rules read no blobs, so only replay finds a bad one.
            if refused["position"] == position and refused["reason"] != "bad-blob":
                with pytest.raises(RefusedError) as error:
                    referee.take(refused["block"]["entries"][-1])
                assert error.value.reason == refused["reason"], refused["what"]
        if position < len(admitted):
            assert referee.take(admitted[position]) == ledger["assignments"][position], position


def the_ledger_replays(ledger, scratch):
    found = replay(export(scratch, ledger["blocks"], ledger["blobs"]), trust=ledger["board"])

    assert found.outcomes == ledger["outcomes"]


def it_does_not_replay_with_a_refused_record(ledger, scratch):
    for refused in ledger["refused"]:
        blocks = [*ledger["blocks"][: refused["block"]["number"]], refused["block"]]
        if refused["what"] in ADVICE.get(ledger["pins"], ()):
            is_claim = kind_of(refused["block"]["entries"][-1]) == "claim"
            # Replay takes it. A claim then earns a verdict, which the release never signed.
            with pytest.raises(LedgerError, match="missing-verdict") if is_claim else nullcontext():
                replay(export(scratch, blocks, ledger["blobs"]))
            continue
        with pytest.raises(LedgerError) as error:
            replay(export(scratch, blocks, ledger["blobs"]))
        assert f"record {refused['position']} " in str(error.value), refused["what"]
        assert str(error.value).endswith(f"({refused['reason']})"), refused["what"]


def test_records_name_the_same_blobs(scratch):
    ledger = pinning("the blobs that records name")

    found = replay(export(scratch, ledger["blocks"], ledger["blobs"]))

    assert (found.blobs, found.absent_blobs) == (1, [digit * 64 for digit in "12345"])


def test_only_a_referee_past_or_present_signs_a_checkpoint(scratch):
    ledger = pinning("who may sign a checkpoint")
    kept = export(scratch, ledger["blocks"], {}) / "kept"

    kept.write_bytes(ledger["checkpoints"]["old referee"].encode())
    assert replay(scratch, checkpoint=kept).extends
    for signer in ("root", "olga"):
        kept.write_bytes(ledger["checkpoints"][signer].encode())
        with pytest.raises(LedgerError, match="no referee of this board signed it"):
            replay(scratch, checkpoint=kept)


def test_a_case_has_at_most_200_000_inputs(tmp_path):
    # Records 3 and 4 open cases with these two lists, which are too large to store.
    files = [f'{{"path":"{number}","sha256":"{"0" * 64}"}}' for number in range(200_001)]
    lists = ('{"files":[' + ",".join(listed) + "]}" for listed in (files[:-1], files))
    blobs = {hashlib.sha256(text.encode()).hexdigest(): text for text in lists}

    with pytest.raises(LedgerError, match=r"record 4 .*\(bad-blob\)$"):
        replay(export(tmp_path, pinning("200,000 inputs, and one more")["blocks"], blobs))


def test_the_ledgers_of_rules_1_reach_every_kind_reason_ruling_and_refusal():
    admitted = [entry for ledger in LEDGERS_1 for entry in entries(ledger["blocks"])]

    assert {kind_of(entry) for entry in admitted} == KINDS
    assert reached(admitted) == (REASONS, RULINGS)
    assert {refused["reason"] for ledger in LEDGERS_1 for refused in ledger["refused"]} == REFUSALS


def test_the_ledgers_of_rules_2_reach_every_kind_reason_ruling_and_new_refusal():
    admitted = [entry for ledger in LEDGERS_2 for entry in entries(ledger["blocks"])]

    assert {kind_of(entry) for entry in admitted} == KINDS | {"erasure"}
    assert reached(admitted) == (REASONS_2, RULINGS_2)
    assert {refused["reason"] for ledger in LEDGERS_2 for refused in ledger["refused"]} >= NEW_REFUSALS
