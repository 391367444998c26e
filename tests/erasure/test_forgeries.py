"""Gaps and erasures that a referee, a member or someone with the file could make, and that nobody may accept."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from blackboard import Board, LedgerError, RefusedError, replay
from blackboard._bus.messages import Submit
from blackboard._config.keyring import Keyring
from blackboard._ledger.block import Entry, Gap, format_of
from blackboard._records.bodies import Erasure, chained
from blackboard._records.envelope import seal
from tests.replay.ledgers import blocks_of, ledger_of, write_export
from tests.support.rig import Rig

from .traces import AGENTS, POLICY, run


class Forger:
    """Two ended cases, and every key."""

    def __init__(self, folder):
        board = Board(AGENTS, POLICY, path=folder, rules=2)
        self.first, self.second = (asyncio.run(run(board, word)) for word in ("apple", "pear"))
        asyncio.run(board.export(folder / "export"))
        self.ledger, self.key = ledger_of(folder / "export"), Keyring(folder / ".blackboard").get

    def ids_of(self, case):
        return [record.id for record, _ in self.ledger if record.case == case]

    def erasure(self, case, author="operator"):
        body = Erasure(
            board=self.ledger[0][0].id,
            author=author,
            case=case,
            records=chained(self.ids_of(case)),
            reason="Why.",
        )
        return seal(body, self.key(author)), self.ledger[-1][1]

    def export(self, folder, gaps, *later):
        """`gaps` gives, for each record to drop, the case that it is dropped in the name of."""
        blocks = []
        for block in blocks_of([*self.ledger, *later], self.key("referee")):
            entries = tuple(
                Entry(
                    each.time_ms, gap=Gap(each.envelope.id, each.envelope.signature, gaps[each.envelope.id])
                )
                if each.envelope.id in gaps
                else each
                for each in block.entries
            )
            blocks.append(replace(block, format=format_of(entries), entries=entries))
        return write_export(folder, blocks)


@pytest.fixture(scope="module")
def forger(tmp_path_factory):
    return Forger(tmp_path_factory.mktemp("board"))


def test_gaps_that_an_operator_has_listed_replay(forger, tmp_path):
    gaps = dict.fromkeys(forger.ids_of(forger.first), forger.first)

    found = replay(forger.export(tmp_path, gaps, forger.erasure(forger.first)))

    assert (found.erased, found.outcomes) == ([forger.first], {"erased": 1, "verified": 1})


def test_a_case_cannot_be_dropped_without_an_erasure(forger, tmp_path):
    gaps = dict.fromkeys(forger.ids_of(forger.first), forger.first)

    for later in ((), [forger.erasure(forger.second)]):
        with pytest.raises(LedgerError, match=r"no operator has erased it\. \(unexcused-gap\)"):
            replay(forger.export(tmp_path, gaps, *later))


@pytest.mark.parametrize("author", ["referee", "root", "submitter", "check"])
def test_only_an_operator_erases(forger, tmp_path, author):
    gaps = dict.fromkeys(forger.ids_of(forger.first), forger.first)

    with pytest.raises(LedgerError, match=r"signs no erasure\. \(wrong-role\)"):
        replay(forger.export(tmp_path, gaps, forger.erasure(forger.first, author)))


def test_another_case_cannot_be_hidden_behind_a_real_erasure(forger, tmp_path):
    gaps = dict.fromkeys(forger.ids_of(forger.first) + forger.ids_of(forger.second), forger.first)

    with pytest.raises(LedgerError, match="wrong-erasure"):
        replay(forger.export(tmp_path, gaps, forger.erasure(forger.first)))


def test_no_record_can_be_dropped_on_its_own(forger, tmp_path):
    erased = dict.fromkeys(forger.ids_of(forger.first), forger.first)

    for record, _ in forger.ledger:
        for name in () if record.id in erased else (forger.first, forger.second, record.id):
            with pytest.raises(LedgerError):
                replay(forger.export(tmp_path, erased | {record.id: name}, forger.erasure(forger.first)))


@pytest.mark.parametrize(
    ("rules", "author", "outcome", "listed", "reason"),
    [
        (2, "ci", "pass", None, "wrong-role"),
        (1, "operator", "pass", None, "wrong-role"),
        (2, "operator", "fail", None, "still-open"),
        (2, "operator", "pass", 2, "wrong-erasure"),
    ],
)
async def test_the_referee_refuses(tmp_path, rules, author, outcome, listed, reason):
    async with Rig(tmp_path, rules=rules) as rig:
        claim = await rig.open()
        await rig.client.submit([rig.evidence(claim, outcome)])
        ids = [record.id for record in await rig.ledger() if record.case][:listed]
        erasure = Erasure(board=rig.board, author=author, case=ids[0], records=chained(ids), reason="Why.")

        with pytest.raises(RefusedError, match=reason):
            await rig.client.submit([seal(erasure, rig.key(author))])


async def test_an_erasure_that_overtakes_the_end_of_its_case_is_refused(tmp_path):
    async with Rig(tmp_path, rules=2) as rig:
        claim = await rig.open()
        ids = [claim.case, claim.id]
        erasure = Erasure(
            board=rig.board, author="operator", case=ids[0], records=chained(ids), reason="Why."
        )
        in_one_block = [rig.evidence(claim), seal(erasure, rig.key("operator"))]

        _, reply = await asyncio.gather(*(rig.referee.handle(Submit((r.envelope,))) for r in in_one_block))

        assert (await rig.kinds())[-2:] == ["evidence", "verdict"]
        assert reply.reason == "wrong-erasure"


async def test_a_gap_that_was_made_in_the_database_is_noticed_by_any_reader_of_the_log(tmp_path):
    board = Board(AGENTS, POLICY, path=tmp_path, rules=2)
    await run(board, "apple")
    with closing(sqlite3.connect(tmp_path / ".blackboard" / "ledger.db")) as database, database:
        database.execute("UPDATE entries SET payload = x'' WHERE kind = 'verdict'")

    with pytest.raises(LedgerError, match="has a gap, and no operator has erased it"):
        await board.export(tmp_path / "export")
