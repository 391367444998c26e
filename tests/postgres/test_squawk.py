import pytest

from blackboard import ConfigError
from blackboard.testing import make_work
from blackboard_agents.squawk import squawk

DROP = "ALTER TABLE pets DROP COLUMN name;"


def lint(files, /, **settings):
    return squawk(make_work(files=files, settings=settings))


async def test_a_finding_blocks_only_if_its_rule_is_named():
    files = {"db/[1].sql": f"\n{DROP}", "db/1.down.sql": "DROP TABLE pets;"}

    advised = await lint(files, fail_rules=["ban-drop-table"])
    blocked = await lint(files, fail_rules=["ban-drop-column"])

    assert (advised.outcome, blocked.outcome) == ("pass", "fail")
    assert "db/[1].sql:2: ban-drop-column: " in advised.output
    assert "db/[1].sql:2: ban-drop-column (blocks): " in blocked.output


async def test_a_runners_placeholders_are_filled_in_and_its_undo_file_is_left_out():
    files = {"V2__a.sql": "ALTER TABLE ${table} DROP COLUMN name;", "U2__a.sql": "DROP TABLE pets;"}

    finding = await lint(files, runner="flyway", placeholders={"table": "pets"})

    assert "V2__a.sql:1: ban-drop-column: " in finding.output
    assert "ban-drop-table" not in finding.output
    with pytest.raises(ValueError, match="`placeholders` needs runner"):
        await lint(files, placeholders={"table": "pets"})


async def test_no_objection_can_rest_on_its_header():
    for files in ({"up.sql": DROP}, {"README.md": ""}):
        finding = await lint(files)
        assert list(finding.boilerplate) == finding.output.splitlines()[:1]


async def test_help_is_set_apart_from_the_message():
    assert " | Help: " in (await lint({"up.sql": "CREATE INDEX i ON pets (name);"})).output


@pytest.mark.parametrize(
    "files",
    [
        {"up.sql": f"-- squawk-ignore ban-drop-column\n{DROP}"},
        {"up.sql": f"/* squawk-ignore-file */\n{DROP}"},
        {"up.sql": DROP, ".squawk.toml": 'excluded_rules = ["ban-drop-column"]'},
        {"up.sql": f"{DROP} what it cannot parse;"},
    ],
)
async def test_the_candidate_cannot_silence_it(files):
    assert (await lint(files, fail_rules=["ban-drop-column"])).outcome == "fail"


async def test_a_misspelt_rule_is_an_error_and_not_a_pass():
    with pytest.raises(ConfigError, match="ban-drop-colum"):
        await lint({"up.sql": DROP}, fail_rules=["ban-drop-colum"])


async def test_files_may_be_a_list_and_a_rule_may_be_left_out():
    files = {"db/1.sql": DROP, "db/seed.sql": "DROP TABLE pets;", "other.sql": "DROP TABLE pets;"}

    finding = await lint(files, files=["db", "!seed.sql"], exclude_rules=["ban-drop-column"])

    assert finding.output.startswith("Files linted: 1.")
    assert "ban-drop" not in finding.output
