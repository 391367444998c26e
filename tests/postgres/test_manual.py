"""Behaviour that PostgreSQL's manual describes, and that a migration's author may not expect."""

import pytest

from blackboard_agents.postgres import writes
from blackboard_agents.postgres.installed import major_of, server_programs
from tests.postgres.gate import judged

YARD = """
CREATE TABLE boats (id int PRIMARY KEY, name text, feet int);
INSERT INTO boats VALUES (1, 'Ark', 30), (2, 'Brig', 40), (3, 'Cog', 50);
CREATE VIEW big (nr, title, feet) AS SELECT id, name, feet FROM boats WHERE feet > 35;
CREATE VIEW bigger AS SELECT nr, title AS label FROM big b WHERE feet > 45;
CREATE TABLE crew (id int PRIMARY KEY, name text); INSERT INTO crew VALUES (1, 'Ada'), (2, 'Bo'), (3, 'Cy');
CREATE TABLE shifts (id int PRIMARY KEY, hand int REFERENCES crew ON DELETE CASCADE ON UPDATE SET NULL);
INSERT INTO shifts VALUES (1, 1), (2, 2);
CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'a'), (2, 'b'), (3, 'c');
CREATE FUNCTION tidy() RETURNS void LANGUAGE sql AS 'DELETE FROM notes WHERE id = 2';
CREATE FUNCTION blank() RETURNS void LANGUAGE sql AS $$ UPDATE notes SET body = 'x' WHERE id = 2 $$;
CREATE TABLE tags (id int PRIMARY KEY); INSERT INTO tags VALUES (1);
GRANT SELECT ON tags TO clerk WITH GRANT OPTION;
CREATE TABLE docks (id int NOT NULL, code int NOT NULL); INSERT INTO docks VALUES (1, 1);
CREATE UNIQUE INDEX dock_code ON docks (code); ALTER TABLE docks REPLICA IDENTITY USING INDEX dock_code;
CREATE TABLE mail (id int PRIMARY KEY, secret text, open bool); INSERT INTO mail VALUES (1, 's', true);
CREATE PUBLICATION feed FOR TABLE mail (id, open) WHERE (id > 0);
CREATE TABLE vault (id int PRIMARY KEY, who text); INSERT INTO vault VALUES (1, 'a');
CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER audit AFTER UPDATE ON vault FOR EACH ROW EXECUTE FUNCTION noop();
ALTER TABLE vault ENABLE ALWAYS TRIGGER audit;
CREATE TABLE logs (id int, line text); CREATE TABLE old_logs () INHERITS (logs);
INSERT INTO logs VALUES (1, 'new'); INSERT INTO old_logs VALUES (2, 'old'), (3, 'older');
CREATE TABLE tides (day int, feet int) PARTITION BY RANGE (day);
CREATE TABLE tides_1 PARTITION OF tides FOR VALUES FROM (0) TO (10);
CREATE TABLE tides_2 PARTITION OF tides FOR VALUES FROM (10) TO (20);
INSERT INTO tides VALUES (1, 4), (11, 5);
CREATE TYPE spot AS (x int, y int);
CREATE TABLE buoys (id int PRIMARY KEY, at spot); INSERT INTO buoys VALUES (1, (1, 2)), (2, (3, NULL));
CREATE TABLE debts (id int PRIMARY KEY); CREATE SEQUENCE down INCREMENT -1;
ALTER TABLE debts ALTER id SET DEFAULT nextval('down'); INSERT INTO debts VALUES (DEFAULT), (DEFAULT);
CREATE SEQUENCE invoice; CREATE TABLE bills (nr text PRIMARY KEY DEFAULT 'B' || nextval('invoice'), total int);
INSERT INTO bills (total) VALUES (1), (2);
CREATE SEQUENCE ticket; SELECT setval('ticket', 500), lo_from_bytea(4242, 'chart');
CREATE TABLE berths (nr int UNIQUE DEFERRABLE); INSERT INTO berths VALUES (1);
CREATE RULE tell AS ON UPDATE TO berths DO ALSO NOTIFY berths;
CREATE TABLE fuel (litres int, cents int GENERATED ALWAYS AS (litres * 150) STORED); INSERT INTO fuel VALUES (2);
GRANT INSERT ON fuel TO clerk;
CREATE DOMAIN fathoms AS int CHECK (VALUE > 0); CREATE TYPE wind AS ENUM ('calm', 'gale');
CREATE TABLE bays (depth fathoms, wind wind); INSERT INTO bays VALUES (3, 'calm');
CREATE VIEW depths AS SELECT 1 AS depth; GRANT SELECT (depth) ON depths TO clerk;
CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql AS 'SELECT $1 * 2';
CREATE FUNCTION gales(least_depth int) RETURNS int LANGUAGE plpgsql AS $$ DECLARE n int; BEGIN
  SELECT count(*) INTO n FROM bays WHERE depth > least_depth AND wind = 'gale'; PERFORM FROM depths;
  RETURN twice(n); END $$;
CREATE FUNCTION aboard() RETURNS text LANGUAGE plpgsql AS $$ DECLARE r record; BEGIN
  SELECT * INTO r FROM crew; RETURN r.name; END $$;
CREATE SCHEMA spare; ALTER DEFAULT PRIVILEGES IN SCHEMA spare GRANT SELECT ON TABLES TO clerk;
CREATE SCHEMA sent; CREATE PUBLICATION wire FOR TABLES IN SCHEMA sent, spare;
CREATE TABLE sent.flags (id int PRIMARY KEY); INSERT INTO sent.flags VALUES (1);
CREATE TABLE sent.calls (day int PRIMARY KEY) PARTITION BY RANGE (day);
CREATE TABLE calls_1 PARTITION OF sent.calls DEFAULT; INSERT INTO calls_1 VALUES (1);
CREATE TABLE nets (id int); CREATE TABLE pots (id int); INSERT INTO nets VALUES (1); INSERT INTO pots VALUES (1);
CREATE TABLE hooks (id int); CREATE MATERIALIZED VIEW haul AS SELECT 1 AS fish;
CREATE FUNCTION stow() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF true THEN TRUNCATE TABLE ONLY fuel, public.nets RESTART IDENTITY; END IF;
  EXECUTE 'TRUNCATE hooks'; REFRESH MATERIALIZED VIEW haul; LOCK pots; INSERT INTO pots VALUES (2); END $$;
CREATE EXTENSION postgres_fdw; CREATE SERVER shore FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{folder}');
CREATE FOREIGN TABLE ports (id int) SERVER shore;
"""
JOINED = "DO $$ BEGIN DELETE FROM notes USING tags WHERE tags.id = notes.id; {} END $$"
TRIGGER = """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; RETURN NEW; END $$;
CREATE TRIGGER f BEFORE UPDATE ON tags FOR EACH ROW EXECUTE FUNCTION f();"""
DEPTHS = "DROP VIEW depths; CREATE VIEW depths AS SELECT 2 AS depth;"
AGAIN = "DELETE FROM notes WHERE id {}; INSERT INTO notes VALUES (1, 'a')"
TIDES = "CREATE TEMP TABLE t AS SELECT {}; TRUNCATE tides; INSERT INTO tides TABLE t"
AUDIT = "ALTER TABLE vault DISABLE TRIGGER audit; UPDATE vault SET who = upper(who); ALTER TABLE vault ENABLE {} audit"
DOCKS = "DROP INDEX dock_code; CREATE UNIQUE INDEX dock_code ON docks (code);"
AS_VIEW = "ALTER TABLE {0} RENAME TO gear; CREATE {1} {0} AS SELECT {2} FROM gear;"
FLAGS = "ALTER TABLE sent.flags SET SCHEMA public;"


