"""Tables that do more than store rows: policies, views, rules, triggers, generated columns and deferred constraints."""

import pytest

import bulkfence
from support.servers import wait_until


@pytest.fixture
def load(db, schema, write):
    """Loads lines into the server's `t`, and gives the report's counts and each reject's record and fault."""
    paths = []

    def load_lines(lines, **options):
        db.sql(f"CREATE TABLE IF NOT EXISTS t {schema.clause('t')}")
        paths.append(write(f"{len(paths)}.csv", lines.replace(" ", "\n") + "\n"))
        report = db.load(paths[-1], into="t", max_rejects="unlimited", **options)
        rejects = db.sql(f"SELECT SourceSeq, ErrorName FROM t_e2 WHERE LoadId = '{report.load_id}' ORDER BY 1")
        counts = {name: getattr(report, name) for name in ("inserted", "updated", "deleted", "ignored")}
        return {name: count for name, count in counts.items() if count} | dict(
            zip(*rejects.to_pydict().values(), strict=True)
        )

    return load_lines


def trigger(when, body, table="t"):
    name = "_".join([table, *when.split()])
    return f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN {body}; END $$;
        CREATE TRIGGER {name} {when} ON {table} FOR EACH ROW EXECUTE FUNCTION {name}();"""


def test_a_breach_of_a_policy_is_a_reject(db, schema, load):
    schema.run("""CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (9, 100);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON t USING (n < 10);
        CREATE POLICY lucky ON t AS RESTRICTIVE USING (n <> 7)""")
    schema.use_role()
    assert load("id,n 1,1 2,2") == {"inserted": 2}
    assert load("id,n 3,30 4,4 5,7") == {"inserted": 1, 1: "TARGET_REFUSED", 3: "TARGET_REFUSED"}
    assert all("row-level security" in text for text in db.sql("SELECT Message FROM t_e2")["Message"].to_pylist())
    assert load("id,n 1,5 2,20 9,1", mode="upsert") == {"updated": 1, 2: "TARGET_REFUSED", 3: "DUPLICATE_KEY"}
    assert load("id 9 4", mode="delete") == {"deleted": 1, 1: "MISSING_ROW"}
    assert load("id,n 6,6", mode="replace") == {"inserted": 1, "deleted": 2}
    assert schema.run("SELECT * FROM t ORDER BY id") == [(6, 6), (9, 100)]


def test_a_missing_right_is_no_fault_of_a_record(schema, load):
    schema.run("CREATE TABLE t (id int PRIMARY KEY, n int)")
    schema.use_role("INSERT")
    assert load("id,n 1,1 1,2") == {"inserted": 1, 2: "DUPLICATE_KEY"}
    with pytest.raises(bulkfence.Error, match="permission denied for table t"):
        load("id,n 1,3", mode="upsert")


def test_an_updatable_view_has_the_key_and_defaults_of_its_table(schema, load):
    schema.run("""CREATE TABLE base (gone int, k serial PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED);
        ALTER TABLE base DROP gone; CREATE VIEW inner_ AS SELECT n, twice, k AS "{k" FROM base;
        CREATE VIEW t AS SELECT "{k" AS id, n, twice, (SELECT max(k) FROM base) AS top FROM inner_ WHERE n < 10
        WITH CHECK OPTION""")
    assert load("n 1 2") == {"inserted": 2}
    outcome = load("id,n,twice,top 2,3,6,2 7,4,8, 8,40,80, 9,1,3, 10,1,2,0", mode="upsert")
    assert outcome == {"inserted": 1, "updated": 1, 3: "CHECK", 4: "CHECK", 5: "CHECK"}
    assert load("n 5") == {"inserted": 1}
    assert load("id 1", mode="delete") == {"deleted": 1}
    assert schema.run("SELECT * FROM base ORDER BY k") == [(2, 3, 6), (7, 4, 8), (8, 5, 10)]


@pytest.mark.parametrize("result", ["coalesce(NEW, OLD)", "NULL"])
def test_a_view_with_triggers_takes_the_key_that_it_is_given(db, schema, load, result):
    schema.run(
        "CREATE TABLE base (k int PRIMARY KEY, m int); CREATE VIEW t AS SELECT k AS id, -m AS n FROM base;"
        + trigger("INSTEAD OF INSERT", f"INSERT INTO base VALUES (NEW.id, -NEW.n); RETURN {result}")
        + trigger("INSTEAD OF UPDATE", f"UPDATE base SET m = -NEW.n WHERE k = OLD.id; RETURN {result}")
        + trigger("INSTEAD OF DELETE", f"DELETE FROM base WHERE k = OLD.id; RETURN {result}")
    )
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, n INT) {schema.clause('t')}")
    assert load("id,n 1,1 2,2") == {"inserted": 2}
    assert load("id,n 2,2 3,3") == {"inserted": 1, 1: "DUPLICATE_KEY"}
    assert load("id,n 1,5 4,4", mode="upsert") == {"inserted": 1, "updated": 1}
    assert load("id 2 8", mode="delete") == {"deleted": 1, 2: "MISSING_ROW"}
    assert schema.run("SELECT * FROM base ORDER BY k") == [(1, -5), (3, -3), (4, -4)]


def test_rules_hold_for_each_record(schema, load):
    schema.run("""CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE big (LIKE t);
        CREATE RULE aside AS ON INSERT TO t WHERE NEW.n > 10 DO INSTEAD INSERT INTO big VALUES (NEW.*);
        CREATE RULE once AS ON INSERT TO t WHERE EXISTS (SELECT FROM t WHERE n = NEW.n) DO INSTEAD NOTHING""")
    assert load("id,n 1,1 2,20 3,1") == {"inserted": 2, "ignored": 1}
    groups = [{"statements": ["INSERT INTO t VALUES (:id, :n)"], "duplicate_rows": "ignore"}]
    assert load("id,n 1,4 5,5", groups=groups, fields="id INT, n INT") == {"inserted": 1, "ignored": 1}
    assert (schema.run("SELECT id FROM t"), schema.run("SELECT id FROM big")) == ([(1,), (5,)], [(2,)])


@pytest.mark.parametrize(
    "child", ["IF NOT EXISTS t_%s () INHERITS (t)", "IF NOT EXISTS t_%s (LIKE t)"], ids=["heirs", "others"]
)
def test_rows_that_a_trigger_routes_are_loaded_and_those_that_it_drops_are_ignored(schema, load, child):
    routing = f"""IF NEW.n = 0 THEN INSERT INTO log VALUES ('dropped'); RETURN NULL; END IF;
        EXECUTE format('CREATE TABLE {child}', NEW.n);
        EXECUTE format('INSERT INTO t_%s SELECT $1.*', NEW.n) USING NEW; RETURN NULL"""
    tables = "CREATE TABLE t (id int, n int); CREATE TABLE t_1 (LIKE t); CREATE TABLE log (what text);"
    schema.run(tables + trigger("BEFORE INSERT", routing))
    new = 2 if "INHERITS" in child else 1
    assert load(f"id,n 1,1 2,{new}") == {"inserted": 2}
    assert load(f"id,n 3,1 4,0 5,{2 * new - 1}") == {"inserted": 2, "ignored": 1}
    assert schema.run("SELECT id FROM t UNION ALL SELECT id FROM t_1 ORDER BY 1") == [(1,), (2,), (3,), (5,)]


@pytest.mark.parametrize("security", ["DISABLE", "ENABLE"])
def test_a_row_that_a_trigger_keeps_as_it_is_is_not_missing(schema, load, security):
    schema.run("""CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2);
        CREATE TRIGGER same BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()""")
    schema.run(f"ALTER TABLE t {security} ROW LEVEL SECURITY; CREATE POLICY every ON t USING (true)")
    schema.use_role()
    assert load("id,n 1,1 2,5 3,3", mode="upsert") == {"inserted": 1, "updated": 1, "ignored": 1}


def test_generated_and_identity_columns_in_the_source(schema, load):
    schema.run("""CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED,
        serial int GENERATED ALWAYS AS IDENTITY)""")
    assert load("id,n,twice,serial 1,1,2,10 2,2,,20") == {"inserted": 2}
    assert load("id,n,twice,serial 1,3,6,10 2,4,8,21", mode="upsert") == {"updated": 1, 2: "TARGET_REFUSED"}
    assert load("id,n 3,5", mode="upsert") == {"inserted": 1}
    assert schema.run("SELECT * FROM t ORDER BY id") == [(1, 3, 6, 10), (2, 2, 4, 20), (3, 5, 10, 21)]
    with pytest.raises(bulkfence.Refused, match="the server generates"):
        load("id,n 4,1", set={"twice": ":n"})


@pytest.mark.parametrize(
    "more",
    [
        "",
        trigger("BEFORE INSERT OR UPDATE", "RETURN NEW"),
        "CREATE RULE never AS ON INSERT TO t WHERE NEW.n < 0 DO INSTEAD NOTHING",
    ],
    ids=["plain", "trigger", "rule"],
)
def test_another_value_than_the_server_generates_is_a_reject(db, schema, load, write, more):
    schema.run(f"""CREATE TABLE t (id int PRIMARY KEY, n int, half numeric GENERATED ALWAYS AS (n / 2.0) STORED,
        spot point GENERATED ALWAYS AS (point(n, 0)) STORED); {more}""")
    outcome = load('id,n,half,spot 1,1,0.5,"(1.0,0)" 2,2,7, 3,3,, 4,,1, 5,5,,"(0,0)"')
    assert outcome == {"inserted": 2, 2: "CHECK", 4: "CHECK", 5: "CHECK"}
    outcome = load("id,n,half 1,4,0.5 3,4,2 6,6,3 7,7,3", mode="upsert")
    assert outcome == {"inserted": 1, "updated": 1, 1: "CHECK", 4: "CHECK"}
    assert load("id,half 1,9 3,2 8,1", mode="update") == {"updated": 1, 1: "CHECK", 3: "MISSING_ROW"}
    lines = '{"id":3,"n":8}\n{"id":9,"n":2}\n{"id":6,"half":1}\n'
    report = db.load(write("in.jsonl", lines), into="t", mode="upsert", max_rejects="unlimited")
    assert (report.updated, report.inserted) == (1, 1)
    assert schema.run("SELECT id, n, half FROM t ORDER BY id") == [(1, 1, 0.5), (3, 8, 4), (6, 6, 3), (9, 2, 1)]


def test_deferred_constraints_are_checked_at_the_end(schema, load):
    schema.run("""CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t INITIALLY DEFERRED);
        CREATE TABLE child (id int REFERENCES t INITIALLY DEFERRED)""")
    assert load("id,boss 1,2 2,") == {"inserted": 2}
    assert load("id,boss 3,9 4,1") == {"inserted": 1, 1: "FOREIGN_KEY"}
    schema.run("INSERT INTO child VALUES (1)")
    assert load("id,boss 1,", mode="replace") == {"inserted": 1, "deleted": 3}


def test_a_cascade_is_not_counted(schema, load):
    schema.run("""CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t ON DELETE CASCADE);
        INSERT INTO t VALUES (1, NULL), (2, 1), (3, 1), (4, NULL)""")
    assert load("id 2 1 3", mode="delete") == {"deleted": 2, 3: "MISSING_ROW"}
    assert schema.run("SELECT id FROM t") == [(4,)]


def test_partitions_domains_and_enums(schema, load):
    schema.run("""CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN small AS int NOT NULL CHECK (VALUE < 10);
        CREATE TABLE t (id int PRIMARY KEY, n small, mood mood) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)""")
    faults = {2: "CHECK", 3: "CHECK", 4: "NOT_NULL", 5: "TARGET_REFUSED"}
    assert load("id,n,mood 1,1,sad 20,1,sad 3,30,sad 4,,sad 5,1,cross") == {"inserted": 1} | faults
    assert load("id,n,mood 1,2,glad 1,3,sad 2,2,sad", mode="upsert", order_by="mood") == {"inserted": 1, "updated": 2}
    assert schema.run("SELECT n FROM t WHERE id = 1") == [(2,)]


@pytest.mark.parametrize("mode", ["upsert", "update"])
def test_records_share_transaction_ids(schema, load, mode):
    schema.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n > 0)); INSERT INTO t SELECT generate_series(2, 3000, 2), 1"
    )
    ((before,),) = schema.run("SELECT txid_current()")
    outcome = load(" ".join(["id,n", *(f"{id_},{2 * (id_ != 2000)}" for id_ in range(1, 3001))]), mode=mode)
    ((after,),) = schema.run("SELECT txid_current()")
    missing = dict.fromkeys(range(1, 3000, 2), "MISSING_ROW")
    assert outcome == {"updated": 1499, 2000: "CHECK"} | ({"inserted": 1500} if mode == "upsert" else missing)
    assert after - before < 50


def test_a_table_that_was_small_is_not_read_whole_for_each_record(schema, load):
    schema.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0); ANALYZE t")
    assert load(" ".join(["id", *map(str, range(1, 4001))]), mode="upsert") == {"inserted": 4000}
    scans = "SELECT seq_scan FROM pg_stat_user_tables WHERE relid = to_regclass('t') AND n_tup_ins > 1"
    assert wait_until(lambda: schema.run(scans))[0][0] < 3000


@pytest.mark.parametrize(
    ("lines", "expected", "rows"),
    [
        ("3,30 1,10", {"inserted": 1, "updated": 1}, [(1, 10), (2, 2), (3, 30)]),
        ("1,10 1,11 3,30", {"inserted": 1, "updated": 2}, [(1, 11), (2, 2), (3, 30)]),
        ("3,30 3,31", {"inserted": 1, "updated": 1}, [(1, 1), (2, 2), (3, 31)]),
        ("1,10 3,-1 2,-1", {"updated": 1, 2: "CHECK", 3: "CHECK"}, [(1, 10), (2, 2)]),
    ],
)
def test_an_upsert_of_a_whole_chunk_ends_as_one_by_one(schema, load, lines, expected, rows):
    schema.run("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n > 0)); INSERT INTO t VALUES (1, 1), (2, 2)")
    assert load(f"id,n {lines}", mode="upsert") == expected
    assert schema.run("SELECT * FROM t ORDER BY id") == rows


def test_an_upsert_takes_two_statements_for_a_chunk_and_no_serial_value_for_an_old_row(schema, load):
    schema.run("CREATE TABLE t (id int PRIMARY KEY, n int, s serial); INSERT INTO t VALUES (1, 1), (2, 2)")
    assert load("id,n 4,4 1,10 2,20 3,3", mode="upsert") == {"inserted": 2, "updated": 2}
    assert schema.run("SELECT id, s FROM t ORDER BY id") == [(1, 1), (2, 2), (3, 4), (4, 3)]
    assert schema.run("SELECT count(DISTINCT CAST(cmin AS text)) FROM t") == [(2,)]


def test_a_record_cannot_take_a_unique_value_that_only_a_later_one_gives_up(schema, load):
    schema.run("CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE); INSERT INTO t VALUES (1, 1)")
    assert load("id,n 2,1 1,5", mode="upsert") == {"updated": 1, 1: "DUPLICATE_KEY"}


_FEW = (
    "CREATE FUNCTION few(int) RETURNS boolean LANGUAGE sql SET search_path FROM CURRENT "
    "AS 'SELECT count(*) < 1 FROM t WHERE n = $1'"
)
_NEXT = (
    "CREATE FUNCTION next() RETURNS int STABLE LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT max(s) + 1 FROM t'"
)
_NO_CASE = "CREATE COLLATION no_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"


@pytest.mark.parametrize(
    ("ddl", "lines", "expected", "rows"),
    [
        (
            f"CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1); {_FEW}; "
            "ALTER TABLE t ADD CHECK (few(n)) NOT VALID",
            "id,n 2,1 1,5",
            {"updated": 1, 1: "CHECK"},
            [(1, 5)],
        ),
        (
            f"CREATE TABLE t (id int PRIMARY KEY, n int, s int); INSERT INTO t VALUES (1, 1, 1); {_NEXT}; "
            "ALTER TABLE t ALTER s SET DEFAULT next()",
            "id,n 2,2 3,3",
            {"inserted": 2},
            [(1, 1, 1), (2, 2, 2), (3, 3, 3)],
        ),
        (
            "CREATE TABLE whole (id int PRIMARY KEY, n int REFERENCES whole) PARTITION BY RANGE (id); "
            "CREATE TABLE t PARTITION OF whole DEFAULT",
            "id,n 1,2 2,2",
            {"inserted": 1, 1: "FOREIGN_KEY"},
            [(2, 2)],
        ),
        (
            f"{_NO_CASE}; CREATE TABLE t (id text COLLATE no_case PRIMARY KEY, n int); INSERT INTO t VALUES ('a', 1)",
            "id,n A,2 a,3 b,4 B,5",
            {"inserted": 1, "updated": 3},
            [("a", 3), ("b", 5)],
        ),
        (
            "CREATE TABLE t (id numeric PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, m int); INSERT INTO t (id) VALUES (1)",
            "id,m 1.0,2 1.00,3 2,4",
            {"inserted": 1, "updated": 2},
            [(1, 1, 3), (2, 2, 4)],
        ),
    ],
    ids=["check", "default", "partition", "collation", "identity"],
)
def test_each_record_of_an_upsert_sees_just_those_before_it(schema, load, ddl, lines, expected, rows):
    schema.run(ddl)
    assert load(lines, mode="upsert") == expected
    assert schema.run("SELECT * FROM t ORDER BY id") == rows


@pytest.mark.parametrize(
    "ddl",
    [
        "CREATE TABLE t (id int PRIMARY KEY, n int); ANALYZE t",
        """CREATE TABLE t (id int PRIMARY KEY, n int) WITH (autovacuum_enabled = off);
        INSERT INTO t VALUES (0); DELETE FROM t; ANALYZE t; INSERT INTO t SELECT -generate_series(1, 1000)""",
    ],
    ids=["still empty", "filled since"],
)
def test_an_upsert_into_a_table_that_was_analysed_empty_compares_no_row_with_each_record(schema, load, ddl):
    schema.run(f"{ddl}; ALTER TABLE t ADD loops text DEFAULT current_setting('enable_nestloop')")
    assert load(" ".join(["id,n", *(f"{key},1" for key in range(4000))]), mode="upsert") == {"inserted": 4000}
    assert schema.run("SELECT DISTINCT loops FROM t WHERE id >= 0") == [("off",)]
    scans = "SELECT seq_scan FROM pg_stat_user_tables WHERE relid = to_regclass('t') AND n_tup_ins >= 4000"
    assert wait_until(lambda: schema.run(scans))[0][0] < 100
