"""Records a board in today's format: python -m tests.release.record tests/release/vN

The folder holds a blackboard.toml and a team.py already. Run this once for each format that is released.
"""

import asyncio
import os
import re
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from blackboard import Board, Finding
from tests.support.folder import Folder
from tests.witnesses.servers import LiteWitness

ON_RULES_1 = """
board.name = "format 2"
agents.writer = { role = "generator", uses = "team.py:write" }
policies.default = { generator = "writer", deadline = "3650d", escalate_on.priority = ["sev1"] }
"""
EXHAUSTED = ("repeated", "max-rounds", "budget", "no-progress")
# By policy, the goals that the team acts out with no help.
GOALS = {
    "default": (
        *("protected-path", "review-path", "low-confidence", "asked"),
        *("flaky", "stale", "inconclusive"),
    ),
    "staged": ("skipped",),
    "cited": ("uncited-assertion", "rebutted", "disputed"),
    "reviewed": ("every ruling",),
    "sampled": ("polish",),
    "wary": ("uncited",),
    "frugal": EXHAUSTED,
    "frugal-asking": tuple(f"{goal}, to a person" for goal in EXHAUSTED),
    "unchecked": ("no-checks",),
}
URGENT = {"labels": {"priority": "sev1"}}
GOOD, BAD = ({"candidate": {"a.txt": text, "gone.txt": None}} for text in ("good", "bad"))


async def work(folder: Folder, target: Path, witness: LiteWitness) -> None:
    config = (folder.path / "blackboard.toml").read_text()
    folder.write("blackboard.toml", ON_RULES_1)
    folder.run("run", "on rules 1", status=4)
    folder.run("run", "on rules 1, waits for a person", "--label", "priority=sev1", status=3)
    folder.write("blackboard.toml", config)
    folder.run("apply")

    async with Board.open(folder.path) as board:
        large = {"large.txt": "more than one chunk " * 30_000, "small.txt": "small"}
        first = await board.run("two rounds", inputs=large, labels={"team": "db"}, key="a key", priority=5)
        for policy, goals in GOALS.items():
            for goal in goals:
                await board.run(goal, policy=policy)
        await board.run("stages", policy="staged", labels={"team": "db"})
        await steer(board)
        secret = await board.run("erased: a made-up secret", inputs={"in.txt": "a made-up secret"})
        revoked = await board.run("revoked-signer", candidate={"a.txt": "good so far"})
    stolen = folder.json("key", "show", "docs")["public_key"]
    folder.run("key", "new", "docs", "--rotate")
    folder.write("blackboard.toml", config.replace("rules = 2", f'rules = 2\nrevoked = ["{stolen}"]'))
    folder.run("apply")
    shutil.copy(folder.path / "blackboard.toml", target)

    async with Board.open(folder.path) as board:
        await board.run(case=revoked.case, **GOOD)
        await board.export(folder.path / "before")
        shutil.copy(folder.path / "before/checkpoint", target / "checkpoint-before")
        await board.erase(secret.case, reason="It leaked.", archive=target / "archive")
        known = await board.witnesses()
    folder.run("notify", "--once", "--name", "pager", "--", "true")
    folder.run("run", "waits for its generator", "--detach")

    witness.enrol(known.origin, known.keys)
    folder.append("blackboard.toml", f'[witnesses.audit]\nurl = "{witness.url}"\nkey = "{witness.key}"\n')
    folder.run("witnesses", "--sync")
    (target / "witness.key").write_text(f"{witness.key}\n")
    (target / "receipts").mkdir()
    async with Board.open(folder.path) as board:
        for row in await board.cases(limit=100):
            if row.outcome not in (None, "erased"):
                name = re.sub(r",? ", "-", row.goal)
                (target / f"receipts/{name}.json").write_text(await board.receipt(row.case))
        (target / "attestation.json").write_text(await board.receipt(first.case, in_toto=True))
    folder.run("export", target / "export")


async def steer(board: Board) -> None:
    """The cases in which people, or a lab, take part."""
    await board.decide((await board.run("approved", **URGENT)).case, approve=True, reason="Read it.")
    await board.decide((await board.run("declined", **URGENT)).case, approve=False, reason="Not now.")
    case = (await board.run("sent-back", **URGENT)).case
    await board.send_back(case, reason="Say more.")
    await board.run(case=case)
    await board.cancel((await board.run("cancelled", **BAD)).case, reason="Not needed.")
    with mock.patch.dict(os.environ, OUTAGE="yes"):
        case = (await board.run("unavailable, then retried")).case
        await board.run("unavailable")
    await board.retry(case)
    await board.run("deadline", policy="hasty", **GOOD)
    case = await board.submit("answered late", policy="lab", **GOOD)
    [waiting] = (await board.get(case)).waiting
    await board.answer(case, "lab", Finding("pass", "salt: 5.02 g"), claim=waiting.claim)
    await board.submit("waits for the lab", policy="lab", **GOOD)
    await board.run("rebutted by its submitter", **GOOD)


def main(target: Path) -> None:
    if (target / "state").exists():
        sys.exit(f"{target} is recorded already, and must stay as it is.")
    with tempfile.TemporaryDirectory() as scratch, closing(LiteWitness("witness.example/audit")) as witness:
        folder = Folder(Path(shutil.copytree(target, Path(scratch, "board"))))
        asyncio.run(work(folder, target.absolute(), witness))
        shutil.copytree(
            folder.path / ".blackboard",
            target / "state",
            ignore=shutil.ignore_patterns(".gitignore", "*.lock"),
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