def rebuilt(table, between="", copy=""):
    return (
        f"CREATE TABLE t (LIKE {table} INCLUDING ALL); {between}; INSERT INTO t {copy or f'TABLE {table}'};"
        f"DROP TABLE {table}; ALTER TABLE t RENAME TO {table};"
    )


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    path = tmp_path_factory.mktemp("yard") / "yard.sql"
    path.write_text(YARD.format(folder=path.parent))
    return path


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        # A statement excuses its own rows, and no others.
        (
            rebuilt("notes", AGAIN.format("= 1"), "SELECT * FROM notes WHERE id <> 2"),
            "without 1 of its 3 rows",
        ),
        (
            rebuilt("notes", AGAIN.format("IN (SELECT 1)"), "SELECT * FROM notes WHERE id <> 2"),
            "without 1 of",
        ),
        (
            rebuilt(
                "notes", f"DO $$ BEGIN {AGAIN.format('= 1')}; END $$", "SELECT * FROM notes WHERE id <> 2"
            ),
            "without 1 of its 3 rows",
        ),
        (AGAIN.format("= 1") + "; SELECT tidy()", "notes lost 1 row that no statement names"),
        ("WITH d AS (DELETE FROM notes WHERE id = 1 RETURNING *) SELECT tidy() FROM d", "notes lost 1 row"),
        ("UPDATE notes SET body = lower(body) WHERE id = 1; SELECT blank()", "notes.body: 1 value changed"),
        # One whose rows the server does not count excuses none, where other code may have written too.
        (JOINED.format("PERFORM tidy();"), "notes lost 2 rows, either by up.sql:1 or through tidy()"),
        ("WITH d AS (DELETE FROM notes WHERE id IN (TABLE tags) RETURNING *) SELECT tidy() FROM d", "tidy()"),
        (
            TRIGGER.format("PERFORM tidy()")
            + "UPDATE tags SET id = id; DROP FUNCTION f CASCADE;"
            + JOINED.format(""),
            "or through tidy()",
        ),
        (
            "DO $$ BEGIN UPDATE notes SET body = 'z' FROM tags WHERE tags.id = notes.id; PERFORM blank(); END $$",
            "notes.body: 2 values changed, either by up.sql:1 or through blank()",
        ),
        (
            "INSERT INTO notes VALUES (1, 'z'), (9, 'z') ON CONFLICT (id) DO UPDATE SET body = 'z'; SELECT blank()",
            "or through blank()",
        ),
        (
            "MERGE INTO notes n USING boats b ON n.id = b.id WHEN MATCHED AND b.id = 1 THEN DELETE "
            "WHEN MATCHED THEN UPDATE SET body = body; SELECT tidy()",
            "or through tidy()",
        ),
        (
            "DO $$ BEGIN DELETE FROM shifts USING tags WHERE false; TRUNCATE crew CASCADE; END $$",
            "shifts lost 2 rows, either by up.sql:1 or through TRUNCATE ... CASCADE",
        ),
        (
            rebuilt(
                "notes",
                "DO $$ BEGIN DELETE FROM notes WHERE id NOT IN (SELECT min(id) FROM notes GROUP BY body); END $$",
                "SELECT * FROM notes WHERE id <> 2",
            ),
            "without 1 of its 3 rows",
        ),
        (
            "UPDATE notes SET body = 'k' WHERE id IN (TABLE tags);"
            "CREATE TEMP TABLE t AS SELECT id, CASE WHEN id < 3 THEN body END AS body FROM notes;"
            "TRUNCATE notes; INSERT INTO notes TABLE t",
            "notes.body: 1 value",
        ),
        # Partitions and inheritance
        (
            TIDES.format("* FROM tides WHERE day < 5"),
            "tides_2 was emptied and filled again, without its 1 row",
        ),
        (TIDES.format("day FROM tides"), "tides_1.feet: 1 value set to NULL"),
        (
            "CREATE TEMP TABLE t AS SELECT * FROM ONLY logs; TRUNCATE logs; INSERT INTO logs TABLE t",
            "old_logs was emptied and filled again, without its 2 rows",
        ),
        # The catalog
        (rebuilt("tags") + "GRANT SELECT ON tags TO clerk", "without its grant of SELECT WITH GRANT OPTION"),
        (DOCKS, "docks lost its replica identity"),
        (
            rebuilt("mail") + "ALTER PUBLICATION feed ADD TABLE mail",
            "without its column list in publication feed",
        ),
        (rebuilt("mail") + "ALTER PUBLICATION feed ADD TABLE mail (id, open)", "without its row filter"),
        (rebuilt("mail") + "ALTER PUBLICATION feed ADD TABLE crew", "without its publication entry feed"),
        (FLAGS, "sent.flags is no longer published by wire"),
        ("ALTER TABLE sent.calls SET SCHEMA public", "calls_1 is no longer published by wire"),
        ("ALTER TABLE sent.flags SET UNLOGGED", "sent.flags is no longer published by wire"),
        (FLAGS + "ALTER PUBLICATION wire DROP TABLES IN SCHEMA spare", "no longer published by wire"),
        ("DROP SCHEMA spare; CREATE SCHEMA spare", "spare was made again without its publication entry wire"),
        (AUDIT.format("TRIGGER"), "its replica firing of trigger audit is still off"),
        (
            "ALTER TABLE berths DISABLE RULE tell; UPDATE berths SET nr = nr + 1",
            "firing of rule tell is still off",
        ),
        (
            "CREATE TABLE t (nr int UNIQUE); INSERT INTO t TABLE berths; DROP TABLE berths;"
            "ALTER TABLE t RENAME TO berths",
            "[UNIQUE (nr) DEFERRABLE]",
        ),
        (
            "CREATE TABLE t (litres int, cents int DEFAULT 0); INSERT INTO t TABLE fuel; DROP TABLE fuel;"
            "ALTER TABLE t RENAME TO fuel",
            "without its generation expression on cents",
        ),
        ("ALTER TABLE bays ALTER depth TYPE bigint", "bays lost its domain on depth [fathoms]"),
        (DEPTHS, "without its grant of SELECT (depth) to clerk"),
        ("DROP SCHEMA spare; CREATE SCHEMA spare", "without its grant of SELECT on new tables to clerk"),
        # Stored code
        ("ALTER TYPE wind RENAME VALUE 'gale' TO 'storm'", "gales() would now get: invalid input value"),
        ("ALTER TABLE bays RENAME wind TO air", 'gales() would now get: column "wind"'),
        ("ALTER TABLE crew RENAME name TO nick", "aboard() names r.name, whose column is gone"),
        ("DROP VIEW depths", 'gales() would now get: relation "depths"'),
        ("DROP FUNCTION twice", "gales() would now get: function twice("),
        (AS_VIEW.format("nets", "VIEW", "id"), "stow() runs TRUNCATE on public.nets, which is now a view"),
        (AS_VIEW.format("hooks", "VIEW", "id"), "stow() runs TRUNCATE on hooks, which is now a view"),
        (
            "ALTER TABLE nets ADD UNIQUE (id); CREATE TABLE knots (net int REFERENCES nets (id))",
            "stow() runs TRUNCATE on a table that knots now has a foreign key to",
        ),
        ("ALTER TABLE nets RENAME TO gear", "stow() runs TRUNCATE on public.nets, which is gone"),
        (AS_VIEW.format("pots", "VIEW", "DISTINCT id"), 'would now get: cannot insert into view "pots"'),
        (AS_VIEW.format("pots", "MATERIALIZED VIEW", "id"), "on pots, which is now a materialized view"),
        (
            "DROP MATERIALIZED VIEW haul; CREATE VIEW haul AS SELECT 1 AS fish",
            "stow() runs REFRESH MATERIALIZED VIEW on haul, which is now a view",
        ),
        (
            TRIGGER.format("IF NEW.id <> OLD.id THEN NEW.moved := true; END IF"),
            "moved, which the table does not",
        ),
        # Writes
        ("ALTER TABLE fuel ADD id serial", "clerk may INSERT, but may not use its sequence"),
        ("ALTER DOMAIN fathoms SET DEFAULT 0", "bays: after the migration, INSERT gets SQLSTATE 23514"),
        ("ALTER TABLE tags ADD n int DEFAULT 0, ADD CHECK (n > 0) NOT VALID", "INSERT gets SQLSTATE 23514"),
        (
            "ALTER TABLE shifts ALTER hand SET NOT NULL, DROP CONSTRAINT shifts_hand_fkey,"
            "ADD FOREIGN KEY (hand) REFERENCES crew ON DELETE SET NULL",
            "crew: after the migration, DELETE gets SQLSTATE 23502",
        ),
        # Sequences
        ("DROP SEQUENCE ticket; CREATE SEQUENCE ticket", "gives 1 next, though it had reached 500"),
        ("ALTER SEQUENCE down RESTART", "down gives -1 next, in place of -3"),
        ("ALTER SEQUENCE invoice RESTART", "bills.nr: its sequence was set back"),
    ],
)
def test_a_loss_that_raises_no_error_is_for_a_person(yard, sql, said):
    verdict, output = judged(yard, sql)

    assert verdict == "person", output
    assert said in output


