import itertools
import json
import random
from contextlib import asynccontextmanager, suppress

import pytest
from msgspec.structs import replace

from blackboard import Board, LedgerError, RefusedError, UsageError, verify
from blackboard._board.receipts import examine
from blackboard._ledger.block import entry_leaf
from blackboard._ledger.merkle import Tree, prove_inclusion
from blackboard._records import strict_json
from blackboard._replay.receipt import Proven, Receipt
from tests.board.team import check, gate
from tests.cli.boards import BAD, GATE, GOOD, set_up
from tests.rules.story import DAY, HOUR, MINUTE, Story, key_of
from tests.support.rig import Rig

from .ledgers import blocks_of, changes, receipts_of


def read(receipt, board):
    text = receipt if isinstance(receipt, str) else json.dumps(receipt)
    return examine(text, board, policy=None, candidate=None, inputs=None, git=None, repo=None)


async def receipt_in(story):
    return (await receipts_of(blocks_of(story.ledger, story.keys["referee"])))[story.case]


def test_each_outcome_has_a_receipt_and_an_exit_status(cli, folder):
    set_up(folder, config=GATE + "[policies.lax]\n")
    urgent = (*GOOD, "--label", "priority=sev1")

    def verified(case, status):
        folder.write("receipt.json", cli("receipt", case[:8]).stdout)
        found = cli.json("verify", "receipt.json", "--trust", cli.json("status")["board"], status=status)
        assert (found["ok"], found["case"]) == (status == 0, case)
        return found["outcome"], found["checks"]

    def run(*arguments, status):
        return cli.json("run", *arguments, status=status)["case"]

    assert verified(run(*GOOD, status=0), 0) == ("verified", {"check": "pass"})
    assert verified(run(*BAD, status=1), 1) == ("revise", {"check": "fail"})
    assert verified(run(*BAD, "--once", status=1), 1) == ("rejected", {"check": "fail"})
    assert verified(run(*BAD, "--policy", "lax", status=4), 4) == ("unchecked", {})
    for flag, outcome, status in (("--approve", "approved", 0), ("--decline", "declined", 1)):
        case = run(*urgent, status=3)
        assert verified(case, 3) == ("escalated", {"check": "pass"})
        cli("decide", case, flag, "--reason", "I read it.", status=status)
        assert verified(case, status) == (outcome, {"check": "pass"})
        assert "Only a verified case" in cli("receipt", case, "--in-toto", status=2).stderr
    assert "no verdict yet" in cli("receipt", cli("run", *GOOD, "--detach").stdout.strip(), status=2).stderr


def test_verify_holds_a_receipt_to_the_board_the_policy_and_the_files(cli, folder):
    set_up(folder)
    folder.write("in/b.txt", "input")
    case = cli.json("run", *GOOD, "--input", "in")["case"]
    folder.write("receipt.json", cli("receipt", case).stdout)
    command = ("verify", "receipt.json", "--trust", cli.json("status")["board"])

    def fault(*flags):
        return cli.json(*command, *flags, status=1)["fault"]

    assert "not compared with yours" in cli(*command).stdout
    assert (
        "the same as yours"
        in cli(*command, "--policy", "default", "--candidate", "good", "--input", "in").stdout
    )
    assert "by the policy 'default', not by 'strict'" in fault("--policy", "strict")
    assert fault("--candidate", "bad").endswith("a.txt differs.")
    assert fault("--candidate", "in").endswith("a.txt is missing, b.txt was not judged.")
    assert "not the inputs" in fault("--input", "good")
    assert f"not from {'a' * 64}" in fault("--trust", "a" * 64)
    assert "goes with a git range" in cli(*command, "--repo", ".", status=2).stderr
    (folder.path / "good/a.txt").chmod(0o755)
    assert fault("--candidate", "good").endswith("a.txt has the mode executable, not file.")

    folder.write("receipt.json", cli("receipt", case, "--in-toto").stdout)
    assert "DSSE envelope" in fault()


