"""What a reader's quorum accepts and refuses."""

import json
import re

import pytest

from blackboard import LedgerError, UsageError, replay, verify

from .conftest import FILES, board_with
from .servers import Cosigner


@pytest.fixture
async def story(scripted, tmp_path):
    """Two cases. `a` has cosigned both, and `b` the first."""
    a, b = scripted("a"), scripted("b")
    async with board_with(a=a, b=b) as board:
        first = await board.run("First", candidate=FILES)
        trust = (await board.witnesses(sync=True)).origin[-64:]
        b.reply = lambda old, note: (503, "")
        second = await board.run("Second", candidate=FILES)
        await board.export(tmp_path / "log")
        receipts = [await board.receipt(each.case) for each in (first, second)]
    return a, b, trust, tmp_path / "log", receipts


def test_a_quorum_must_cover_every_record(story):
    a, b, trust, log, (first, second) = story
    both, short = [a.key, b.key], re.escape("covers the first 6 of the log's 10 records (a: 10, b: 6)")

    assert (replay(log).witnessed, verify(first, trust=trust).witnessed) == (None, None)
    assert (found := replay(log, witnesses=both, quorum=1)).witnessed == 10
    assert found.witnesses == ["a"]
    assert verify(first, trust=trust, witnesses=both).witnesses == ["a", "b"]
    with pytest.raises(LedgerError, match=short):
        replay(log, witnesses=both)
    with pytest.raises(LedgerError, match=short):
        verify(second, trust=trust, witnesses=both)
    with pytest.raises(LedgerError, match="covers the first 0 of"):
        replay(log, witnesses=[Cosigner("a").key])


def test_a_key_counts_once_under_any_name_and_however_often_it_signed(story):
    a, b, trust, _, (_, second) = story
    alias, receipt = Cosigner("alias", a.secret), json.loads(second)
    own = receipt["cosigned"][0]
    receipt["cosigned"] += [own, own | {"checkpoint": own["checkpoint"] + alias.line(own["checkpoint"])}]

    assert verify(json.dumps(receipt), trust=trust, witnesses=[alias.key]).witnesses == ["alias"]
    with pytest.raises(LedgerError, match="covers the first 6 of"):
        verify(json.dumps(receipt), trust=trust, witnesses=[a.key, a.key, alias.key, b.key], quorum=2)
    with pytest.raises(UsageError, match="from 1 to 1, the number of different keys"):
        verify(second, trust=trust, witnesses=[a.key, alias.key], quorum=2)


def test_a_demand_that_asks_for_nothing_is_refused(story):
    a, _, _, log, _ = story
    for demand in (
        {"witnesses": []},
        {"witnesses": [""]},
        {"quorum": 1},
        {"witnesses": [a.key], "quorum": 0},
        {"witnesses": [a.key], "quorum": True},
    ):
        with pytest.raises(UsageError):
            replay(log, **demand)


def test_no_edit_of_the_cosignatures_passes(story):
    a, _, trust, log, (first, _) = story
    receipt = json.loads(first)
    own = receipt["cosigned"][0]
    note, elsewhere = own["checkpoint"], receipt["checkpoint"].replace(trust, "0" * 64)
    for edited, fault in (
        (own | {"proof": own["proof"][1:]}, "not shown to be this one"),
        (own | {"checkpoint": note.replace("\n10\n", "\n11\n")}, "signature does not match"),
        ({"checkpoint": receipt["checkpoint"] + note.splitlines(True)[-1], "proof": []}, "does not match"),
        ({"checkpoint": elsewhere + a.line(elsewhere), "proof": []}, "for another board"),
    ):
        with pytest.raises(LedgerError, match=fault):
            verify(json.dumps(receipt | {"cosigned": [edited]}), trust=trust, witnesses=[a.key])

    file = log / "cosignatures.json"
    text = file.read_text()
    file.write_text(text.replace("\n", "\r\n"), encoding="utf-16")
    assert replay(log, witnesses=[a.key]).witnessed == 10
    for edited, fault in (
        (text[:-9], "can't be read"),
        (text + " " * 2**20, "larger than 1 MiB"),
        (text.replace('"size":10', '"size":6'), "is for a log of 6 records, and this one has 10"),
    ):
        file.write_text(edited)
        assert replay(log).size == 10
        with pytest.raises(LedgerError, match=fault):
            replay(log, witnesses=[a.key])
    file.unlink()
    with pytest.raises(LedgerError, match="covers the first 0 of"):
        replay(log, witnesses=[a.key])


def test_a_receipt_serves_as_a_checkpoint_only_if_it_holds(story, tmp_path):
    *_, log, (first, _) = story
    kept, receipt = tmp_path / "kept", json.loads(first)
    kept.write_text(first, encoding="utf-16")
    assert replay(log, checkpoint=kept).extends == 6

    receipt["records"][-1]["proof"].pop()
    kept.write_text(json.dumps(receipt))
    with pytest.raises(LedgerError, match=r"can't serve as a checkpoint\. Record 5 of the receipt is not in"):
        replay(log, checkpoint=kept)
