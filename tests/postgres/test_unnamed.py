"""What goes without being named stops a migration. Each kind is beside the right way to do the same."""

import pytest

from tests.postgres.gate import judged

INN = """
CREATE TYPE tier AS ENUM ('plain', 'gold');
CREATE TABLE guests (
    id serial PRIMARY KEY, name text NOT NULL, town text, paid numeric DEFAULT 0 CHECK (paid >= 0), tier tier, code int
);
INSERT INTO guests (name, town, paid, tier, code) VALUES
    ('Ada', 'Leeds', 10.255, 'gold', 1), ('Bartholomew', 'York', 7, 'plain', 2), ('Cy', NULL, 0, NULL, 3);
CREATE TABLE stays (id int PRIMARY KEY, guest int REFERENCES guests ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO stays VALUES (1, 1), (2, 1), (3, 2);
CREATE TABLE keys (id int PRIMARY KEY, stay int REFERENCES stays ON DELETE SET NULL);
INSERT INTO keys VALUES (1, 1), (2, 3);
CREATE TABLE rooms (id int PRIMARY KEY, wing text COLLATE "C" NOT NULL DEFAULT 'east', beds int, UNIQUE (wing, beds));
INSERT INTO rooms VALUES (1, 'east', 1), (2, 'west', 2);
CREATE INDEX by_beds ON rooms (beds);
GRANT SELECT, INSERT ON rooms TO porter;
ALTER TABLE rooms ENABLE ROW LEVEL SECURITY;
CREATE POLICY east ON rooms TO porter USING (wing = 'east');
CREATE TABLE fees (id int PRIMARY KEY, cents int, edits int DEFAULT 0);
INSERT INTO fees VALUES (1, 100), (2, 200), (3, 300);
CREATE TABLE fee_log (fee int, cents int); INSERT INTO fee_log VALUES (1, 90), (2, 190), (2, 190);
CREATE FUNCTION log_fee() RETURNS trigger LANGUAGE plpgsql SET work_mem = '1MB' AS $$ BEGIN
    IF TG_OP = 'DELETE' THEN DELETE FROM fee_log WHERE fee = OLD.id;
    ELSIF TG_OP = 'INSERT' THEN INSERT INTO fee_log (fee, cents) VALUES (NEW.id, NEW.cents);
    ELSIF NEW.cents <> OLD.cents THEN PERFORM NEW.edits; END IF;
    RETURN NULL; END $$;
CREATE TRIGGER log AFTER INSERT OR UPDATE OR DELETE ON fees FOR EACH ROW EXECUTE FUNCTION log_fee();
CREATE VIEW towns WITH (security_invoker = true) AS SELECT town FROM guests; GRANT SELECT ON towns TO porter;
CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM keys'; REVOKE ALL ON FUNCTION wipe() FROM PUBLIC;
CREATE FUNCTION note_of(n int) RETURNS text LANGUAGE plpgsql AS $$ DECLARE wing text; BEGIN
    SELECT total INTO wing FROM old.bills; PERFORM wing; RETURN wing; END $$;
CREATE SCHEMA old; CREATE TABLE old.bills AS SELECT 1 AS total;
CREATE TABLE nights (day int, note text) PARTITION BY RANGE (day);
CREATE TABLE nights_1 PARTITION OF nights FOR VALUES FROM (0) TO (10);
CREATE TABLE nights_2 PARTITION OF nights FOR VALUES FROM (10) TO (20);
INSERT INTO nights VALUES (1, 'calm'), (2, 'loud'), (11, 'wet');
CREATE TABLE safes (id int PRIMARY KEY, inn int, pin int); INSERT INTO safes VALUES (1, 1, 11), (2, 2, 22);
ALTER TABLE safes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON safes USING (inn = nullif(current_setting('app.inn', true), '')::int);
CREATE TABLE pins (id int PRIMARY KEY, x int, y int); INSERT INTO pins VALUES (1, 5, 6), (2, 7, 8), (3, 9, 9);
CREATE PUBLICATION feed FOR TABLE keys;
"""
G = "ALTER TABLE guests"
PINS = "CREATE TABLE t (LIKE pins INCLUDING ALL); {}; DROP TABLE pins; ALTER TABLE t RENAME TO pins"
LOG = "CREATE TABLE t (LIKE fee_log); {}; DROP TABLE fee_log; ALTER TABLE t RENAME TO fee_log"
ROOMS = "CREATE TABLE t (LIKE rooms {}); INSERT INTO t TABLE rooms; DROP TABLE rooms; ALTER TABLE t RENAME TO rooms;"
ROOM_RIGHTS = (
    "GRANT SELECT, INSERT ON rooms TO porter; ALTER TABLE rooms ENABLE ROW LEVEL SECURITY;"
    "CREATE POLICY east ON rooms TO porter USING (wing = 'east')"
)
TOWNS = "VIEW towns {} AS SELECT town, id FROM guests;"
INVOKER = "WITH (security_invoker = true)"
MOVE = (
    "CREATE TABLE homes (guest int, tier tier); INSERT INTO homes SELECT id, tier FROM guests {}; "
    "ALTER TABLE guests DROP tier"
)
STATES = (
    f"{G} ADD state text; UPDATE guests SET state = 'a' WHERE code = 1; "
    f"UPDATE guests SET state = 'b' WHERE code {{}}; {G} DROP code"
)
TRIGGER = (
    "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.y := {}; RETURN NEW; END';"
    "CREATE TRIGGER f BEFORE UPDATE ON pins FOR EACH ROW EXECUTE FUNCTION f();"
)
REFILL = "CREATE TEMP TABLE t AS SELECT {}; TRUNCATE {}; INSERT INTO {} TABLE t"


