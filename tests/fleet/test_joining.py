"""The joining steps, as docs/guides/fleet.md gives them, from a second folder that shares no file with the first."""

import shutil
from pathlib import Path

import pytest

from tests.support.docs import SHELL, VENV_PATH, blocks
from tests.support.folder import ROOT
from tests.support.forked import forked_path
from tests.support.nats_server import program
from tests.support.waiting import until

from .conftest import ONE_CHECK, start_fleet

PAGE = ROOT / "docs/guides/fleet.md"
CHECK_AND_CRITIC = ONE_CHECK.replace(
    "[policies.default]",
    '[agents.reviewer]\nrole = "critic"\nuses = "team.py:review"\n[policies.default]\ncritics = ["reviewer"]',
)


def shell(folder, script):
    process = folder.start(script, program=SHELL, PATH=forked_path())
    assert process.wait() == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("server", ["a plain server", "up"])
def test_a_verifier_that_no_policy_names_joins_a_running_fleet(
    board, cli, make_folder, make_nats, monkeypatch, server
):
    make_key, config, code, start = (text for _, text in blocks(PAGE, "new-member"))
    [(_, enrol)] = blocks(PAGE, "owner")
    if server == "up":
        board.write("blackboard.toml", CHECK_AND_CRITIC)
        board.start("up", PATH=str(Path(program()).parent)).says("The board is up")
    else:
        monkeypatch.setenv("BLACKBOARD_URL", make_nats().url)
        start_fleet(board)
    board.write("a.py", "# SPDX-License-Identifier: GPL-3.0")
    member = make_folder("member", BLACKBOARD_URL="")

    shell(member, make_key)
    shutil.move(member.path / "stanza.toml", board.path)
    status_line = next(line for line in shell(board, enrol).splitlines() if line.startswith("board "))
    _, name, board_id = status_line.split()
    url = cli.json("status")["url"]
    member.write(
        "blackboard.toml",
        config.replace("BOARD_NAME", name).replace("BOARD_URL", url).replace("BOARD_ID", board_id),
    )
    member.write("licences.py", code)
    if server == "up":
        # It gives the new member a login in its own time.
        until(lambda: "Reloaded server" in (board.path / ".blackboard/nats/nats.log").read_text())
    verifier = member.start(f"exec {start}", program=SHELL, PATH=VENV_PATH).says("The agent is ready")

    result = cli.json("run", "gate it", "--candidate", "a.py", status=1)
    [objection] = result["objections"]
    assert (result["reason"], objection["standing"]) == ("objection-upheld", "upheld")
    assert objection["cites"][0]["quote"] == "files under the GPL: ['a.py']"
    assert not (board.path / ".blackboard/keys/licences.pem").exists()

    assert verifier.stop() == 0
    board.append("blackboard.toml", 'timeout = "100ms"\n')
    cli("apply")
    assert cli.json("run", "gate it", "--candidate", "a.py")["outcome"] == "verified"
