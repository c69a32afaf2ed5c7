"""Debezium's and AWS DMS's events, on feeds that are shuffled, replayed and interrupted."""

import itertools
import json
import shlex

import pytest

from support.crashes import Failpoint
from support.feeds import KINDS, create
from support.servers import wait_until

COLUMNS = "id BIGINT PRIMARY KEY, name VARCHAR NOT NULL, city VARCHAR, position BIGINT"
DEBEZIUM = shlex.split(
    """load events/ --into customers --map 'after.*=*' --map source.lsn=position
    --set "id = coalesce(:after.id, :before.id)" --delete-when ":op = 'd'" --order-by position"""
)
DMS = shlex.split(
    """load changes/ --into customers --delete-when ":op = 'D'" --order-by position
    --fields 'op VARCHAR, position BIGINT, id BIGINT, name VARCHAR, city VARCHAR'"""
)
KILL_POINTS = ("after-first-entry", "before-bad-files", "before-commit-entry", "before-commit", "after-commit")


def history(draw, length, keys=12):
    """The changes that a database made, as (position, before, after), and the rows that they left."""
    rows, changes = {}, []
    for position in range(1, length + 1):
        key = draw.randrange(keys)
        before, after = rows.pop(key, None), None
        if before is None or draw.random() < 0.6:
            city = draw.choice(["Lyon", "Graz", None])
            after = rows[key] = {"id": key, "name": f"name {position}", "city": city, "position": position}
        changes.append((position, before, after))
    return changes, [rows[key] for key in sorted(rows)]


def as_debezium(position, before, after):
    def image(row):
        return row and {name: value for name, value in row.items() if name != "position"}

    op = "d" if after is None else "u" if before else "c"
    return json.dumps({"before": image(before), "after": image(after), "source": {"lsn": position}, "op": op})


def as_dms(position, before, after):
    op, row = "D" if after is None else "U" if before else "I", after or {"id": before["id"]}
    return f"{op},{position},{row['id']},{row.get('name', '')},{row.get('city') or ''}"


STYLES = {"debezium": (DEBEZIUM, "events/{}.jsonl", as_debezium), "dms": (DMS, "changes/{}.csv", as_dms)}


def deliveries(draw, changes, count):
    """The changes in any order and some of them twice, cut into this many files."""
    shuffled = changes + draw.sample(changes, len(changes) // 3)
    draw.shuffle(shuffled)
    cuts = [0, *sorted(draw.sample(range(1, len(shuffled)), count - 1)), len(shuffled)]
    return [shuffled[start:end] for start, end in itertools.pairwise(cuts)]


def feed(db, shell, write, draw, style, *, loads, interrupt=lambda command: None):
    command, name, spell = STYLES[style]
    changes, expected = history(draw, 8 * loads)
    read = 0
    for number, delivery in enumerate(deliveries(draw, changes, loads)):
        write(name.format(number), "".join(spell(*change) + "\n" for change in delivery))
        words = [*command, *draw.choice([[], ["--split-size", "200"]])]
        interrupt(words)
        shell.run(*words)
        read += len(delivery)
    assert db.sql("FROM customers ORDER BY id").to_pylist() == expected
    files = db.files("customers").to_pylist()
    assert (sum(file["records"] for file in files), sum(file["rejected"] for file in files)) == (read, 0)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("kind", KINDS)
def test_any_order_ends_the_same(db, shell, write, draw, effort, request, monkeypatch, kind, style):
    create(db, kind, COLUMNS, request, monkeypatch, name="customers")
    feed(db, shell, write, draw, style, loads=8 * effort)


@pytest.mark.cluster
@pytest.mark.timeout(0)
@pytest.mark.parametrize(("kind", "style"), [*((kind, "debezium") for kind in KINDS), ("delta", "dms")])
def test_also_while_loaders_are_killed(db, shell, write, draw, effort, request, monkeypatch, kind, style):
    def kill(words):
        failpoint = Failpoint(draw.choice(KILL_POINTS))
        loader = shell.start(*words)
        wait_until(lambda: failpoint.holder() or loader.poll() is not None)
        loader.kill()
        loader.communicate()
        failpoint.release()
        assert loader.returncode < 0, failpoint.path.name

    create(db, kind, COLUMNS, request, monkeypatch, name="customers")
    feed(db, shell, write, draw, style, loads=3 * effort, interrupt=kill)