@pytest.fixture(scope="module")
def inn(tmp_path_factory):
    path = tmp_path_factory.mktemp("inn") / "inn.sql"
    path.write_text(INN)
    return path


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        # Rows
        ("TRUNCATE stays CASCADE", "keys lost 2 rows that no statement names"),
        ("DELETE FROM fees WHERE id = 1", "fee_log lost 1 row that no statement names"),
        ("DELETE FROM fee_log WHERE fee = 1; DELETE FROM fees WHERE id = 2", "fee_log lost 2 rows"),
        ("SELECT wipe()", "keys lost 2 rows"),
        ("DROP SCHEMA old CASCADE", "the table old.bills was dropped, with 1 row, and no statement names it"),
        (
            "CREATE TEMP TABLE t AS TABLE guests; DELETE FROM guests; INSERT INTO guests TABLE t",
            "stays lost 3 rows",
        ),
        (
            PINS.format("INSERT INTO t SELECT p.* FROM pins p JOIN rooms USING (id)"),
            "without 1 of its 3 rows",
        ),
        (PINS.format("INSERT INTO t SELECT * FROM pins WHERE id = 1; TRUNCATE pins"), "without 2 of its 3"),
        (
            PINS.format(
                "DO $$ BEGIN DELETE FROM pins WHERE id = 3; END $$; INSERT INTO t SELECT * FROM pins LIMIT 1"
            ),
            "without 1 of its 3 rows",
        ),
        (REFILL.format("* FROM pins WHERE x < y", "pins", "pins"), "emptied and filled again, without 1 of"),
        (
            "CREATE TABLE spots AS SELECT * FROM pins WHERE id > 1; DROP TABLE pins",
            "its copy in spots missed 1",
        ),
        (
            LOG.format("INSERT INTO t SELECT l.* FROM fee_log l JOIN fee_log USING (fee)"),
            "with 2 rows too many",
        ),
        (PINS.format("DO $$ BEGIN IF false THEN DELETE FROM pins; END IF; END $$"), "without its 3 rows"),
        # Values
        ("DROP TYPE tier CASCADE", "the column guests.tier is gone, with 2 values"),
        (PINS.format("INSERT INTO t SELECT id, y, x FROM pins"), "pins.x now holds the values of y"),
        (
            LOG.format("INSERT INTO t SELECT cents, fee FROM fee_log"),
            "fee_log.fee now holds the values of cents",
        ),
        (
            PINS.format(
                "UPDATE pins SET x = NULL WHERE id = 1; INSERT INTO t (id, y) SELECT id, y FROM pins"
            ),
            "pins.x still exists by name, but has lost 2 values",
        ),
        (
            "CREATE TABLE t (id int PRIMARY KEY, x int); INSERT INTO t SELECT id, x FROM pins; DROP TABLE pins;"
            "ALTER TABLE t RENAME TO pins",
            "the column pins.y is gone",
        ),
        (
            f"{G} ADD n int; UPDATE guests SET n = code WHERE id < 3; {G} DROP code",
            "its copy in n missed 1 of",
        ),
        (f"{G} ADD t text; UPDATE guests SET t = name || town; {G} DROP name", "its copy in t missed 1 of"),
        (
            f"{G} ADD room int; UPDATE guests g SET room = r.id FROM rooms r WHERE r.beds = g.code; {G} DROP code",
            "its copy in room missed 1 of",
        ),
        (STATES.format("= 2"), "its copy in state missed 1 of"),
        (MOVE.format("WHERE id = 1"), "its copy in homes missed 1 of its 2 values"),
        (
            "UPDATE guests SET code = (SELECT id FROM rooms WHERE beds = code)",
            "guests.code: 1 value set to NULL",
        ),
        (
            f"{G} ALTER code TYPE text USING CASE code WHEN 1 THEN 'a' WHEN 2 THEN 'b' END",
            "1 value set to NULL",
        ),
        (f"{G} ALTER name TYPE varchar(5) USING trim(name)::varchar(5)", "'Bartholomew' became 'Barth'"),
        (f"{G} ALTER paid TYPE int USING paid * 100", "'1025.500' became '1026'"),
        (f"{G} ALTER paid TYPE int USING paid::int * 100", "'10.255' became '10'"),
        (f"{G} ADD c int; UPDATE guests SET c = paid * 100; {G} DROP paid", "guests.c: 1 value rounded"),
        (
            "ALTER TABLE safes ADD n int; UPDATE safes SET n = pin",
            "up.sql:1 could see 0 of the 2 rows of safes",
        ),
        (
            TRIGGER.format("0") + "UPDATE pins SET x = x + 1",
            "pins.y: 3 values changed that no statement names",
        ),
        (
            "DO $$ BEGIN SET LOCAL lock_timeout = '1.5s'; DELETE FROM safes; END $$",
            "could see 0 of the 2 rows",
        ),
        # The catalog
        (ROOMS.format(""), "rooms was made again without its constraint rooms_pkey [PRIMARY KEY (id)]"),
        (ROOMS.format("INCLUDING INDEXES") + ROOM_RIGHTS, "without its default on wing"),
        (ROOMS.format("INCLUDING ALL"), "without its grant of INSERT, SELECT to porter"),
        (
            f"DROP VIEW towns; CREATE {TOWNS.format(INVOKER)}",
            "towns was made again without its grant of SELECT",
        ),
        (f"CREATE OR REPLACE {TOWNS.format('')}", "towns lost its option security_invoker=true"),
        (f"{G} DROP town CASCADE", "the view towns went with something that was dropped"),
        ("DROP TABLE stays CASCADE", "keys lost its constraint keys_stay_fkey"),
        ("DROP SEQUENCE guests_id_seq CASCADE", "guests lost its default on id"),
        (
            "ALTER TABLE rooms ALTER beds TYPE int8; DROP POLICY east ON rooms; "
            "ALTER TABLE rooms ALTER wing TYPE varchar",
            "lost its collation",
        ),
        (
            "DROP FUNCTION wipe(); CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'SELECT'",
            "wipe() was made again with a grant of EXECUTE to public",
        ),
        (
            "CREATE OR REPLACE FUNCTION log_fee() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
            "log_fee() lost its option work_mem",
        ),
        (
            f"{G} ADD n text; UPDATE guests SET n = name; {G} DROP name; {G} RENAME n TO name",
            "guests lost its NOT NULL on name",
        ),
        (
            "ALTER TABLE stays RENAME TO was; CREATE TABLE stays (LIKE was INCLUDING ALL); INSERT INTO stays TABLE was",
            "keys_stay_fkey of keys still refers to the old stays, which is now was",
        ),
        ("ALTER TABLE fees DISABLE TRIGGER log; UPDATE fees SET edits = 1", "LEFT OFF: fees was written to"),
        (
            f"DROP VIEW towns; CREATE {TOWNS.format(INVOKER)} REVOKE ALL ON rooms FROM porter",
            "grant of SELECT",
        ),
        (f"{G} DROP code, ADD code int GENERATED ALWAYS AS (id * 2) STORED", "has lost 3 values"),
        # Writes
        (
            "ALTER TABLE old.bills RENAME total TO sum",
            'note_of() would now get: column "total" does not exist',
        ),
        ("ALTER TABLE keys RENAME TO fobs", 'wipe() would now get: relation "keys" does not exist'),
        (f"{G} ALTER paid SET DEFAULT -1", "INSERT gets SQLSTATE 23514"),
        (
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';"
            "CREATE TRIGGER f BEFORE DELETE ON pins FOR EACH ROW EXECUTE FUNCTION f()",
            "DELETE writes no row",
        ),
        (f"{G} ALTER id TYPE bigint", "guests.id: its sequence is too narrow"),
        (
            "INSERT INTO guests (id, name) VALUES (9, 'Di')",
            "guests_id_seq gives 4 next, and the column has 9",
        ),
        ("ALTER SEQUENCE guests_id_seq RESTART", "its sequence is behind the table"),
        ("ALTER TABLE fees DROP edits", "its trigger log names the column edits, which is gone"),
        (
            "ALTER TABLE keys DROP CONSTRAINT keys_pkey",
            "keys: after the migration, UPDATE gets SQLSTATE 55000",
        ),
        ("CREATE TABLE t (a int); ALTER PUBLICATION feed ADD TABLE t", "SQLSTATE 55000"),
        (
            "ALTER TABLE fee_log ADD who int NOT NULL DEFAULT 0; ALTER TABLE fee_log ALTER who DROP DEFAULT",
            "fees: after the migration, INSERT gets SQLSTATE 23502",
        ),
        ("ALTER TABLE IF EXISTS bills ADD x int", "old.bills is not on the search_path"),
    ],
)
def test_what_no_statement_names_is_for_a_person(inn, sql, said):
    verdict, output = judged(inn, sql)

    assert verdict == "person", output
    assert said in output


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        (
            "ALTER TABLE fee_log RENAME cents TO pence",
            "fees: after the migration, INSERT gets SQLSTATE 42703",
        ),
        ("DROP TABLE fee_log", "DELETE gets SQLSTATE 42P01"),
        (
            "CREATE TABLE t (a int NOT NULL REFERENCES guests);"
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at := now(); RETURN NEW; END';"
            "CREATE TRIGGER f BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()",
            't: after the migration, UPDATE gets SQLSTATE 42703: record "new" has no field "at"',
        ),
        (
            f"DO $$ BEGIN UPDATE guests SET name = upper(name); "
            f"{G} ALTER name TYPE char(5) USING name::char(5); END $$",
            "'BARTHOLOMEW' became 'BARTH'",
        ),
        ("CREATE TABLE IF NOT EXISTS pins (id int PRIMARY KEY, x int, y int, z int)", "It lacks z integer"),
        ("CREATE TABLE IF NOT EXISTS pins (id int PRIMARY KEY, x int)", "It has y integer"),
        ("ALTER TABLE pins ADD IF NOT EXISTS x bigint", "It lacks x bigint. It has x integer"),
        ("CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS by_beds ON rooms (beds)", "It lacks index UNIQUE"),
        ("SET client_min_messages = error; CREATE INDEX IF NOT EXISTS by_beds ON pins (x)", "(x) on pins"),
        ("CREATE INDEX i ON pins (x); CREATE INDEX IF NOT EXISTS i ON pins (y)", "with another definition"),
        (
            "DO $$ BEGIN CREATE TYPE tier AS ENUM ('plain', 'gold', 'vip'); "
            "EXCEPTION WHEN duplicate_object THEN END $$",
            "'vip'",
        ),
    ],
)
def test_what_is_certainly_wrong_fails(inn, sql, said):
    verdict, output = judged(inn, sql)

    assert verdict == "fail", output
    assert said in output


