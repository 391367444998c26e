import pytest

from tests.cli.conftest import cli  # noqa: F401

CONFIG = """
[board]
name = "fleet"

[agents.writer]
role = "generator"
uses = "team.py:write"

[agents.check]
role = "verifier"
tier = "test"
uses = "team.py:check"

[agents.reviewer]
role = "critic"
uses = "team.py:review"

[policies.default]
generator = "writer"
require = ["check"]
critics = ["reviewer"]
"""

# For `up`, which starts a process for each agent.
ONE_CHECK = """
[board]
name = "fleet"

[agents.check]
role = "verifier"
tier = "test"
uses = "team.py:check"

[policies.default]
require = ["check"]
"""

TEAM = """
import asyncio
from blackboard import Citation, Critique, Draft, Finding, Objection

def write(work):
    return Draft(files={"draft.txt": f"round {work.round}"})

async def check(work):
    if work.goal == "wait":
        (work.folder / "entered").touch()
        while not (work.folder / "go").exists():
            await asyncio.sleep(0.02)
    return Finding("pass", output="fine")

def review(work):
    failed = [evidence for evidence in work.evidence.values() if evidence.outcome == "fail"]
    return Critique([Objection("It failed.", True, [Citation(e.id, e.output)]) for e in failed])
"""

AGENTS = ("writer", "check", "reviewer")


@pytest.fixture
def board(folder):
    """A folder with a config, and nothing running."""
    folder.write("blackboard.toml", CONFIG)
    folder.write("team.py", TEAM)
    return folder


def start_fleet(board, *flags):
    referee, workers = board.start("serve", *flags), board.start("agent", *AGENTS, *flags)
    referee.says("The referee is at work")
    workers.says("The agent is ready", times=3)
    return referee, workers
