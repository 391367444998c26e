import dataclasses
import re
import sys
import tomllib
from collections import Counter

import pytest

from blackboard import Agent, Policy
from blackboard._cli.main import cli
from blackboard._config.config_file import load_config
from blackboard._worker.loading import load_agent
from tests.support.docs import NOT_RUN, PAGES, SHELL, blocks, lines_of, runnable
from tests.support.folder import ROOT
from tests.support.forked import forked_path

SAMPLES = [
    pytest.param(language, text, id=f"{page.name}-{number}")
    for page in PAGES
    for number, (language, text) in enumerate(blocks(page, "test"), 1)
]
FENCES = [
    (page.name, *found)
    for page in PAGES
    for found in re.findall(
        r"^ *```(\w*) ?([^\n]*)\n(.*?)^ *```$", page.read_text(), re.MULTILINE | re.DOTALL
    )
]
# Samples that need a setting have a mark of their own: the file that runs them, and how many it knows of.
MARKS = {
    "agents/test_http.py": {"http": 3},
    "cli/test_code_template.py": {"template": 1},
    "cli/test_manual.py": {"own-server": 2, "coder": 1, "package": 1, "webhook": 1},
    "fleet/test_joining.py": {"new-member": 4, "owner": 1},
    "hooks/test_installing.py": {"hook": 2},
    "insight/test_tables_readers.py": {"tables": 4},
    "patterns/conftest.py": {"example": 6},
    "postgres/test_boards.py": {"gate": 1},
    "test_samples.py": {"demo": 2, "receipt": 1, "console": 1, "pager": 1, "access": 1, "mcp": 2}
    | {"deploy": 3, "limits": 1, "reflection": 1, "snapshot": 3},
    "test_tutorial.py": {"tutorial": 21},
}


def test_no_sample_is_left_out():
    unmarked = [
        (page, text)
        for page, language, mark, text in FENCES
        if not mark and language not in ("text", "mermaid") and (language != "sh" or runnable(text))
    ]
    marks = Counter(mark for _, _, mark, _ in FENCES if mark)

    assert unmarked == [], "Mark it `test`, or give it a mark and a test of its own. Output is `text`."
    assert marks.pop("test") == len(SAMPLES)
    assert marks == {mark: count for known in MARKS.values() for mark, count in known.items()}
    for file, known in MARKS.items():
        assert [mark for mark in known if f'"{mark}"' not in (ROOT / "tests" / file).read_text()] == []


def test_the_commands_that_are_not_run_name_extras_and_targets_that_exist():
    lines = [line for _, language, _, text in FENCES if language == "sh" for line in lines_of(text)]
    script = "\n".join(lines)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)

    assert [start for start in NOT_RUN if not any(line.startswith(start) for line in lines)] == []
    assert set(",".join(re.findall(r'pip install "\.\[(.*?)\]"', script)).split(",")) <= set(extras)
    assert set(re.findall(r"^make (\w+)", script, re.MULTILINE)) <= set(targets)


@pytest.mark.parametrize(("language", "text"), SAMPLES)
def test_a_sample_runs(folder, language, text):
    if language == "toml":
        config = load_config(folder.write("blackboard.toml", text).parent)
        # Only loading an agent checks its `with` table.
        for seat in config.agents.values():
            if seat.runs_here and ":" not in seat.agent.uses:
                load_agent(config, seat)
        return
    process = folder.start(
        text, program=SHELL if language == "sh" else [sys.executable, "-c"], PATH=forked_path()
    )

    assert process.wait() == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    listed = {docs / target for target in re.findall(r"\]\((.*?)\)", (docs / "README.md").read_text())}

    assert set(docs.rglob("*.md")) - listed == {docs / "README.md"}


def test_every_command_and_config_key_is_documented():
    commands, config = ((ROOT / "docs/reference" / name).read_text() for name in ("cli.md", "config.md"))
    keys = {field.name for kind in (Agent, Policy) for field in dataclasses.fields(kind)} - {"settings"}

    assert [name for name in cli.commands if f"| `{name}" not in commands] == []
    assert [key for key in sorted(keys) if f"| `{key}` |" not in config] == []