# The cases of one list share a dry run, so no two of them may touch the same object.
@pytest.mark.parametrize(
    "cases",
    [
        [
            PINS.format("INSERT INTO t SELECT * FROM pins"),
            ROOMS.format("INCLUDING ALL") + ROOM_RIGHTS,
            f"DROP VIEW towns; CREATE {TOWNS.format(INVOKER)} GRANT SELECT ON towns TO porter",
            "UPDATE nights SET day = day + 10 WHERE day = 1",
        ],
        [
            PINS.format("INSERT INTO t (y, x, id) SELECT y, x * 10, id FROM pins"),
            f"{G} ALTER id TYPE bigint; ALTER SEQUENCE guests_id_seq AS bigint; "
            "ALTER TABLE stays ALTER guest TYPE bigint",
            "ALTER TABLE rooms RENAME wing TO side",
            "ALTER TABLE nights DETACH PARTITION nights_1",
        ],
        [
            PINS.format(
                "DO $$ DECLARE r record; "
                "BEGIN FOR r IN SELECT * FROM pins LOOP INSERT INTO t VALUES (r.id, r.x + 1, r.y); END LOOP; END $$"
            ),
            f"ALTER VIEW towns RESET (security_invoker); CREATE OR REPLACE {TOWNS.format('')}",
        ],
        [
            PINS.format("ALTER TABLE t RENAME y TO z; INSERT INTO t TABLE pins"),
            f"{G} ALTER paid TYPE numeric(12, 3), ALTER name TYPE varchar(40), ALTER code TYPE text",
            "CREATE INDEX i ON ONLY nights (day); CREATE INDEX CONCURRENTLY i1 ON nights_1 (day); "
            "ALTER INDEX i ATTACH PARTITION i1",
        ],
        [
            TRIGGER.format("OLD.y + 1") + "UPDATE pins SET x = x + 1",
            f"{G} RENAME TO people; ALTER TABLE people RENAME paid TO spent; "
            "ALTER INDEX by_beds RENAME TO i; DROP INDEX i",
            "SET app.inn = 1; UPDATE safes SET pin = pin + 1",
        ],
        [
            "CREATE TABLE spots AS TABLE pins; DROP TABLE pins",
            f"ALTER TYPE tier RENAME TO was; CREATE TYPE tier AS ENUM ('gold', 'plain', 'vip'); "
            f"{G} ALTER tier TYPE tier USING tier::text::tier; DROP TYPE was",
        ],
        [
            "CREATE TABLE IF NOT EXISTS pins (id int PRIMARY KEY, x int); ALTER TABLE pins ADD IF NOT EXISTS y int;"
            "CREATE INDEX IF NOT EXISTS by_beds ON rooms (beds); CREATE SCHEMA IF NOT EXISTS old",
            "UPDATE guests SET id = id + 10; SELECT setval('guests_id_seq', 13)",
        ],
        [
            "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'append only'; END $$;"
            "CREATE TRIGGER no BEFORE UPDATE OR DELETE ON pins FOR EACH ROW EXECUTE FUNCTION no();"
            "ALTER TABLE pins ADD who text; ALTER TABLE pins ALTER who SET DEFAULT current_setting('app.who')",
            "UPDATE guests SET town = 'Hull' WHERE town IS NULL; UPDATE guests SET name = upper(name)",
            "REVOKE INSERT ON rooms FROM porter; DROP POLICY east ON rooms; DROP TRIGGER log ON fees; "
            "DROP FUNCTION log_fee",
        ],
        [
            "ALTER TABLE pins ADD CHECK (x > 100) NOT VALID; REINDEX INDEX CONCURRENTLY by_beds",
            f"{G} ADD n bigint; UPDATE guests SET n = code; {G} DROP code",
        ],
        [MOVE.format("")],
        [
            "DO $$ BEGIN FOR n IN 1..2 LOOP PERFORM set_config('app.inn', n::text, true);"
            "UPDATE safes SET pin = pin + 1; END LOOP; END $$"
        ],
        [
            "DO $$ DECLARE c text; BEGIN FOR c IN SELECT conname FROM pg_constraint WHERE conname LIKE 'rooms_w%' LOOP"
            " EXECUTE 'ALTER TABLE rooms DROP CONSTRAINT ' || quote_ident(c); END LOOP; END $$"
        ],
    ],
)
def test_what_loses_nothing_passes_even_where_a_loss_would_fail(inn, cases):
    verdict, output = judged(inn, ";\n".join(cases), on_data_loss="fail")

    assert verdict == "pass", output