# The cases of one list share a dry run, so no two of them may touch the same object.
@pytest.mark.parametrize(
    "cases",
    [
        [
            "UPDATE big SET title = upper(title), feet = feet + 1",
            rebuilt("notes", AGAIN.format("= 1")),
            DOCKS + "ALTER TABLE docks REPLICA IDENTITY USING INDEX dock_code",
            FLAGS + "ALTER PUBLICATION wire ADD TABLE flags",
            AS_VIEW.format("pots", "VIEW", "id"),
            AUDIT.format("ALWAYS TRIGGER"),
            "DROP SEQUENCE ticket; CREATE SEQUENCE ticket START 501",
        ],
        [
            "DO $$ BEGIN UPDATE bigger b SET label = b.label || '!'; END $$",
            "ALTER TABLE docks REPLICA IDENTITY DEFAULT; DROP INDEX dock_code",
            "ALTER FOREIGN TABLE ports ADD name text; CREATE VIEW harbours AS TABLE ports",
        ],
        [
            "CREATE TEMP VIEW v (n, words) AS SELECT * FROM notes; UPDATE v SET words = upper(words) WHERE n = 1",
            TIDES.format("day, feet * 12 FROM tides"),
            FLAGS + "ALTER PUBLICATION wire DROP TABLES IN SCHEMA sent",
            "ALTER TABLE nets ADD UNIQUE (id); ALTER TABLE fuel ADD net int REFERENCES nets (id)",
            "ALTER TABLE shifts ALTER id TYPE bit(4) USING id::bit(4)",
            "ALTER TABLE bays ALTER depth TYPE bigint, ADD CHECK (depth > 0)",
        ],
        [
            rebuilt("tags") + "GRANT SELECT ON tags TO clerk WITH GRANT OPTION",
            FLAGS + "CREATE TABLE sent.flags (id int PRIMARY KEY); INSERT INTO sent.flags TABLE public.flags",
            AS_VIEW.format("nets", "VIEW", "id")
            + "CREATE OR REPLACE FUNCTION stow() RETURNS void LANGUAGE sql AS 'TRUNCATE gear'",
            "ALTER VIEW big RENAME TO huge; UPDATE huge SET title = upper(title)",
            "ALTER SEQUENCE invoice RESTART 1000; ALTER SEQUENCE down RESTART -1000",
            "ALTER TABLE fuel ADD id serial; GRANT USAGE ON fuel_id_seq TO clerk",
            "ALTER DOMAIN fathoms DROP CONSTRAINT fathoms_check; ALTER TYPE wind RENAME VALUE 'calm' TO 'still'",
        ],
        [
            rebuilt("mail") + "ALTER PUBLICATION feed ADD TABLE mail (id, open) WHERE (id > 0)",
            "ALTER TABLE sent.flags SET SCHEMA spare; ALTER TABLE calls_1 SET SCHEMA spare",
            "ALTER TABLE fuel ALTER cents DROP EXPRESSION, ADD id int GENERATED ALWAYS AS IDENTITY",
            DEPTHS + "GRANT SELECT (depth) ON depths TO clerk",
        ],
        [
            "ALTER PUBLICATION wire RENAME TO cable; ALTER PUBLICATION cable SET (publish_via_partition_root)",
            rebuilt("nets"),
            "DROP FUNCTION twice; CREATE FUNCTION twice(bigint) RETURNS bigint LANGUAGE sql AS 'SELECT $1 * 2'",
        ],
        ["DROP PUBLICATION wire"],
        ["CREATE TABLE IF NOT EXISTS sent.flags (id int PRIMARY KEY)"],
    ],
)
def test_the_right_way_loses_nothing(yard, cases):
    verdict, output = judged(yard, ";\n".join(cases), on_data_loss="fail")

    assert verdict == "pass", output