@asynccontextmanager
async def board_on(url, folder):
    if url is None:
        async with gate() as board:
            yield board
        return
    async with Rig(folder.path, url) as rig:
        await rig.worker(check)
        folder.write("blackboard.toml", f'[board]\nname = "rig"\nurl = "{url}"\n')
        async with Board.open(folder.path) as board:
            yield board


async def test_receipts_and_exports_from_python(url, folder, tmp_path):
    files = {"a.txt": "good", "old.txt": None}
    async with board_on(url, folder) as board:
        first = await board.run("Say good", candidate={"a.txt": "bad"}, inputs={"old.txt": "old"})
        early = await board.receipt(first.case)
        with pytest.raises(RefusedError, match="not-verified"):
            await board.receipt(first.case, in_toto=True)
        await board.run(case=first.case, candidate=files)
        receipt, attestation = await board.receipt(first.case), await board.receipt(first.case, in_toto=True)
        [trust] = [entry.id async for entry in board.watch(follow=False, kind="charter")]
        assert await board.export(tmp_path / "log") == 9

    proof = verify(receipt, trust=trust, policy="default", candidate=files, inputs={"old.txt": "old"})
    assert (proof.case, proof.goal, proof.files, proof.deleted) == (
        first.case,
        "Say good",
        ["a.txt"],
        ["old.txt"],
    )
    assert verify(folder.write("r.json", receipt), trust=trust, candidate={"a.txt": "good"}) == proof
    assert (
        verify(f"{receipt}\r\n".encode("utf-16"), trust=trust)
        == verify(f"\ufeff{receipt}", trust=trust)
        == proof
    )
    assert json.loads(attestation)["payloadType"] == "application/vnd.in-toto+json"
    with pytest.raises(LedgerError, match="genuine, but its verdict is revise"):
        verify(early, trust=trust)
    with pytest.raises(LedgerError, match=r"old\.txt is missing, other\.txt was not judged"):
        verify(receipt, trust=trust, candidate={"a.txt": "good", "other.txt": None})
    with pytest.raises(UsageError, match=r"pathlib\.Path"):
        verify("r.json", trust=trust)


async def test_watchers_filter_and_resume(url, folder):
    async with board_on(url, folder) as board:
        first = await board.run("Say good", candidate={"a.txt": "good"})

        async def positions(start=0, **filters):
            return [entry.position async for entry in board.watch(start, follow=False, **filters)]

        verdicts = board.watch(6, kind="verdict")
        await board.run("Say good", candidate={"a.txt": "bad"})
        assert (await anext(verdicts)).payload["outcome"] == "revise"
        await verdicts.aclose()

        assert await positions(case=first.case[:8]) == [2, 3, 4, 5]
        assert await positions(kind=["case", "verdict"]) == [2, 5, 6, 9]
        assert await positions(agent="check") == [4, 8]
        assert await positions(3, case=first.case, agent=["submitter", "referee"]) == [3, 5]
        assert [await positions(start) for start in range(12)] == [
            list(range(start, 10)) for start in range(12)
        ]
        with pytest.raises(UsageError, match="Did you mean 'verdict'"):
            await positions(kind="verdicts")


def test_log_filters_and_resumes(cli, folder):
    set_up(folder)
    case = cli.json("run", *GOOD)["case"]
    cli("run", *BAD, status=1)

    def log(*flags):
        entries = map(json.loads, cli("log", "--json", *flags).stdout.splitlines())
        return [(entry["position"], entry["kind"]) for entry in entries]

    assert log("--case", case[:6], "--from", 3, "--agent", "submitter") == [(3, "claim")]
    assert log("--kind", "verdict", "--kind", "tick", "--from", 2) == [
        (5, "verdict"),
        (6, "tick"),
        (10, "verdict"),
    ]


def test_any_changed_field_of_a_receipt_is_caught(real):
    receipt = json.loads(real.receipt)
    assert read(receipt, real.board).outcome == "verified"

    for _, changed in changes(receipt):
        with pytest.raises(LedgerError):
            read(changed, real.board)