@pytest.mark.parametrize(
    ("sql", "losses"),
    [
        (
            "DELETE FROM guests WHERE id = 1",
            ["guests: 1 row deleted", "keys.stay: 1 value overwritten", "stays: 2 rows deleted"],
        ),
        (f"{G} DROP paid", ["guests.paid: column dropped, with 3 values"]),
        ("DROP TABLE nights", ["nights: table dropped, with 3 rows"]),
        (
            "INSERT INTO pins VALUES (1, 0), (4, 0) ON CONFLICT (id) DO UPDATE SET x = excluded.x",
            ["pins.x: 1 value overwritten"],
        ),
        (
            "UPDATE guests SET town = 'Leeds' WHERE town IS NULL OR town = 'York'",
            ["guests.town: 1 value overwritten"],
        ),
        ("DROP TABLE nights_2", ["nights_2: table dropped, with 1 row"]),
        ("DELETE FROM nights WHERE day = 2", ["nights_1: 1 row deleted"]),
        ("UPDATE guests SET name = left(name, 5)", ["guests.name: 1 value overwritten"]),
        ("UPDATE pins SET x = 0 WHERE id = 1", ["pins.x: 1 value overwritten"]),
        (STATES.format("IN (2, 3)"), ["guests.code: column dropped, with 3 values"]),
        (PINS.format("DELETE FROM pins WHERE id = 1; INSERT INTO t TABLE pins"), ["pins: 1 row deleted"]),
        (REFILL.format("DISTINCT * FROM fee_log", "fee_log", "fee_log"), ["fee_log: 1 row deleted"]),
        ("WITH d AS (DELETE FROM pins WHERE id = 1 RETURNING *) SELECT * FROM d", ["pins: 1 row deleted"]),
        (
            "MERGE INTO pins p USING rooms r ON p.id = r.id WHEN MATCHED AND beds = 1 THEN DELETE"
            " WHEN MATCHED THEN UPDATE SET x = beds",
            ["pins: 1 row deleted", "pins.x: 1 value overwritten"],
        ),
        (
            "CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS $$ BEGIN TRUNCATE pins; END $$; SELECT f()",
            ["pins: 3 rows deleted"],
        ),
    ],
)
def test_a_named_loss_is_a_line_of_its_own_under_review(inn, sql, losses):
    verdict, output = judged(inn, sql, on_data_loss="review")

    findings = output.split("\n\n")[: len(losses) + 1]
    assert verdict == "person", output
    assert [each.removeprefix("NAMED LOSS: ").partition(". The")[0] for each in findings[:-1]] == losses
    assert not findings[-1].split()[0].isupper()


def test_on_data_loss_decides_a_named_loss(inn):
    sql = "DELETE FROM guests WHERE id = 1"

    assert (judged(inn, sql)[0], judged(inn, sql, on_data_loss="fail")[0]) == ("pass", "fail")


def test_an_assert_sees_the_rows_that_a_policy_hides(inn):
    settings = {"assert": "SELECT count(*) = 0 FROM safes WHERE n IS NULL"}

    assert judged(inn, "ALTER TABLE safes ADD n int", **settings)[0] == "fail"


def test_the_way_back_may_not_take_what_the_way_up_kept(inn):
    verdict, output = judged(
        inn, {"1.up.sql": "ALTER TABLE pins ADD z int", "1.down.sql": "ALTER TABLE pins DROP y"}
    )

    assert verdict == "person"
    assert output.startswith("DATA LOST: the way back takes 3 values of pins.y")