@pytest.mark.parametrize(
    ("sql", "loss"),
    [
        ("UPDATE bigger SET label = 'x'", "boats.name: 1 value overwritten"),
        (JOINED.format("PERFORM twice(1);") + "; DROP FUNCTION tidy()", "notes: 1 row deleted"),
        ("DO $$ BEGIN DELETE FROM notes WHERE id < 3; PERFORM tidy(); END $$", "notes: 2 rows deleted"),
        ("SELECT lo_unlink(4242)", "1 large object removed"),
        ("DELETE FROM big WHERE nr = 2", "boats: 1 row deleted"),
        ("UPDATE crew SET id = id + 10", "shifts.hand: 2 values overwritten"),
        ("ALTER TYPE spot DROP ATTRIBUTE y", "buoys.at: attribute y dropped, with 1 value"),
        (
            "UPDATE notes SET body = 'z' WHERE id = 1; DELETE FROM notes WHERE body = 'z'",
            "notes: 1 row deleted",
        ),
        ("INSERT INTO notes VALUES (4, 'a'); DELETE FROM notes WHERE body = 'a'", "notes: 1 row deleted"),
        (
            rebuilt("notes", "DELETE FROM notes WHERE id = 1; INSERT INTO notes VALUES (4, 'd')"),
            "notes: 1 row deleted",
        ),
    ],
)
def test_a_named_loss_is_left_to_on_data_loss(yard, sql, loss):
    verdict, output = judged(yard, sql, on_data_loss="fail")

    assert verdict == "fail", output
    assert f"NAMED LOSS: {loss}." in output
    assert "DATA LOST" not in output


