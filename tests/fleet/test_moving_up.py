"""A board moves to rules 2 only when its workers can follow."""

import dataclasses

import pytest

from blackboard import RefusedError
from blackboard._board.session import Session
from blackboard._bus.messages import Delivery, Poll, worker_id
from tests.support.rig import Rig


async def test_apply_names_a_worker_that_cannot_follow_and_goes_through_once_it_has_left(tmp_path, nats):
    async with (
        Rig(tmp_path / "board", nats.url) as rig,
        Session(dataclasses.replace(rig.config, rules=2)) as owner,
    ):

        async def poll(agent, worker, number, **fields):
            request = Poll(agent, worker, number, rig.key(agent).public, 1, **fields)
            await (await rig.connect(agent)).caller.ask(request, Delivery)

        await poll("check", "0" * 32, 0)
        await poll("reviewer", worker_id("1" * 16), 0)
        with pytest.raises(RefusedError, match="A worker of 'check' can't follow rules 2"):
            await owner.apply(dry_run=False, prune=False)
        assert (await owner.connect()).charter.rules == 1

        await poll("check", "0" * 32, 1, leaving=True)
        assert (await owner.apply(dry_run=False, prune=False))[1] == ["change board: rules"]


def test_status_says_how_to_move_up(folder, cli):
    folder.write("blackboard.toml", '[board]\nname = "b"\n')
    assert "1; to move up, set rules = 2 under [board]" in cli("status").stdout

    folder.append("blackboard.toml", "rules = 2\n")
    cli("apply")
    assert cli.json("status")["rules"] == 2
