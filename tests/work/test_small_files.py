"""Small files that are read as one give just what each gives alone."""

import json

import pytest

from bulkfence.work.load import small_files
from bulkfence.work.load.load_split import LoadSplit

MISHAPS = {
    "csv": ["", " ", ",,", "x,a,1", "{id},a", '{id},"open,1', '{id},shut",1', '{id},"two\nlines",1', "{id},a,$5",
            "id,name,amount", "{id},,1", "{id},C:\\temp,1", "{id},a,\\N", "{id},a,-1", "{id},a,1\r{id},b,2"],
    "jsonl": ["", " ", "null", "{{", '{{"id": "x"}}', '{{"id": {id}, "name": "a", "other": 1}}', '{{"id": {id}}}',
              '{{"id": {id}, "name": "a", "amount": -1}}', '{{"id": {id}, "name": "a\\nb"}}'],
}  # fmt: skip


def random_file(draw, kind, first_id, mishaps):
    def record(number):
        if draw.random() < 0.06 and number > first_id:
            return draw.choice(mishaps).format(id=number)
        values = {"id": number, "name": f"n{number}", "amount": number % 7}
        return json.dumps(values) if kind == "jsonl" else ",".join(map(str, values.values()))

    lines = ["id,name,amount"] * (kind == "csv") + [record(first_id + at) for at in range(draw.randrange(14))]
    line_end = draw.choice(["\n", "\n", "\r\n"])
    ending = draw.choice([line_end] * 12 + ["", "", line_end * 2, "\r", line_end + "\x1a"])
    return draw.choice(["", "", "\ufeff"]) + line_end.join(lines) + ending


@pytest.fixture
def outcome_of(db, monkeypatch):
    """Loads into a new table, and gives its rows in their order, its rejects, and what each piece was found to hold."""
    run, pieces = LoadSplit.run, {}

    def noting(split, context):
        output = run(split, context)
        pieces[split.index] = output.pieces
        return output

    def load(folder, **options):
        pieces.clear()
        db.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (id INT, name TEXT NOT NULL, amount INT CHECK (amount >= 0))")
        db.load(folder, into="t", max_rejects="100%", on_file_error="skip", min_age="0s", **options)
        rejects = [
            db.sql(f"SELECT * EXCLUDE (LoadId) FROM t_{phase} ORDER BY ALL").to_pylist() for phase in ("e1", "e2")
        ]
        return db.scan("t").to_arrow().to_pylist(), rejects, dict(pieces)

    monkeypatch.setattr(LoadSplit, "run", noting)
    return load


@pytest.mark.parametrize("kind", MISHAPS)
@pytest.mark.parametrize(
    "options", [{}, {"where": ":amount <> 3", "set": "name = upper(:name)"}], ids=["plain", "shaped"]
)
def test_a_run_gives_what_its_files_give_alone(outcome_of, write, draw, effort, monkeypatch, kind, options):
    read_files, read_together = small_files.ReadFiles.__new__, []

    def counting(cls, rows, results):
        read_together.extend(results)
        return read_files(cls, rows, results)

    monkeypatch.setattr(small_files.ReadFiles, "__new__", counting)
    for round_ in range(5 * effort):
        mishaps = draw.sample(MISHAPS[kind], 3) if round_ else [""]
        for number in range(30):
            path = write(f"{round_}/{number:02}.{kind}", random_file(draw, kind, number * 100, mishaps))
        together = outcome_of(path.parent, **options)
        with monkeypatch.context() as patch:
            patch.setattr(small_files, "SMALL_FILE", 0)
            assert together == outcome_of(path.parent, **options)
    assert len(read_together) > 10