@pytest.mark.parametrize(
    ("sql", "asserts"),
    [
        ("INSERT INTO tags SELECT id FROM ports", []),
        (TRIGGER.format("INSERT INTO ports VALUES (NEW.id)"), []),
        ("INSERT INTO tags VALUES (2)", ["SELECT count(*) > 0 FROM ports"]),
    ],
)
def test_what_needs_a_foreign_servers_login_is_for_a_person(yard, sql, asserts):
    verdict, output = judged(yard, sql, **{"assert": asserts})

    assert verdict == "person", output
    assert "It has no logins for foreign servers." in output


def test_a_write_that_no_longer_ends_is_for_a_person(yard, monkeypatch):
    monkeypatch.setattr(writes, "_SECONDS_MAX", 0.5)

    verdict, output = judged(yard, TRIGGER.format("PERFORM pg_sleep(60)"))

    assert verdict == "person", output
    assert "UPDATE gets SQLSTATE 57014" in output


def test_a_virtual_column_that_fails_on_old_rows_is_for_a_person(yard):
    if major_of(server_programs(None)) < 18:
        pytest.skip("virtual columns came with PostgreSQL 18")

    verdict, output = judged(
        yard, "ALTER TABLE boats ADD r int GENERATED ALWAYS AS (1 / (feet - 40)) VIRTUAL"
    )

    assert verdict == "person", output
    assert "CANNOT READ: a SELECT from boats gets SQLSTATE 22012" in output


def test_a_cast_to_too_few_bits_fails(yard):
    verdict, output = judged(
        yard, "ALTER TABLE debts ALTER id DROP DEFAULT, ALTER id TYPE bit(4) USING id::bit(4)"
    )

    assert verdict == "fail", output
    assert "'-1' became '1111'" in output


def test_dropping_an_index_concurrently_is_not_said_to_block_anything(yard):
    output = judged(yard, "DROP INDEX CONCURRENTLY dock_code")[1]

    assert "docks: ShareUpdateExclusiveLock" in output
    assert "docks: AccessExclusiveLock" not in output


def test_a_lock_that_allows_writes_does_not_hide_row_locks(yard):
    output = judged(yard, "BEGIN; ANALYZE notes; UPDATE notes SET body = upper(body); COMMIT")[1]

    assert "notes: RowExclusiveLock" in output
