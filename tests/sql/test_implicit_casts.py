"""No row is removed by a value that DuckDB would have converted in silence."""

import re

import pytest

from bulkfence.errors import Refused
from support.places import KINDS, place

COLUMNS = "(id INT PRIMARY KEY, shop VARCHAR, price DECIMAL(8,2), day DATE, tags ARRAY<VARCHAR>, seen TIMESTAMP)"
FILL = """INSERT INTO t SELECT id, shop, 2.16, DATE '2026-01-01', [shop], TIMESTAMP '2026-01-01 10:00'
    FROM (VALUES (7, '7'), (8, '007'), (9, '7.4'), (10, '8')) AS v (id, shop)"""


def ids(db):
    return db.sql("SELECT id FROM t ORDER BY id")["id"].to_pylist()


@pytest.fixture
def shops(db):
    db.sql(f"CREATE TABLE t {COLUMNS}; {FILL}; CREATE TABLE closed AS SELECT 7 AS shop")
    return db


def test_every_spelling_of_a_loose_comparison_is_refused(shops):
    loose = {
        "WHERE shop = 7": "the text in shop with a number",
        "AS old WHERE old.shop IN (7, 9)": "the text in shop with a number",
        "WHERE trim(shop) <> 8.0": "compares text with a number",
        "WHERE CAST(shop AS VARCHAR) = 7": "with a number",
        "WHERE CASE shop WHEN 7 THEN true END": "with a number",
        "WHERE tags[1] = 7": "with a number",
        "USING closed c WHERE c.shop = t.shop": "with a number",
        "USING closed c, closed d WHERE d.shop = t.shop": "with a number",
        "WHERE EXISTS (FROM closed WHERE closed.shop = t.shop)": "with a number",
        "WHERE id = '7.4'": "would be rounded",
        "WHERE price <= '2.155'": "would be rounded",
        "WHERE day >= '2026-01-01 10:00'": "would lose its time of day",
        "WHERE seen = '2026-01-01 10:00:00+05'": "would lose its zone",
        "WHERE seen = '2026-01-01T10:00:00.0-00:30'": "would lose its zone",
        "WHERE seen = '2026-01-01 10:00:00.0000004'": "rounded to a microsecond",
        "WHERE [id] = '[7.4]'": "text for a nested value",
        "WHERE shop = DATE '2026-01-01'": "with a date",
        "WHERE seen < '2026-01-01 09:00:00 PM'": "24-hour clock",
        "WHERE (id, seen) NOT IN ((7, '2026-01-01T10:00:00'))": "compares TIMESTAMP with text",
        "WHERE json_extract(shop, '$') = 7": "with a number",
        f"WHERE shop = 7 OR id = {10**45}": "cannot tell",
        "WHERE shop = true": "with true or false",
        "WHERE shop = 7 AND EXISTS (FROM (PIVOT closed ON shop USING count(*)))": "cannot tell",
    }
    for rest, sentence in loose.items():
        with pytest.raises(Refused, match=sentence):
            shops.sql(f"DELETE FROM t {rest}")
    with pytest.raises(Refused, match="with a number"):
        shops.sql("DELETE FROM t WHERE shop = ?", [7])
    assert ids(shops) == [7, 8, 9, 10]


def test_what_loses_nothing_or_was_asked_for_still_runs(shops):
    shops.sql("DELETE FROM t WHERE id = '007.0' AND price = '2.160' AND day = '2026-01-01 00:00:00'")
    shops.sql("DELETE FROM t WHERE seen IN ('2026-01-01 09:00:00Z', '2026-01-01 09:00:00+00:00')")
    shops.sql("DELETE FROM t WHERE tags = '[]' OR array_to_string([id], ',') = ''")
    assert ids(shops) == [8, 9, 10]
    shops.sql(
        "DELETE FROM t WHERE date(concat('2026-01-0', len(shop))) = '2026-01-09' OR (id, shop) IN ((1, NULL), (2, 'a'))"
    )
    shops.sql("DELETE FROM t WHERE TRY_CAST(shop AS DOUBLE) = 7 OR shop::DECIMAL(3,1) = 8")
    assert ids(shops) == [9]


@pytest.mark.parametrize("kind", KINDS)
def test_a_load_is_refused_before_it_begins(db, request, write, kind):
    create, where = place(kind, request)
    db.sql(f"{create} t (id INT PRIMARY KEY, shop VARCHAR) {where}; INSERT INTO t VALUES (7, '7'), (8, '007')")
    source, loads = write("new.csv", "id,shop\n1,7\n"), len(db.status())
    group = "into: t\ngroups:\n- statements: ['DELETE FROM t WHERE id = :id + 7 AND {}']"
    conditions = (
        "shop = 7",
        "(shop = 7 OR :id = 0)",
        "CASE WHEN :id > 0 THEN shop = 7 WHEN id > 0 THEN true END",
        "CASE shop WHEN 7 THEN :id > 0 END",
        "shop IN (7, :id)",
    )
    jobs = [{"job": write(f"{number}.yaml", group.format(text))} for number, text in enumerate(conditions)]
    for options in ({"into": "t", "replace_where": "shop = 7"}, *jobs):
        with pytest.raises(Refused, match="the text in shop with a number"):
            db.load(source, **options)
    assert len(db.status()) == loads
    db.load(source, into="t", replace_where="shop = '7'")
    assert ids(db) == [1, 8]


def test_the_advice_keeps_long_ids_apart(db):
    db.sql("CREATE TABLE t AS SELECT 1234567890123456781 + range AS id FROM range(2)")
    db.sql("CREATE TABLE gone AS SELECT '1234567890123456781' AS text")
    with pytest.raises(Refused) as refusal:
        db.sql("DELETE FROM t USING gone WHERE text = id")
    advice = re.search(r"TRY_CAST\(.*\)", refusal.value.message)[0]
    db.sql(f"DELETE FROM t USING gone WHERE {advice} = id")
    assert ids(db) == [1234567890123456782]