async def test_leaving_records_out_cannot_make_a_receipt_say_what_was_never_so():
    story = Story(escalate_on={"priority": ("sev1",)})
    story.claim("first.sql")
    story.evidence("tests", "fail")
    story.claim("second.sql")
    story.volunteer("lint", labels={"priority": "sev1"})
    story.evidence("tests", "pass")
    story.decide(approve=False)
    receipt, said = json.loads(await receipt_in(story)), {}

    for kept in itertools.product((True, False), repeat=len(receipt["records"]) - 3):
        records = list(itertools.compress(receipt["records"], (True, True, True, *kept)))
        with suppress(LedgerError):
            proof = read(receipt | {"records": records}, story.board)
            said[tuple(record["position"] for record in records)] = (proof.outcome, proof.files)

    assert said == {
        tuple(range(6)): ("revise", ["first.sql"]),
        tuple(range(10)): ("escalated", ["second.sql"]),
        tuple(range(12)): ("declined", ["second.sql"]),
    }


def test_a_verdict_that_is_signed_and_in_the_log_must_still_follow_from_the_rules():
    story = Story()
    story.claim()
    story.evidence("tests", "fail")

    def receipt(verdict):
        [block] = blocks_of(
            [*story.ledger[:5], (story.sign(verdict), story.now)], story.keys["referee"], lambda: False
        )
        leaves = [
            entry_leaf(e.time_ms, bytes.fromhex(e.envelope.id), e.envelope.signature) for e in block.entries
        ]

        def subtree(level, index):
            return Tree().extended(leaves[index << level : (index + 1) << level])[0].root

        records = [
            Proven(e.time_ms, e.envelope, at, prove_inclusion(at, 6, subtree))
            for at, e in enumerate(block.entries)
        ]
        return strict_json.encode(Receipt(1, block.checkpoint, records)).decode()

    assert read(receipt(story.verdict), story.board).outcome == "revise"
    with pytest.raises(LedgerError, match=r"^Record 5 .*wrong-verdict"):
        read(receipt(replace(story.verdict, outcome="verified")), story.board)


async def test_a_case_may_span_restarts_ticks_and_new_keys():
    story = Story(agents={"lint": {"subscribe": {}, "timeout_ms": MINUTE}}, require=("tests", "rows"))
    ours = story.case
    story.claim()
    story.restart(after=30 * DAY)
    story.restart(after=30 * DAY)
    story.evidence("rows", "fail")
    story.open()
    story.case = ours
    story.rotate("writer")
    story.revoke("rows")
    story.wait(HOUR)
    before = blocks_of(story.ledger, story.keys["referee"])
    story.keys["referee"] = key_of("next referee")
    story.amend(referee_keys=(story.keys["referee"].public,))
    story.restart(after=DAY)
    story.evidence("rows")
    story.evidence("tests")
    blocks = before + blocks_of(story.ledger, story.keys["referee"])[len(before) :]

    proof = verify((await receipts_of(blocks))[ours], trust=story.board)

    assert proof.checks == {"tests": "pass", "rows": "pass"}


async def test_a_key_may_be_revoked_under_a_referee_that_admits_nothing_of_the_case():
    story = Story(require=("tests", "rows"))
    story.claim()
    story.evidence("rows", "fail")
    story.restart(after=HOUR)
    leaked = story.keys["rows"].public
    story.charter = story.send(story.successor({"rows": story.enrol("rows")}, revoked=(leaked,)))
    story.restart(after=MINUTE)
    story.wait(0)
    story.evidence("rows")
    story.evidence("tests")

    assert verify(await receipt_in(story), trust=story.board).outcome == "verified"


async def test_each_case_of_the_state_machine_has_a_receipt(stories):
    dice, count = random.Random(4), 0
    for story in stories[::5]:
        latest = {record.case: record.body for record, _ in story.ledger if record.kind == "verdict"}
        receipts = await receipts_of(
            blocks_of(story.ledger, story.keys["referee"], lambda: dice.random() < 0.3)
        )

        assert set(receipts) == set(latest)
        for case, receipt in receipts.items():
            proof = read(receipt, story.board)
            assert (proof.outcome, proof.candidate) == (latest[case].outcome, latest[case].candidate)
            count += 1
    assert count > 20
