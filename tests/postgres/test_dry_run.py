import asyncio
import re

import pytest

from tests.postgres.gate import check, checking

DEFERRED = "ALTER TABLE visits ADD FOREIGN KEY (pet) REFERENCES pets INITIALLY DEFERRED NOT VALID;"


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("ALTER TABLE pets ALTER weight SET NOT NULL", "SQLSTATE: 23502"),
        ("ALTER TABLE visits ADD FOREIGN KEY (pet) REFERENCES pets", "Key (pet)=(9) is not present"),
        (f"{DEFERRED} INSERT INTO visits VALUES (8)", "SQLSTATE: 23503"),
        ("ALTER TABLE pets ALTER name TYPE varchar(3)", "SQLSTATE: 22001"),
        ("ALTER TABLE pets ALTER name TYPE int USING name::int", "SQLSTATE: 22P02"),
        ("BEGIN; ALTER TYPE mood ADD VALUE 'shy'; UPDATE pets SET mood = 'shy'; COMMIT", "SQLSTATE: 55P04"),
        ("LOCK pets", "SQLSTATE: 25P01"),
        ("\\set a 1\nSELECT 1;", "SQLSTATE: 42601"),
        ("SELECT 1; /* never closed", "SQLSTATE: 42601"),
        ("SELECT 1;".encode("utf-16"), "must be UTF-8"),
        ("SELECT 1;\nBEGIN; DELETE FROM pets;", "TRANSACTION LEFT OPEN: the one begun at up.sql:2"),
        ("RESET ROLE; COPY pets TO PROGRAM 'true'", "SQLSTATE: 42501"),
        ("COPY pets FROM stdin;", "a migration runner sends no data"),
        ("SELECT pg_terminate_backend(pg_backend_pid())", "SQLSTATE: 57P01"),
    ],
)
def test_a_fault_fails_in_the_servers_own_words(shop, sql, said):
    finding = check(shop, sql)

    assert finding.outcome == "fail"
    assert said in finding.output


def test_a_failed_concurrent_index_gives_the_duplicate_the_statement_and_what_it_left(shop):
    finding = check(shop, "\nCREATE UNIQUE INDEX CONCURRENTLY one_name ON pets (lower(name));")

    assert finding.output.startswith(
        'ERROR: could not create unique index "one_name"\nDETAIL: Key (lower(name))=(rex) is duplicated.\n'
        "SQLSTATE: 23505\nSTATEMENT (up.sql:2): CREATE UNIQUE INDEX CONCURRENTLY one_name ON pets (lower(name));\n\n"
        "INVALID INDEX left behind: one_name"
    )


def test_an_index_that_was_invalid_already_fails_only_the_migration_that_counts_on_it(tmp_path):
    snapshot = tmp_path / "s.sql"
    snapshot.write_text(
        "CREATE TABLE t AS SELECT 1 a; CREATE INDEX half ON t (a);"
        "UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'half'::regclass;"
    )

    assert check(snapshot, "CREATE INDEX IF NOT EXISTS half ON t (a)").outcome == "fail"
    assert check(snapshot, "ALTER TABLE t ADD b int").outcome == "pass"
    assert check(snapshot, "REINDEX INDEX CONCURRENTLY half").outcome == "pass"


def test_what_a_runner_accepts_passes(shop):
    finding = check(
        shop,
        r"""BEGIN; SET LOCAL work_mem = '8MB'; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;
        SAVEPOINT s; DELETE FROM pets; ROLLBACK TO s; COMMIT;
        CREATE FUNCTION two() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END;
        DO $$ BEGIN UPDATE pets SET chip = two(); COMMIT; END $$;
        VACUUM pets; COPY pets TO STDOUT; SELECT * FROM pets; DISCARD ALL; CREATE EXTENSION citext;
        GRANT SELECT ON pets TO reporting;
        SET standard_conforming_strings = off; SELECT 'it\'s; fine'""",
        roles=["reporting"],
    )

    assert finding.outcome == "pass", finding.output
    assert (
        "pets.chip: 3 values changed; nulls 1 (33.3%) before, 0 after; duplicates 0 before, 2 after"
        in finding.output
    )


def test_a_runner_that_wraps_each_file_refuses_a_concurrent_build(shop):
    sql = "CREATE INDEX CONCURRENTLY ON pets (name)"

    assert "pets: ShareUpdateExclusiveLock held" in check(shop, sql).output
    assert "SQLSTATE: 25001" in check(shop, sql, transaction=True).output
    assert check(shop, "LOCK pets; UPDATE pets SET chip = '1'", transaction=True).outcome == "pass"


def test_a_lock_counts_until_its_transaction_ends(shop):
    output = check(shop, "BEGIN; ALTER TABLE pets ADD x int; SELECT pg_sleep(0.1); COMMIT").output

    held = re.search(r"pets: AccessExclusiveLock held for ([\d.]+) (m?s) \(blocks reads and writes\)", output)
    assert held[2] == "s" or int(held[1]) >= 100
    assert "rewritten" not in output


