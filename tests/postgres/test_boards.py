import asyncio
import json
import shutil
import sys
import time
from types import SimpleNamespace

import psycopg
import pytest

from blackboard import Agent, Board, ConfigError, Policy
from tests.board.team import payloads
from tests.support.docs import blocks
from tests.support.folder import ROOT
from tests.support.waiting import eventually, skip_ahead

CASES = ROOT.parent / "shared" / "data" / "migrations"
ABSENT = pytest.mark.skip(reason=f"the migration cases are not in this repository, and {CASES} is absent")
SHARED = [pytest.param(path.parent, id=path.parent.name) for path in sorted(CASES.glob("*/case.json"))]


def board(settings, **options):
    agent = Agent("dry-run", "postgres", role="verifier", tier="data", settings=settings, **options)
    return Board(agents=[agent], policy=Policy(require=["dry-run"]))


@pytest.mark.parametrize("case", SHARED or [pytest.param(None, marks=ABSENT)])
async def test_a_reported_problem_is_caught_and_its_fix_is_verified(case):
    expected = json.loads((case / "case.json").read_text())

    async with board({"snapshot": str(case / "snapshot.sql")}) as gate:
        first = await gate.run("migrate", candidate={"up.sql": (case / "migration.sql").read_bytes()})
        fixed = await gate.run("migrate", candidate={"up.sql": (case / "fixed.sql").read_bytes()})

    assert first.outcome == {"pass": "verified", "fail": "revise"}[expected["expect"]]
    assert not expected["sqlstate"] or f"SQLSTATE: {expected['sqlstate']}" in first.feedback
    assert fixed.outcome == "verified"


@pytest.mark.parametrize("header", ["-- blackboard snapshot, as of 2020-01-31T12:00:00Z", "-- no date"])
def test_a_stale_or_undated_snapshot_escalates(tmp_path, header):
    (tmp_path / "s.sql").write_text(f"{header}\nCREATE TABLE t AS SELECT 1 a;")
    gate = board({"snapshot": str(tmp_path / "s.sql")}, max_age="24h")

    result = gate.run_sync("migrate", candidate={"up.sql": "ALTER TABLE t ADD b int"})

    assert (result.outcome, result.reason) == ("escalated", "stale")


async def test_the_guides_config_works_and_a_retry_follows_each_mend(tmp_path):
    [(_, config)] = blocks(ROOT / "docs/guides/migrations.md", "gate")
    rows = "CREATE TABLE subscribers AS SELECT 1 id, 'yearly' plan;"
    (tmp_path / "snapshot.sql").write_text(rows)
    (tmp_path / "blackboard.toml").write_text(config)

    async with Board.open(tmp_path) as gate:
        undated = await gate.run("Add", candidate={"up.sql": "ALTER TABLE subscribers ADD b int"})
        assert undated.reason == "stale"
        header = undated.evidence[0].output.rpartition("first line: ")[2]
        header = header.replace("YYYY-MM-DDTHH:MM:SS", time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime()))
        (tmp_path / "snapshot.sql").write_text(f"{header}\n{rows}")
        assert (await gate.retry(undated.case)).outcome == "verified"

        loss = await gate.run("Drop", candidate={"up.sql": "ALTER TABLE subscribers DROP plan"})
        assert (loss.outcome, loss.reason) == ("escalated", "asked")


async def test_an_empty_table_is_on_record_under_the_name_that_an_audit_reads(tmp_path):
    (tmp_path / "s.sql").write_text('CREATE TABLE "a/b" (a int);')

    async with board({"snapshot": str(tmp_path / "s.sql")}) as gate:
        result = await gate.run("migrate", candidate={"up.sql": 'ALTER TABLE "a/b" ADD b int'})
        [evidence] = await payloads(gate, "evidence")

    assert (result.outcome, result.reason) == ("escalated", "inconclusive")
    assert [each["name"] for each in evidence["attachments"]] == ['empty-tables/"a_b".txt']


def test_a_database_that_is_down_asks_for_no_revision(shop, tmp_path):
    gate = board({"snapshot": str(shop), "url": f"host={tmp_path}"}, retries=0)

    result = gate.run_sync("migrate", candidate={"up.sql": "SELECT 1"})

    assert (result.outcome, result.reason, list(result.evidence)) == ("escalated", "unavailable", [])


async def test_sleeping_past_the_agents_timeout_is_the_candidates_fault(shop, server_url, monkeypatch):
    gate = board({"snapshot": str(shop), "statement_timeout": "1h"}, timeout="1h", retries=0)
    running = asyncio.create_task(gate.run("migrate", candidate={"up.sql": "SELECT pg_sleep(600)"}))
    with psycopg.connect(server_url, autocommit=True) as observer:
        await eventually(
            lambda: observer.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rowcount
        )

    # It is to blame only if it took most of the time, so the session's clock moves on too.
    later = SimpleNamespace(monotonic=lambda: time.monotonic() + 1800, sleep=time.sleep)
    monkeypatch.setattr("blackboard_agents.postgres.session.time", later)
    skip_ahead(3600)
    result = await running

    assert result.outcome == "revise"
    assert "SQLSTATE: 57014" in result.feedback


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "blackboard_agents.postgres.verifier", raising=False)

    with pytest.raises(ConfigError, match=r"extra `postgres`.*pip install '\.\[postgres\]'"):
        board({"snapshot": "s.sql"}).run_sync("migrate", candidate={"up.sql": "SELECT 1"})


def test_the_template_works_as_written_and_its_critic_can_veto(folder, cli):
    cli("init", "--template", "migration")
    folder.write("up.sql", "DELETE FROM subscribers WHERE id = 3;")

    assert cli.json("run", "Record confirmations")["outcome"] == "verified"
    assert cli.json("run", "Tidy up", "--candidate", "up.sql", "--once", status=3)["reason"] == "asked"
    config = (folder.path / "blackboard.toml").read_text()
    folder.write("blackboard.toml", config.replace('on_data_loss = "review"', 'on_data_loss = "allow"'))
    vetoed = cli.json("run", "Tidy up", "--candidate", "up.sql", "--once", status=1)
    assert [each["standing"] for each in vetoed["objections"]] == ["upheld"]


def test_the_example_fails_is_vetoed_and_then_is_verified(tmp_path):
    shutil.copytree(ROOT / "examples" / "migration", tmp_path / "x", ignore=shutil.ignore_patterns(".*"))

    result = Board.open(tmp_path / "x").run_sync("Make subscribers' emails unique, ignoring case")

    dry_runs = [each for each in result.evidence if each.verifier == "dry-run"]
    assert (result.outcome, [each.outcome for each in dry_runs]) == ("verified", ["fail", "pass", "pass"])
    assert "SQLSTATE: 23505" in dry_runs[0].output
    assert [(each.round, each.standing) for each in result.objections] == [(2, "upheld")]


def test_on_rules_2_a_loss_under_review_waits_for_a_person(shop):
    settings = {"snapshot": str(shop), "on_data_loss": "review"}
    agent = Agent("dry-run", "postgres", role="verifier", tier="data", settings=settings)
    gate = Board(agents=[agent], policy=Policy(require=["dry-run"]), rules=2)

    result = gate.run_sync("migrate", candidate={"up.sql": "ALTER TABLE pets DROP chip"})

    assert (result.outcome, result.reason) == ("escalated", "asked")
    assert result.evidence[0].output.startswith("NAMED LOSS: pets.chip: column dropped, with 2 values")