@pytest.mark.parametrize("first", ["", "SET statement_timeout = 0;"])
def test_a_migration_that_sleeps_fails(shop, first):
    finding = check(shop, f"{first} SELECT pg_sleep(600)", statement_timeout="200ms")

    assert finding.outcome == "fail"
    assert "SQLSTATE: 57014" in finding.output


@pytest.mark.parametrize(
    ("files", "outcome"),
    [
        ("ALTER TABLE bills ADD FOREIGN KEY (total) REFERENCES pets", "info"),
        ("UPDATE bills SET total = 1", "info"),
        ("ALTER TABLE bills ADD x int; ALTER TABLE pets ADD x int", "pass"),
        ("CREATE TABLE lines (bill int REFERENCES bills)", "pass"),
        ("-- nothing", "info"),
        ({"notes.txt": "DROP TABLE pets"}, "info"),
    ],
)
def test_a_run_that_met_no_data_proves_nothing(shop, files, outcome):
    assert check(shop, files).outcome == outcome


def test_the_way_back_must_run_and_may_drop_what_was_added(shop):
    up = {"1.up.sql": "ALTER TABLE pets ADD x int DEFAULT 1"}

    good = check(shop, up | {"1.down.sql": "ALTER TABLE pets DROP x"})
    partial = check(shop, up | {"1.down.sql": "SELECT 1"})
    bad = check(shop, up | {"1.down.sql": "ALTER TABLE pets DROP y"})

    assert (good.outcome, partial.outcome, bad.outcome) == ("pass", "pass", "fail")
    assert "pets.x: column added" in good.output
    assert "restores every table's definition" in good.output
    assert "does not restore the definition of: pets" in partial.output
    assert "STATEMENT (1.down.sql:1)" in bad.output


def test_an_assert_must_return_true(shop):
    queries = [
        "SELECT count(*) = 2 FROM pets WHERE 'a' LIKE '%'",
        "SELECT count(*) = 3 FROM pets",
        "SELECT NULL",
        "SELECT FROM pets",
        "SELEC",
        "SELECT true; SELECT false",
    ]

    finding = check(shop, "DELETE FROM pets WHERE id = 1", **{"assert": queries})

    assert finding.outcome == "fail"
    assert re.findall("ASSERT FAILED: (.*)", finding.output) == queries[1:]
    assert finding.output.count("the fault may be in the `assert` itself") == 1


async def test_eight_dry_runs_at_once_do_not_disturb_one_another(shop):
    sql = "CREATE TABLE same (); INSERT INTO bills SELECT generate_series(1, {}); UPDATE pets SET chip = '1'"

    findings = await asyncio.gather(*(checking(shop, sql.format(n)) for n in range(1, 9)))

    counts = [re.search(r"bills: 0 rows before, (\d) after", finding.output)[1] for finding in findings]
    assert counts == list("12345678")
    assert {finding.outcome for finding in findings} == {"pass"}


@pytest.mark.parametrize(
    ("sql", "lines"),
    [
        (
            "BEGIN;\nALTER TABLE pets ADD CHECK (id > 0) NOT VALID;"
            "\nALTER TABLE pets VALIDATE CONSTRAINT pets_id_check;"
            "\nCOMMIT;\nUPDATE pets SET chip = '1'",
            [
                "pets: AccessExclusiveLock (blocks reads and writes), from up.sql:2 through up.sql:4",
                "pets: RowExclusiveLock (blocks only writes to the rows that it changes), during up.sql:5",
            ],
        ),
        (
            "BEGIN; SAVEPOINT s;\nLOCK visits IN SHARE MODE;\nROLLBACK TO s;"
            "\nCREATE TABLE t (a int REFERENCES pets);\nEND",
            [
                "visits: ShareLock (blocks writes), from up.sql:2 through up.sql:3",
                "pets: ShareRowExclusiveLock (blocks writes), from up.sql:4 through up.sql:5",
            ],
        ),
        (
            "REINDEX INDEX pets_pkey",
            [
                "pets: AccessExclusiveLock on its index pets_pkey (blocks writes and nearly all reads), "
                "during up.sql:1",
                "pets: ShareLock (blocks writes), during up.sql:1",
            ],
        ),
        ("VACUUM (FULL) visits", ["visits: AccessExclusiveLock (blocks reads and writes), during up.sql:1"]),
    ],
)
def test_a_line_about_a_lock_says_which_on_what_and_through_which_statements(shop, sql, lines):
    output = check(shop, sql).output

    found = [line for line in output.splitlines() if " held for " in line]
    assert [re.sub(r" held for [\d.]+ m?s| in this dry run", "", line) for line in found] == lines


def test_the_reports_own_headers_carry_no_objection(shop):
    finding = check(shop, "DELETE FROM visits")

    assert finding.boilerplate[:2] == ["The migration ran with no error.", "Statements:"]
    assert finding.boilerplate[2:] == finding.output.rpartition("\n\n")[2].splitlines()
